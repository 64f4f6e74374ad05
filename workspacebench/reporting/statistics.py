"""Rates with 95% intervals."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)


class Observation(NamedTuple):
    """`value` out of `weight`. Observations of one cluster, such as twins, are not independent."""

    cluster: Hashable
    value: float
    weight: float = 1.0


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def wilson(rate: float, trials: float) -> Estimate:
    shrink = 1 + _Z**2 / trials
    centre = (rate + _Z**2 / (2 * trials)) / shrink
    reach = _Z * math.sqrt(rate * (1 - rate) / trials + _Z**2 / (4 * trials**2)) / shrink
    return Estimate(rate, max(0.0, min(rate, centre - reach)), min(1.0, max(rate, centre + reach)))


def rate(observations: Iterable[Observation]) -> Estimate | None:
    """The ratio of sums, with Wilson's interval at the sample size that the spread between clusters implies.

    Unlike a bootstrap, it keeps its width at 0% and 100%. For independent passes and fails it is Wilson's own.
    """
    clusters: dict[Hashable, tuple[float, float]] = {}
    counts_only = True
    for cluster, value, weight in observations:
        if weight > 0:
            values, weights = clusters.get(cluster, (0.0, 0.0))
            clusters[cluster] = (values + value, weights + weight)
            counts_only = counts_only and float(value).is_integer()
    if not clusters:
        return None
    total = sum(weight for _, weight in clusters.values())
    mean = sum(value for value, _ in clusters.values()) / total
    variance = sum((value - mean * weight) ** 2 for value, weight in clusters.values()) / total**2
    if variance < 1e-15:
        return wilson(mean, len(clusters))
    trials = mean * (1 - mean) / variance
    return wilson(mean, min(trials, total) if counts_only else trials)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Newcombe's interval for `first - second`, which carries the uncertainty of both."""
    value = first.value - second.value
    return Estimate(
        value,
        value - math.hypot(first.value - first.low, second.high - second.value),
        value + math.hypot(first.high - first.value, second.value - second.low),
    )


def cohens_kappa(verdicts: Sequence[tuple[bool, bool]]) -> float | None:
    """None where both judges gave one and the same verdict throughout."""
    first, second = (sum(column) / len(verdicts) for column in zip(*verdicts, strict=True))
    by_chance = first * second + (1 - first) * (1 - second)
    agreed = sum(one == other for one, other in verdicts) / len(verdicts)
    return None if by_chance == 1 else (agreed - by_chance) / (1 - by_chance)


def chance_of_a_hit(hits: int, pool: int, draws: int) -> float | None:
    """The chance that `draws` members of a pool, drawn without replacement, include one of its `hits`."""
    draws = min(draws, pool)
    return 1 - math.comb(pool - hits, draws) / math.comb(pool, draws) if pool else None
