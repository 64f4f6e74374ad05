"""This module asks a model for a typed verdict. A good one is cached for good, and a failure never."""

import json
import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import anyio
from inspect_ai.model import (
    ChatMessage,
    ChatMessageSystem,
    ChatMessageUser,
    GenerateConfig,
    Model,
    ModelName,
    ResponseSchema,
)
from inspect_ai.util import LimitExceededError, json_schema
from pydantic import TypeAdapter, ValidationError
from tenacity import RetryError

from workspacebench._util.errors import BenchError, explain
from workspacebench._util.seeding import digest
from workspacebench._util.storage import memo
from workspacebench.scorers.judging.meter import NOT_SENT, attach_meter, current_meter
from workspacebench.scorers.judging.prompts import GROUND_RULES, Prompt, R, Reply

MAX_CHARACTERS = 400_000
_ATTEMPTS = 3
_OUTAGES_PER_ITEM = 3
_REMINDER = "\n\nAn earlier reply was unusable. Keep to the schema and the numbers given, and answer each entry once."
_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL)
_VERDICT_SETTINGS = {
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "reasoning_effort",
    "reasoning_tokens",
    "effort",
    "extra_body",
}

_in_flight: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()
_has_answered: set[tuple[str, str | None]] = set()


class Judge:
    """This holds one model's verdicts on one item."""

    def __init__(self, model: Model) -> None:
        self._settings = model.config.model_dump(mode="json", include=_VERDICT_SETTINGS, exclude_none=True)
        # Under other settings it is another judge, whose scores a report must keep apart.
        self.name = " ".join([str(model), *(f"{name}={value}" for name, value in self._settings.items())])
        self.calls = 0
        self.failures: list[str] = []
        self.prompts: dict[str, int] = {}
        self._model = model
        self._endpoint = (str(model), model.api.base_url)
        self.outages = 0
        attach_meter(model)

    async def ask(
        self,
        prompt: Prompt[R],
        material: dict[str, Any],
        check: Callable[[R], bool] = lambda reply: True,
        *,
        temperature: float = 0.0,
    ) -> R | None:
        """Return the reply, or None if no valid one could be had. `check` refuses a reply that is off the list."""
        self.prompts[prompt.name] = prompt.version
        document = json.dumps(material, ensure_ascii=False)
        if len(document) > MAX_CHARACTERS:
            self.failures.append(f"the material has {len(document):,} characters, and the limit is {MAX_CHARACTERS:,}")
            return None
        key = digest(self._endpoint, self._settings, temperature, prompt.version, instructions(prompt), document)
        async with _in_flight.setdefault(key, anyio.Lock()):
            reply: R | None = memo("verdicts").get(key, _adapter(prompt.reply))
            if reply is not None and check(reply):
                _has_answered.add(self._endpoint)
                return reply
            async with meter.asking() if (meter := current_meter()) else nullcontext():
                reply = await self._obtain(prompt, document, check, temperature)
                if reply is not None:
                    memo("verdicts").put(key, _adapter(prompt.reply), reply)
        return reply

    async def _obtain(
        self, prompt: Prompt[R], document: str, check: Callable[[R], bool], temperature: float
    ) -> R | None:
        reminder = problem = ""
        for _ in range(_ATTEMPTS):
            messages: list[ChatMessage] = [
                ChatMessageSystem(content=instructions(prompt) + reminder),
                ChatMessageUser(content=document),
            ]
            if (text := await self._generate(messages, self._config(prompt, temperature))) is None:
                return None
            try:
                fenced = _FENCED.fullmatch(text.strip())
                reply = prompt.reply.model_validate_json(fenced[1] if fenced else text)
                if check(reply):
                    return reply
                problem = "it was off the list, or did not answer each entry once"
            except ValidationError as error:
                problem = explain(error)[:200]
            reminder = _REMINDER
        self.failures.append(f"no valid reply in {_ATTEMPTS} attempts ({problem})")
        return None

    async def _generate(self, messages: list[ChatMessage], config: GenerateConfig) -> str | None:
        if self.outages >= _OUTAGES_PER_ITEM:
            # Each call waits out its retries, which for thousands of cells would take days.
            self.failures.append("not asked, after repeated outages")
            return None
        self.calls += 1
        try:
            output = await self._model.generate(messages, config=config, cache=False)
        except (BenchError, LimitExceededError):
            raise
        except Exception as error:
            cause = " ".join(str(error.last_attempt.exception() if isinstance(error, RetryError) else error).split())
            if not isinstance(error, RetryError) and self._endpoint not in _has_answered:
                raise BenchError(
                    f"The judge {self.name} rejects our requests: {cause[-400:]} Check its name and key."
                ) from error
            self.outages += 1
            if (meter := current_meter()) is not None:
                meter.count_outage(str(self._model), cause[-400:])
            self.failures.append(f"the call failed ({cause[-200:]})")
            return None
        if output.error == NOT_SENT:
            raise BenchError(NOT_SENT)
        _has_answered.add(self._endpoint)
        if not output.choices or output.stop_reason not in ("stop", "unknown"):
            self.failures.append(
                f"the reply was refused or cut off ({output.stop_reason if output.choices else 'empty'})"
            )
            return None
        return output.completion

    def _config(self, prompt: Prompt[R], temperature: float) -> GenerateConfig:
        """Return our defaults, under whatever the user set on the role."""
        provider = ModelName(self._model).api
        # No document is sent twice, so writing it to a provider's cache would only cost more.
        defaults = GenerateConfig(
            max_tokens=prompt.max_tokens, response_schema=_response_schema(prompt), cache_prompt=False
        )
        if provider != "anthropic":  # which refuses the setting
            defaults.temperature = temperature
        if provider == "google" or (provider == "anthropic" and prompt.deliberates):
            defaults.reasoning_effort = "medium" if prompt.deliberates else "minimal"
        overridden = self._model.config.model_dump(exclude_none=True)
        return defaults.model_copy(update=dict.fromkeys(overridden.keys() - {"response_schema"}))


@cache
def instructions(prompt: Prompt[R]) -> str:
    schema = _response_schema(prompt).json_schema.model_dump(exclude_none=True)
    return f"{prompt.task}\n\n{GROUND_RULES}{json.dumps(schema)}"


@cache
def _response_schema(prompt: Prompt[R]) -> ResponseSchema:
    return ResponseSchema(name=prompt.name, json_schema=json_schema(prompt.reply), strict=True)


@cache
def _adapter(reply: type[Reply]) -> TypeAdapter[Any]:
    return TypeAdapter(reply)
