"""This module gives the next token's logits for rows that grow and branch: quickly, or as the model itself does."""

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import torch

from workspacebench.subject.growing import grow_in_place
from workspacebench.subject.hooks import hooked
from workspacebench.subject.injection import injecting
from workspacebench.subject.requests import GenerationRequest
from workspacebench.subject.sharing import shared_prefixes
from workspacebench.subject.tracing import Visits, padded, traced

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject

Branches = Sequence[tuple[int, int]]
"""These are the next step's rows, each as its parent row and its token."""


class Rows(Protocol):
    def start(self, batch: Sequence[GenerationRequest]) -> torch.Tensor: ...

    def advance(self, branches: Branches) -> torch.Tensor: ...


class CachedRows:
    """These rows are padded into one batch, share their prefixes, and keep a cache."""

    def __init__(self, subject: "Subject") -> None:
        self._subject = subject
        parameters = inspect.signature(subject.model.forward).parameters
        # transformers is renaming this argument.
        self._cache_name = next((it for it in ("cache", "cache_params") if it in parameters), "past_key_values")
        self._cache: Any = None

    def start(self, batch: Sequence[GenerationRequest]) -> torch.Tensor:
        subject, prompts = self._subject, [request.ids for request in batch]
        self._mask = mask = padded(subject, [[1] * len(prompt) for prompt in prompts], on_left=True)
        injections, room = [request.injection for request in batch], max(each.sampling.max_tokens for each in batch)
        # Linear attention can go on from a cache only one token at a time, so longer endings go the other way.
        if _differ_only_at_the_end(batch):
            self._step(padded(subject, [prompts[0][:-1]]), mask[:1, :-1], {})
            grow_in_place(self._cache, room)
            self._cache.reorder_cache(torch.zeros(len(batch), dtype=torch.long, device=mask.device))
            edits = injecting(injections, [1 - len(prompt) for prompt in prompts])
            return self._step(padded(subject, [prompt[-1:] for prompt in prompts]), mask, edits)
        edits = injecting(injections, [mask.shape[1] - len(prompt) for prompt in prompts])
        distinguished = [_distinguished(each, row) for row, each in enumerate(batch)]
        with shared_prefixes(subject.blocks, distinguished, pad_left=True):
            logits = self._step(padded(subject, prompts, on_left=True), mask, edits)
        grow_in_place(self._cache, room)
        return logits

    def advance(self, branches: Branches) -> torch.Tensor:
        parents, device = [parent for parent, _ in branches], self._mask.device
        if parents != list(range(len(self._mask))):
            self._cache.reorder_cache(torch.tensor(parents, device=device))
        self._mask = torch.nn.functional.pad(self._mask[parents], (0, 1), value=1)
        return self._step(torch.tensor([[token_id] for _, token_id in branches], device=device), self._mask, {})

    def _step(self, ids: torch.Tensor, mask: torch.Tensor, edits: Visits) -> torch.Tensor:
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions, self._cache_name: self._cache}
        with hooked([self._subject.model.get_output_embeddings()], before=_packed):
            output = traced(self._subject, edits, head=True, **inputs, use_cache=True, logits_to_keep=1)
        self._cache = output[self._cache_name]
        logits: torch.Tensor = output.logits[:, -1]
        return logits


class PlainRows:
    """Each row goes through the model alone and whole at every step, which is slow and right for any architecture."""

    def __init__(self, subject: "Subject") -> None:
        self._subject = subject

    def start(self, batch: Sequence[GenerationRequest]) -> torch.Tensor:
        self._rows = [(request.ids, request.injection) for request in batch]
        return self._logits()

    def advance(self, branches: Branches) -> torch.Tensor:
        self._rows = [([*self._rows[parent][0], token_id], self._rows[parent][1]) for parent, token_id in branches]
        return self._logits()

    def _logits(self) -> torch.Tensor:
        subject = self._subject
        outputs = (
            traced(subject, injecting([injection], [0]), head=True, input_ids=padded(subject, [ids]), use_cache=False)
            for ids, injection in self._rows
        )
        return torch.stack([each.logits[0, -1].clone() for each in outputs])


def _differ_only_at_the_end(batch: Sequence[GenerationRequest]) -> bool:
    opening = batch[0].ids[:-1]
    return (
        len(batch) > 1
        and bool(opening)
        and all(each.ids[:-1] == opening for each in batch)
        and all(each.injection.position == len(opening) for each in batch if each.injection)
    )


def _packed(head: torch.nn.Module, arguments: tuple[torch.Tensor]) -> torch.Tensor:
    """The last positions come as a strided slice, for which torch would go through the whole head once for each row."""
    return arguments[0].clone(memory_format=torch.contiguous_format)


def _distinguished(request: GenerationRequest, row: int) -> list[int]:
    """An injected position is shared with no other row, and so neither is anything after it."""
    if request.injection is None:
        return request.ids
    return [-2 - row if at == request.injection.position else each for at, each in enumerate(request.ids)]
