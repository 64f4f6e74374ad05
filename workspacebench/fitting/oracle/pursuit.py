"""This module explains a whitened activation by a few directions, with weights that are not negative."""

from collections.abc import Sequence

import torch
from scipy.optimize import nnls
from torch.nn.functional import normalize

SHORTER_IF_WITHIN = 0.05


def residual(target: torch.Tensor, directions: torch.Tensor) -> torch.Tensor:
    if not len(directions):
        return target
    weights, _ = nnls(directions.T.double().numpy(), target.double().numpy())
    return target - torch.from_numpy(weights).to(target) @ directions


def explained(target: torch.Tensor, directions: torch.Tensor) -> float:
    """Return 1 − |z − Σ cᵢaᵢ|² / |z|², at the best cᵢ ≥ 0."""
    return float(1 - residual(target, directions).square().sum() / target.square().sum())


def pursue(target: torch.Tensor, samples: Sequence[torch.Tensor], most: int) -> list[tuple[int, int]]:
    """Run orthogonal matching pursuit over the prefixes of `samples`, each of shape [prefixes, width].

    Each round takes the sample whose prefix lies nearest to what is unexplained, and of that sample the shortest prefix
    that is nearly as near. It gives each pick's sample and length.
    """
    left = {index: normalize(prefixes, dim=1) for index, prefixes in enumerate(samples) if len(prefixes)}
    picks: list[tuple[int, int]] = []
    directions, unexplained = target.new_zeros(0, len(target)), target
    while left and len(picks) < most:
        nearness = {index: prefixes @ unexplained for index, prefixes in left.items()}
        index = max(nearness, key=lambda each: float(nearness[each].max()))
        if (best := nearness[index].max()) <= 1e-4 * target.norm():
            break
        shortest = int((nearness[index] >= (1 - SHORTER_IF_WITHIN) * best).nonzero()[0])
        picks.append((index, shortest + 1))
        directions = torch.cat([directions, left.pop(index)[shortest][None]])
        unexplained = residual(target, directions)
    return picks
