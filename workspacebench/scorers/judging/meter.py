"""This module holds what a sweep has spent on judges, and the caps on it.

Each attempt reserves its worst case before it is sent, and the total is stored before that too, so no crash can make a
cap forget a call.
"""

import socket
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from inspect_ai.model import ChatMessage, GenerateConfig, Model, ModelCost, ModelOutput, compute_model_cost
from pydantic import BaseModel, TypeAdapter

from workspacebench._util.errors import RERUN, BenchError
from workspacebench._util.inspect_internals import Generate, send_once, wrap_attempts
from workspacebench._util.interrupts import deferring_interrupt
from workspacebench._util.notices import warn
from workspacebench._util.storage import Memo
from workspacebench.scorers.judging.failures import status_of

SPENDING_FILE = "spending-v1.sqlite"
NOT_SENT = "Not sent: the sweep has stopped."
_FRAMING_TOKENS = 1_000
"""This allows for what a provider adds around the messages."""
_CONSECUTIVE_OUTAGES = 25
_POLL_SECONDS = 0.02
_PER_MILLION = 1e-6


class Spending(BaseModel):
    calls: int = 0
    dollars: float = 0.0
    unpriced_calls: int = 0


_SPENDING = TypeAdapter(Spending)


class Meter:
    """`stopped` is why no further call may go out. Unless it counts `afresh`, it goes on from the folder's total."""

    def __init__(
        self,
        log_dir: Path,
        prices: Mapping[str, ModelCost],
        max_calls: int | None,
        max_cost: float | None,
        *,
        afresh: bool = False,
    ) -> None:
        self._store = Memo(log_dir / SPENDING_FILE)
        self.spent = (None if afresh else self._store.get("spent", _SPENDING)) or Spending()
        self.stopped: BenchError | None = None
        self.on_item: Callable[[bool], None] = lambda is_kept: None
        self._prices = prices
        self._max_calls = max_calls
        self._max_cost = max_cost
        self._outages: Counter[str] = Counter()
        self._in_flight = 0
        self._asking = 0
        self._drained: anyio.Event | None = None

    @asynccontextmanager
    async def asking(self) -> AsyncIterator[None]:
        """This surrounds obtaining and storing a verdict.

        An error cancels other samples, so it waits for what is paid for.
        """
        self._asking += 1
        try:
            try:
                self.raise_if_stopped()
                yield
            finally:
                self._asking -= 1
                if not self._asking and self._drained is not None:
                    self._drained.set()
                    self._drained = None
        except BenchError as error:
            self.stopped = self.stopped or error
            await self.require_running()
            raise

    def raise_if_stopped(self) -> None:
        if self.stopped is not None:
            raise self.stop()

    def interrupt(self) -> bool:
        """Send no more calls, and return whether some are still to be stored."""
        self.stopped = self.stopped or BenchError(f"Stopped by Ctrl-C. {RERUN}")
        if self._asking:
            warn("Waiting for the judge calls in flight, which are paid for. Ctrl-C again drops them.")
        return self._asking > 0

    async def require_running(self) -> None:
        if self.stopped is not None:
            if self._asking:
                self._drained = self._drained or anyio.Event()
                await self._drained.wait()
            raise self.stop()

    def count_outage(self, name: str, cause: str) -> None:
        """With a dead key or a spent quota, going on would only leave every item undecided."""
        self._outages[name] += 1
        if self._outages[name] >= _CONSECUTIVE_OUTAGES:
            raise BenchError(
                f"Stopped: {_CONSECUTIVE_OUTAGES} calls in a row to {name} failed ({cause}). Check its key, "
                "balance and status. Then rerun the command; finished work is kept."
            )

    def stop(self) -> BenchError:
        """Return a fresh error each time, since a shared one would gather every sample's traceback."""
        return BenchError(self.stopped.message if self.stopped else NOT_SENT)

    async def send(self, name: str, worst_case: tuple[int, int], request: Callable[[], Awaitable[Any]]) -> Any:
        """`worst_case` is the most tokens that go in and come out."""
        price = self._prices.get(name)
        reserved = 0.0
        if price is not None:
            dearest_input = max(price.input, price.input_cache_write, price.input_cache_read)
            reserved = (worst_case[0] * dearest_input + worst_case[1] * price.output) * _PER_MILLION
        if not await self._reserve(reserved, is_priced=price is not None):
            return ModelOutput.from_content(name, "", error=NOT_SENT)
        cost = reserved  # a call that is cut off may have been billed in full
        try:
            sent = await request()
            output = sent[0] if isinstance(sent, tuple) else sent
            if _is_unbilled(output):
                cost = 0.0
            elif isinstance(output, ModelOutput):
                self._outages[name] = 0
                cost = compute_model_cost(price, output.usage) if price and output.usage else reserved
            return sent
        except Exception as error:
            cost = 0.0 if _is_unbilled(error) else reserved
            raise
        finally:
            self._in_flight -= 1
            if cost != reserved:
                self.spent.dollars += cost - reserved
                self._save()

    async def _reserve(self, dollars: float, *, is_priced: bool) -> bool:
        while self.stopped is None:
            if self._max_calls is not None and self.spent.calls >= self._max_calls:
                self.stopped = self._capped(f"--max-calls {self._max_calls} is reached")
            elif self._max_cost is None or self.spent.dollars + dollars <= self._max_cost:
                self.spent.calls += 1
                self.spent.unpriced_calls += not is_priced
                self.spent.dollars += dollars
                if self._save():
                    self._in_flight += 1
                    return True
            elif self._in_flight:
                # Calls cost far less than their worst case, so room comes back as they finish.
                await anyio.sleep(_POLL_SECONDS)
            else:
                self.stopped = self._capped(
                    f"the next call could cost ${dollars:.4f}, which --max-cost {self._max_cost:g} has no room for"
                )
        return False

    def _capped(self, cause: str) -> BenchError:
        return BenchError(f"Stopped: {cause}. Rerun the command with a higher cap; finished work is kept.")

    def _save(self) -> bool:
        try:
            self._store.put("spent", _SPENDING, self.spent)
        except BenchError as error:
            self.stopped = self.stopped or error
            return False
        return True


_current: ContextVar[Meter | None] = ContextVar("meter", default=None)
current_meter = _current.get


@contextmanager
def metering(meter: Meter, purpose: str | None = None) -> Iterator[None]:
    """Given a `purpose`, it says what was spent, however the block ends."""
    token = _current.set(meter)
    try:
        with deferring_interrupt(meter.interrupt):
            yield
    finally:
        _current.reset(token)
        if purpose and meter.spent.calls:
            warn(f"Spent {purpose}: {describe(meter.spent)}.")


def attach_meter(model: Model) -> None:
    """Count each attempt at a call, at the moment when it is due."""
    wrap_attempts(model, lambda generate: partial(_metered, model, generate))


async def _metered(
    model: Model, generate: Generate, input: list[ChatMessage], tools: Any, tool_choice: Any, config: GenerateConfig
) -> Any:
    send_once(model)
    if (meter := current_meter()) is None:
        return await generate(input, tools, tool_choice, config)
    # No token is shorter than a byte.
    schema = config.response_schema.model_dump_json() if config.response_schema else ""
    tokens_in = _FRAMING_TOKENS + sum(len(text.encode()) for text in (schema, *(each.text for each in input)))
    tokens_out = (config.max_tokens or 0) * (config.num_choices or 1)
    return await meter.send(str(model), (tokens_in, tokens_out), lambda: generate(input, tools, tool_choice, config))


def _is_unbilled(outcome: object) -> bool:
    """Return whether a request never reached the provider, or was turned away by it."""
    if isinstance(outcome, ModelOutput):
        return outcome.usage is None and bool(outcome.choices) and outcome.stop_reason == "model_length"
    if not isinstance(outcome, BaseException):
        return False
    is_unreached = (
        isinstance(outcome, ConnectionRefusedError | socket.gaierror) or "ConnectError" in type(outcome).__name__
    )
    return status_of(outcome) is not None or is_unreached or _is_unbilled(outcome.__cause__)


def describe(spent: Spending) -> str:
    if spent.unpriced_calls == spent.calls:
        return f"{spent.calls:,} judge calls"
    unpriced = f" for all but {spent.unpriced_calls:,} of them" if spent.unpriced_calls else ""
    return f"{spent.calls:,} judge calls, ${spent.dollars:z,.2f}{unpriced}"
