import difflib
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

RERUN = "Rerun the command; finished work is kept."


class BenchError(Exception):
    """This is a mistake that the user can mend. The message names the cause and the way out."""

    @property
    def message(self) -> str:
        return str(self)


class Unsuited(BenchError):
    """A family cannot be run with this reader, judge or bank. A sweep leaves it out, and gives `cause`."""

    def __init__(self, cause: str, way_out: str = "") -> None:
        super().__init__(f"{cause} {way_out}".strip())
        self.cause = cause


class TooLarge(BenchError):
    """One request alone does not fit the device's memory."""


def unknown(what: str, name: object, valid: Iterable[str]) -> BenchError:
    choices = list(valid)
    close = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return BenchError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def located(error: Exception) -> str:
    """Describe someone else's exception, with the first line outside this package that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = (
        each
        for each in frames
        if not each.filename.startswith((str(Path(__file__).parents[1]), sysconfig.get_path("stdlib"), "<"))
    )
    where = next((f" ({each.filename}, line {each.lineno})" for each in theirs), "")
    return f"{type(error).__name__}: {error}{where}"


@contextmanager
def blaming(culprit: str, *, unless: Callable[[Exception], bool] = lambda error: False) -> Iterator[None]:
    """Turn an exception in a user's code into a message that opens with `culprit` and gives the line."""
    try:
        yield
    except Exception as error:
        if isinstance(error, BenchError) or unless(error):
            raise
        raise BenchError(f"{culprit} {located(error)}") from error


def explain(error: ValidationError) -> str:
    """Return a validation failure as one line that names each bad field."""
    problems = []
    for problem in error.errors():
        field = ".".join(str(part) for part in problem["loc"])
        message = "is not a known field" if problem["type"] == "extra_forbidden" else problem["msg"]
        problems.append(f"`{field}`: {message}" if field else message)
    return "; ".join(problems)
