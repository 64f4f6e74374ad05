from collections.abc import Sequence

import torch

from workspacebench.readers.vocabulary_lens import VocabularyLens
from workspacebench.subject.subject import Subject


class LogitLens(VocabularyLens):
    """W N(h): the subject's own final norm and head, applied to an earlier layer."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.layers = range(subject.n_layers)

    def carried(self, vectors: torch.Tensor, layers: Sequence[int]) -> torch.Tensor:
        return vectors
