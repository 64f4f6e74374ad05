"""This module captures the residual stream at chosen cells, in batches."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch

from workspacebench.subject.requests import CaptureRequest
from workspacebench.subject.sharing import shared_prefixes
from workspacebench.subject.tracing import padded, traced

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject


def capture(
    subject: "Subject", requests: Sequence[CaptureRequest]
) -> Iterator[tuple[Sequence[CaptureRequest], list[torch.Tensor]]]:
    """Yield each batch of requests with their fp32 vectors, of shape [layers, positions, width]."""
    by_length = sorted(requests, key=lambda request: max(request.positions))
    return subject.capture_budget.run(
        by_length,
        cost=lambda batch: len(batch) * (max(batch[-1].positions) + 1),
        compute=lambda batch: _capture_batch(subject, batch),
    )


@torch.inference_mode()
def _capture_batch(subject: "Subject", batch: Sequence[CaptureRequest]) -> list[torch.Tensor]:
    prompts = [request.needed_ids for request in batch]
    rows = torch.tensor([row for row, request in enumerate(batch) for _ in request.positions])
    columns = torch.tensor([position for request in batch for position in request.positions])
    layers = sorted({layer for request in batch for layer in request.layers})

    captured: list[torch.Tensor] = []
    visits = dict.fromkeys(layers, lambda stream: captured.append(stream[rows, columns]))
    with shared_prefixes(subject.blocks, prompts, pad_left=False):
        traced(subject, visits, stop=True, input_ids=padded(subject, prompts), use_cache=False)
    vectors = torch.stack([each.cpu() for each in captured]).float()
    by_request = vectors.split([len(request.positions) for request in batch], dim=1)
    return [
        each[[layers.index(layer) for layer in request.layers]] for request, each in zip(batch, by_request, strict=True)
    ]
