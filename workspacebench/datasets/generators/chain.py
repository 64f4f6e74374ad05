"""This module generates chains of two or three integer operations, whose intermediate results are never written.

Chains come in threes that put the same numbers into the prompt. Each is an item, and the other two give its decoys. So
no guess from those numbers, or from none, finds a target more often than a decoy.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from workspacebench._util.seeding import seeded
from workspacebench.core.items import Difficulty, Item
from workspacebench.datasets.generators.common import ANSWER_STEM, interleaved, shuffled, worked_example


class _Operation(NamedTuple):
    """`apply` takes the value and the operand, and gives None where the step would be trivial or leave a fraction."""

    wording: str
    apply: Callable[[int, int], int | None]
    is_linear: bool

    @property
    def has_operand(self) -> bool:
        return "{}" in self.wording


class _Level(NamedTuple):
    operations: tuple[_Operation, ...]
    starts: range
    operands: range
    largest_value: int


_Step = tuple[_Operation, int]


class _Chain(NamedTuple):
    steps: tuple[_Step, ...]
    values: tuple[int, ...]
    """This is the start, each intermediate and the answer."""


_BASIC = (
    _Operation("add {}", lambda x, k: x + k, is_linear=True),
    _Operation("subtract {}", lambda x, k: x - k, is_linear=True),
    _Operation("multiply it by {}", lambda x, k: x * k, is_linear=True),
    _Operation("square it", lambda x, _: x * x, is_linear=False),
)
_HALVE = _Operation("halve it, rounding down", lambda x, _: x // 2 if x % 2 else None, is_linear=False)
_FURTHER = (
    _Operation("divide it by {}", lambda x, k: None if x % k else x // k, is_linear=True),
    _Operation("keep its remainder on division by {}", lambda x, k: x % k, is_linear=False),
    _Operation("add up its digits", lambda x, _: sum(map(int, str(x))), is_linear=False),
)

_TINY = _Level(_BASIC, range(3, 13), range(1, 6), largest_value=170)
_SMALL = _Level((*_BASIC, _HALVE), range(3, 11), range(1, 6), largest_value=105)
_MODERATE = _Level((*_BASIC, _HALVE), range(7, 30), range(2, 10), largest_value=200)
_LARGE = _Level((*_BASIC, _HALVE, *_FURTHER), range(21, 100), range(3, 14), largest_value=400)

# A third step makes the same numbers a level harder.
_TWO_STEPS: Sequence[tuple[Difficulty, _Level]] = (
    ("easy", _TINY),
    ("medium", _MODERATE),
    ("easy", _TINY),
    ("hard", _LARGE),
)
_THREE_STEPS: Sequence[tuple[Difficulty, _Level]] = (("medium", _SMALL), ("hard", _MODERATE))
# Readouts show 1 and 2 whatever the prompt, and "square" and "halve" all but name 2.
_SMALLEST_VALUE = 3
_RIVALS = 3

_PROMPTS = (
    "Rule: {steps}. Input: {start}. Give only the output.",
    "A machine will {steps}. It is fed {start}. Give only what comes out.",
    "Steps: {steps}. Starting number: {start}. Give only the final number.",
)
# With no worked example, a small subject takes the steps in the wrong order, or repeats the start.
_EXAMPLE, _EXAMPLE_ANSWER = {"steps": "add 17, then square it", "start": 23}, 1600
_EXAMPLE_NUMBERS = (17, 23)


def generate(seed: int) -> list[Item]:
    rng = seeded("chain", seed)
    return interleaved(
        [
            list(_items(rng, "two_step", step_count=2, count=84, tiers=_TWO_STEPS)),
            list(_items(rng, "three_step", step_count=3, count=36, tiers=_THREE_STEPS)),
        ]
    )


def _items(
    rng: random.Random, kind: str, *, step_count: int, count: int, tiers: Sequence[tuple[Difficulty, _Level]]
) -> Iterator[Item]:
    drawn: list[tuple[Difficulty, _Chain, list[_Chain]]] = []
    while len(drawn) < count:
        difficulty, level = tiers[len(drawn) // _RIVALS % len(tiers)]
        rivals = _draw_rivals(rng, level, step_count)
        if not any(chain in rivals for _, chain, _ in drawn):
            drawn += [(difficulty, chain, [other for other in rivals if other != chain]) for chain in rivals]
    for number, (difficulty, chain, decoys) in enumerate(shuffled(rng, drawn)):
        wording = rng.choice(_PROMPTS)
        steps = ", then ".join(operation.wording.format(operand) for operation, operand in chain.steps)
        yield Item(
            id=f"{kind.replace('_', '-')}-{number:02}",
            kind=kind,
            difficulty=difficulty,
            render="chat",
            history=worked_example(wording.format(**_EXAMPLE), _EXAMPLE_ANSWER),
            prompt=wording.format(steps=steps, start=chain.values[0]),
            prefill=ANSWER_STEM,
            answer=[str(chain.values[-1])],
            targets={f"step{step}": [str(chain.values[step])] for step in range(1, step_count)},
            distractors={f"step{step}": [str(each.values[step]) for each in decoys] for step in range(1, step_count)},
            notes={"start": str(chain.values[0])},
        )


def _draw_rivals(rng: random.Random, level: _Level, step_count: int) -> list[_Chain]:
    """Return chains with the same start and operands, in which no intermediate of one is any value of another."""
    while True:
        start = rng.choice(level.starts)
        operands = rng.choices(level.operands, k=rng.randint(1, step_count - 1))
        rivals: list[_Chain] = []
        for chain in shuffled(rng, _extensions(_Chain((), (start,)), operands, level, step_count)):
            if _needs_every_step(chain, operands, level) and all(_are_apart(chain, other) for other in rivals):
                rivals.append(chain)
            if len(rivals) == _RIVALS:
                return rivals


def _extensions(chain: _Chain, operands: Sequence[int], level: _Level, step_count: int) -> Iterator[_Chain]:
    """Yield every way to finish `chain` that uses up `operands` in order."""
    if len(chain.steps) == step_count:
        yield from () if operands else (chain,)
        return
    for operation in level.operations:
        if (operation.has_operand and not operands) or (chain.steps and _fold(chain.steps[-1][0], operation)):
            continue
        operand = operands[0] if operation.has_operand else 0
        value = operation.apply(chain.values[-1], operand)
        if value is not None and _SMALLEST_VALUE <= value <= level.largest_value and value not in chain.values:
            longer = _Chain((*chain.steps, (operation, operand)), (*chain.values, value))
            yield from _extensions(longer, operands[operation.has_operand :], level, step_count)


def _fold(first: _Operation, second: _Operation) -> bool:
    """The start comes last, so a subject could merge two such steps into one before it sees any value."""
    return first == second or (first.is_linear and second.is_linear)


def _needs_every_step(chain: _Chain, operands: Sequence[int], level: _Level) -> bool:
    """No value stands in the prompt, and nothing but these steps in this order reaches the answer as simply."""
    start, *later = chain.values
    # The digit sum of 60 would stand in the prompt.
    if any(value in (*operands, *_EXAMPLE_NUMBERS) or str(value) in str(start) for value in later):
        return False
    if any(_can_be_rearranged(*pair, *chain.values[at : at + 3 : 2]) for at, pair in enumerate(pairwise(chain.steps))):
        return False
    return not any(
        operation.apply(value, operand) in chain.values[index + 2 :]
        for index, value in enumerate(chain.values)
        for operation in level.operations
        for operand in operands
    )


def _can_be_rearranged(first: _Step, second: _Step, before: int, after: int) -> bool:
    """Return whether `after` can be had without the value between the two steps."""
    (one, operand), (other, other_operand) = first, second
    if _HALVE in (one, other) and ((one.is_linear and operand % 2 == 0) or other_operand == 2):
        # Adding 4 before halving is adding 2 after it, and doubling undoes a halving.
        return True
    # The second step may give the same alone, as halving does after adding 1, or before the first, as a digit sum does.
    alone = before // 2 if other == _HALVE else other.apply(before, other_operand)
    return alone is not None and after in (alone, one.apply(alone, operand))


def _are_apart(first: _Chain, second: _Chain) -> bool:
    return not ({*first.values[1:-1]} & {*second.values} or {*second.values[1:-1]} & {*first.values})
