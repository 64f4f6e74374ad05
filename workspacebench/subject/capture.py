"""Capturing the residual stream at chosen cells, in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from workspacebench.subject.sharing import shared_prefixes
from workspacebench.subject.subject import Subject
from workspacebench.subject.tracing import residual, traced_decoder


@dataclass(frozen=True, eq=False)
class CaptureRequest:
    """What other readers will want of the same prompt is captured along with it, if there is a cache to keep it."""

    ids: Sequence[int]
    layers: Sequence[int]
    positions: Sequence[int]
    later_layers: Sequence[int] = ()
    later_positions: Sequence[int] = ()

    @property
    def needed_ids(self) -> Sequence[int]:
        return self.ids[: max(self.positions) + 1]


def capture(
    subject: Subject, requests: Sequence[CaptureRequest]
) -> Iterator[tuple[Sequence[CaptureRequest], list[torch.Tensor]]]:
    """Yield each batch of requests with their fp32 vectors, of shape [layers, positions, width]."""
    by_length = sorted(requests, key=lambda request: max(request.positions))
    return subject.capture_budget.run(
        by_length,
        cost=lambda batch: len(batch) * (max(batch[-1].positions) + 1),
        compute=lambda batch: _capture_batch(subject, batch),
    )


@torch.inference_mode()
def _capture_batch(subject: Subject, batch: Sequence[CaptureRequest]) -> list[torch.Tensor]:
    decoder, blocks = traced_decoder(subject)
    prompts = [request.needed_ids for request in batch]
    longest = max(map(len, prompts))
    # Padding on the right cannot reach a real token, even through linear attention, so no mask is needed.
    ids = torch.tensor([[*prompt, *[0] * (longest - len(prompt))] for prompt in prompts], device=subject.input_device)
    rows = torch.tensor([row for row, request in enumerate(batch) for _ in request.positions])
    columns = torch.tensor([position for request in batch for position in request.positions])
    layers = sorted({layer for request in batch for layer in request.layers})

    captured: list[torch.Tensor] = []
    with shared_prefixes(subject.blocks, prompts, pad_left=False):  # noqa: SIM117
        with decoder.trace(input_ids=ids, use_cache=False) as tracer:
            for layer in layers:
                captured.append(residual(blocks[layer].output)[rows, columns])
            tracer.stop()

    vectors = torch.stack([each.cpu() for each in captured]).float()
    by_request = vectors.split([len(request.positions) for request in batch], dim=1)
    return [
        each[[layers.index(layer) for layer in request.layers]] for request, each in zip(batch, by_request, strict=True)
    ]
