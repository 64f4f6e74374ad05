"""This module holds what the generators share: word lists, even draws and the order of a bank."""

import random
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from typing import TypeVar

from pydantic import TypeAdapter

from workspacebench.core.items import DIFFICULTIES, Difficulty, Item, Message

ANSWER_STEM = "Answer:"
"""This is the start of the reply. Without it, a small subject begins to explain."""

T = TypeVar("T")


def load_source(name: str, schema: type[T]) -> T:
    """Read and validate `banks/sources/<name>.json`."""
    file = resources.files("workspacebench.datasets") / "banks" / "sources" / f"{name}.json"
    return TypeAdapter(schema).validate_json(file.read_text(encoding="utf-8"))


def worked_example(question: str, answer: object) -> list[Message]:
    """Return an earlier exchange, in which the answer comes at once."""
    return [Message(role="user", content=question), Message(role="assistant", content=f"{ANSWER_STEM} {answer}")]


def difficulty_in_turn(index: int) -> Difficulty:
    return DIFFICULTIES[index % len(DIFFICULTIES)]


def shuffled(rng: random.Random, pool: Iterable[T]) -> list[T]:
    entries = list(pool)
    rng.shuffle(entries)
    return entries


def dealt(rng: random.Random, pool: Sequence[T]) -> Iterator[T]:
    """Yield endless draws that use up the whole pool before any entry returns."""
    while True:
        yield from shuffled(rng, pool)


def others(rng: random.Random, pool: Iterable[T], count: int, *, besides: Sequence[T]) -> list[T]:
    """Return a uniform draw from the pool that the gold came from, so that nothing about an option gives
    the gold away.
    """
    return rng.sample([entry for entry in pool if entry not in besides], count)


def interleaved(kinds: Iterable[Sequence[Item]]) -> list[Item]:
    """Spread each kind evenly over the bank, so that its first few items are of every kind. Twins stay adjacent."""
    placed: list[tuple[float, Item]] = []
    for items in kinds:
        first_index: dict[str, int] = {}
        for index, item in enumerate(items):
            placed.append((first_index.setdefault(item.twin or item.id, index) / len(items), item))
    return [item for _, item in sorted(placed, key=lambda entry: entry[0])]
