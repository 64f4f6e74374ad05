"""This module runs each distinct prefix through the matrix products once.

In a causal model, a token's state depends only on the tokens up to it, and linear layers and MLPs act on each position
alone. So those modules need one row for each node of the batch's prefix tree, and one for all padding. Attention and
linear attention still see whole sequences, which keeps this exact for any architecture.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from workspacebench.subject.hooks import hooked

_PADDING = (-1, -1)
_WORTHWHILE = 0.95


def shared_prefixes(
    blocks: nn.ModuleList, prompts: Sequence[Sequence[int]], *, pad_left: bool
) -> AbstractContextManager[None]:
    tree = _PrefixTree(prompts, pad_left=pad_left)
    is_worthwhile = tree.size < _WORTHWHILE * tree.shape[0] * tree.shape[1]
    return hooked(position_wise(blocks) if is_worthwhile else (), before=tree.gather, after=tree.scatter)


class _PrefixTree:
    def __init__(self, prompts: Sequence[Sequence[int]], *, pad_left: bool) -> None:
        self.shape = (len(prompts), max(map(len, prompts)))
        nodes: dict[tuple[int, int], int] = {}
        first_slots: list[int] = []
        slot_nodes: list[int] = []

        def visit(edge: tuple[int, int]) -> int:
            if edge not in nodes:
                nodes[edge] = len(nodes)
                first_slots.append(len(slot_nodes))
            slot_nodes.append(nodes[edge])
            return nodes[edge]

        for prompt in prompts:
            padding = self.shape[1] - len(prompt)
            for _ in range(padding if pad_left else 0):
                visit(_PADDING)
            parent = -1
            for token in prompt:
                parent = visit((parent, token))
            for _ in range(0 if pad_left else padding):
                visit(_PADDING)

        self.size = len(nodes)
        self._indices = {torch.device("cpu"): (torch.tensor(first_slots), torch.tensor(slot_nodes))}
        self._gathered = False

    def _on(self, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        if device not in self._indices:
            first_slots, slot_nodes = self._indices[torch.device("cpu")]
            self._indices[device] = (first_slots.to(device), slot_nodes.to(device))
        return self._indices[device]

    def gather(self, module: nn.Module, arguments: tuple[Any, ...]) -> tuple[torch.Tensor] | None:
        self._gathered = len(arguments) == 1 and arguments[0].shape[:-1] == self.shape
        if not self._gathered:
            return None
        return (arguments[0].flatten(0, 1).index_select(0, self._on(arguments[0].device)[0])[None],)

    def scatter(self, module: nn.Module, arguments: tuple[Any, ...], output: Any) -> Any:
        if not self._gathered:
            return output
        return output[0].index_select(0, self._on(output.device)[1]).unflatten(0, self.shape)


def position_wise(module: nn.Module) -> tuple[nn.Module, ...]:
    """Return the outermost linear layers and dense MLPs. A mixture of experts is not dense, and is entered."""
    found: list[nn.Module] = []
    for name, child in module.named_children():
        if _is_linear(child) or (name == "mlp" and _is_dense(child)):
            found.append(child)
        else:
            found.extend(position_wise(child))
    return tuple(found)


def _is_linear(module: nn.Module) -> bool:
    """A linear layer counts with or without a LoRA around it."""
    return type(getattr(module, "base_layer", module)) in (nn.Linear, Conv1D)


def _is_dense(mlp: nn.Module) -> bool:
    return all(_is_linear(child) or not list(child.parameters()) for child in mlp.children())
