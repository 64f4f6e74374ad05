"""This module reads and edits the residual stream during one forward pass, through nnsight."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject

EMBEDDING = -1
"""This is the place before block 0."""

Visits = Mapping[int, Callable[[torch.Tensor], object]]
"""Each function is called with the stream that leaves its block, and may change it in place."""


def traced(subject: "Subject", visits: Visits, *, head: bool = False, stop: bool = False, **inputs: Any) -> Any:
    """Return the output of the decoder, or with `head` of the whole model. With `stop`, end after the last visit."""
    model = subject.model
    entry = model if head else subject.decoder
    if not visits:
        return entry(**inputs)
    paths = {module: path for path, module in model.named_modules()}

    def envoy(module: torch.nn.Module) -> Any:
        return subject.nn.get(paths[module]) if paths[module] else subject.nn

    places = [
        (envoy(model.get_input_embeddings() if layer == EMBEDDING else subject.blocks[layer]), visits[layer])
        for layer in sorted(visits)
    ]
    results: list[Any] = []
    with envoy(entry).trace(**inputs) as tracer:
        for place, visit in places:
            output = place.output
            visit(output[0] if isinstance(output, tuple | list) else output)
        if stop:
            tracer.stop()
        results.append(tracer.result)
    return None if stop else results[0]


def padded(subject: "Subject", rows: Sequence[Sequence[int]], *, on_left: bool = False) -> torch.Tensor:
    """Padding on the right cannot reach a real token, even through linear attention, so it needs no mask."""
    tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
    side = "left" if on_left else "right"
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_side=side).to(subject.input_device)
