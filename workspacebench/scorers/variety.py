"""This module measures how far a reader says the same whatever the item, from a small sketch of each
item's readouts.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence

_SLOTS = 24


def sketch(texts: Iterable[str]) -> str:
    """Return a one-permutation MinHash of the words.

    Two sketches agree in a slot about as often as their words overlap.
    """
    lowest: dict[int, int] = {}
    for word in set(" ".join(texts).lower().split()):
        value, slot = divmod(zlib.crc32(word.encode(errors="replace")), _SLOTS)
        lowest[slot] = min(value, lowest.get(slot, value))
    return ".".join(f"{lowest[slot] % 4096:x}" if slot in lowest else "" for slot in range(_SLOTS))


def mean_overlap(sketches: Sequence[str]) -> float | None:
    """Return the share of their words that two items have in common, over all pairs.

    It is None if no pair has any words.
    """
    agreeing = compared = 0
    for slot in zip(*(each.split(".") for each in sketches), strict=False):
        counts = Counter(slot)
        empty = counts.pop("", 0)
        agreeing += sum(count * (count - 1) for count in counts.values())
        compared += len(slot) * (len(slot) - 1) - empty * (empty - 1)
    return agreeing / compared if compared else None
