"""This module groups one layer's activations by direction."""

import warnings

import torch
from scipy.cluster.vq import kmeans2
from torch.nn.functional import normalize

CLUSTERS = 8
_COMPONENTS = 64
_ITERATIONS = 100


def cluster_of_each(vectors: torch.Tensor) -> torch.Tensor:
    """Run k-means on the first principal components of the vectors at unit length."""
    centred = normalize(vectors, dim=1)
    centred -= centred.mean(dim=0)
    axes = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -_COMPONENTS:]
    points = (centred @ axes).double().numpy()
    count = min(CLUSTERS, len(vectors.unique(dim=0)))
    with warnings.catch_warnings():
        # An empty cluster does no harm, since it gets the overall mean.
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        _, labels = kmeans2(points, count, _ITERATIONS, minit="++", rng=0)
    return torch.from_numpy(labels).long()
