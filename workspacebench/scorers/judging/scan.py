"""This module judges an item's cells with as few calls as its verdict allows."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import regex

from workspacebench._util.concurrency import WIDTH, each_of
from workspacebench.core.matching import normalize
from workspacebench.core.readouts import Cell
from workspacebench.scorers.judging.material import entries

Verdict = TypeVar("Verdict")

_HINT_WORD = regex.compile(r"\p{Han}+|\p{N}+|\p{L}{3,}")


@dataclass
class Scan(Generic[Verdict]):
    """`verdicts` leaves out blank cells, which show nothing, and `unjudged` ones, on which the judge failed."""

    verdicts: list[tuple[Cell, Verdict]] = field(default_factory=list)
    unjudged: int = 0

    def first(self, accepts: Callable[[Verdict], bool]) -> tuple[Cell, Verdict] | None:
        return next(((cell, verdict) for cell, verdict in self.verdicts if accepts(verdict)), None)

    def by_layer(self, cells: Sequence[Cell], passes: Callable[[list[Verdict]], bool]) -> dict[int, bool]:
        verdicts: dict[int, list[Verdict]] = {cell.layer: [] for cell in cells}
        for cell, verdict in self.verdicts:
            verdicts[cell.layer].append(verdict)
        return {layer: passes(found) for layer, found in verdicts.items()}


async def scan(
    cells: Sequence[Cell],
    judge_cell: Callable[[Cell], Awaitable[Verdict | None]],
    *,
    until: Callable[[list[Verdict]], bool] | None = None,
    hints: Sequence[str] = (),
) -> Scan[Verdict]:
    """Judge each distinct readout once, and stop as soon as `until` holds of the verdicts so far.

    Cells that hold words of `hints` go first. Any cell can pass, so the order changes the cost and never the outcome.
    """
    alike: dict[tuple[str, ...], list[Cell]] = {}
    for cell in cells:
        if texts := entries(cell.readout):
            alike.setdefault(texts, []).append(cell)
    order = list(alike)
    if until is not None:
        words = set(_HINT_WORD.findall(normalize(" ".join(hints))))
        order.sort(key=lambda texts: (-_count_in(words, texts), -alike[texts][0].layer))

    found: Scan[Verdict] = Scan()
    distinct: list[Verdict] = []
    done = 0
    while done < len(order) and not (until and until(distinct)):
        # Waves widen as a pass grows less likely, so at most a third of the calls are spent after the first pass.
        wave = order[done : done + (min(WIDTH, 1 + done // 3) if until else len(order))]
        for texts, verdict in zip(wave, await each_of([alike[texts][0] for texts in wave], judge_cell), strict=True):
            if verdict is None:
                found.unjudged += len(alike[texts])
            else:
                distinct.append(verdict)
                found.verdicts += [(cell, verdict) for cell in alike[texts]]
        done += len(wave)
    return found


def _count_in(words: set[str], texts: Sequence[str]) -> int:
    folded = normalize(" ".join(texts))
    return sum(word in folded for word in words)
