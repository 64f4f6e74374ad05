"""This module computes the mean and covariance of activations, gathered a block at a time."""

import torch

from workspacebench.subject.processes import Processes


class Moments(torch.nn.Module):
    """Moments are kept for each of several layers.

    They are in double precision, because some entries' means dwarf their spread.
    """

    def __init__(self, n_layers: int, width: int) -> None:
        super().__init__()
        self.count = torch.nn.Buffer(torch.zeros((), dtype=torch.double))
        self.sums = torch.nn.Buffer(torch.zeros(n_layers, width, dtype=torch.double))
        self.products = torch.nn.Buffer(torch.zeros(n_layers, width, width, dtype=torch.double))

    def add(self, stream: torch.Tensor, processes: Processes) -> None:
        """`stream` is [layers, positions, width], and this process's share of a block."""
        self.count.add_(processes.total(torch.tensor(stream.shape[1])))
        for index, vectors in enumerate(stream):
            vectors = vectors.to(self.sums)
            self.sums[index] += processes.total(vectors.sum(dim=0))
            self.products[index] += processes.total(vectors.T @ vectors)

    @property
    def means(self) -> torch.Tensor:
        return self.sums / self.count

    def ridged_covariance(self, index: int, ridge: float) -> torch.Tensor:
        """Return the covariance with `ridge` times the mean variance added to its diagonal."""
        mean = self.means[index]
        covariance = self.products[index] / self.count - torch.outer(mean, mean)
        covariance.diagonal().add_(ridge * covariance.diagonal().mean())
        return covariance


def for_doubles(device: torch.device) -> torch.device:
    """MPS has no double precision."""
    return device if device.type == "cuda" else torch.device("cpu")
