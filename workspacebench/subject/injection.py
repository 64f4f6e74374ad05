"""Putting a vector of our own into each prompt of a batch."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from workspacebench.subject.sampling import Injection
from workspacebench.subject.subject import Subject
from workspacebench.subject.tracing import residual


@contextmanager
def injected(subject: Subject, injections: Sequence[Injection | None], paddings: Sequence[int]) -> Iterator[None]:
    """For one forward pass, in which row i has `paddings[i]` tokens of padding on its left."""
    by_place: dict[tuple[int | None, bool], list[tuple[int, int, torch.Tensor]]] = {}
    for row, (each, padding) in enumerate(zip(injections, paddings, strict=True)):
        if each is not None:
            by_place.setdefault((each.block, each.adds), []).append((row, padding + each.position, each.vector))
    with ExitStack() as hooks:
        for (block, adds), entries in by_place.items():
            rows, columns, vectors = map(list, zip(*entries, strict=True))
            module = subject.model.get_input_embeddings() if block is None else subject.blocks[block]
            hooks.enter_context(
                module.register_forward_hook(partial(_inject, rows, columns, torch.stack(vectors), adds))
            )
        yield


def _inject(
    rows: list[int], columns: list[int], vectors: torch.Tensor, adds: bool, module: Any, arguments: Any, output: Any
) -> None:
    stream = residual(output)
    vectors = vectors.to(stream.device)
    if adds:
        present = stream[rows, columns].float()
        vectors = present + present.norm(dim=1, keepdim=True) * vectors / (vectors.norm(dim=1, keepdim=True) + 1e-9)
    stream[rows, columns] = vectors.to(stream.dtype)
