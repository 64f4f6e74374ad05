"""This module asks a model for a typed verdict. A good one is cached for good, and a failure never."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import anyio
from inspect_ai.model import Model, ModelUsage
from inspect_ai.util import LimitExceededError
from pydantic import TypeAdapter, ValidationError
from tenacity import RetryError

from workspacebench._util.claims import claimed
from workspacebench._util.errors import BenchError, explain
from workspacebench._util.inspect_internals import use_output_config
from workspacebench._util.seeding import digest
from workspacebench._util.storage import memo
from workspacebench.scorers.judging.failures import KEYS, Failure
from workspacebench.scorers.judging.meter import NOT_SENT, attach_meter, current_meter
from workspacebench.scorers.judging.offline import ID_LENGTH, WAITING, Exchange, OfflineAPI
from workspacebench.scorers.judging.prompts import Prompt, R, Reply
from workspacebench.scorers.judging.request import Request, instructions

MAX_CHARACTERS = 400_000
_ATTEMPTS = 3
_OUTAGES_PER_ITEM = 3
_REFUSED = "the reply was refused or cut off ({})"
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
        self._model = model
        self.model_name = model.name if isinstance(model.api, OfflineAPI) else str(model)
        self._exchange = model.api.exchange if isinstance(model.api, OfflineAPI) else None
        self._endpoint = (self.model_name, model.api.base_url)
        self._settings = model.config.model_dump(mode="json", include=_VERDICT_SETTINGS, exclude_none=True)
        # Under other settings it is another judge, whose scores a report must keep apart.
        self.name = " ".join([self.model_name, *(f"{name}={value}" for name, value in self._settings.items())])
        self.calls = 0
        self.usage = ModelUsage()
        self.failures: list[str] = []
        self.prompts: dict[str, int] = {}
        self.outages = 0
        self.is_waiting = False
        """This says whether a request has gone to a file, and has no reply yet."""
        attach_meter(model)
        if self.model_name.startswith("anthropic/"):
            use_output_config(model)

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
        request = Request(prompt, material, temperature)
        if (size := len(request.document)) > MAX_CHARACTERS:
            self.failures.append(f"the material has {size:,} characters, and the limit is {MAX_CHARACTERS:,}")
            return None
        key = digest(
            self._endpoint, self._settings, temperature, prompt.version, instructions(prompt), request.document
        )
        async with _in_flight.setdefault(key, anyio.Lock()):
            if (reply := self._cached(key, prompt, check)) is not None:
                return reply
            if self._exchange is not None:
                return self._stored(key, self._from_files(self._exchange, key[:ID_LENGTH], request, check))
            meter = current_meter()
            async with (
                meter.asking() if meter else nullcontext(),
                claimed(memo("verdicts"), key, meter.raise_if_stopped if meter else lambda: None),
            ):
                # Another process may have paid for it meanwhile.
                return self._cached(key, prompt, check) or self._stored(key, await self._obtain(request, check))

    def _cached(self, key: str, prompt: Prompt[R], check: Callable[[R], bool]) -> R | None:
        reply: R | None = memo("verdicts").get(key, _adapter(prompt.reply))
        if reply is None or not check(reply):
            return None
        _has_answered.add(self._endpoint)
        return reply

    def _stored(self, key: str, reply: R | None) -> R | None:
        if reply is not None:
            memo("verdicts").put(key, _adapter(type(reply)), reply)
        return reply

    def _from_files(
        self, exchange: Exchange, request_id: str, request: Request[R], check: Callable[[R], bool]
    ) -> R | None:
        self.calls += 1
        answers, valid = exchange.answers(request_id), []
        for answer in answers:
            if answer.tokens:
                self.usage += ModelUsage(input_tokens=answer.tokens[0], output_tokens=answer.tokens[1])
            if answer.refusal is None:
                if isinstance(reply := _validated(request, answer.text, check), str):
                    exchange.reject(answer, reply)
                else:
                    valid.append(reply)
        if valid and all(reply == valid[0] for reply in valid):
            return valid[0]
        if answers and all(answer.refusal for answer in answers):
            self.failures.append(_REFUSED.format(answers[0].refusal))
            return None
        exchange.ask(request_id, self.model_name, self._model.config, replace(request, is_repeat=bool(answers)))
        self.is_waiting = True
        self.failures.append(WAITING)
        return None

    async def _obtain(self, request: Request[R], check: Callable[[R], bool]) -> R | None:
        for attempt in range(_ATTEMPTS):
            if (text := await self._generate(replace(request, is_repeat=True) if attempt else request)) is None:
                return None
            if not isinstance(reply := _validated(request, text, check), str):
                return reply
        self.failures.append(f"no valid reply in {_ATTEMPTS} attempts ({reply})")
        return None

    async def _generate(self, request: Request[R]) -> str | None:
        if self.outages >= _OUTAGES_PER_ITEM:
            # Each call waits out its retries, which for thousands of cells would take days.
            self.failures.append("not asked, after repeated outages")
            return None
        self.calls += 1
        config = request.config(self.model_name, self._model.config)
        try:
            output = await self._model.generate(request.messages(self.model_name), config=config, cache=False)
        except (BenchError, LimitExceededError):
            raise
        except Exception as error:
            self._count_outage(error)
            return None
        if output.error == NOT_SENT:
            raise BenchError(NOT_SENT)
        _has_answered.add(self._endpoint)
        self.usage += output.usage or ModelUsage()
        if not output.choices or output.stop_reason not in ("stop", "unknown"):
            self.failures.append(_REFUSED.format(output.stop_reason if output.choices else "empty"))
            return None
        return output.completion

    def _count_outage(self, error: Exception) -> None:
        failure = Failure.of(error)
        if failure.is_of_the_key:
            key = KEYS.get(self.model_name.partition("/")[0], "that key")
            raise BenchError(f"The judge {self.name} rejects its key ({failure}), so check {key}.") from error
        if not isinstance(error, RetryError) and self._endpoint not in _has_answered:
            raise BenchError(
                f"The judge {self.name} rejects our requests ({failure}), so check its name and its key."
            ) from error
        self.outages += 1
        if (meter := current_meter()) is not None:
            meter.count_outage(str(self._model), str(failure))
        self.failures.append(f"the call failed ({failure})")


def _validated(request: Request[R], text: str, check: Callable[[R], bool]) -> R | str:
    """Return the reply, or what is wrong with it."""
    try:
        reply = request.parse(text)
    except ValidationError as error:
        return explain(error)[:200]
    return reply if check(reply) else "it was off the list, or did not answer each entry once"


@cache
def _adapter(reply: type[Reply]) -> TypeAdapter[Any]:
    return TypeAdapter(reply)
