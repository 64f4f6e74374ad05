"""This module holds the R-lens's three rules of layer-wise relevance propagation.

They change gradients, and no forward value.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from workspacebench._util.errors import BenchError
from workspacebench.subject.hooks import hooked
from workspacebench.subject.subject import Subject

_MLP_PARTS = ("gate_proj", "up_proj", "down_proj", "act_fn")


@contextmanager
def relevance_rules(subject: Subject) -> Iterator[None]:
    parts = ruled_parts(subject.blocks, subject.name)
    with (
        hooked((norm for norms, _ in parts for norm in norms), after=_constant_factor),
        hooked((mlp.get_submodule("act_fn") for _, mlp in parts), after=_constant_gate),
        hooked((mlp.get_submodule("down_proj") for _, mlp in parts), before=_half),
    ):
        yield


def ruled_parts(blocks: nn.ModuleList, name: str) -> list[tuple[list[nn.Module], nn.Module]]:
    """Return each block's norms on the residual stream, and its MLP.

    Norms inside attention keep their true gradients.
    """
    parts = []
    for block in blocks:
        norms = [child for child in block.children() if "RMSNorm" in type(child).__name__]
        mlp = dict(block.named_children()).get("mlp")
        if not norms or mlp is None or not all(hasattr(mlp, part) for part in _MLP_PARTS):
            raise BenchError(
                f"The R-lens's rules are for blocks with RMS norms and a dense gated MLP, and a "
                f"{type(block).__name__} of {name} is not one. Fit a jlens instead."
            )
        parts.append((norms, mlp))
    return parts


def _with_slope(output: torch.Tensor, source: torch.Tensor, slope: torch.Tensor | float) -> torch.Tensor:
    """Return `output` to the bit, whose gradient reaches `source` multiplied by `slope`."""
    return output.detach() + ((source - source.detach()) * slope).to(output.dtype)


def _constant_factor(norm: Any, arguments: tuple[torch.Tensor], output: torch.Tensor) -> torch.Tensor:
    stream = arguments[0]
    epsilon = norm.eps if hasattr(norm, "eps") else norm.variance_epsilon
    with torch.no_grad():
        # Asked of the module, because it is `weight` in some models and `1 + weight` in others.
        gain = norm.forward(torch.ones_like(stream[:1, :1], dtype=torch.float32)) * (1 + epsilon) ** 0.5
        slope = gain * torch.rsqrt(stream.float().pow(2).mean(dim=-1, keepdim=True) + epsilon)
    return _with_slope(output, stream, slope.to(stream.dtype))


def _constant_gate(activation: nn.Module, arguments: tuple[torch.Tensor], output: torch.Tensor) -> torch.Tensor:
    """The slope is f(a) / a, which for SiLU is the sigmoid."""
    gate = arguments[0].detach()
    return _with_slope(output, arguments[0], torch.where(gate == 0, 0.5, output.detach() / gate))


def _half(projection: nn.Module, arguments: tuple[torch.Tensor]) -> torch.Tensor:
    return _with_slope(arguments[0], arguments[0], 0.5)
