"""This module computes intervals for means over families, by a Bayesian bootstrap that resamples twins together within
each family.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workspacebench.core.statistics import Estimate, Observation

_DRAWS = 4_000
_PRIOR_ITEMS = 0.5
_ROWS_AT_ONCE = 1_000

Array = NDArray[np.float64]


class Term(NamedTuple):
    """This is a ratio of sums, to be added or subtracted.

    Terms of one family are resampled together, which pairs them.
    """

    sign: int
    observations: Sequence[Observation]


def resampled_mean(families: Sequence[Sequence[Term]]) -> Estimate:
    """Return the unweighted mean over families of the sum of their terms.

    Half an item that goes each way is added, shared among the families, so the interval keeps its width at 0% and 100%.
    """
    random = np.random.default_rng(0)
    values, draws = zip(*(_resample(terms, _PRIOR_ITEMS / len(families), random) for terms in families), strict=True)
    value = float(np.mean(values))
    low, high = np.quantile(np.mean(draws, axis=0), [0.025, 0.975])
    return Estimate(value, min(value, float(low)), max(value, float(high)))


def _resample(terms: Sequence[Term], prior: float, random: np.random.Generator) -> tuple[float, Array]:
    signs = np.array([term.sign for term in terms], dtype=float)
    sums = by_cluster(terms)
    totals = sums.sum(axis=0)
    value = float(signs @ (totals[0] / totals[1]))

    # Alike clusters draw one weight between them, which keeps a large bank cheap.
    rows, counts = np.unique(sums, axis=0, return_counts=True)
    typical = totals[1] / (sums[:, 1] > 0).sum(axis=0)
    extremes = np.array([[typical * (signs > 0), typical], [typical * (signs < 0), typical]])
    # One cluster says nothing of the spread.
    prior = _PRIOR_ITEMS if len(sums) == 1 else prior
    rows, shapes = np.concatenate([rows, extremes]), np.concatenate([counts, [prior, prior]])
    drawn = np.zeros((_DRAWS, *sums.shape[1:]))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        drawn += np.tensordot(random.gamma(shapes[part], size=(_DRAWS, len(shapes[part]))), rows[part], axes=1)
    draws = (drawn[:, 0] / drawn[:, 1]) @ signs
    # These draws vary by s²(n - 1) / (n (n + 1)), and a mean by s² / n.
    widening = np.sqrt((len(sums) + 1) / (len(sums) - 1)) if len(sums) > 1 else 1.0
    return value, np.clip(value + (draws - value) * widening, signs[signs < 0].sum(), signs[signs > 0].sum())


def by_cluster(terms: Sequence[Term]) -> Array:
    """Return the sums of each cluster, with the shape [clusters, value or weight, terms]."""
    sums: dict[Hashable, Array] = {}
    for index, term in enumerate(terms):
        for cluster, value, weight in term.observations:
            if weight > 0:
                sums.setdefault(cluster, np.zeros((2, len(terms))))[:, index] += (value, weight)
    return np.array(list(sums.values()))
