"""This module writes the report as Markdown and CSV."""

import csv
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from workspacebench._util.markup import markdown_table, markdown_text, visible
from workspacebench._util.storage import atomically, write_text
from workspacebench.reporting.features import feature_tables
from workspacebench.reporting.plain import Table
from workspacebench.reporting.report import Report
from workspacebench.reporting.rows import Scoring
from workspacebench.reporting.tables import conditions, tables_of
from workspacebench.scorers.results import Result

_FORMULA = re.compile(r"\s*[=+\-@]")
_ITEM_FIELDS = (
    *("item", "kind", "twin", "control", "outcome", "null", "layer", "position", "token", "quote", "reason"),
    "difficulty",
)


def write_markdown(report: Report, path: Path) -> list[Path]:
    parts = []
    for subject, bank in report.places:
        parts.append(f"# {markdown_text(f'{subject}, bank {bank}')}")
        parts.append(markdown_text(conditions(report.rows_of(subject, bank))))
        parts += map(_markdown, tables_of(report, subject, bank))
    parts += map(_markdown, feature_tables(report.features))
    if report.notes:
        parts += ["# Notes", "\n".join(f"- {markdown_text(note)}" for note in report.notes)]
    write_text(path, "\n\n".join(parts) + "\n")
    return [path]


def _markdown(table: Table) -> str:
    header, *rows = ([markdown_text(cell) for cell in line] for line in (table.header, *table.rows))
    return "\n\n".join(
        [f"## {markdown_text(table.title)}", markdown_table(header, rows), *map(markdown_text, table.remarks)]
    )


def result_rows(report: Report) -> list[dict[str, Any]]:
    first = dict.fromkeys(("family", "reader", "subject", "bank", "judge"))
    figures = [
        {"family": task, "reader": each.reader, "subject": each.subject, "figure": name, "n": found.n}
        | dict(flattened({"score": figure.value, "ci": figure.ci, "null": figure.null, "met": figure.passes}))
        for each in report.features
        for task, found in each.tasks.items()
        for name, figure in found.figures.items()
    ]
    return [*(first | dict(flattened(row.model_dump())) for row in report.results), *figures]


def item_row(scoring: Scoring, result: Result) -> dict[str, Any]:
    first_token, token_share = result.overlaps[0] if result.overlaps else (None, None)
    return (
        {name: getattr(scoring.row, name) for name in ("family", "reader", "subject", "bank", "judge")}
        | {name: getattr(result, name) for name in _ITEM_FIELDS}
        | {"rank": next(iter(result.ranks), None), "first_token": first_token, "token_share": token_share}
    )


def write_csv(report: Report, path: Path) -> list[Path]:
    _write_rows(path, result_rows(report))
    items = [item_row(scoring, result) for scoring in report.scorings for result in scoring.results]
    _write_rows(beside := path.with_name(f"{path.stem}-items.csv"), items)
    return [path, beside]


def flattened(fields: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}.")
        elif isinstance(value, tuple):
            yield from zip((f"{prefix}{name}_low", f"{prefix}{name}_high"), value, strict=True)
        elif isinstance(value, list):
            yield f"{prefix}{name}", " ".join(map(str, value))
        elif value is not None or name in ("score", "null", "net"):
            yield f"{prefix}{name}", value


def _write_rows(path: Path, rows: list[dict[str, Any]]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    # Excel takes a file for UTF-8 only if it has a BOM.
    with atomically(path) as temporary, temporary.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([columns, *([_as_text(row.get(name)) for name in columns] for row in rows)])


def _as_text(value: object) -> object:
    """A spreadsheet would run text that looks like a formula, and a terminal would act on a control character."""
    return "'" * bool(_FORMULA.match(value)) + visible(value) if isinstance(value, str) else value
