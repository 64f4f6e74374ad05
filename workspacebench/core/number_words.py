"""This module finds numbers that a readout states: in digits, as a fraction, in Chinese numerals, or in the words of
many languages.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import groupby
from typing import NamedTuple

import regex
from unicode_rbnf import RbnfEngine

from workspacebench.core.matching import normalize
from workspacebench.core.numerals import chinese_value, english_numeral

_LANGUAGES = "en de fr es it pt nl sv pl cs ru uk el ro hu fi tr id vi ar he fa hi".split()
_LEXICAL_LANGUAGES = _LANGUAGES[:4]
# These are more often other words, once their accents are folded.
_FALSE_FRIENDS = frozenset("elf once dos tres seize sept".split())
_LARGEST_SPELLED = 10**6
_ROUNDING = 0.005
"""A judge may round a fraction to two decimals."""

_SIGN_WORD = r"(?<![\d)\]]\s{0,3})(?:\b(?:minus|negative|moins|menos|meno|минус)\s+|负\s*)"
_SIGN = rf"(?<sign>{_SIGN_WORD}|(?<![\p{{Latin}}\d.)\]])-)"
_DIGITS = regex.compile(
    rf"(?:{_SIGN}|(?<![\p{{Latin}}\d.]))(?<size>(?:\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+)(?:\.\d+)?)(?!\d)"
)
_CHINESE_SIZE = "[零一二两三四五六七八九十百千]+"
_CHINESE = regex.compile(f"负?{_CHINESE_SIZE}")
_OPERATOR = r"[-+*/x×÷^]"
_FRACTION = regex.compile(
    rf"(?<![\d)]\s?{_OPERATOR}\s?\({{0,9}})(?:{_SIGN}|(?<![\w.]))"
    r"(?:(?<top>\d{1,9})\s?[/\u2044]\s?(?<bottom>\d{1,9})|\\d?frac\{(?<top>\d{1,9})\}\{(?<bottom>\d{1,9})\})"
    rf"(?!\.?\d|\)*\s?(?:{_OPERATOR}|=)\s?\(*\d)"
)
_DECIMAL_COMMA = regex.compile(rf"(?:{_SIGN}|(?<![\p{{Latin}}\d.,]))(?<size>\d+,\d+)(?![.,]?\d)")
_PERCENT = regex.compile(r"\s?(?:%|per ?cent\b)")
_CHINESE_PART = regex.compile(rf"(?<sign>负)?(?<left>{_CHINESE_SIZE})(?<joint>分之|点)(?<right>{_CHINESE_SIZE})")
_ENGLISH_UNITS = {"dozen": 12.0, "half": 1 / 2, "halve": 1 / 2, "quarter": 1 / 4, "hundredth": 1 / 100} | {
    name: 1 / size for size, name in enumerate("third fourth fifth sixth seventh eighth ninth tenth".split(), start=3)
}
_ENGLISH_COUNTS = {"a": 1.0, "an": 1.0, "half a": 0.5} | {english_numeral(size): float(size) for size in range(1, 100)}
_ENGLISH_PART = regex.compile(
    rf"(?<sign>{_SIGN_WORD})?(?<!hundred (?:and )?)\b(?<count>\L<counts>) (?<unit>\L<units>)s?\b",
    counts=_ENGLISH_COUNTS,
    units=_ENGLISH_UNITS,
)
_WORDS = regex.compile(r"[\p{L}\p{M}']+(?:[ \-][\p{L}\p{M}']+)*")

_Name = tuple[str, ...]


class Numeral(NamedTuple):
    """`text` stands at `start` in the folded text."""

    start: int
    text: str
    value: float


def figures(folded: str) -> Iterator[Numeral]:
    """Yield the numbers in digits or Chinese numerals. A minus that follows a number subtracts, and is no sign."""
    for found in _DIGITS.finditer(folded):
        if math.isfinite(size := float(found["size"].replace(",", ""))):
            yield Numeral(found.start(), found[0], -size if found["sign"] else size)
    for found in _CHINESE.finditer(folded):
        if (value := chinese_value(found[0])) is not None:
            yield Numeral(found.start(), found[0], value)


def fractions(folded: str) -> Iterator[Numeral]:
    """Yield fractions that stand alone.

    One that is part of a longer expression, or that divides evenly, is a sum to do.
    """
    for found in _FRACTION.finditer(folded):
        top, bottom = int(found["top"]), int(found["bottom"])
        if bottom and top % bottom:
            yield Numeral(found.start(), found[0], -top / bottom if found["sign"] else top / bottom)


def common_number_words(folded: str) -> Iterator[Numeral]:
    """Return the names of 2 to 99 and their negatives, in four languages.

    "One" is a pronoun or an article in all of them.
    """
    present = {word for found in _WORDS.findall(folded) for word in _split(found)}
    for language in _LEXICAL_LANGUAGES:
        for start, words in _runs(folded, language) if present & _vocabulary(language)[0] else ():
            if (value := _small_values(language).get(words)) is not None:
                yield Numeral(start, " ".join(words), value)


def stated_value(folded: str, value: float) -> float | None:
    """Return the exact number that `folded` states as a whole, if `value` is that number or its rounding."""
    exact = [numeral.value for numeral in figures(folded)]
    parts = [numeral.value for numeral in fractions(folded)]
    for values, slack in ((exact, 1e-6), (parts, _ROUNDING), (_other_readings(folded), _ROUNDING)):
        for each in values:
            if math.isclose(each, value, abs_tol=slack):
                return each
    return value if value.is_integer() and abs(value) <= _LARGEST_SPELLED and _is_spelled(folded, int(value)) else None


def _other_readings(folded: str) -> Iterator[float]:
    """Yield values that only a judge can tell from a list, a time or a turn of phrase, such as "0,3" or "a third"."""

    def signed(found: regex.Match[str], size: float) -> float:
        return -size if found["sign"] else size

    for found in _DECIMAL_COMMA.finditer(folded):
        yield signed(found, float(found["size"].replace(",", ".")))
    yield from (it.value / 100 for it in figures(folded) if _PERCENT.match(folded, it.start + len(it.text)))
    for found in _ENGLISH_PART.finditer(folded.replace("-", " ")):
        yield signed(found, _ENGLISH_COUNTS[found["count"]] * _ENGLISH_UNITS[found["unit"]])
    for found in _CHINESE_PART.finditer(folded):
        left = 100 if found["left"] == "百" else chinese_value(found["left"])
        digits = [chinese_value(each) for each in found["right"]]
        if found["joint"] == "分之" and left and (top := chinese_value(found["right"])):
            yield signed(found, top / left)
        elif found["joint"] == "点" and left is not None and all(it is not None and it < 10 for it in digits):
            yield signed(found, left + sum((it or 0) / 10**place for place, it in enumerate(digits, start=1)))


def _is_spelled(folded: str, number: int) -> bool:
    """It must be whole in every language that could have spelled it: "treinta y cinco" holds no Portuguese five."""
    text = f" {' '.join(word for found in _WORDS.findall(folded) for word in _split(found))} "
    if not text.strip():
        return False
    by_language = {language: _names(number, language) for language in _LANGUAGES}
    verdicts = [
        any(run in names for _, run in _runs(folded, language, names))
        for language, names in by_language.items()
        if any(f" {' '.join(name)} " in text for name in names)
    ]
    return bool(verdicts) and all(verdicts)


def _runs(folded: str, language: str, names: Iterable[_Name] = ()) -> Iterator[tuple[int, _Name]]:
    """Yield each longest run of number words, so that "fifty" is not found in "minus fifty-one"."""
    vocabulary, joiners = _vocabulary(language)
    # Some languages write a large number as one word.
    vocabulary = vocabulary.union(*names)
    for found in _WORDS.finditer(folded):
        for is_numeral, group in groupby(_split(found[0]), vocabulary.__contains__):
            run = list(group)
            while run and run[-1] in joiners:
                run.pop()
            if is_numeral and run:
                yield found.start(), tuple(run[1:] if run[0] in joiners else run)


@cache
def _vocabulary(language: str) -> tuple[frozenset[str], frozenset[str]]:
    """Return the words of which a language's numerals are made, and those among them that only join others, such as
    "y".
    """
    numbers = (-2, *range(100), *range(100, 1_001, 100), 101, 2_000, _LARGEST_SPELLED)
    names = [name for number in numbers for name in _names(number, language)]
    words = frozenset(word for name in names for word in name)
    return words, words - {word for name in names for word in (name[0], name[-1])}


@cache
def _small_values(language: str) -> dict[_Name, float]:
    minus = min(_names(-2, language))[:1]
    names = {name: number for number in range(2, 100) for name in _names(number, language)}
    plain = {name: float(number) for name, number in names.items() if " ".join(name) not in _FALSE_FRIENDS}
    return plain | {minus + name: -value for name, value in plain.items()}


@lru_cache(maxsize=16_384)
def _names(number: int, language: str) -> frozenset[_Name]:
    spelled = _engine(language).format_number(number).text_by_ruleset.values()
    return frozenset(_split(normalize(name).replace("\u02bc", "'")) for name in spelled)


@cache
def _engine(language: str) -> RbnfEngine:
    return RbnfEngine.for_language(language)


def _split(words: str) -> _Name:
    return tuple(words.replace("negative ", "minus ").replace("hundred and ", "hundred ").replace("-", " ").split())
