"""This module holds `workspacebench explain`: items with their readouts, and the failures by cause."""

from pathlib import Path
from typing import get_args

from workspacebench._util.errors import BenchError, unknown
from workspacebench._util.markup import visible
from workspacebench._util.notices import console
from workspacebench.cli.tables import print_tables
from workspacebench.reporting.causes import Cause
from workspacebench.reporting.cells import Cells
from workspacebench.reporting.explaining import Explained, causes_table, selected
from workspacebench.reporting.report import build_report

_POSITIONS = 4
_ENTRIES = 10


def run_explain(
    log_dir: Path,
    family: str | None,
    reader: str | None,
    item: str | None,
    cause: str | None,
    passes: str | None,
    fails: str | None,
    limit: int,
) -> None:
    scorings = build_report(log_dir).scorings
    cause = cause and cause.lower().replace("_", " ")
    for what, given, known in (
        ("family", family, [each.row.family for each in scorings]),
        ("reader's label", reader, [each.row.reader for each in scorings]),
        ("cause", cause, get_args(Cause)),
    ):
        if given is not None and given not in known:
            raise unknown(what, given, dict.fromkeys(known))
    if item is not None and not any(item in each.by_item for each in scorings):
        raise BenchError(f"No log in {log_dir} has an item {item!r}. `report --csv` lists the ids.")
    scorings = [
        each
        for each in scorings
        if family in (None, each.row.family) and (passes or fails or reader in (None, each.row.reader))
    ]

    shown, failures, matches = [], [], 0
    for each in selected(scorings, passes, fails):
        if reader not in (None, each.scoring.row.reader) or item not in (None, each.result.item):
            continue
        failures += [(each.scoring, each.cause)] if each.cause else []
        # With no filter, it is the failures that need explaining.
        if cause in (None, each.cause) and (item or passes or each.cause):
            matches += 1
            shown.append(each)
            # An item's readers stand together, and the rest need not be held.
            shown.sort(key=lambda it: (it.result.family, it.result.item))
            del shown[limit:]
    for each in shown:
        _print(each)
    if failures:
        print_tables([causes_table(failures)])
    console().print(
        f"{len(shown)} of {matches:,} matching results are shown." + " --limit shows more." * (matches > limit)
    )


def _print(found: Explained) -> None:
    result, row, out = found.result, found.scoring.row, console()
    lines = {
        "prompt": found.case.item.text,
        "target": found.target,
        "outcome": ", ".join(filter(None, (result.outcome.replace("_", " "), found.cause))),
        "reason": result.reason,
        "quote": result.quote and f"{result.quote} (layer {result.layer}, position {result.position})",
        "nearest": found.miss and f"{found.miss.text} (layer {found.miss.layer}, position {found.miss.position})",
        "rank": result.ranks and (result.ranks[0] or f"past {result.depth}"),
    }
    out.print(visible(f"{row.family} {result.item}, read by {row.reader}"), style="bold")
    out.print(*(visible(f"  {name:8}{value}") for name, value in lines.items() if value), sep="\n")
    if found.cells:
        print_tables([Cells(found.cells, "Readouts").as_table(_POSITIONS, _ENTRIES, " | ")])
