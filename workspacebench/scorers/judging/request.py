"""This module holds one request to a judge, and how each provider is asked it."""

import json
import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Generic

from inspect_ai.model import (
    ChatMessage,
    ChatMessageSystem,
    ChatMessageUser,
    ContentText,
    GenerateConfig,
    ResponseSchema,
    get_model_info,
)
from inspect_ai.util import json_schema

from workspacebench.scorers.judging.prompts import GROUND_RULES, Prompt, R

_REMINDER = "\n\nAn earlier reply was unusable. Keep to the schema and the numbers given, and answer each entry once."
_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL)
_EFFORT_SETTINGS = {"reasoning_effort", "reasoning_tokens", "effort"}


@dataclass(frozen=True)
class Request(Generic[R]):
    """The last field of `material` is what varies between an item's calls, so providers can cache all before it."""

    prompt: Prompt[R]
    material: dict[str, Any]
    temperature: float = 0.0
    is_repeat: bool = False

    @cached_property
    def document(self) -> str:
        return json.dumps(self.material, ensure_ascii=False)

    @property
    def system(self) -> str:
        return instructions(self.prompt) + _REMINDER * self.is_repeat

    def parse(self, text: str) -> R:
        fenced = _FENCED.fullmatch(text.strip())
        return self.prompt.reply.model_validate_json(fenced[1] if fenced else text)

    def messages(self, model: str) -> list[ChatMessage]:
        if not self._marks_the_cache(model):
            return [ChatMessageSystem(content=self.system), ChatMessageUser(content=self.document)]
        fixed = len(json.dumps(dict(list(self.material.items())[:-1]), ensure_ascii=False)) - 1
        head, tail = ContentText(text=self.document[:fixed], cache_breakpoint=True), self.document[fixed:]
        return [ChatMessageSystem(content=self.system), ChatMessageUser(content=[head, ContentText(text=tail)])]

    def config(self, model: str, given: GenerateConfig) -> GenerateConfig:
        """Return our defaults, under whatever the user set on the role."""
        overridden = given.model_dump(exclude_none=True).keys() - {"response_schema"}
        defaults = {
            "max_tokens": self.prompt.max_tokens,
            "response_schema": response_schema(self.prompt),
            "cache_prompt": self._marks_the_cache(model),
            # Otherwise Inspect probes OpenAI with a request of its own, which no cap would see.
            "reasoning_summary": "none",
        } | _sampling(model, self.temperature, self.prompt.deliberates, sets_effort=not overridden & _EFFORT_SETTINGS)
        return GenerateConfig.model_validate({name: each for name, each in defaults.items() if name not in overridden})

    def _marks_the_cache(self, model: str) -> bool:
        """Anthropic caches only up to a mark, and charges for the write. Google and OpenAI find a repeated opening."""
        return model.startswith("anthropic/") and self.prompt.is_per_cell and len(self.material) > 1


@cache
def _sampling(model: str, temperature: float, deliberates: bool, *, sets_effort: bool) -> dict[str, Any]:
    """A model that thinks by default would spend thousands of tokens on each verdict, so its effort is always set."""
    provider, info = model.partition("/")[0], get_model_info(model)
    thinks = info is not None and info.reasoning_effort_default not in (None, "none", "fixed")
    effort: dict[str, str] = {}
    if deliberates and (provider in ("google", "anthropic") or (provider == "openai" and info and info.reasoning)):
        effort = {"reasoning_effort": "medium"}
    elif provider == "google":
        effort = {"reasoning_effort": "minimal"}
    elif provider == "anthropic":
        # Some Claude models cannot stop thinking, and those that do not think by default may refuse `effort`.
        effort = {"reasoning_effort": "none"} | ({"effort": "low"} if thinks or info is None else {})
    elif thinks:
        effort = {"reasoning_effort": "medium" if deliberates else "low"}
    refuses_temperature = provider == "anthropic" or (provider == "openai" and bool(effort))
    return ({} if refuses_temperature else {"temperature": temperature}) | (effort if sets_effort else {})


@cache
def instructions(prompt: Prompt[R]) -> str:
    schema = response_schema(prompt).json_schema.model_dump(exclude_none=True)
    return f"{prompt.task}\n\n{GROUND_RULES}{json.dumps(schema)}"


@cache
def response_schema(prompt: Prompt[R]) -> ResponseSchema:
    return ResponseSchema(name=prompt.name, json_schema=json_schema(prompt.reply), strict=True)
