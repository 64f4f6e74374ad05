"""This module holds the four stages: what each trains on, its loss, and its held-out figure beside the shuffled
control's.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch.nn.functional import normalize

from workspacebench.fitting.oracle.inverter import Example, Inverter
from workspacebench.fitting.oracle.pursuit import explained, pursue
from workspacebench.fitting.oracle.recipe import MAX_BULLETS, Recipe
from workspacebench.fitting.oracle.reconstructor import Reconstructor
from workspacebench.fitting.oracle.spans import Spans
from workspacebench.fitting.oracle.whitening import Whitening

Figures = dict[str, float]
_EXAMPLES_AT_ONCE = 16


@dataclass
class Stages:
    recipe: Recipe
    whitening: Whitening
    reconstructor: Reconstructor
    inverter: Inverter
    reference: list[torch.Tensor] | None = None
    """This is the warm start's LoRA, from which RL may not stray far."""

    def reconstruction_loss(self, spans: Spans) -> torch.Tensor:
        """Each prefix is a span too."""
        found = self.reconstructor(spans.ids, spans.slots)
        errors = (found - self.whitening(spans.vectors, spans.slots).to(found)[:, None]).square().mean(dim=2)
        loss: torch.Tensor = errors[self.reconstructor.is_real(spans.ids)].mean()
        return loss

    def reconstruction_figures(self, spans: Spans) -> Figures:
        found, targets = (
            self.reconstructor.of_wholes(spans.ids, spans.slots),
            self.whitening(spans.vectors, spans.slots),
        )
        return _beside_shuffled(
            "explained",
            *(1 - (found - each).square().sum(1) / each.square().sum(1) for each in (targets, targets[_others(spans)])),
        )

    def inversion_examples(self, spans: Spans) -> list[Example]:
        return self._single_bullets(spans, list(self._reconstructed(spans)))

    def imitation_loss(self, examples: Sequence[Example]) -> torch.Tensor:
        loss: torch.Tensor = -self.inverter(examples).mean()
        return loss

    @torch.no_grad()
    def inversion_figures(self, spans: Spans) -> Figures:
        def nats(vectors: torch.Tensor) -> torch.Tensor:
            examples = self._single_bullets(spans, list(vectors))
            parts = (examples[at : at + _EXAMPLES_AT_ONCE] for at in range(0, len(examples), _EXAMPLES_AT_ONCE))
            by_token = torch.cat([self.inverter(part).cpu() for part in parts])
            return -torch.stack([each.sum() for each in by_token.split([len(each.ids) for each in examples])])

        reconstructed, others = self._reconstructed(spans), _others(spans)
        return _beside_shuffled("nats", nats(reconstructed), nats(reconstructed[others])) | _beside_shuffled(
            "real_nats", nats(spans.vectors), nats(spans.vectors[others])
        )

    def pursued_bullets(self, spans: Spans, seed: int) -> list[list[int]]:
        """Return for each real activation, the prefixes of the inverter's samples that together explain it best."""
        count, tokens = self.recipe.warm_start.samples, self.recipe.readout_tokens // MAX_BULLETS - 1
        rollouts = self.inverter.sample(spans.vectors, spans.slots, count, tokens, seed)
        samples = [[span for ids in each for span in self.inverter.bullets_in(ids)[:1]] for each in rollouts]
        picked = [
            [own[index][:length] for index, length in pursue(target, prefixes, MAX_BULLETS)]
            for own, prefixes, target in zip(
                samples, self._prefixes(samples, spans.slots), self.whitening(spans.vectors, spans.slots), strict=True
            )
        ]
        return [self.inverter.as_bullets(bullets) for bullets in picked]

    def rewarded_examples(self, spans: Spans, seed: int) -> list[Example]:
        """Under GRPO, each rollout is weighted by how far its reward stands above its group's."""
        count = self.recipe.rl.samples
        rollouts = self.inverter.sample(spans.vectors, spans.slots, count, self.recipe.readout_tokens, seed)
        targets = self.whitening(spans.vectors, spans.slots).repeat_interleave(count, dim=0)
        directions = self.directions([ids for each in rollouts for ids in each], spans.slots.repeat_interleave(count))
        rewards = _explained(targets, directions).view(-1, count)
        advantages = (rewards - rewards.mean(dim=1, keepdim=True)) / (rewards.std(dim=1, keepdim=True) + 1e-6)
        return [
            Example(vector, slot, ids, advantage)
            for vector, slot, group, of_group in zip(
                spans.vectors, spans.slots.tolist(), rollouts, advantages.tolist(), strict=True
            )
            for ids, advantage in zip(group, of_group, strict=True)
        ]

    def policy_loss(self, examples: Sequence[Example]) -> torch.Tensor:
        """Each batch of rollouts makes one update, so the ratio to the sampling policy is 1 and needs no clipping."""
        with torch.no_grad(), self._as_reference():
            reference = self.inverter(examples)
        found = self.inverter(examples)
        advantages = torch.tensor([each.weight for each in examples for _ in each.ids], device=found.device)
        divergence = (reference - found).exp() - (reference - found) - 1
        loss: torch.Tensor = (self.recipe.rl.kl_weight * divergence - advantages * found).mean()
        return loss

    def reward_figures(self, spans: Spans) -> Figures:
        rollouts = self.inverter.sample(spans.vectors, spans.slots, 1, self.recipe.readout_tokens, seed=0)
        directions = self.directions([ids for (ids,) in rollouts], spans.slots)
        targets = self.whitening(spans.vectors, spans.slots)
        figures = _beside_shuffled(
            "explained", *(_explained(each, directions) for each in (targets, targets[_others(spans)]))
        )
        return figures | {"bullets": sum(map(len, directions)) / len(directions)}

    def directions(self, rollouts: Sequence[Sequence[int]], slots: torch.Tensor) -> list[torch.Tensor]:
        """Return for each rollout, its bullets' unit reconstructions."""
        bullets = [self.inverter.bullets_in(ids) for ids in rollouts]
        sizes = [len(each) for each in bullets]
        flat = [span for each in bullets for span in each]
        found = self.reconstructor.of_wholes(flat, slots.repeat_interleave(torch.tensor(sizes)))
        return list(normalize(found, dim=1).split(sizes))

    def _prefixes(self, samples: list[list[list[int]]], slots: torch.Tensor) -> list[list[torch.Tensor]]:
        sizes = torch.tensor([len(each) for each in samples])
        found = iter(
            self.reconstructor.of_prefixes([span for each in samples for span in each], slots.repeat_interleave(sizes))
        )
        return [[next(found) for _ in each] for each in samples]

    def _reconstructed(self, spans: Spans) -> torch.Tensor:
        """Return vectors at the length of a real whitened activation.

        A regression's output is shorter, by all that it cannot know.
        """
        directions = normalize(self.reconstructor.of_wholes(spans.ids, spans.slots), dim=1)
        return self.whitening.undo(directions * self.whitening.lengths[spans.slots, None], spans.slots)

    def _single_bullets(self, spans: Spans, vectors: Sequence[torch.Tensor]) -> list[Example]:
        return [
            Example(vector, slot, self.inverter.as_bullets([ids]))
            for vector, slot, ids in zip(vectors, spans.slots.tolist(), spans.ids, strict=True)
        ]

    @contextmanager
    def _as_reference(self) -> Iterator[None]:
        assert self.reference is not None
        trained = [matrix.data for matrix in self.inverter.lora]
        try:
            for matrix, frozen in zip(self.inverter.lora, self.reference, strict=True):
                matrix.data = frozen
            yield
        finally:
            for matrix, own in zip(self.inverter.lora, trained, strict=True):
                matrix.data = own


def _explained(targets: torch.Tensor, directions: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.tensor([explained(target, each) for target, each in zip(targets, directions, strict=True)])


def _others(spans: Spans) -> torch.Tensor:
    """Return for each row, another of the same layer. The rows are in random order."""
    others = torch.arange(len(spans))
    for slot in spans.slots.unique():
        others[spans.slots == slot] = others[spans.slots == slot].roll(1)
    return others


def _beside_shuffled(name: str, own: torch.Tensor, shuffled: torch.Tensor) -> Figures:
    error = (own - shuffled).std() / len(own) ** 0.5
    return {name: float(own.mean()), f"shuffled_{name}": float(shuffled.mean()), f"{name}_gap_error": float(error)}
