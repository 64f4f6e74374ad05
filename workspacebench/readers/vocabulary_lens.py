"""Lenses that carry h to the last block's basis, where the subject's own norm and head read it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch

from workspacebench.readouts import TokenReadout
from workspacebench.subject.subject import Subject


class VocabularyLens(ABC):
    _subject: Subject

    @abstractmethod
    def carried(self, vectors: torch.Tensor, layers: Sequence[int]) -> torch.Tensor: ...

    def read(self, vectors: torch.Tensor, layers: Sequence[int]) -> list[TokenReadout]:
        return self._subject.unembedding.read(self.carried(vectors, layers))
