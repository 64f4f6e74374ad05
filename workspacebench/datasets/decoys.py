"""This module draws wrong values for the computational families.

Each is as likely as the target to someone who cannot do the sum.
"""

import operator
import re
from collections.abc import Callable
from functools import cache
from heapq import nsmallest
from itertools import pairwise, product

from workspacebench._util.seeding import seeded
from workspacebench.core.items import Item
from workspacebench.core.matching import is_number, normalize
from workspacebench.datasets.options import Pool, Spares

OTHER_OPERATIONS = "operations"

_VALUES = 20
_CHAINS = 10
_MOST_CANDIDATES = 200
_TOLERANCES_APART = 3
_OPERATIONS: tuple[Callable[[float, float], float], ...] = (
    operator.add,
    operator.sub,
    lambda a, b: b - a,
    operator.mul,
    operator.truediv,
    operator.floordiv,
)
_FORMULAS = tuple(product(((0, 1), (1, 2), (0, 2)), _OPERATIONS))
"""This is an operation on two of a prompt's first three numbers."""


def other_values(items: list[Item], spares: Spares) -> list[Item]:
    """Return intermediates of other items of the same kind, well clear of this one's."""
    pool = Pool(items, ["value"], lambda item: item.kind)

    def complete(item: Item) -> Item:
        drawn = [each for each in pool.draw(item, item.kind, _VALUES) if _is_clear(float(each), [_value(item)], item)]
        return item.replace(distractors={"value": drawn}) if drawn else item

    return [item if item.distractors else complete(item) for item in items]


def other_operations(items: list[Item], spares: Spares) -> list[Item]:
    """Return what the first operations of other items make of this item's numbers, as often as the bank uses each."""
    found = [next((at for at, value in _tried(item).items() if _is_near(value, item)), None) for item in items]
    used = [formula for formula in found if formula is not None]

    def complete(item: Item) -> Item:
        tried = _tried(item)
        seen = [_value(item), *_numbers(item), *(float(form) for form in item.answer if is_number(form))]
        formulas = seeded("operations", item.id).sample(used, min(len(used), _MOST_CANDIDATES))
        drawn = [tried[at] for at in formulas if at in tried and _is_clear(tried[at], seen, item)][:_VALUES]
        decoys = {OTHER_OPERATIONS: [f"{value:.6f}".rstrip("0").rstrip(".") for value in drawn]} if drawn else {}
        return item.replace(distractors=decoys | item.distractors)

    return [complete(item) for item in items]


def other_chains(items: list[Item], spares: Spares) -> list[Item]:
    """Return what the steps of other chains make of this item's start.

    Those with the nearest starts lend their steps.
    """
    lent = cache(spares)

    def complete(item: Item) -> Item:
        own = _path(item)
        taken = {*own, *(float(form) for form in item.answer if is_number(form))}
        others = seeded("chains", item.id).sample(items, min(len(items), _MOST_CANDIDATES))
        lenders = others if len(items) > _CHAINS else [*others, *lent()]
        paths = [_path(other) for other in lenders if _has_a_path(other)]
        replayed = [(abs(path[0] - own[0]), _replay(path, own[0])) for path in paths if len(path) == len(own)]
        usable = [(distance, path) for distance, path in replayed if min(path) >= 1 and not taken & set(path)]
        rivals = [path for _, path in nsmallest(_CHAINS, usable, key=operator.itemgetter(0))]
        columns = zip(item.targets, zip(*rivals, strict=True), strict=False)
        return item.replace(distractors={role: [f"{value:.10g}" for value in column] for role, column in columns})

    return [complete(item) if _has_a_path(item) and not item.distractors else item for item in items]


def _has_a_path(item: Item) -> bool:
    return bool(item.targets) and is_number(item.notes.get("start", ""))


def _path(item: Item) -> list[float]:
    return [float(normalize(item.notes["start"])), *(float(forms[0]) for forms in item.targets.values())]


def _replay(path: list[float], value: float) -> list[float]:
    """Each step of `path` is taken for a whole multiple, else a whole quotient rounded down, else a shift."""
    values = []
    for before, after in pairwise(path):
        if before and after > before and after % before == 0:
            value *= after // before
        elif divisor := next((each for each in (2, 3, 4) if before // each == after), None):
            value //= divisor
        else:
            value += after - before
        values.append(value)
    return values


def _numbers(item: Item) -> list[float]:
    return [float(number) for number in re.findall(r"\d{1,15}(?:\.\d+)?", item.prompt)]


def _tried(item: Item) -> dict[int, float]:
    """Return the result of each formula that applies, by its index."""
    numbers = _numbers(item)
    return {
        index: operation(numbers[left], numbers[right])
        for index, ((left, right), operation) in enumerate(_FORMULAS)
        if right < len(numbers) and numbers[right]
    }


def _value(item: Item) -> float:
    return float(item.targets["value"][0])


def _is_near(value: float, item: Item) -> bool:
    return abs(value - _value(item)) < 1e-5


def _is_clear(value: float, others: list[float], item: Item) -> bool:
    return all(abs(value - other) > _TOLERANCES_APART * item.tolerance * abs(other) + 1e-5 for other in others)
