"""This module holds the tables that serve the development of a lens."""

from collections.abc import Iterator

from workspacebench.reporting.plain import ABSENT, Table, number, span
from workspacebench.reporting.rows import Row
from workspacebench.scorers.graded import Signal


def options_table(rows: list[Row]) -> Iterator[Table]:
    """An option gets a column if runs differ in it."""
    names = dict.fromkeys(name for row in rows for name in row.options)
    varied = [name for name in names if len({str(row.options[name]) for row in rows if name in row.options}) > 1]
    lines = [
        (
            row.family,
            row.reader,
            *(str(row.options.get(name, ABSENT)) for name in varied),
            number(row.net),
            span(row.net_ci),
            number(row.graded.get("reciprocal_rank", Signal()).value),
        )
        for row in rows
        if row.options.keys() & set(varied)
    ]
    if lines:
        yield Table("By option", ("family", "reader", *varied, "net", "95% CI", "reciprocal rank"), lines)


def graded_table(rows: list[Row]) -> Iterator[Table]:
    def cell(name: str, signal: Signal) -> str:
        style = ".0f" if name == "median_rank" else ".2f"
        return ABSENT if signal.value is None else f"{number(signal.value, style)} ({number(signal.null, style)})"

    if graded := [row for row in rows if row.graded and row.n]:
        names = [name for name in graded[0].graded if any(row.graded[name].value is not None for row in graded)]
        header = ("family", "reader", *(name.replace("_at_", "@").replace("_", " ") for name in names))
        lines = [(row.family, row.reader, *(cell(name, row.graded[name]) for name in names)) for row in graded]
        remark = "Each null is in brackets. Prose has no ranks, and -T depth=100 ranks past the top 10."
        yield Table("How near it comes", header, lines, [remark])
