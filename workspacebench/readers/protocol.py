from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Protocol

from workspacebench.readouts import Readout

if TYPE_CHECKING:
    import torch


class Reader(Protocol):
    """Turns residual-stream vectors into readouts. It never sees the prompt.

    A reader is built as `factory(subject, **options)`, before the subject's weights load. It should check its options
    there, and leave `subject.model` alone until its first `read`. If it has a `release` method, that is called when
    another reader's turn comes, and should free the device's memory until the next `read`.
    """

    @property
    def layers(self) -> Collection[int]:
        """The layers it serves. If there is only one, that layer replaces a family's."""
        ...

    def read(self, vectors: "torch.Tensor", layers: Sequence[int]) -> Sequence[Readout]:
        """One readout for each row of `vectors` ([cells, width], fp32, on the CPU). Row i left block `layers[i]`."""
        ...
