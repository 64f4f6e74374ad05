"""Layer L is the residual stream that leaves block L, counted from 0."""

from collections.abc import Iterable

from workspacebench._util.errors import BenchError

REFERENCE_DEPTH = 64
"""Families and items name layers of Qwen3.6-27B, which has this many blocks."""

GRID = tuple(range(20, 61, 4))
SIX = tuple(range(20, 61, 8))
HEADLINE_LAYER = 44


def at_same_depth(layers: Iterable[int], n_layers: int) -> list[int]:
    """Return the layers of an `n_layers`-block subject that lie at the same relative depth."""
    return sorted(
        {min(n_layers - 1, (2 * layer * n_layers + REFERENCE_DEPTH) // (2 * REFERENCE_DEPTH)) for layer in layers}
    )


def parse_layers(value: object) -> list[int]:
    """Parse a number, a list or comma-separated text, since Inspect passes `-T layers=` in all three ways."""
    parts = (
        value if isinstance(value, Iterable) and not isinstance(value, str) else str(value).replace(",", " ").split()
    )
    words = [str(part).strip() for part in parts]
    if not words or not all(word.removeprefix("-").isdecimal() for word in words):
        raise BenchError(f"Layers are whole numbers, separated by commas (such as 9,11,-1), not {value!r}.")
    return sorted({int(word) for word in words})
