"""Lenses that carry h to the last block's basis, where the subject's own norm and head read it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch

from workspacebench.core.readouts import TokenReadout
from workspacebench.subject.subject import Subject


class VocabularyLens(ABC):
    _subject: Subject

    @abstractmethod
    def carried(self, vectors: torch.Tensor, layers: Sequence[int]) -> torch.Tensor: ...

    def read(self, vectors: torch.Tensor, layers: Sequence[int]) -> list[TokenReadout]:
        return self._subject.unembedding.read(self.carried(vectors, layers))

    def encode(self, vectors: torch.Tensor, layer: int) -> torch.Tensor:
        """A feature is a token, and its activation that token's logit."""
        return self._subject.unembedding.logits(self.carried(vectors, [layer] * len(vectors)))

    def direction(self, features: Sequence[int], layer: int) -> torch.Tensor:
        # Every such lens is affine, so the axes and the origin give its matrix.
        width = self._subject.width
        carried = self.carried(torch.eye(width + 1, width), [layer] * (width + 1))
        return self._subject.unembedding.token_directions(features).to(carried) @ (carried[:-1] - carried[-1]).T

    def feature_named(self, word: str) -> int | None:
        ids = self._subject.vocabulary.encode(f" {word}")
        return ids[0] if len(ids) == 1 else None
