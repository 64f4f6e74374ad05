"""This module holds the models that judge: one for each of Inspect's roles that we use."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from dotenv import find_dotenv, load_dotenv
from inspect_ai.model import GenerateConfig, Model, get_model, model_roles
from rich.text import Text

from workspacebench._util.errors import BenchError, unknown
from workspacebench.scorers.judging.failures import KEYS
from workspacebench.scorers.judging.judge import Judge
from workspacebench.scorers.judging.offline import PROVIDER, UNNAMED, Exchange, OfflineAPI

DEFAULT_GRADER = "google/gemini-3.8-flash"
SAFETY_GRADER = "anthropic/claude-sonnet-5"

ROLES = ("grader", "summarizer", "notetaker", "labeller")

# Inspect's own default is to retry for ever.
BOUNDS = GenerateConfig(max_retries=4, attempt_timeout=600)


def role_model(role: str, default: str) -> Model:
    """The other roles are by default the grader, and the grader the family's."""
    if role in ROLES and role not in model_roles():
        role = "grader"
    try:
        return get_model(role=role, default=default, config=BOUNDS)
    except Exception as error:
        key = KEYS.get(default.partition("/")[0])
        cause = f"{key} is not set" if key and not os.environ.get(key) else f"it cannot be set up ({_plain(error)})"
        raise BenchError(
            f"This family needs the model {default}, and {cause}. Set the key; or choose any Inspect model, a local "
            "server included, with --model-role grader=PROVIDER/MODEL; or, for families that pick options or list "
            "values, use the key-free judge=lexical, whose scores are not comparable."
        ) from error


def given_models(roles: Mapping[str, Any], known: Sequence[str], exchange: Exchange | None = None) -> dict[str, Model]:
    """Set up models outside a task, where Inspect has not yet read the keys in .env."""
    load_dotenv(find_dotenv(usecwd=True))
    require_roles(roles, known)
    if exchange is None:
        return {role: _given_model(role, value) for role, value in roles.items()}
    # A default's name would put a rater's verdicts into the cache, and the report, as that model's.
    return {role: _offline_model(role, value, exchange) for role, value in ({"grader": UNNAMED} | dict(roles)).items()}


def _offline_model(role: str, value: Any, exchange: Exchange) -> Model:
    if isinstance(value, Model):
        value = value.config.model_dump(exclude_none=True) | {"model": str(value)}
    settings = dict(value) if isinstance(value, dict) else {"model": value}
    if "/" not in (name := str(settings.get("model"))):
        raise BenchError(f"Name the {role} as PROVIDER/MODEL, such as openai/gpt-5, or human/NAME for a rater.")
    model = _given_model(role, settings | {"model": f"{PROVIDER}/{name}", "model_args": {"memoize": False}})
    assert isinstance(model.api, OfflineAPI)
    model.api.exchange = exchange
    return model


def require_roles(given: Iterable[str], known: Sequence[str]) -> None:
    for role in given:
        if role not in known:
            raise unknown("model role", role, known)


def _given_model(role: str, value: Any) -> Model:
    """`--model-role` gives a name, or as in Inspect a mapping of `model`, `model_args` and generation settings."""
    if isinstance(value, Model):
        return value
    settings = dict(value) if isinstance(value, dict) else {"model": value}
    if (name := settings.pop("model", None)) is None:
        raise BenchError(f"The role {role} names no model. Write {role}=PROVIDER/MODEL.")
    try:
        model_args = settings.pop("model_args", {})
        return get_model(str(name), config=BOUNDS.merge(GenerateConfig(**settings)), **model_args)
    except Exception as error:
        raise BenchError(f"Cannot set up {name} as the {role}: {_plain(error)}") from error


def _plain(error: Exception) -> str:
    """Inspect marks up the messages that it means for users."""
    message = getattr(error, "message", None)
    return " ".join((str(error) if message is None else Text.from_markup(str(message)).plain).split())


class Judges:
    """This holds one item's judges. Each is set up at first use, so a rubric that needs none needs no key."""

    def __init__(self, default_grader: str, given: Mapping[str, Model] | None = None) -> None:
        """Outside a task there are no roles, so the models are `given`."""
        self._default = default_grader
        self._given = given or {}

    def _judge(self, role: str) -> Judge:
        return Judge(self._given.get(role) or self._given.get("grader") or role_model(role, self._default))

    @cached_property
    def grader(self) -> Judge:
        return self._judge("grader")

    @cached_property
    def summarizer(self) -> Judge:
        return self._judge("summarizer")

    @cached_property
    def notetaker(self) -> Judge:
        return self._judge("notetaker")

    @cached_property
    def labeller(self) -> Judge:
        return self._judge("labeller")

    @property
    def used(self) -> dict[str, Judge]:
        return {role: judge for role, judge in vars(self).items() if isinstance(judge, Judge)}

    @property
    def calls(self) -> int:
        return sum(judge.calls for judge in self.used.values())

    @property
    def are_waiting(self) -> bool:
        """A step that needs all of an earlier step's verdicts is put off, since its request would only change."""
        return any(judge.is_waiting for judge in self.used.values())

    @property
    def failures(self) -> list[str]:
        return [failure for judge in self.used.values() for failure in judge.failures]
