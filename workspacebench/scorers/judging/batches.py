"""This module divides material among calls, and never cuts a text."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Unit = TypeVar("Unit")


def batches(
    units: Iterable[Unit], size: Callable[[Unit], int], characters: int, count: int | None = None
) -> Iterator[list[Unit]]:
    """Yield runs of at most `count` units and `characters` characters, unless one unit alone is longer."""
    batch: list[Unit] = []
    total = 0
    for unit in units:
        if batch and (total + size(unit) > characters or len(batch) == count):
            yield batch
            batch, total = [], 0
        batch.append(unit)
        total += size(unit)
    if batch:
        yield batch
