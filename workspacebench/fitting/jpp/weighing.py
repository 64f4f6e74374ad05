"""This module weighs one layer's experts, so that labelled items' targets reach the top 10."""

import torch
from torch.nn.functional import normalize

from workspacebench.subject.unembedding import TOP_K

_STEPS = 200
_STEPS_PER_CHECK = 5
_RATE = 0.05
_SOFTNESS = 0.1
_RIVALS = 256


class Objective:
    """Only the tokens that led at the last check can be among the top ten, which spares most of the vocabulary.

    Args:
        scores: Each expert's score for each token, with the shape [items, experts, tokens].
        accepted: Each item's right tokens, repeated to one length.
        is_left_out: The tokens that the lens never shows.
        shares: Each item's weight in the mean.
    """

    def __init__(
        self, scores: torch.Tensor, accepted: torch.Tensor, is_left_out: torch.Tensor, shares: torch.Tensor
    ) -> None:
        self._scores, self._shares = scores, shares
        self._right = self._of(accepted)
        self._is_hidden = is_left_out.expand(len(scores), -1).scatter(1, accepted, False)
        self._covariances = torch.stack([torch.atleast_2d(each.cov()) for each in scores])
        self._rivals = self._right

    def _of(self, tokens: torch.Tensor) -> torch.Tensor:
        return self._scores.gather(2, tokens[:, None].expand(-1, self._scores.shape[1], -1))

    def check(self, weights: torch.Tensor) -> tuple[float, float]:
        """Return the exact recall at 10, and the smooth figure that breaks its ties."""
        combined = (weights @ self._scores).masked_fill_(self._is_hidden, -torch.inf)
        self._rivals = self._of(combined.topk(min(_RIVALS, int((~self._is_hidden).sum(dim=1).min()))).indices)
        return float(self._shares @ (self._margins(weights) >= 0).float()), float(self.smooth(weights))

    def smooth(self, weights: torch.Tensor) -> torch.Tensor:
        spread = (weights @ self._covariances @ weights).detach().clamp(min=1e-12).sqrt()
        return self._shares @ torch.sigmoid(self._margins(weights) / (_SOFTNESS * spread))

    def _margins(self, weights: torch.Tensor) -> torch.Tensor:
        # One product for both, so that a target in tenth place has a margin of exactly 0.
        both = (weights[:, None] * torch.cat([self._right, self._rivals], dim=2)).sum(dim=1)
        right, rivals = both.split([self._right.shape[2], self._rivals.shape[2]], dim=1)
        margins: torch.Tensor = right.amax(dim=1) - rivals.topk(min(TOP_K, rivals.shape[1])).values[:, -1]
        return margins


@torch.enable_grad()
def best_weights(objective: Objective, experts: int, device: torch.device) -> tuple[torch.Tensor, float]:
    """Return unit weights and their recall, from three starts: all experts alike, the best one, and the best three."""
    alone = torch.eye(experts, device=device)
    ranked = sorted(range(experts), key=lambda expert: objective.check(alone[expert]), reverse=True)
    found = []
    for count in dict.fromkeys((experts, 1, min(3, experts))):
        weights = alone[ranked[:count]].sum(dim=0).requires_grad_()
        optimizer = torch.optim.Adam([weights], lr=_RATE)
        for step in range(_STEPS + 1):
            if step % _STEPS_PER_CHECK == 0:
                unit = normalize(weights.detach(), dim=0)
                found.append((objective.check(unit), unit))
            optimizer.zero_grad()
            (-objective.smooth(normalize(weights, dim=0))).backward()
            optimizer.step()
    (recall, _), best = max(found, key=lambda each: each[0])
    return best, recall
