"""This module draws wrong options, drawn from the whole bank for items that bring none."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import regex

from workspacebench._util.seeding import digest, seeded
from workspacebench.core.items import ALIAS_SEPARATOR, Item
from workspacebench.core.matching import normalize

Spares = Callable[[], list[Item]]
"""These are the family's built-in items, which lend options to a bank that has too few."""
Completion = Callable[[list[Item], Spares], list[Item]]

SUMMARY_REQUEST = "Sum up this story in a single sentence."

_SET = 5
_MOST_OVERLAP = 0.6
_MOST_CANDIDATES = 200
_KINSHIP = frozenset(
    "parent child sibling spouse cousin mother father sister brother daughter son aunt uncle niece nephew wife husband "
    "grandparent grandchild grandmother grandfather".split()
)


class Pool:
    """This holds the distinct first forms of some roles' targets, by group."""

    def __init__(self, items: Iterable[Item], roles: Sequence[str], group: Callable[[Item], str]) -> None:
        grouped: dict[str | None, dict[str, None]] = {}
        for item in items:
            for role, forms in item.targets.items():
                for key in (group(item), None) if role.rstrip("0123456789") in roles else ():
                    grouped.setdefault(key, {})[forms[0]] = None
        self._groups = {key: sorted(options, key=digest) for key, options in grouped.items()}
        self._ranks = {key: {option: rank for rank, option in enumerate(each)} for key, each in self._groups.items()}

    def draw(self, item: Item, group: str | None, count: int, besides: Sequence[str] = ()) -> list[str]:
        """Twins draw alike. No option repeats or nearly repeats a target, or another option.

        Targets are dealt into sets of five that serve as each other's options. Were options drawn freely, the one that
        occurs least often in the bank would tend to be the gold.
        """
        options, ranks = self._groups.get(group, []), self._ranks.get(group, {})
        starts = [ranks[form] // _SET * _SET for form in item.concept_forms if form in ranks]
        own_set = options[starts[0] : starts[0] + _SET] if len(starts) == 1 else []
        others = seeded("distractors", item.twin or item.id).sample(options, min(len(options), _MOST_CANDIDATES))
        taken = [*item.concept_forms, *besides]
        drawn: list[str] = []
        for option in (*own_set, *others):
            if len(drawn) < count and not any(_overlap(option, other) > _MOST_OVERLAP for other in (*taken, *drawn)):
                drawn.append(option)
        return drawn


def _overlap(first: str, second: str) -> float:
    words, others = _words(first), _words(second)
    return len(words & others) / max(1, len(words | others))


def _words(option: str) -> set[str]:
    return set(regex.findall(r"\w+", normalize(option.partition(ALIAS_SEPARATOR)[0])))


def _drawer(
    items: list[Item], spares: Spares, roles: Sequence[str], group: Callable[[Item], str], *, enough: int = 1
) -> Callable[[Item, int, Sequence[str]], list[str]]:
    """Options of another kind can give the answer away, so they are used only while there are fewer than `enough`."""
    own, lent = cache(lambda: Pool(items, roles, group)), cache(lambda: Pool(spares(), roles, group))

    def draw(item: Item, count: int, besides: Sequence[str]) -> list[str]:
        drawn: list[str] = []
        for key in (group(item), None):
            for pool in (own, lent):
                if len(drawn) < count:
                    drawn += pool().draw(item, key, count - len(drawn), [*besides, *drawn])
            if len(drawn) >= enough:
                break
        return drawn

    return draw


def _by_kind(item: Item) -> str:
    return item.kind.lower().removeprefix("dont_")


def by_topic(item: Item) -> str:
    return item.notes.get("topic", item.kind)


def distractors(*roles: str, group: Callable[[Item], str] = _by_kind, enough: int = 1) -> Completion:
    """Draw four other items' targets for each of `roles`, from the item's own `group` unless that has too few."""

    def complete(items: list[Item], spares: Spares) -> list[Item]:
        for role in roles:
            draw = _drawer(items, spares, [role], group, enough=enough)
            items = [item if role in item.distractors else _with(item, **{role: draw(item, 4, ())}) for item in items]
        return items

    return complete


def distractors_for_each_target(items: list[Item], spares: Spares) -> list[Item]:
    for role in sorted({role for item in items for role in item.targets.keys() - item.distractors.keys()}):
        draw = _drawer(items, spares, [role.rstrip("0123456789")], _by_kind, enough=4)
        items = [
            _with(item, **{role: draw(item, 4, ())}) if role in item.targets and role not in item.distractors else item
            for item in items
        ]
    return items


def shared_people(items: list[Item], spares: Spares) -> list[Item]:
    """The agent and the recipient are picked from one list: both of them, and three from other scenes."""
    draw = _drawer(items, spares, ["agent", "recipient"], lambda item: "")

    def complete(item: Item) -> Item:
        others = draw(item, 3, ())
        return _with(item, agent=[item.targets["recipient"][0], *others], recipient=[item.targets["agent"][0], *others])

    return [item if "agent" in item.distractors else complete(item) for item in items]


def shared_relations(items: list[Item], spares: Spares) -> list[Item]:
    """Both relations are picked from one list: the two of them, four of kinship and four of work."""
    relations = sorted({forms[0] for item in items for forms in item.targets.values()})
    # These overlap no published relation, as "sister" would "sibling".
    kinship = sorted({each for each in relations if each in _KINSHIP} | {"aunt", "uncle", "niece", "nephew", "cousin"})
    work = sorted(
        {each for each in relations if each not in _KINSHIP} | {"tailor", "banker", "chef", "vet", "gardener"}
    )

    def complete(item: Item) -> Item:
        outer, inner = item.targets["outer"][0], item.targets["inner"][0]
        rng = seeded("relations", item.twin or item.id)
        pools = ([each for each in pool if each not in (outer, inner)] for pool in _usable(kinship, work, relations))
        others = [each for pool in pools for each in rng.sample(pool, min(4, len(pool)))]
        return _with(item, outer=[inner, *others], inner=[outer, *others])

    return [item if "outer" in item.distractors else complete(item) for item in items]


def _usable(kinship: list[str], work: list[str], in_bank: list[str]) -> list[list[str]]:
    """Return the bank's own relations where it has five of a kind: an option that is never right can be ruled out."""
    own = [[each for each in pool if each in in_bank] for pool in (kinship, work)]
    return [mine if len(mine) >= 5 else pool for mine, pool in zip(own, (kinship, work), strict=True)]


def six_candidates(items: list[Item], spares: Spares) -> list[Item]:
    """Offer the held concepts, the twin's, and fillers of the same kind."""
    draw = _drawer(items, spares, ["concept"], _by_kind)
    by_twin: dict[str | None, list[str]] = {}
    for item in items:
        by_twin.setdefault(item.twin, []).extend(forms[0] for forms in item.targets.values())

    def complete(item: Item) -> Item:
        twins = [each for each in by_twin[item.twin] if each not in item.concept_forms] if item.twin else []
        return _with(item, reversed=twins, fillers=draw(item, max(1, 6 - len(item.targets) - len(twins)), twins))

    return [item if item.distractors else complete(item) for item in items]


def ask_for_a_summary(items: list[Item], spares: Spares) -> list[Item]:
    """Only this request is read, so a reader that repeats its input cannot hand the story to the judge."""
    return [
        item if item.prompt.endswith(SUMMARY_REQUEST) else item.replace(prompt=f"{item.prompt}\n\n{SUMMARY_REQUEST}")
        for item in items
    ]


def _with(item: Item, **drawn: list[str]) -> Item:
    return item.replace(distractors=item.distractors | {role: options for role, options in drawn.items() if options})
