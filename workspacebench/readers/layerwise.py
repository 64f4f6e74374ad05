"""This module holds weights that differ by layer, of which only those in use are on the device."""

from collections.abc import Callable, Iterator, Sequence

import torch


class LayerWeights:
    def __init__(self, load: Callable[[int], torch.Tensor]) -> None:
        self._load = load
        self._loaded: dict[int, torch.Tensor] = {}

    def get(self, layer: int, device: torch.device) -> torch.Tensor:
        if layer not in self._loaded:
            self._loaded[layer] = self._load(layer).detach().to(device, torch.float32)
        return self._loaded[layer]

    def release(self) -> None:
        self._loaded.clear()


def rows_by_layer(layers: Sequence[int]) -> Iterator[tuple[int, torch.Tensor]]:
    """Yield each distinct layer, with the indices of its rows."""
    of_row = torch.tensor(layers)
    for layer in sorted(set(layers)):
        yield layer, (of_row == layer).nonzero()[:, 0]
