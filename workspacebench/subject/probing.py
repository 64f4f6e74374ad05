"""This module checks, on a few short prompts, that our fast paths give what the subject's own forward pass gives."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import torch

from workspacebench._util.errors import BenchError
from workspacebench._util.notices import say
from workspacebench.subject.capture import capture_batch
from workspacebench.subject.decoding import CachedRows, PlainRows
from workspacebench.subject.memory import is_out_of_memory
from workspacebench.subject.requests import CaptureRequest, GenerationRequest, Sampling
from workspacebench.subject.tracing import padded, traced

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject

_TEXT = "The old ferry left the harbour at seven, and the gulls went with it as far as the light."
_FULL_PRECISION_TOLERANCE = 0.005
_HALF_PRECISION_TOLERANCE = 0.25
"""Rounding alone moves a 1B model's logits by 4% in bfloat16, and a false alarm would make a run far slower."""


class FastPaths:
    """Each path is checked when it is first needed."""

    def __init__(self, subject: "Subject") -> None:
        self._subject = subject
        self._ids = subject.renderer.opening_of(_TEXT, 12)
        with subject.in_use(), torch.inference_mode():
            _require_one_stream(subject, self._ids[:3])

    @cached_property
    def capture(self) -> bool:
        if not (agrees := _agrees(self._subject, _captures(self._subject, self._ids))):
            say(f"A batch changes the activations of {self._subject.name}, so it reads one prompt at a time.")
        return agrees

    @cached_property
    def generation(self) -> bool:
        if not (agrees := _agrees(self._subject, _logits(self._subject, self._ids))):
            say(f"Our cache changes the logits of {self._subject.name}, so it generates without one, far more slowly.")
        return agrees


def _require_one_stream(subject: "Subject", ids: list[int]) -> None:
    shapes: list[list[int]] = []
    visits = dict.fromkeys(range(subject.n_layers), lambda stream: shapes.append(list(stream.shape)))
    try:
        traced(subject, visits, head=True, input_ids=padded(subject, [ids]), use_cache=False)
    except Exception as error:
        if isinstance(error, BenchError) or is_out_of_memory(error):
            raise
        raise BenchError(
            f"{subject.name} cannot be run block by block on token ids alone ({type(error).__name__}: "
            f"{str(error).strip().partition(chr(10))[0][:200]}), so choose a plain causal language model."
        ) from error
    if odd := [shape for shape in shapes if shape != [1, len(ids), subject.width]]:
        raise BenchError(
            f"A block of {subject.name} gives the shape {odd[0]} for {len(ids)} tokens, and not one vector of width "
            f"{subject.width} for each, so choose a model that has a single residual stream."
        )


def _agrees(subject: "Subject", pairs: Iterator[tuple[torch.Tensor, torch.Tensor]]) -> bool:
    tolerance = _FULL_PRECISION_TOLERANCE if subject.dtype == torch.float32 else _HALF_PRECISION_TOLERANCE
    try:
        with subject.in_use(), torch.inference_mode():
            gaps = [(fast.float() - own.float()).norm(dim=-1) / own.float().norm(dim=-1) for fast, own in pairs]
        # Values that are not finite get a message of their own later.
        return not any((each > tolerance).any() for each in gaps)
    except Exception as error:
        # An architecture can refuse a batch or a cache in any way.
        if is_out_of_memory(error):
            raise
        return False


def _captures(subject: "Subject", ids: list[int]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    prompts = (ids[:4], [*ids[:3], *ids[:3:-1]], ids)
    requests = [CaptureRequest(each, [subject.n_layers - 1], [len(each) - 1]) for each in prompts]
    for request, fast in zip(requests, capture_batch(subject, requests), strict=True):
        yield fast, capture_batch(subject, [request])[0]


def _logits(subject: "Subject", ids: list[int]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """A fault in any step shows in the last, so only that is compared."""
    for first, second in ((ids[:4], ids[:8]), (ids[:5], [*ids[:4], ids[-1]])):
        rows = CachedRows(subject)
        rows.start([GenerationRequest(each, Sampling(3)) for each in (first, second)])
        rows.advance([(0, ids[-1]), (1, ids[-2]), (0, ids[-3])])
        whole = ([*first, ids[-3], ids[-2]], [*second, ids[-2], ids[-1]])
        own = PlainRows(subject).start([GenerationRequest(each, Sampling(1)) for each in whole])
        yield rows.advance([(2, ids[-2]), (1, ids[-1])]), own
