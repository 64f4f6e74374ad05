"""This module says how near a reader comes to the target, where pass or fail says too little. It needs no judge."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, median_low
from typing import Any

from pydantic import BaseModel

from workspacebench.core.items import Targets
from workspacebench.core.matching import Haystack
from workspacebench.core.readouts import Cell, TokenReadout
from workspacebench.core.statistics import Observation, rate
from workspacebench.scorers.results import Result

CUTOFFS = (1, 5, 10, 100)


class Ranking:
    def __init__(self, readout: TokenReadout) -> None:
        self.entries = (*readout.tokens, *readout.further)
        self._all = Haystack("\n".join(self.entries))

    def rank(self, targets: Targets) -> int | None:
        """Return how many entries it takes to state every target, or None if they do not."""
        ranks = []
        for forms in targets.values():
            likely = [form for form in forms if self._all.may_state(form)]
            texts = enumerate(map(Haystack, self.entries if likely else ()), start=1)
            if (rank := next((at for at, text in texts if any(map(text.states, likely))), None)) is None:
                return None
            ranks.append(rank)
        return max(ranks, default=None)


def best_ranks(every: Sequence[Targets], cells: Sequence[Cell]) -> tuple[list[int | None], int]:
    """Return each set of targets' best rank in any cell, and how far the rankings go. Prose has no ranks."""
    rankings = [Ranking(cell.readout) for cell in cells if isinstance(cell.readout, TokenReadout)]
    ranks = [min(filter(None, (each.rank(targets) for each in rankings)), default=None) for targets in every]
    return ranks if rankings else [], max((len(each.entries) for each in rankings), default=0)


class Signal(BaseModel):
    """`null` is for foils or wrong options, whichever do better. What the reader cannot give is None."""

    value: float | None = None
    ci: tuple[float, float] | None = None
    null: float | None = None


def graded_signals(results: Sequence[Result]) -> dict[str, Signal]:
    read = [result for result in results if result.cells]
    ranks, overlaps = [each.ranks for each in read], [each.overlaps for each in read]
    if not any(ranks) and not any(overlaps):
        return {}
    depth = min(each.depth for each in read)

    def mean(by_item: Sequence[Sequence[Any]], measure: Callable[[Any], float]) -> Signal:
        """Each item lists its target's value, and then its foils'."""
        if not all(by_item):
            return Signal()
        found = rate(Observation(result.cluster, measure(it[0])) for result, it in zip(read, by_item, strict=True))
        wrong = [_wrong_ones(result, each) for result, each in zip(read, by_item, strict=True)]
        nulls = [max(fmean(map(measure, kind)) for kind in kinds if kind) for kinds in wrong if any(kinds)]
        assert found is not None
        return Signal(value=found.value, ci=(found.low, found.high), null=fmean(nulls) if nulls else None)

    def pass_at(cutoff: int) -> Signal:
        return mean(ranks, lambda rank: (rank or math.inf) <= cutoff) if cutoff <= depth else Signal()

    by_kind = zip(*(_wrong_ones(result, result.ranks) for result in read), strict=True)
    medians = filter(None, (_median([rank for each in kind for rank in each]) for kind in by_kind))
    return {
        "median_rank": Signal(value=_median([each[0] for each in ranks if each]), null=min(medians, default=None)),
        "reciprocal_rank": mean(ranks, lambda rank: 1 / (rank or math.inf)),
        **{f"pass_at_{cutoff}": pass_at(cutoff) for cutoff in CUTOFFS},
        "first_token": mean(overlaps, lambda overlap: overlap[0]),
        "token_share": mean(overlaps, lambda overlap: overlap[1]),
    }


def _wrong_ones(result: Result, values: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    return values[1 : 1 + result.foils], values[1 + result.foils :]


def _median(ranks: Sequence[int | None]) -> float | None:
    found = median_low([rank or math.inf for rank in ranks] or [math.inf])
    return found if math.isfinite(found) else None
