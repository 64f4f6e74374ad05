"""This module holds a table of plain text, which the terminal, Markdown and the page each show in their own way."""

from collections.abc import Sequence
from typing import NamedTuple

ABSENT = "-"
WARNED = " (!)"


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    remarks: Sequence[str] = ()


def number(value: float | None, style: str = ".2f") -> str:
    return ABSENT if value is None else format(value, style.replace(".", "z."))


def span(interval: tuple[float, float] | None) -> str:
    if interval is None:
        return ABSENT
    return (" to " if interval[0] < 0 else "–").join(map(number, interval))
