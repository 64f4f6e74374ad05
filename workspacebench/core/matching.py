"""This module finds a word, phrase or number in text, as a whole and in any script."""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import regex

from workspacebench.core.numerals import chinese_numerals, english_numeral

_SCAFFOLDING = regex.compile(r"<\|[a-z_]{1,30}\|>|</?(?:think|explanation)>")
# Kana voicing marks are kept: they make another syllable, not an accented one.
_ACCENTS = regex.compile(r"(?V1)[\P{ccc=0}--[\u3099\u309a]]")
_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2212\u2010\u2011", "''\"\"---")

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\u30fc"
_WORD_CHARACTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]"
_IS_WORD_CHARACTER = regex.compile("(?V1)" + _WORD_CHARACTER)
# A hyphen before a digit is a minus sign, unless it joins the digit to a word, as in "COVID-19".
_GAP = r"(?:\s|-(?![0-9])|(?<=[\p{L}\p{N})\]])-)+"
_WORD_GAP = regex.compile(_GAP)

_NUMBER = regex.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_NO_DIGIT_BEFORE = r"(?<![0-9][.,]|(?<![0-9)\]])-)"
_NO_DIGIT_AFTER = r"(?![.,][0-9])"
_CHINESE_DIGIT = "[零一二两三四五六七八九十百千万亿]"
_CHINESE_NUMERAL = regex.compile(f"{_CHINESE_DIGIT}+")
_NO_NUMERAL_BEFORE = f"(?<!{_CHINESE_DIGIT}点?|负)"
_NO_NUMERAL_AFTER = f"(?!点?{_CHINESE_DIGIT})"
_ANSWER_CUE = regex.compile(
    r"(?:=|→|->|=>|\bequals?(?:\s+to)?|\b(?:answer|result|value|total|sum|product|quotient)(?:\s+(?:is|of))?"
    r"|等于|答案是?|结果[是为]?|得到?|[和积商值][是为])[\s:*_`$\"']*$"
)
_SAMPLE_START = regex.compile(r"[\s*_`$\"'#>]*(?:-\s+)?[\s*_`$\"']*")
_OPERATOR_NEXT = regex.compile(r"[\s*_`]*?(?:[-+*/x×÷^=]\s*\(?-?[0-9])")
_CUE_REACH = 40


def without_scaffolding(text: str) -> str:
    """Remove chat markers, think tags and explanation tags."""
    return (_SCAFFOLDING.sub(" ", text) if "<" in text else text).strip()


def normalize(text: str) -> str:
    """Fold case, accents, character widths, and curly quotes and dashes."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return unicodedata.normalize("NFC", bare).casefold().translate(_PUNCTUATION)


def is_number(form: str) -> bool:
    return _NUMBER.fullmatch(normalize(form).strip()) is not None


@lru_cache(maxsize=65_536)
def _words(form: str) -> tuple[str, ...]:
    return tuple(word for word in _WORD_GAP.split(normalize(form)) if word)


@lru_cache(maxsize=16_384)
def _pattern(words: tuple[str, ...]) -> regex.Pattern[str]:
    first, last = words[0][0], words[-1][-1]
    body = _GAP.join(regex.escape(word) for word in words)
    if _CHINESE_NUMERAL.fullmatch(body):
        return regex.compile(_NO_NUMERAL_BEFORE + body + _NO_NUMERAL_AFTER)
    if _IS_WORD_CHARACTER.match(first):
        body = rf"(?<!{_WORD_CHARACTER}){_NO_DIGIT_BEFORE if first.isdigit() else ''}{body}"
    elif first == "-":
        body = rf"(?<![0-9)\]]){body}"
    if _IS_WORD_CHARACTER.match(last):
        body = rf"{body}(?!{_WORD_CHARACTER}){_NO_DIGIT_AFTER if last.isdigit() else ''}"
    return regex.compile("(?V1)" + body)


def _occurrences(folded: str, form: str) -> Iterable[regex.Match[str]]:
    words = _words(form)
    # Most forms are absent, and a substring test is far cheaper than compiling a pattern.
    return _pattern(words).finditer(folded) if words and words[0] in folded else ()


def _chinese_occurrences(folded: str, number: str) -> Iterable[regex.Match[str]]:
    if folded.isascii() or not number.isdigit():
        return
    for numeral in chinese_numerals(int(number)):
        if numeral in folded:
            yield from regex.finditer(rf"{_NO_NUMERAL_BEFORE}{numeral}(?!\p{{Han}})", folded)


def _reads_as_an_answer(folded: str, found: regex.Match[str]) -> bool:
    if _ANSWER_CUE.search(folded[max(0, found.start() - _CUE_REACH) : found.start()]):
        return True
    opens_the_sample = _SAMPLE_START.fullmatch(folded, 0, found.start()) is not None
    return opens_the_sample and not _OPERATOR_NEXT.match(folded, found.end())


class Haystack:
    """This is one piece of text, folded once so that many forms can be looked up in it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.folded = normalize(without_scaffolding(text))

    def find(self, form: str) -> int | None:
        """Return where `form` first stands as whole words, as an offset into the folded text."""
        return next((found.start() for found in _occurrences(self.folded, form)), None)

    def has(self, form: str) -> bool:
        return self.find(form) is not None

    def states(self, form: str) -> bool:
        """This is the matcher's rule. It works as `has`, but a bare number counts only where it reads as an answer."""
        words = _words(form)
        if len(words) != 1 or not _NUMBER.fullmatch(words[0]):
            return self.has(form)
        found = [*_occurrences(self.folded, form), *_chinese_occurrences(self.folded, words[0])]
        return any(_reads_as_an_answer(self.folded, each) for each in found)

    def may_state(self, form: str) -> bool:
        """This is a quick test that is never wrong when it says no."""
        words = _words(form)
        return bool(words) and (words[0] in self.folded or words[0].isdigit())

    def excerpt(self, form: str) -> str:
        """Return the words around `form`: all of a short text, or the nearest part of a long one."""
        text = without_scaffolding(self.text)
        start = max(0, (self.find(form) or 0) - _CUE_REACH)
        return text if len(text) <= 3 * _CUE_REACH else text[start : start + len(form) + 2 * _CUE_REACH].strip()

    def mentions(self, form: str) -> bool:
        """This is the leak rule. It works as `has`, but a whole number also counts when it is spelled out."""
        return any(self.has(spelling) for spelling in spellings(form))


def spellings(form: str) -> list[str]:
    """Return `form`, and its English name if it is a small whole number."""
    name = english_numeral(int(form)) if form.isascii() and form.isdigit() and len(form) < 4 else None
    return [form, name] if name else [form]
