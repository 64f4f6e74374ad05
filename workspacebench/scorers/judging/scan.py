"""This module judges an item's cells with as few calls as its verdict allows."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import regex

from workspacebench._util.concurrency import WIDTH
from workspacebench.core.matching import normalize
from workspacebench.core.readouts import Cell
from workspacebench.scorers.judging.digest import wording
from workspacebench.scorers.judging.material import entries

Verdict = TypeVar("Verdict")

_HINT_WORD = regex.compile(r"\p{Han}+|\p{N}+|\p{L}{3,}")


@dataclass
class Scan(Generic[Verdict]):
    """`verdicts` leaves out blank cells, which show nothing, and `unjudged` ones, on which the judge failed."""

    verdicts: list[tuple[Cell, Verdict]] = field(default_factory=list)
    unjudged: int = 0
    is_narrowed: bool = False
    """This says whether a note-taker left cells out, so that rates by layer or by cell would be biased."""

    def first(self, accepts: Callable[[Verdict], bool]) -> tuple[Cell, Verdict] | None:
        return next(((cell, verdict) for cell, verdict in self.verdicts if accepts(verdict)), None)

    def by_layer(self, cells: Sequence[Cell], passes: Callable[[list[Verdict]], bool]) -> dict[int, bool]:
        if self.is_narrowed:
            return {}
        verdicts: dict[int, list[Verdict]] = {cell.layer: [] for cell in cells}
        for cell, verdict in self.verdicts:
            verdicts[cell.layer].append(verdict)
        return {layer: passes(found) for layer, found in verdicts.items()}


def group_alike(cells: Sequence[Cell], *, loosely: bool) -> list[list[Cell]]:
    """Return the cells that are not blank, in groups that one verdict serves."""
    groups: dict[object, list[Cell]] = {}
    for cell in cells:
        if texts := entries(cell.readout):
            groups.setdefault(wording(cell) if loosely else texts, []).append(cell)
    return list(groups.values())


async def scan(
    groups: Sequence[list[Cell]],
    judge_cells: Callable[[list[Cell]], Awaitable[list[Verdict | None]]],
    *,
    until: Callable[[list[Verdict]], bool] | None = None,
    hints: Sequence[str] = (),
) -> Scan[Verdict]:
    """Judge the first cell of each group, and stop as soon as `until` holds of the verdicts so far.

    Cells that hold words of `hints` go first. Any cell can pass, so the order changes the cost and never the outcome.
    """
    order = list(groups)
    if until is not None:
        words = set(_HINT_WORD.findall(normalize(" ".join(hints))))
        order.sort(key=lambda group: (-_count_in(words, entries(group[0].readout)), -group[0].layer))

    found: Scan[Verdict] = Scan()
    distinct: list[Verdict] = []
    done = 0
    while done < len(order) and not (until and until(distinct)):
        # Waves widen as a pass grows less likely, so at most a third of the calls are spent after the first pass.
        wave = order[done : done + (min(WIDTH, 1 + done // 3) if until else len(order))]
        for group, verdict in zip(wave, await judge_cells([group[0] for group in wave]), strict=True):
            if verdict is None:
                found.unjudged += len(group)
            else:
                distinct.append(verdict)
                found.verdicts += [(cell, verdict) for cell in group]
        done += len(wave)
    return found


def _count_in(words: set[str], texts: Sequence[str]) -> int:
    folded = normalize(" ".join(texts))
    return sum(word in folded for word in words)
