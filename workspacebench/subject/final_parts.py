"""This module finds what lies between a subject's last block and its logits, by watching a forward pass."""

from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from workspacebench.subject.hooks import hooked
from workspacebench.subject.tracing import padded

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject

# Powers of two are exact in every dtype.
_SMALL_LOGIT, _HUGE_LOGIT = 2.0**-6, 2.0**12


@torch.inference_mode()
def final_parts(subject: "Subject") -> tuple[nn.Module, float, float | None]:
    """Return the modules before the head, and the scale and the soft cap that the head's output gets."""
    model, head = subject.model, subject.model.get_output_embeddings()
    parts: list[nn.Module] = []
    outputs: list[Any] = []
    head_inputs: list[torch.Tensor] = []

    def note(module: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        if module is subject.blocks[-1]:
            parts.clear()
        elif not head_inputs:
            parts.append(module)
            outputs.append(output)

    def plant(module: nn.Module, arguments: tuple[torch.Tensor], output: torch.Tensor) -> None:
        head_inputs.append(arguments[0])
        output[..., 0], output[..., 1] = _SMALL_LOGIT, _HUGE_LOGIT

    holders = (each for each in model.modules() if head in each.modules() and subject.blocks not in each.modules())
    whole_head = next(holders, head)
    watched = [subject.blocks[-1], *_outside(model, {subject.blocks, whole_head, model.get_input_embeddings()})]
    with hooked(watched, after=note), hooked([head], after=plant):
        logits = model(input_ids=padded(subject, [subject.vocabulary.encode("A test")]), use_cache=False).logits
    small, huge = logits[0, -1, :2].tolist()
    scale = small / _SMALL_LOGIT if head_inputs else 1.0
    cap = huge if head_inputs and huge < scale * _HUGE_LOGIT / 2 else None
    if whole_head is not head:
        parts.append(_UpToHead(whole_head, head))
    elif parts and head_inputs and isinstance(outputs[-1], torch.Tensor):
        # Some models scale the stream on its way to the head.
        scale *= float(head_inputs[0].float().norm() / outputs[-1].float().norm())
    # The small logit is itself capped a little, and rounded.
    return parts[0] if len(parts) == 1 else nn.Sequential(*parts), 1.0 if abs(scale - 1) < 1e-3 else scale, cap


class _UpToHead(nn.Module):
    """This gives what a head of several layers, such as RoBERTa's, hands to its last."""

    def __init__(self, whole: nn.Module, last: nn.Linear) -> None:
        super().__init__()
        # In a tuple they are not this module's own, so their weights are never copied to fp32.
        self._heads = (whole, last)

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        (whole, last), handed = self._heads, []
        with hooked([last], before=lambda module, arguments: handed.append(arguments[0])):
            whole(vectors.to(last.weight))
        found: torch.Tensor = handed[0].float()
        return found


def _outside(module: nn.Module, known: set[nn.Module]) -> list[nn.Module]:
    """Return the largest modules that hold none of `known`."""
    found: list[nn.Module] = []
    for child in module.children():
        if child not in known:
            found += _outside(child, known) if known.intersection(child.modules()) else [child]
    return found
