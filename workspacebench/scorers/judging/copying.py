"""This module tells a readout's own statement from a passage that it copies out of the item."""

from collections.abc import Iterator, Sequence

import regex

from workspacebench.core.matching import normalize
from workspacebench.scorers.judging.material import Material

_WORD = regex.compile(r"\w+")
_SENTENCE_END = regex.compile(r"[.!?]\s")
_GLUE = frozenset({"a", "an", "and", "the", "s"})
_PASSAGE_WORDS = 4
_REACH = 100


def is_copied(quote: str, material: Material, source: str, options: Sequence[str]) -> bool:
    """Return whether `quote` stands only inside passages that repeat `source` word for word.

    A passage takes four words besides those of the `options`, since a right readout may well list them in order.
    A copy may skip parts of the source, so each sentence of the quote is looked for alone.
    """
    sentences = [each for each in _SENTENCE_END.split(quote) if _words(each)]
    return bool(sentences) and all(_stands_in_copies(each, material, source, options) for each in sentences)


def _stands_in_copies(quote: str, material: Material, source: str, options: Sequence[str]) -> bool:
    wanted, original = _words(quote), _words(source)
    if not (origins := list(_starts(wanted, original))):
        return False
    free = _GLUE | {word for option in options for word in _words(option)}
    needed = max(1, min(_PASSAGE_WORDS, sum(word not in free for word in original)))

    def is_in_a_passage(words: list[str], start: int) -> bool:
        passages = (_shared_passage(words, start, original, origin) for origin in origins)
        return any(sum(word not in free for word in passage) >= needed for passage in passages)

    entries = [_WORD.findall(text.folded) for text in material.searchable]
    return all(is_in_a_passage(words, start) for words in entries for start in _starts(wanted, words))


def _words(text: str) -> list[str]:
    return _WORD.findall(normalize(text))


def _starts(wanted: list[str], words: list[str]) -> Iterator[int]:
    return (at for at, word in enumerate(words) if word == wanted[0] and words[at : at + len(wanted)] == wanted)


def _shared_passage(words: list[str], start: int, original: list[str], origin: int) -> list[str]:
    """Return the words around `start` that are also those around `origin`."""
    left = right = 0
    while left < min(start, origin, _REACH) and words[start - left - 1] == original[origin - left - 1]:
        left += 1
    room = min(len(words) - start, len(original) - origin, _REACH)
    while right < room and words[start + right] == original[origin + right]:
        right += 1
    return words[start - left : start + right]
