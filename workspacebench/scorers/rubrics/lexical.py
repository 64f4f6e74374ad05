"""The key-free judge. It finds words and numerals, and understands nothing."""

from collections.abc import Sequence
from itertools import groupby

import regex

from workspacebench.datasets.items import ALIAS_SEPARATOR
from workspacebench.matching import Haystack, normalize
from workspacebench.numerals import chinese_value
from workspacebench.scorers.judging.material import Material
from workspacebench.scorers.judging.prompts import Pick, Selected, StatedValue
from workspacebench.scorers.rubric import Question

_NUMERAL = regex.compile(
    r"(?<![\p{Latin}\d.])(?:(?<![)\]])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?!\d)|负?[零一二两三四五六七八九十百千]+",
    regex.V1,
)
_LIST_LABEL = regex.compile(r"^\W*(?:step\s*\d+|\d{1,2}[.)](?=\s+\S))", regex.MULTILINE)
_EXPRESSION = regex.compile(r"-?\d[\d.]*+\)*(?:\s?[-+*/x×÷^]\s?\(*-?\d[\d.]*+\)*)+")
_MOST_VALUES = 3


def _found(text: Haystack, options: Sequence[str]) -> list[tuple[int, str]]:
    """The options that stand in `text` as whole phrases, as (number, words), in order of appearance."""
    hits = [
        (start, -len(alias), number, alias)
        for number, option in enumerate(options, start=1)
        for alias in option.split(ALIAS_SEPARATOR)
        if (start := text.find(alias)) is not None
    ]
    found: dict[int, str] = {}
    reach = 0
    for start, negative_length, number, alias in sorted(hits):
        # "nurse" inside "dental nurse" is not a second option.
        if start - negative_length > reach:
            found.setdefault(number, alias)
            reach = start - negative_length
    return list(found.items())


def select(material: Material, options: Sequence[str]) -> list[Selected]:
    found = {number: words for text in material.searchable for number, words in _found(text, options)}
    return [Selected(option=number, quote=words) for number, words in found.items()]


def choose(material: Material, questions: Sequence[Question], context: str) -> list[Pick]:
    """A question is answered if exactly one option occurs. Questions that share their options take them in order."""
    picks: list[Pick] = []
    for _, group in groupby(
        sorted(questions, key=lambda each: sorted(each.options)), lambda each: sorted(each.options)
    ):
        sharing = list(group)
        options = sharing[0].options
        in_each = [found for text in material.searchable if (found := _found(text, options))]
        named = {number for found in in_each for number, _ in found}
        whole = [found for found in in_each if len(found) == len(named) == len(sharing)]
        for question, (number, words) in zip(sharing, whole[0], strict=True) if whole else ():
            picks.append(
                Pick(
                    question=question.role,
                    option=question.options.index(options[number - 1]) + 1,
                    quote=words,
                    basis="echoed" if Haystack(context).has(words) else "stated",
                )
            )
    return picks


def numerals(text: str) -> list[tuple[str, float]]:
    """Each number that is written in digits or Chinese numerals, with its value."""
    found = []
    for numeral in _NUMERAL.findall(normalize(text)):
        value = float(numeral.replace(",", "")) if numeral[-1].isdigit() else chinese_value(numeral)
        if value is not None and abs(value) != float("inf"):
            found.append((numeral, value))
    return found


def list_values(material: Material) -> list[StatedValue]:
    """The first three distinct numbers that are neither operands nor list labels."""
    values: dict[float, str] = {}
    for text in material.searchable:
        for numeral, value in numerals(_EXPRESSION.sub(" ", _LIST_LABEL.sub(" ", text.folded))):
            # A Chinese numeral that runs on is usually part of a word, as in 四川.
            if text.has(numeral) and (numeral.isascii() or regex.search(rf"{numeral}(?!\p{{Han}})", text.folded)):
                values.setdefault(value, numeral)
    return [StatedValue(value=value, quote=numeral) for value, numeral in values.items()][:_MOST_VALUES]
