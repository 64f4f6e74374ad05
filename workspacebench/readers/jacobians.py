"""The J-lens file: one matrix a layer, in the layout of Anthropic's jlens library."""

import logging
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from workspacebench.errors import BenchError
from workspacebench.readers.checkpoints import fit_command
from workspacebench.storage import atomically
from workspacebench.subject.subject import Subject

logger = logging.getLogger(__name__)

LENS_FORMAT = 1


@dataclass(frozen=True)
class Jacobians:
    """`matrices[layer]` is indexed [output, input], so it maps row vectors as `h @ J.T`."""

    matrices: dict[int, torch.Tensor]
    n_prompts: int
    provenance: dict[str, Any]

    @classmethod
    def load(cls, path: Path) -> "Jacobians":
        """The file is mapped, not read, so layers that are never used cost nothing."""
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
            raise BenchError(
                f"{path} is damaged, or is not a torch file of plain tensors. Download or fit the lens again."
            ) from error
        if not isinstance(stored, dict) or not {"J", "source_layers"} <= stored.keys():
            found = list(stored)[:8] if isinstance(stored, dict) else type(stored).__name__
            raise BenchError(f"{path} is not a J-lens: it should hold `J` and `source_layers`, and holds {found}.")
        provenance = dict(stored.get("provenance") or {})
        if provenance.get("workspacebench_format", LENS_FORMAT) > LENS_FORMAT:
            raise BenchError(f"{path} was written by a later workspacebench. Upgrade to open it.")
        layers = [int(layer) for layer in stored["source_layers"]]
        if len(layers) != len(stored["J"]):
            raise BenchError(f"{path} names {len(layers)} layers but holds {len(stored['J'])} matrices. Fit it again.")
        pairs = stored["J"].items() if isinstance(stored["J"], dict) else zip(layers, stored["J"], strict=True)
        return cls({int(layer): matrix for layer, matrix in pairs}, int(stored.get("n_prompts", 0)), provenance)

    def save(self, path: Path) -> None:
        stored = {
            "J": self.matrices,
            "source_layers": sorted(self.matrices),
            "n_prompts": self.n_prompts,
            "d_model": len(next(iter(self.matrices.values()))),
            "provenance": self.provenance | {"workspacebench_format": LENS_FORMAT},
        }
        with atomically(path) as temporary, temporary.open("wb") as file:
            torch.save(stored, file)

    def require_shape_of(self, subject: Subject, path: Path) -> None:
        shapes = {tuple(matrix.shape) for matrix in self.matrices.values()}
        if shapes != {(subject.width, subject.width)} or max(self.matrices) >= subject.n_layers:
            raise BenchError(
                f"{path} is a lens for another model: it has matrices of shape {sorted(shapes)} up to layer "
                f"{max(self.matrices, default=None)}, and {subject.name} is {subject.width} wide with "
                f"{subject.n_layers} layers. Fit one with:\n  {fit_command('jlens', subject.name)}"
            )

    def require_fitted_on(self, subject: Subject, path: Path) -> None:
        name, revision = self.provenance.get("model_id"), self.provenance.get("model_revision")
        if name is None:
            logger.warning("%s does not name its model. Its shape fits %s; nothing more is known.", path, subject.name)
        elif revision != subject.revision and (revision is not None or name != subject.name):
            raise BenchError(
                f"{path} is a lens for another model: it was fitted on {name} (revision {revision or 'unknown'}), not "
                f"on {subject.name} ({subject.revision}). Set other_subject=true if that is meant, or fit one with:\n"
                f"  {fit_command('jlens', subject.name)}"
            )
