from collections.abc import Sequence

import torch

from workspacebench.readouts import TokenReadout
from workspacebench.subject.subject import Subject


class LogitLens:
    """W N(h): the subject's own final norm and head, applied to an earlier layer."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.layers = range(subject.n_layers)

    def read(self, vectors: torch.Tensor, layers: Sequence[int]) -> list[TokenReadout]:
        return self._subject.unembedding.read(vectors)
