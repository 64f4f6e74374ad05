"""This module computes each figure's interval and null."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from workspacebench.core.measurements import Figure

Array = NDArray[Any]
_RESAMPLES = 500
_SHUFFLES = 20


class Scored(NamedTuple):
    """This holds what is left once features are chosen: strata of held-out rows, and the figures on a draw
    from each.
    """

    strata: Sequence[Array]
    figures: Callable[..., dict[str, float]]


def with_uncertainty(analyse: Callable[[np.random.Generator | None], Scored], seed: int) -> dict[str, Figure]:
    """`analyse` chooses its features anew each time, after shuffling its labels if it is given a generator."""
    random, real = np.random.default_rng(seed), analyse(None)
    values = real.figures(*real.strata)
    shuffled = [(each := analyse(random)).figures(*each.strata) for _ in range(_SHUFFLES)]
    with warnings.catch_warnings():
        # A figure may be undefined on some draws, or the same on all.
        warnings.simplefilter("ignore")
        draws = stats.bootstrap(
            real.strata,
            lambda *rows: np.array(list(real.figures(*rows).values())),
            n_resamples=_RESAMPLES,
            vectorized=False,
            method="percentile",
            rng=random,
        ).bootstrap_distribution
        intervals = np.nanquantile(draws, [0.025, 0.975], axis=1).T
        nulls = np.nanmedian([list(each.values()) for each in shuffled], axis=0)
    return {
        name: Figure(
            value=_finite(value),
            ci=(min(low, value), max(high, value)) if np.isfinite([value, low, high]).all() else None,
            null=_finite(null),
        )
        for (name, value), (low, high), null in zip(values.items(), intervals, nulls, strict=True)
    }


def choosing_half(strata: Array, seed: int, groups: Array | None = None) -> Array:
    """Return a mask of half of each stratum. Rows of one group stay together, in the stratum of its first row."""
    _, first_rows, group_of = np.unique(
        np.arange(len(strata)) if groups is None else groups, return_index=True, return_inverse=True
    )
    random, chosen = np.random.default_rng(seed), np.zeros(len(first_rows), dtype=bool)
    for stratum in np.unique(strata[first_rows]):
        chosen[random.permutation(np.flatnonzero(strata[first_rows] == stratum))[::2]] = True
    return chosen[group_of]


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
