from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Protocol

from workspacebench.core.readouts import Readout

if TYPE_CHECKING:
    import torch


class Reader(Protocol):
    """A reader turns residual-stream vectors into readouts. It never sees the prompt.

    A class is built as `factory(subject, **options)`, before the subject's weights load. It should check its options
    there, and leave `subject.model` alone until its first `read`. docs/python.md describes the members that a reader
    may also have: `name`, `bind`, `release`, `on_device`, `cached`, `identity` and `unhashed`.
    """

    @property
    def layers(self) -> Collection[int]:
        """Return the layers that it serves. If there is only one, that layer replaces a family's."""
        ...

    def read(self, vectors: "torch.Tensor", layers: Sequence[int]) -> Sequence[Readout]:
        """Return one readout for each row of `vectors` ([cells, width], fp32, on the CPU).

        Row i left block `layers[i]`.
        """
        ...


class FeatureReader(Reader, Protocol):
    """This is a reader that the feature benchmarks can measure. Tensors have one row for each vector or feature.

    `dictionary_quality` also needs `decode(features, layer)`, the inverse of `encode`. `bridge_swap` also needs
    `feature_named(word)`, which gives the index of a word's feature, or None.
    """

    def encode(self, vectors: "torch.Tensor", layer: int) -> "torch.Tensor":
        """Return each feature's activation."""
        ...

    def direction(self, features: Sequence[int], layer: int) -> "torch.Tensor":
        """Return what to add to the stream for more of each feature. Its length does not matter."""
        ...
