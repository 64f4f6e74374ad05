"""This module holds numbers written as words."""

from functools import cache

_ENGLISH_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
).split()
_ENGLISH_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_CHINESE_DIGITS = "零一二三四五六七八九"
_CHINESE_PLACES = ("千", "百", "十", "")


def english_numeral(number: int) -> str:
    """Return the English name of a number from 0 to 999."""
    if number < 20:
        return _ENGLISH_SMALL[number]
    if number < 100:
        head, rest = _ENGLISH_TENS[number // 10 - 2], number % 10
    else:
        head, rest = f"{_ENGLISH_SMALL[number // 100]} hundred", number % 100
    return f"{head} {english_numeral(rest)}" if rest else head


def chinese_numerals(number: int) -> list[str]:
    """Return the usual Chinese spellings of a number from 0 to 9,999; none for any other."""
    if not 0 <= number <= 9_999:
        return []
    text = ""
    for digit, place in zip(f"{number:04}", _CHINESE_PLACES, strict=True):
        if digit != "0":
            text += _CHINESE_DIGITS[int(digit)] + place
        elif text and not text.endswith("零"):
            text += "零"
    text = text.rstrip("零") or "零"
    if 10 <= number < 20:
        text = text.removeprefix("一")
    colloquial = text == "二" or text.startswith(("二百", "二千"))
    return [text, "两" + text[1:]] if colloquial else [text]


def chinese_value(numeral: str) -> float | None:
    value = _chinese_values().get(numeral.removeprefix("负"))
    return None if value is None else float(-value if numeral.startswith("负") else value)


@cache
def _chinese_values() -> dict[str, int]:
    return {numeral: number for number in range(10_000) for numeral in chinese_numerals(number)}
