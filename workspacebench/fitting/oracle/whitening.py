import torch

from workspacebench.fitting.moments import Moments

RIDGE = 0.1


class Whitening(torch.nn.Module):
    """This computes z = (Σ + λI)^(-1/2) (x − μ) for each of several layers, where λ is a tenth of the mean variance.

    `slots` says, for each row, which of those layers it is from.
    """

    def __init__(self, n_layers: int, width: int) -> None:
        super().__init__()
        self.means = torch.nn.Buffer(torch.zeros(n_layers, width))
        self.axes = torch.nn.Buffer(torch.eye(width).repeat(n_layers, 1, 1))
        self.spreads = torch.nn.Buffer(torch.ones(n_layers, width))
        self.lengths = torch.nn.Buffer(torch.ones(n_layers))
        """This is the typical length of z."""

    def fit(self, moments: Moments) -> None:
        self.means.copy_(moments.means)
        for slot in range(len(self.means)):
            variances, self.axes[slot] = torch.linalg.eigh(moments.ridged_covariance(slot, RIDGE))
            self.spreads[slot] = variances.sqrt()
            ridge = variances.mean() * RIDGE / (1 + RIDGE)
            self.lengths[slot] = (1 - ridge / variances).sum().sqrt()

    def forward(self, vectors: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
        return self._scaled(vectors - self.means[slots], slots, -1)

    def undo(self, whitened: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
        return self._scaled(whitened, slots, 1) + self.means[slots]

    def _scaled(self, vectors: torch.Tensor, slots: torch.Tensor, power: int) -> torch.Tensor:
        scaled = torch.empty_like(vectors)
        for slot in slots.unique().tolist():
            axes, rows = self.axes[slot], slots == slot
            scaled[rows] = (vectors[rows] @ axes * self.spreads[slot] ** power) @ axes.T
        return scaled
