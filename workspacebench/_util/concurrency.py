from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import anyio

Unit = TypeVar("Unit")
Outcome = TypeVar("Outcome")

WIDTH = 16


async def each_of(
    units: Sequence[Unit], work: Callable[[Unit], Awaitable[Outcome]], width: int = WIDTH
) -> list[Outcome]:
    """`work` on each unit, in order, with at most `width` in flight."""
    outcomes: dict[int, Outcome] = {}
    waiting = iter(enumerate(units))

    async def serve() -> None:
        for index, unit in waiting:
            outcomes[index] = await work(unit)

    try:
        async with anyio.create_task_group() as group:
            for _ in range(min(width, len(units))):
                group.start_soon(serve)
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__
    return [outcomes[index] for index in range(len(units))]
