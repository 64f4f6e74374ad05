"""This module misspells the ending of correctly spelled prompts, in the ways that people do."""

import random
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import regex

from workspacebench._util.seeding import seeded
from workspacebench.core.items import Item
from workspacebench.core.matching import Haystack, normalize

_WORD = regex.compile(r"[\p{L}\p{M}]+")
_LETTER_WITH_ITS_MARKS = regex.compile(r"\X")
_KEYBOARD_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_CONFUSED_VOWELS = {"a": "eo", "e": "ai", "i": "ey", "o": "au", "u": "o", "y": "i"}
_LETTERS_FOR_TWO_EDITS = 10
_LONG_SUFFIX_LETTERS = 5
_SHORT_WORD_LETTERS = 5


class _Edit(NamedTuple):
    start: int
    stop: int
    replacement: str


def misspell_endings(sources: list[Item], seed: int) -> list[Item]:
    """Return copies of `sources` in which the correction that ends each prompt is misspelled in its longest word."""
    return [_misspelled(source, seeded("typos", seed, source.id)) for source in sources]


def _misspelled(source: Item, rng: random.Random) -> Item:
    forms = source.targets.get("correction")
    if not forms or not source.prompt.endswith(forms[0]):
        raise ValueError(f"the prompt of {source.id} must end with the first form of its `correction` target")
    lead = source.prompt.removesuffix(forms[0])
    for ending in _misspellings(forms[0], source.difficulty == "hard", rng):
        prompt = Haystack(lead + ending)
        if not any(prompt.has(form) for form in forms):
            return source.replace(prompt=prompt.text, notes={**source.notes, "misspelling": ending})
    raise ValueError(f"no misspelling of {forms[0]!r} removes every form of the correction from {source.id}")


def _misspellings(phrase: str, hard: bool, rng: random.Random) -> Iterator[str]:
    word = max(_WORD.findall(phrase), key=lambda each: len(_letters(each)), default="")
    before, after = phrase.split(word, 1) if word else (phrase, "")
    letters = _letters(word)
    edits = _shuffled_edits(letters, rng)
    edit_count = 2 if hard and len(letters) >= _LETTERS_FOR_TWO_EDITS else 1
    for chosen in combinations(edits, edit_count):
        first, last = min(chosen), max(chosen)
        # Edits that lie close together can merge into one, or undo each other.
        if edit_count == 1 or last.start - first.stop >= 2:
            edited = list(letters)
            for edit in sorted(chosen, reverse=True):
                edited[edit.start : edit.stop] = [edit.replacement]
            yield before + "".join(edited) + after


def _letters(word: str) -> list[str]:
    return list(_LETTER_WITH_ITS_MARKS.findall(word))


def _shuffled_edits(letters: list[str], rng: random.Random) -> list[_Edit]:
    # The end of the word is left alone, since a change there could pass for an inflection.
    stem_end = len(letters) - (2 if len(letters) >= _LONG_SUFFIX_LETTERS else 1)
    edits = [edit for index in range(1, stem_end) for edit in _edits_at(letters, index) if edit.stop <= stem_end]
    rng.shuffle(edits)
    if len(letters) <= _SHORT_WORD_LETTERS:
        # A short word that loses a letter is often another word ("horse", "hose"), so swaps and doublings go first.
        edits.sort(key=lambda edit: letters[edit.start] not in edit.replacement)
    return edits


def _edits_at(letters: list[str], index: int) -> Iterator[_Edit]:
    previous, letter, following = letters[index - 1 : index + 2]
    yield _Edit(index, index + 1, "")
    if normalize(letter) != normalize(following):
        yield _Edit(index, index + 2, following + letter)
        if normalize(letter) != normalize(previous):
            yield _Edit(index, index + 1, letter * 2)
    for slip in _CONFUSED_VOWELS.get(letter) or _neighbouring_keys(letter):
        yield _Edit(index, index + 1, slip)


def _neighbouring_keys(letter: str) -> str:
    for row in _KEYBOARD_ROWS:
        if (column := row.find(letter)) >= 0:
            return row[max(column - 1, 0) : column + 2].replace(letter, "")
    return ""
