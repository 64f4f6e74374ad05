"""This module divides a bank into items to tune a lens on, and items to report on."""

from workspacebench._util.seeding import digest
from workspacebench.core.cases import Split
from workspacebench.core.items import LANGUAGE_ROLE, Item
from workspacebench.core.matching import normalize

_DEV_SHARE = 3


def splits_of(items: list[Item], *, by_any_form: bool) -> dict[str, Split]:
    """Return each item's split. Twins, clusters and items that share a target fall together.

    Where targets come from a small closed set, sharing one would chain the whole bank, so all must be shared. A group
    is hashed by its first target, so that a target tends to fall the same way in every family.
    """
    holders: dict[tuple[str, str], list[Item]] = {}
    for item in items:
        for link in _links(item, by_any_form=by_any_form):
            holders.setdefault(link, []).append(item)
    splits: dict[str, Split] = {}
    for first in (item for item in items if item.id not in splits):
        group = [first]
        for member in group:
            group += [other for link in _links(member, by_any_form=by_any_form) for other in holders.pop(link, ())]
        name = min(_targets(item) or item.twin or item.id for item in group)
        split: Split = "dev" if int(digest("split", name), 16) % _DEV_SHARE == 0 else "test"
        splits |= {item.id: split for item in group}
    return splits


def _targets(item: Item) -> str:
    return " + ".join(sorted(normalize(forms[0]) for role, forms in item.targets.items() if role != LANGUAGE_ROLE))


def _links(item: Item, *, by_any_form: bool) -> list[tuple[str, str]]:
    targets = map(normalize, item.concept_forms) if by_any_form else [_targets(item)]
    links = [("twin", item.twin), ("cluster", item.notes.get("cluster")), *(("target", each) for each in targets)]
    return [(kind, name) for kind, name in links if name]
