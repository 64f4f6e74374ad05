"""This module holds a file of one matrix a layer, in the layout of Anthropic's jlens library or of J++."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from workspacebench._util.errors import BenchError
from workspacebench.readers.weights import LENS_FORMAT, load_torch, save_torch


@dataclass(frozen=True)
class Jacobians:
    """`matrices[layer]` is indexed [output, input], so it maps row vectors as `h @ J.T`."""

    matrices: dict[int, torch.Tensor]
    n_prompts: int
    provenance: dict[str, Any]

    @classmethod
    def load(cls, path: Path) -> "Jacobians":
        stored = load_torch(path)
        if isinstance(config := stored.get("config"), dict):
            stored = _from_jpp_layout(stored, config)
        if not {"J", "source_layers"} <= stored.keys():
            raise BenchError(
                f"{path} is not a J- or R-lens: it should hold `J` and `source_layers`, and holds {list(stored)[:8]}."
            )
        layers = [int(layer) for layer in stored["source_layers"]]
        if len(layers) != len(stored["J"]):
            raise BenchError(f"{path} names {len(layers)} layers but holds {len(stored['J'])} matrices. Fit it again.")
        pairs = stored["J"].items() if isinstance(stored["J"], dict) else zip(layers, stored["J"], strict=True)
        matrices = {int(layer): matrix for layer, matrix in pairs}
        shapes = sorted({tuple(matrix.shape) for matrix in matrices.values()})
        if len(shapes) != 1 or shapes[0] != (shapes[0][0],) * 2:
            raise BenchError(f"{path} should hold square matrices of one size, and holds {shapes}. Fit it again.")
        return cls(matrices, int(stored.get("n_prompts", 0)), dict(stored.get("provenance") or {}))

    def save(self, path: Path) -> None:
        stored = {
            "J": self.matrices,
            "source_layers": sorted(self.matrices),
            "n_prompts": self.n_prompts,
            "d_model": self.width,
            "provenance": {"workspacebench_format": LENS_FORMAT} | self.provenance,
        }
        save_torch(stored, path)

    @property
    def width(self) -> int:
        return len(next(iter(self.matrices.values())))

    @property
    def kind(self) -> str | None:
        """Return `jlens`, `rlens` or `jpp`, if the file says."""
        config = self.provenance.get("config_json")
        estimator = (json.loads(config) if isinstance(config, str) else config or {}).get("estimator")
        return self.provenance.get("reader") or (
            None if estimator is None else "rlens" if estimator == "relp" else "jlens"
        )


def _from_jpp_layout(stored: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Its `lens_type` is the same for all three lenses, so such a file does not say which it holds."""
    parameters = stored.get("parameters")
    matrices = parameters.get("jacobians") if isinstance(parameters, dict) else stored.get("J")
    if not isinstance(matrices, dict):
        return stored
    described = {
        "n_prompts": config.get("num_prompts_trained_on", 0),
        "provenance": {"model_id": config.get("hf_model_name")},
    }
    return described | stored | {"J": matrices, "source_layers": list(matrices)}
