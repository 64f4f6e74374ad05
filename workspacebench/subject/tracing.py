"""The one place that imports nnsight."""

from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from nnsight import NNsight

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject


@cache
def traced_decoder(subject: "Subject") -> tuple[Any, Any]:
    """The decoder and its blocks, for tracing. Without the head, no logits are built."""
    decoder = NNsight(subject.model.get_decoder())
    blocks = decoder
    for name in subject.blocks_path.split("."):
        blocks = getattr(blocks, name)
    return decoder, blocks


def residual(block_output: Any) -> torch.Tensor:
    stream: torch.Tensor = block_output[0] if isinstance(block_output, tuple) else block_output
    return stream
