"""Tables for the terminal. Cells are `Text`, so nothing from an item or a readout is taken for markup."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from workspacebench.markup import visible
from workspacebench.readouts import Cell, TokenReadout
from workspacebench.reporting.report import Report, Row


def console(*, stderr: bool = False) -> Console:
    found = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    # A pipe has no width, and rich would squeeze tables into 80 columns.
    return found if found.is_terminal else Console(stderr=stderr, highlight=False, markup=False, emoji=False, width=200)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    built = Table(
        title=Text(visible(title)), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True
    )
    for name in header:
        built.add_column(name, overflow="fold")
    for row in rows:
        built.add_row(*(Text(visible(str(value))) for value in row))
    return built


def cell_tables(cells: Sequence[Cell]) -> Iterator[Table]:
    for position, group in groupby(sorted(cells, key=lambda cell: cell.position), key=lambda cell: cell.position):
        column = list(group)
        rows = ((cell.layer, _readout(cell)) for cell in column)
        yield table(f"Token {position}: {column[0].token!r}", ("layer", "readout"), rows)


def _readout(cell: Cell) -> str:
    if isinstance(cell.readout, TokenReadout):
        return "  ".join(f'"{token}"' for token in cell.readout.tokens)
    return " ¶ ".join(cell.readout.samples)


def print_report(report: Report) -> None:
    out = console()
    header = ("family", "reader", "score", "95% CI", "null", "n", "gated out", "undecided", "judge")
    for (subject, bank), group in groupby(report.results, key=lambda row: (row.subject, row.bank)):
        rows = list(group)
        overall = [
            each for each in report.overall if (each.subject, each.bank) == (subject, bank) and len(each.families) > 1
        ]
        lines = [_line(row) for row in rows] + [
            (f"mean of {len(each.families)}", each.reader, _number(each.score), _range(each.ci), _number(each.null))
            for each in overall
        ]
        out.print(table(f"{subject}, bank {bank}", header, lines))
        partial = [f"{row.family} ({row.n + row.gated_out} of {row.bank_items})" for row in rows if row.is_partial]
        if partial:
            out.print(f"Run on part of the bank: {', '.join(dict.fromkeys(partial))}.")
        for remark in dict.fromkeys(remark for row in rows for remark in _remarks(row)):
            out.print(visible(remark))
    for note in report.notes:
        out.print(visible(note))


def _line(row: Row) -> Sequence[object]:
    score = _number(row.score) + (
        f" (up to {_number(row.upper_bound)})" if row.undecided and row.score is not None else ""
    )
    gated_out = row.gated_out if row.gate or row.gated_out else "no gate"
    return (
        row.family,
        row.reader,
        score,
        _range(row.ci),
        _number(row.null),
        row.n,
        gated_out,
        row.undecided,
        row.judge,
    )


def _remarks(row: Row) -> Iterator[str]:
    if row.requested_layers:
        yield f"{row.reader} on {row.family} was read at layers {row.requested_layers}, by request."
    if not row.comparable:
        yield "Scores under the lexical judge are not comparable with a model's."
    if row.lower_is_better:
        yield f"For {row.family}, lower is better."
    if row.unserved_layers:
        yield f"{row.reader} does not serve layers {row.unserved_layers}, so {row.family} is read without them."


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _range(interval: tuple[float, float] | None) -> str:
    return "-" if interval is None else f"{interval[0]:.2f}–{interval[1]:.2f}"
