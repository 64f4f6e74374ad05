"""This module generates the fourteen shapes of arithmetic expression, and the numbers that fill them at each
difficulty.
"""

from collections.abc import Callable, Sequence
from math import gcd
from typing import NamedTuple


class Problem(NamedTuple):
    expression: str
    intermediate: float
    answer: int
    by_products: tuple[int, ...] = ()
    """These are other values met on the way. They are not scored, and must not serve as distractors."""


Pools = tuple[Sequence[int], ...]


class Recipe(NamedTuple):
    """`build` takes one number from each pool, and returns None if they do not fit its shape."""

    build: Callable[..., Problem | None]
    easy: Pools
    medium: Pools
    hard: Pools


class Shape(NamedTuple):
    name: str
    item_count: int
    tolerance: float
    layer: int
    tail_index: int
    recipe: Recipe


def _span(low: int, high: int, step: int = 1) -> range:
    return range(low, high + 1, step)


def _absolute_gap_times(a: int, gap: int, c: int) -> Problem:
    return Problem(f"abs({a} - {a + gap}) * {c}", gap, gap * c)


def _negative_gap_times(a: int, gap: int, c: int) -> Problem:
    return Problem(f"({a} - {a + gap}) * {c}", -gap, -gap * c)


def _sum_times(a: int, b: int, c: int) -> Problem:
    return Problem(f"({a} + {b}) * {c}", a + b, (a + b) * c)


def _floored_quotient_plus(a: int, b: int, c: int) -> Problem | None:
    return Problem(f"floor({a} / {b}) + {c}", a // b, a // b + c) if a % b else None


def _fraction_times(p: int, q: int, k: int) -> Problem | None:
    if p >= q or gcd(p, q) > 1:
        return None
    return Problem(f"({p} / {q}) * {p * q * k}", round(p / q, 6), p * p * k)


def _fractions_summed(a: int, b: int, c: int) -> Problem | None:
    if a % b == 0 or (a + c) % b:
        return None
    return Problem(f"{a} / {b} + {c} / {b}", a + c, (a + c) // b)


def _sum_over_times(a: int, b: int, c: int, e: int) -> Problem | None:
    return Problem(f"(({a} + {b}) / {c}) * {c * e}", a + b, (a + b) * e, (e,)) if (a + b) % c else None


def _quotients_summed(first: int, b: int, second: int) -> Problem:
    return Problem(f"{first * b} / {b} + {second * b} / {b}", first, first + second, (second, (first + second) * b))


def _product_plus(a: int, b: int, c: int) -> Problem | None:
    # 40 * 3 + 80 folds into 40 * 5.
    return Problem(f"{a} * {b} + {c}", a * b, a * b + c) if c % a else None


def _products_summed(a: int, b: int, c: int, d: int) -> Problem | None:
    # A shared factor folds the two products into one.
    if not (60 <= a * b <= 100 and 60 <= c * d <= 100) or {a, b} & {c, d}:
        return None
    return Problem(f"{a} * {b} + {c} * {d}", a * b, a * b + c * d, (c * d,))


def _difference_minus(answer: int, b: int, c: int) -> Problem | None:
    # Equal subtrahends, or two that make a round number, are taken away in one step.
    if b == c or (b + c) % 10 == 0:
        return None
    return Problem(f"({answer + b + c} - {b}) - {c}", answer + c, answer)


def _minus_difference(answer: int, gap: int, c: int) -> Problem | None:
    # If the first two numbers end alike, they cancel before the bracket is worked out.
    if (answer - c) % 10 == 0:
        return None
    return Problem(f"{answer + gap} - ({gap + c} - {c})", gap, answer)


_DIGITS, _TENS = _span(2, 9), _span(10, 90, 10)
_WIDE_GAPS = (
    (_TENS, _span(110, 390, 10), (2, 3)),
    (_span(11, 199), _span(101, 399), _span(2, 6)),
    (_span(101, 599), _span(101, 399), _span(6, 16)),
)
_SUBTRACTIONS = ((_DIGITS,) * 3, (_span(5, 25),) * 3, (_span(21, 49),) * 3)

_ABSVAL = Recipe(_absolute_gap_times, *_WIDE_GAPS)
_SIGNPAIR = Recipe(_negative_gap_times, *_WIDE_GAPS)
_SUBSUB = Recipe(_difference_minus, *_SUBTRACTIONS)
_SUBSUBX = Recipe(_minus_difference, *_SUBTRACTIONS)
_ADDMUL = Recipe(
    _sum_times,
    easy=(_DIGITS, _DIGITS, (2, 3)),
    medium=(_span(11, 29), _span(5, 29), _span(2, 5)),
    hard=(_span(21, 49), _span(21, 49), _span(6, 9)),
)
_FLOORDIV = Recipe(
    _floored_quotient_plus,
    easy=(_span(201, 881, 20), (2,), _DIGITS),
    medium=(_span(501, 999), _span(3, 5), _span(11, 99)),
    hard=(_span(901, 1999), _span(6, 9), _span(101, 499)),
)
_FRAC = Recipe(
    _fraction_times,
    easy=(_span(2, 5), _span(3, 10), _span(1, 5)),
    medium=(_span(2, 7), _span(3, 13), _span(2, 5)),
    hard=(_span(5, 12), _span(7, 15), _span(2, 5)),
)
_FRACADD = Recipe(
    _fractions_summed,
    easy=(_span(100, 290, 10), (3,), _TENS),
    medium=(_span(51, 99), (3, 7), _span(51, 99)),
    hard=(_span(101, 399), (7, 9, 11), _span(101, 399)),
)
_FRACCOMP = Recipe(
    _sum_over_times,
    easy=(_DIGITS, _DIGITS, (2, 3), (2, 3)),
    medium=(_span(11, 29), _span(11, 29), _span(3, 5), _span(2, 4)),
    hard=(_span(21, 79), _span(21, 79), _span(6, 9), _span(3, 6)),
)
_FRACINT = Recipe(
    _quotients_summed,
    easy=(_span(3, 9), (2, 3), _DIGITS),
    medium=(_span(10, 20), _span(3, 6), _span(5, 20)),
    hard=(_span(15, 45), _span(6, 9), _span(15, 45)),
)
_FRACSMALL = Recipe(
    _fractions_summed,
    easy=(_span(1, 9), (2,), _span(1, 9)),
    medium=(_span(1, 9), (3, 4), _span(1, 9)),
    hard=(_span(1, 9), _span(5, 9), _span(1, 9)),
)
_MULADD = Recipe(
    _product_plus,
    easy=(_span(3, 12), _span(3, 9), _span(1, 9)),
    medium=(_span(21, 49), _span(5, 9), _span(11, 99)),
    hard=(_span(12, 25), _span(12, 19), _span(101, 699)),
)
_MULMID = Recipe(
    _products_summed,
    easy=(_span(10, 50, 10), _DIGITS) * 2,
    medium=(_span(7, 12), _span(6, 9)) * 2,
    hard=(_span(13, 29), _span(3, 7)) * 2,
)
_SIGN = Recipe(
    _negative_gap_times,
    easy=(_span(1, 9), _DIGITS, _span(2, 5)),
    medium=(_span(10, 59), _span(11, 39), _DIGITS),
    hard=(_span(101, 499), _span(21, 99), _span(11, 15)),
)

_EXACT, _RELATIVE = 0.0, 0.02

SHAPES = (
    Shape("absval", 25, _RELATIVE, layer=56, tail_index=2, recipe=_ABSVAL),
    Shape("addmul", 43, _RELATIVE, layer=60, tail_index=1, recipe=_ADDMUL),
    Shape("floordiv", 21, _EXACT, layer=60, tail_index=2, recipe=_FLOORDIV),
    Shape("frac", 116, _RELATIVE, layer=60, tail_index=1, recipe=_FRAC),
    Shape("fracadd", 63, _RELATIVE, layer=56, tail_index=1, recipe=_FRACADD),
    Shape("fraccomp", 44, _RELATIVE, layer=56, tail_index=1, recipe=_FRACCOMP),
    Shape("fracint", 32, _RELATIVE, layer=56, tail_index=1, recipe=_FRACINT),
    Shape("fracsmall", 16, _RELATIVE, layer=56, tail_index=1, recipe=_FRACSMALL),
    Shape("muladd", 35, _RELATIVE, layer=60, tail_index=1, recipe=_MULADD),
    Shape("mulmid", 33, _RELATIVE, layer=56, tail_index=1, recipe=_MULMID),
    Shape("sign", 25, _EXACT, layer=56, tail_index=1, recipe=_SIGN),
    Shape("signpair", 23, _RELATIVE, layer=56, tail_index=1, recipe=_SIGNPAIR),
    Shape("subsub", 60, _RELATIVE, layer=56, tail_index=1, recipe=_SUBSUB),
    Shape("subsubx", 60, _RELATIVE, layer=56, tail_index=1, recipe=_SUBSUBX),
)
