"""This module holds a reader's features on texts, and the subject's predictions when its stream is edited."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from workspacebench._util.errors import BenchError, blaming
from workspacebench.features.uncertainty import Array
from workspacebench.subject.activation_cache import activations
from workspacebench.subject.requests import CaptureRequest
from workspacebench.subject.subject import Subject
from workspacebench.subject.tracing import padded, traced

Edit = Callable[[int, torch.Tensor], torch.Tensor]
"""An edit goes from a prompt's index and its fp32 stream, [positions, width], to what is added.

The first position is left out.
"""

_PROMPTS_AT_ONCE = 16
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Bench:
    """All but bridge_swap read one layer."""

    subject: Subject
    name: str
    reader: Any
    layers: list[int]
    seed: int

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [render.ids for render in self.subject.render_texts(texts, chat=False)]

    def first_token(self, word: str) -> int:
        return self.subject.vocabulary.encode(f" {word}")[0]

    def streams(self, prompts: Sequence[Sequence[int]], *, last_only: bool = False) -> list[torch.Tensor]:
        """Return the shape [layers, positions, width] for each, without the first position, whose activations dwarf the
        others.
        """
        requests = [
            CaptureRequest(ids, self.layers, range(len(ids) - 1 if last_only else 1, len(ids))) for ids in prompts
        ]
        found = dict(activations(self.subject, requests))
        return [found[request] for request in requests]

    def encode(self, vectors: torch.Tensor) -> torch.Tensor:
        return self.call("encode", vectors, rows=len(vectors))

    def directions(self, features: Sequence[int], layer: int) -> torch.Tensor:
        """Return directions of unit length."""
        return torch.nn.functional.normalize(self.call("direction", features, rows=len(features), layer=layer), dim=1)

    def call(self, method: str, argument: Any, *, rows: int, layer: int | None = None) -> torch.Tensor:
        with blaming(f"The reader {self.name} raised"), torch.no_grad():
            found = getattr(self.reader, method)(argument, self.layers[0] if layer is None else layer)
        is_matrix = isinstance(found, torch.Tensor) and found.dim() == 2 and len(found) == rows
        if not is_matrix or (method != "encode" and found.shape[1] != self.subject.width) or not found.isfinite().all():
            raise BenchError(f"`{method}` of the reader {self.name} should return a finite tensor of {rows} rows.")
        result: torch.Tensor = found.float().cpu()
        return result

    def pooled(self, prompts: Sequence[Sequence[int]], *, last_only: bool = False) -> tuple[Array, Array]:
        """Return each prompt's mean features, and its mean activation."""
        streams = [each[0] for each in self.streams(prompts, last_only=last_only)]
        features = [
            each.mean(dim=0)
            for group in _groups(streams)
            for each in self.encode(torch.cat(group)).split([len(stream) for stream in group])
        ]
        return torch.stack(features).numpy(), torch.stack([each.mean(dim=0) for each in streams]).numpy()

    @torch.inference_mode()
    def predictions(self, prompts: Sequence[Sequence[int]], edits: Mapping[int, Edit] | None = None) -> torch.Tensor:
        """Return the log-probabilities of each prompt's next token, with `edits` made at their layers."""
        found = []
        for start in range(0, len(prompts), _PROMPTS_AT_ONCE):
            batch = prompts[start : start + _PROMPTS_AT_ONCE]
            lengths = [len(ids) for ids in batch]
            visits = {layer: partial(_apply, edit, start, lengths) for layer, edit in (edits or {}).items()}
            states = traced(
                self.subject, visits, input_ids=padded(self.subject, batch), use_cache=False
            ).last_hidden_state
            last = states[range(len(lengths)), [length - 1 for length in lengths]]
            found.append(self.subject.unembedding.logits_of_normalized(last).log_softmax(dim=1).cpu())
        return torch.cat(found)


def _apply(edit: Edit, start: int, lengths: list[int], stream: torch.Tensor) -> None:
    for row, length in enumerate(lengths):
        stream[row, 1:length] += edit(start + row, stream[row, 1:length].float().cpu()).to(stream)


def _groups(streams: Sequence[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    size = max(1, _ROWS_AT_ONCE // max(map(len, streams)))
    return (list(streams[start : start + size]) for start in range(0, len(streams), size))
