"""This module holds `workspacebench calibrate`: its arguments and its tables."""

import json
from pathlib import Path
from typing import Any

import click

from workspacebench.cli.tables import print_tables
from workspacebench.reporting.calibrations import TALLY_HEADER, tally_cells
from workspacebench.reporting.plain import ABSENT, Table
from workspacebench.scorers.calibration import Split
from workspacebench.scorers.judging.offline import Exchange
from workspacebench.workflows.calibrate import Calibrations, Cost, calibrate


def run_calibrate(
    rubrics: tuple[str, ...],
    split: Split,
    lists_mistakes: bool,
    as_json: bool,
    roles: dict[str, Any],
    task_args: dict[str, Any],
    requests: Path | None,
    replies: tuple[Path, ...],
    **spending: Any,
) -> None:
    names = [name for each in rubrics for name in each.split(",") if name]
    exchange = Exchange.of(requests, replies)
    found = calibrate(names, split, roles, task_args, exchange, **spending)
    if as_json:
        figures = found.model_dump(mode="json") if found else {}
        click.echo(json.dumps(figures | {"pending_requests": exchange.pending if exchange else 0}, indent=2))
    elif found is not None:
        print_tables([*[_mistakes(found)] * lists_mistakes, _figures(found, split)])


def _figures(found: Calibrations, split: Split) -> Table:
    judges = list(dict.fromkeys(each.judge for each in found.rubrics))
    lines = [(each.rubric, *tally_cells(each), *_cost(each.cost)) for each in found.rubrics]
    remarks = [
        *(
            f"{judge} judged {', '.join(each.rubric for each in found.rubrics if each.judge == judge)}."
            for judge in judges
            if len(judges) > 1
        ),
        "A model wrote and labelled the cases. An undecided case counts as wrong, and a cached verdict costs nothing.",
        found.overall.sentence(judges[0] if len(judges) == 1 else "This set of judges"),
    ]
    header = ("rubric", *TALLY_HEADER, "calls", "tokens in", "tokens out", "dollars")
    overall = ("overall", *tally_cells(found.overall), *_cost(found.cost))
    return Table(f"Calibration on {split} cases", header, [*lines, overall], remarks)


def _cost(cost: Cost) -> tuple[str, ...]:
    tokens = (f"{each:,}" if each or not cost.calls else ABSENT for each in (cost.tokens_in, cost.tokens_out))
    return f"{cost.calls:,}", *tokens, "unknown" if cost.dollars is None else f"${cost.dollars:,.2f}"


def _mistakes(found: Calibrations) -> Table:
    lines = [
        (it.rubric, it.case, it.trap or ABSENT, it.right, it.because, it.given, it.evidence) for it in found.mistakes
    ]
    return Table("Mistakes", ("rubric", "case", "trap", "right", "because", "given", "evidence"), lines)
