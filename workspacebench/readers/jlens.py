from collections.abc import Sequence
from dataclasses import replace

import torch

from workspacebench.errors import unknown
from workspacebench.readers.checkpoints import Published, find_checkpoint
from workspacebench.readers.jacobians import Jacobians
from workspacebench.readouts import TokenReadout
from workspacebench.subject.spec import DEFAULT_SUBJECT
from workspacebench.subject.subject import Subject
from workspacebench.subject.unembedding import top_tokens

PUBLISHED = Published(
    repo="neuronpedia/jacobian-lens",
    revision="b25d72a96b79c8e309d6625955a98751da47e67a",
    file="qwen3.6-27b/jlens/Salesforce-wikitext/Qwen3.6-27B_jacobian_lens_n1000.pt",
    sha256="1718c8c52dd8a9dad03738d4d625937c1fbba10be325b872ed446c7290fc11e1",
)
FORMULAS = ("standard", "benchmark")


class JLens:
    """Carries h to the last block through the mean Jacobian J, and unembeds it there.

    Args:
        checkpoint: A file or hub id. By default the published lens, or the one that `workspacebench fit` stored.
        formula: `standard` is Anthropic's W N(J h). `benchmark` is (W J h)_t / |J^T W_t|, with no final norm,
            and is the default for the published lens.
        other_subject: Allow a lens that was fitted on another model of the same shape.
    """

    def __init__(
        self,
        subject: Subject,
        *,
        checkpoint: str | None = None,
        formula: str | None = None,
        other_subject: bool = False,
    ) -> None:
        if formula is not None and formula not in FORMULAS:
            raise unknown("formula", formula, FORMULAS)
        found = find_checkpoint("jlens", subject.name, checkpoint, PUBLISHED)
        is_published = found.sha256 == PUBLISHED.sha256
        jacobians = Jacobians.load(found.path)
        if is_published:
            jacobians = replace(jacobians, provenance={"model_id": DEFAULT_SUBJECT})
        jacobians.require_shape_of(subject, found.path)
        if not other_subject:
            jacobians.require_fitted_on(subject, found.path)

        self._subject = subject
        self._stored = jacobians.matrices
        self._matrices: dict[int, torch.Tensor] = {}
        self._lengths: dict[int, torch.Tensor] = {}
        self._formula = formula or ("benchmark" if is_published else "standard")
        self.layers = sorted(jacobians.matrices)
        self.identity = {"checkpoint_sha256": found.sha256, "formula": self._formula}

    def read(self, vectors: torch.Tensor, layers: Sequence[int]) -> list[TokenReadout]:
        unembedding = self._subject.unembedding
        vectors = vectors.to(unembedding.device)
        distinct, layer_index = torch.tensor(layers, device=vectors.device).unique(return_inverse=True)
        carried = torch.empty_like(vectors)
        for index, layer in enumerate(distinct.tolist()):
            rows = layer_index == index
            carried[rows] = vectors[rows] @ self._matrix(layer).T
        if self._formula == "standard":
            return unembedding.read(carried)
        lengths = torch.stack([self._direction_lengths(layer) for layer in distinct.tolist()])
        scores = (carried @ weight.T / lengths[:, tokens][layer_index] for tokens, weight in unembedding.chunks())
        return unembedding.readouts(*top_tokens(scores))

    def _matrix(self, layer: int) -> torch.Tensor:
        if layer not in self._matrices:
            self._matrices[layer] = self._stored[layer].to(self._subject.unembedding.device, torch.float32)
        return self._matrices[layer]

    def _direction_lengths(self, layer: int) -> torch.Tensor:
        if layer not in self._lengths:
            chunks = [(weight @ self._matrix(layer)).norm(dim=1) for _, weight in self._subject.unembedding.chunks()]
            self._lengths[layer] = torch.cat(chunks).clamp(min=1e-9)
        return self._lengths[layer]
