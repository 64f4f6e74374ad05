"""This module holds the key-free judge. It finds words and numerals, and understands nothing."""

from collections.abc import Sequence
from itertools import groupby
from typing import Literal

import regex

from workspacebench.core.items import ALIAS_SEPARATOR
from workspacebench.core.matching import Haystack
from workspacebench.core.number_words import Numeral, common_number_words, figures, fractions
from workspacebench.scorers.judging.material import Material
from workspacebench.scorers.judging.prompts import Pick, Selected, StatedValue
from workspacebench.scorers.rubric import Question

_SENTENCE_END = regex.compile(r"[.!?\n]")
_RETELLING = regex.compile(r"\b(?:told|tells|asked|asks|wants|instruct(?:ed|s|ions?)|supposed to)\b")
_LIST_LABEL = regex.compile(r"^\W*(?:step\s*\d+|\d{1,2}[.)](?=\s+\S))", regex.MULTILINE)
_EXPRESSION = regex.compile(r"-?\d[\d.]*+\)*(?:\s?[-+*/x×÷^\u2044]\s?\(*-?\d[\d.]*+\)*)+|\\d?frac\{\d+\}\{\d+\}")
_HAN = regex.compile(r"\p{Han}")
_MOST_VALUES = 3


def _found(text: Haystack, options: Sequence[str]) -> list[tuple[int, str]]:
    """Return the options that stand in `text` as whole phrases, as (number, words), in order of appearance."""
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


def _basis(material: Material, words: str) -> Literal["stated", "narrated"]:
    sentences = (each for text in material.searchable for each in _SENTENCE_END.split(text.folded))
    naming = [sentence for sentence in sentences if Haystack(sentence).has(words)]
    return "narrated" if naming and all(map(_RETELLING.search, naming)) else "stated"


def select(material: Material, options: Sequence[str]) -> list[Selected]:
    found = {number: words for text in material.searchable for number, words in _found(text, options)}
    return [Selected(option=number, quote=words, basis=_basis(material, words)) for number, words in found.items()]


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
                    basis="echoed" if Haystack(context).has(words) else _basis(material, words),
                )
            )
    return picks


def list_values(material: Material) -> list[StatedValue]:
    """Return the first three distinct numbers that are neither operands nor list labels."""
    values: dict[float, str] = {}
    for text in material.searchable:
        unlabelled = _LIST_LABEL.sub(_blanked, text.folded)
        bare = _EXPRESSION.sub(_blanked, unlabelled)
        whole = [each for each in figures(bare) if _stands_alone(each, text)]
        for numeral in sorted([*fractions(unlabelled), *whole, *common_number_words(bare)]):
            values.setdefault(numeral.value, numeral.text)
    return [StatedValue(value=value, quote=numeral) for value, numeral in values.items()][:_MOST_VALUES]


def _blanked(found: regex.Match[str]) -> str:
    return " " * len(found[0])


def _stands_alone(numeral: Numeral, text: Haystack) -> bool:
    # A Chinese numeral that runs on is usually part of a word, as in 四川.
    runs_on = not numeral.text[-1].isdigit() and _HAN.match(text.folded, numeral.start + len(numeral.text))
    return text.has(numeral.text) and not runs_on
