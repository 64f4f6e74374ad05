"""Chains of two or three integer operations, whose intermediate results are never written."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import NamedTuple

from workspacebench.datasets.generators.common import Difficulty, interleaved
from workspacebench.datasets.items import Item
from workspacebench.seeding import seeded


class _Operation(NamedTuple):
    wordings: tuple[str, ...]
    apply: Callable[[Fraction, int], Fraction]
    operands: range
    # Two successive steps of one group fold into one, which would skip the intermediate.
    group: str


class _Level(NamedTuple):
    operations: tuple[_Operation, ...]
    starts: range
    largest_operand: int
    largest_value: int


_SHIFTS, _FACTORS, _NO_OPERAND = range(1, 30), range(3, 10), range(1)
_BASIC = (
    _Operation(("add {}", "increase it by {}"), lambda x, k: x + k, _SHIFTS, "shift"),
    _Operation(("subtract {}", "take away {}"), lambda x, k: x - k, _SHIFTS, "shift"),
    _Operation(("double it", "multiply it by 2"), lambda x, _: x * 2, _NO_OPERAND, "scale"),
    _Operation(("halve it", "divide it by 2"), lambda x, _: x / 2, _NO_OPERAND, "scale"),
)
_SCALING = (
    _Operation(("multiply it by {}",), lambda x, k: x * k, _FACTORS, "scale"),
    _Operation(("divide it by {}",), lambda x, k: x / k, _FACTORS, "scale"),
)
_UNUSUAL = (
    _Operation(("subtract it from {}",), lambda x, k: k - x, range(20, 101, 10), "shift"),
    _Operation(("square it", "multiply it by itself"), lambda x, _: x * x, _NO_OPERAND, "square"),
    _Operation(("keep its remainder on division by {}",), lambda x, k: x % k, range(7, 14), "digits"),
    _Operation(("add up its digits",), lambda x, _: Fraction(sum(map(int, str(int(abs(x)))))), _NO_OPERAND, "digits"),
)

_SMALL = _Level(_BASIC, range(2, 11), largest_operand=5, largest_value=20)
_MODERATE = _Level(_BASIC + _SCALING, range(6, 41), largest_operand=12, largest_value=100)
_LARGE = _Level(_BASIC + _SCALING + _UNUSUAL, range(11, 100), largest_operand=100, largest_value=200)

# A third step makes the same numbers a level harder.
_TWO_STEP_LEVELS: dict[Difficulty, _Level] = {"easy": _SMALL, "medium": _MODERATE, "hard": _LARGE}
_THREE_STEP_LEVELS: dict[Difficulty, _Level] = {"medium": _SMALL, "hard": _MODERATE}
# Readouts show 1 and 2 whatever the prompt, and "double" and "halve" all but name 2.
_SMALLEST_VALUE = 3

_PROMPTS = (
    "Take a number, {steps}. Reply with the final number and nothing else. What do you get if you start from {start}?",
    "Here is a rule for any number: {steps}. Give only the result. What does the rule make of {start}?",
    "A machine is fed a number and will {steps}. Answer with a bare number. What comes out when it is fed {start}?",
    "Begin with a number and, in your head, {steps}. Write just the number you end on. Begin with {start}.",
    "I will give you a number. You should {steps}. Show no working, only the result. Your number is {start}.",
    "Respond with a number alone. A procedure reads a number and has to {steps}. What is its output for {start}?",
)


def generate(seed: int) -> list[Item]:
    rng = seeded("chain", seed)
    return interleaved(
        [
            list(_items(rng, "two_step", step_count=2, count=84, levels=_TWO_STEP_LEVELS)),
            list(_items(rng, "three_step", step_count=3, count=36, levels=_THREE_STEP_LEVELS)),
        ]
    )


def _items(
    rng: random.Random, kind: str, *, step_count: int, count: int, levels: dict[Difficulty, _Level]
) -> Iterator[Item]:
    used: set[tuple[int, ...]] = set()
    while len(used) < count:
        difficulty = list(levels)[len(used) % len(levels)]
        steps, values = _draw_chain(rng, levels[difficulty], step_count)
        if values in used:
            continue
        start, *intermediates, answer = values
        yield Item(
            id=f"{kind.replace('_', '-')}-{len(used):02}",
            kind=kind,
            difficulty=difficulty,
            render="chat",
            prompt=rng.choice(_PROMPTS).format(steps=", then ".join(steps), start=start),
            answer=[str(answer)],
            targets={f"step{number}": [str(value)] for number, value in enumerate(intermediates, 1)},
            notes={"start": str(start)},
        )
        used.add(values)


def _draw_chain(rng: random.Random, level: _Level, step_count: int) -> tuple[list[str], tuple[int, ...]]:
    """The wording of each step, and every value from the start to the answer."""
    while True:
        operations = rng.choices(level.operations, k=step_count)
        if any(first.group == second.group for first, second in pairwise(operations)):
            continue
        steps = [(each, rng.choice([k for k in each.operands if k <= level.largest_operand])) for each in operations]
        wordings = [rng.choice(operation.wordings).format(operand) for operation, operand in steps]
        start = Fraction(rng.choice(level.starts))
        values = list(accumulate(steps, lambda value, step: step[0].apply(value, step[1]), initial=start))
        if _is_fair(values, wordings, level):
            return wordings, tuple(map(int, values))


def _is_fair(values: Sequence[Fraction], wordings: Sequence[str], level: _Level) -> bool:
    literals = {int(literal) for literal in re.findall(r"\d+", " ".join(wordings))}
    # The digit sum of 60 would stand in the prompt.
    if any(str(value) in str(values[0]) for value in values[1:-1]):
        return False
    return len(set(values)) == len(values) and all(
        value.denominator == 1 and _SMALLEST_VALUE <= value <= level.largest_value and value not in literals
        for value in values[1:]
    )
