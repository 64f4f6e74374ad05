"""This module reads records from JSONL, JSON and CSV files, each with the place it came from."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from workspacebench._util.errors import BenchError
from workspacebench._util.storage import read_text, reading

SUFFIXES = (".jsonl", ".json", ".csv", ".tsv")
MAX_BANK_BYTES = 256 * 2**20

_SEPARATORS = ",;\t"
_LIST_COLUMNS = (
    "answer",
    "targets",
    "distractors",
    "layers",
    "reference_layers",
    "subject_layers",
    "single_token_forms",
)
_VERBATIM_COLUMNS = ("prompt", "prefill")

Record = tuple[str, dict[str, Any]]


def read_records(path: Path) -> Iterator[Record]:
    if path.stat().st_size > MAX_BANK_BYTES:
        raise BenchError(f"{path} is larger than a bank may be ({MAX_BANK_BYTES // 2**20} MiB). Split it.")
    match path.suffix.lower():
        case ".jsonl":
            return json_lines(path)
        case ".json":
            return json_records(read_json(path), path)
        case ".csv" | ".tsv":
            return ((where, _nested(cells, where)) for where, cells in table_rows(path, ["id"], ["prompt"]))
    raise BenchError(f"{path} is not a bank file. Its name should end in one of {', '.join(SUFFIXES)}.")


def read_json(path: Path) -> Any:
    try:
        return from_json(read_text(path))
    except ValueError as error:
        raise BenchError(f"{path} is not valid JSON: {error}. (One object a line needs the suffix .jsonl.)") from error


def json_lines(path: Path) -> Iterator[Record]:
    # Iterating over the file splits at newlines only; str.splitlines would also split at U+2028 inside a string.
    with reading(path), path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                where = f"{path}, line {number}"
                try:
                    yield where, _an_object(from_json(line), where)
                except ValueError as error:
                    cause = str(error).replace("line 1 column", "column").replace("line 2 column 0", "the line's end")
                    raise BenchError(f"{where}: not valid JSON ({cause}). Each line holds one object.") from error


def json_records(document: Any, path: Path, key: str = "items") -> Iterator[Record]:
    records = document.get(key) if isinstance(document, dict) else document
    if not isinstance(records, list):
        raise BenchError(f"{path} should hold a list of items, or an object with such a list under `{key}`.")
    for number, record in enumerate(records, start=1):
        where = f"{path}, item {number}"
        yield where, _an_object(record, where)


def _an_object(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BenchError(f"{where}: expected a JSON object, and found a {type(value).__name__}.")
    return value


def table_rows(path: Path, *needed: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the filled cells of each row, by column.

    The header is the first line that has one name of each of `needed`.
    """
    lines = io.StringIO(read_text(path)).readlines()
    start, separator = _find_header(lines, path, needed)
    spaced = f"{separator} " in lines[start]
    rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=spaced, strict=not spaced)
    try:
        columns = [name.strip().lower() for name in next(rows)]
        if repeated := [name for name in columns if name and columns.count(name) > 1]:
            raise BenchError(f"{path}, line {start + 1}: the column `{repeated[0]}` appears twice. Remove one.")
        for row in rows:
            where = f"{path}, line {start + rows.line_num}"
            cells = [(name, cell) for name, cell in zip_longest(columns, row, fillvalue="") if cell.strip()]
            if stray := [cell for name, cell in cells if not name]:
                raise BenchError(
                    f"{where}: {stray[0][:40]!r} stands under no column name. Quote text that holds the separator."
                )
            if cells:
                yield where, dict(cells)
    except csv.Error as error:
        raise BenchError(f"{path}, line {start + rows.line_num}: {error}. Check its quotes and length.") from error


def _find_header(lines: list[str], path: Path, needed: Sequence[Sequence[str]]) -> tuple[int, str]:
    """Spreadsheets put titles, blank rows or a `sep=` line above the header."""
    for index, line in enumerate(lines):
        for separator in _SEPARATORS:
            names = {name.strip().strip('"').strip().lower() for name in line.split(separator)}
            if all(names.intersection(each) for each in needed):
                return index, separator
    wanted = " and ".join(f"`{names[0]}`" for names in needed)
    raise BenchError(f"{path} has no header with the columns {wanted}, separated by commas, semicolons or tabs.")


def _nested(cells: dict[str, str], where: str) -> dict[str, Any]:
    """`targets.bridge` names a nested field, and `|` separates the members of a list."""
    record: dict[str, Any] = {}
    for column, cell in cells.items():
        field, _, key = column.partition(".")
        value: Any = cell if field in _VERBATIM_COLUMNS else cell.strip()
        if field in _LIST_COLUMNS:
            value = [member for member in value.split("|") if member.strip()]
        if field in record and not (key and isinstance(record[field], dict)):
            raise BenchError(f"{where}: both `{field}` and a `{field}.` column are filled. Use one of them.")
        record[field] = record.get(field, {}) | {key: value} if key else value
    return record
