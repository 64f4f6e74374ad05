"""This module tests whether two readers differ, with a correction for asking that of many families at once."""

from collections.abc import Sequence

import numpy as np

from workspacebench.reporting.resampling import Array, Term, by_cluster

_SWAPS = 9_999
_ROWS_AT_ONCE = 1_000
LEVEL = 0.05


def swap_test(families: Sequence[tuple[Sequence[Term], Sequence[Term]]]) -> float:
    """Return the two-sided p-value of the mean difference between two readers, by swapping them within random clusters.

    Each family gives the terms of both readers. If the readers are alike, a swap changes nothing that matters, so the
    test keeps its level however few the items are.
    """
    random = np.random.default_rng(0)
    observed, *swapped = np.abs(np.mean([_differences(*sides, random) for sides in families], axis=0))
    return (1 + int(np.sum(swapped >= observed - 1e-12))) / (1 + _SWAPS)


def _differences(first: Sequence[Term], second: Sequence[Term], random: np.random.Generator) -> Array:
    """Return the difference as it is, and then after each swap."""
    signs = np.array([term.sign for term in first], dtype=float)
    ours, theirs = np.split(by_cluster([*first, *second]), 2, axis=2)
    # Clusters with the same gap draw one count between them, which keeps a large bank cheap.
    gaps, counts = np.unique(theirs - ours, axis=0, return_counts=True)
    moved = np.zeros((1 + _SWAPS, *gaps.shape[1:]))
    for start in range(0, len(gaps), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        moved[1:] += np.tensordot(random.binomial(counts[part], 0.5, (_SWAPS, len(counts[part]))), gaps[part], axes=1)
    one, other = ours.sum(axis=0) + moved, theirs.sum(axis=0) - moved
    differences: Array = (_ratios(one) - _ratios(other)) @ signs
    return differences


def _ratios(sums: Array) -> Array:
    ratios: Array = sums[:, 0] / np.maximum(sums[:, 1], 1e-9)
    return ratios


def holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm's adjusted p-values, in the order given."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted
