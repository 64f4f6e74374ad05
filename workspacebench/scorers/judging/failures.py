"""This module puts a provider's error into a few words. Inspect wraps it in the whole request."""

from typing import NamedTuple

from tenacity import RetryError

from workspacebench._util.markup import visible

KEYS = {"google": "GOOGLE_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY"}
_LONGEST = 200


class Failure(NamedTuple):
    status: int | None
    message: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, RetryError):
            error = error.last_attempt.exception() or error
        source = next((each for each in _causes(error) if status_of(each) is not None), None)
        body = getattr(source, "body", None)
        detail = body.get("error", body) if isinstance(body, dict) else None
        stated = detail.get("message") if isinstance(detail, dict) else getattr(source, "message", None)
        words = " ".join(str(stated or source or error).split()).rstrip(".")
        status = None if source is None else status_of(source)
        return cls(status, visible(words[:_LONGEST] if stated else words[-_LONGEST:]))

    @property
    def is_of_the_key(self) -> bool:
        """Google answers a bad key with 400."""
        return self.status == 401 or (self.status in (400, 403) and "api key" in self.message.lower())

    def __str__(self) -> str:
        return self.message if self.status is None else f"HTTP {self.status}: {self.message}"


def _causes(error: BaseException | None) -> list[BaseException]:
    """The provider's own error comes first."""
    return [] if error is None else [*_causes(error.__cause__), error]


def status_of(error: BaseException) -> int | None:
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else None
