"""This module draws a seeded, stratified sample of a bank's items."""

from workspacebench._util.seeding import seeded
from workspacebench.core.items import Item


def in_seeded_order(items: list[Item], seed: int) -> list[list[Item]]:
    """Return each item with its twins, in an order whose every opening holds kinds and tiers in proportion."""
    twins: dict[tuple[bool, str], list[Item]] = {}
    for item in items:
        twins.setdefault((item.twin is None, item.twin or item.id), []).append(item)
    strata: dict[str, list[tuple[bool, str]]] = {}
    for name, members in sorted(twins.items()):
        stratum = sorted({(item.kind, item.control, item.difficulty or "") for item in members})
        strata.setdefault(repr(stratum), []).append(name)

    # Each stratum is spread evenly over one line.
    places: dict[tuple[bool, str], float] = {}
    for stratum_name, names in strata.items():
        random = seeded("sample", seed, stratum_name)
        random.shuffle(names)
        offset = random.random()
        places |= {name: (rank + offset) / len(names) for rank, name in enumerate(names)}
    return [twins[name] for name in sorted(places, key=places.__getitem__)]


def sample_items(items: list[Item], count: int | None, seed: int) -> list[Item]:
    """Return at most `count` items, in the bank's order, with twins kept together.

    A larger sample holds each smaller one.

    If the first twins drawn are more than `count`, they are all kept.
    """
    if count is None or count >= len(items):
        return items
    kept: set[str] = set()
    for twins in in_seeded_order(items, seed):
        if kept and len(kept) + len(twins) > count:
            break
        kept |= {item.id for item in twins}
    return [item for item in items if item.id in kept]
