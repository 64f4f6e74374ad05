"""`workspacebench run`: its arguments, and the estimate's table."""

import math
from pathlib import Path
from typing import Any

from workspacebench._util.errors import BenchError
from workspacebench.cli.tables import print_report, table
from workspacebench._util.notices import console
from workspacebench.reporting.report import build_report
from workspacebench.scorers.judging.roles import ROLES, require_roles
from workspacebench.workflows.estimate import Forecast, Range, estimate
from workspacebench.workflows.evaluate import Caps, run_sweep
from workspacebench.workflows.lenses import entrants
from workspacebench.workflows.plan import Sweep


def run_command(
    families: tuple[str, ...],
    readers: str | None,
    subject: str | None,
    log_dir: Path,
    items: int | None,
    keep: int | None,
    only_estimate: bool,
    task_args: dict[str, Any],
    roles: dict[str, Any],
    model_args: dict[str, Any],
    **caps: Any,
) -> None:
    require_roles(roles, ROLES)
    if math.isnan(caps["max_cost"] or 0):
        raise BenchError("--max-cost should be a number of dollars.")
    for name, count in (("items", items), ("keep", keep)):
        if count is not None and task_args.setdefault(name, count) != count:
            raise BenchError(f"Both --{name} and -T {name}= are given. Drop one.")
    names = [name.strip().removeprefix("workspacebench/") for each in families for name in each.split(",") if name]
    sweep = Sweep(entrants(readers, subject, model_args), names, task_args, roles)
    if only_estimate:
        _print_estimate(*estimate(sweep, caps["cost_file"]))
    else:
        run_sweep(sweep, log_dir, Caps(**caps), console(stderr=True))
        print_report(build_report(log_dir))


def _print_estimate(forecasts: list[Forecast], unpriced: list[str]) -> None:
    out = console()
    header = ("family", "reader", "items", "cells", "judge calls", "tokens in", "tokens out", "dollars")
    rows = [_line(each.family, each.reader, [each]) for each in forecasts]
    readers = dict.fromkeys(each.reader for each in forecasts)
    if len(readers) > 1:
        rows += [_line("all", reader, [each for each in forecasts if each.reader == reader]) for reader in readers]
    out.print(table("Estimate", header, [*rows, _line("total", "", forecasts)]))
    out.print(
        "The low end is one judged cell an item, or nothing where the gate may leave items out. The high end is every "
        "cell, which a reader that finds little comes close to. Cached verdicts cost nothing, and retries cost more. "
        "Lengths in tokens are assumed, not measured."
    )
    if unpriced:
        out.print(f"No price is known for {', '.join(unpriced)}. Give prices with --model-cost-config FILE.")


def _line(family: str, reader: str, forecasts: list[Forecast]) -> tuple[object, ...]:
    tokens = [pair for each in forecasts for pair in each.tokens.values()]
    dollars = [each.dollars for each in forecasts if each.dollars is not None]
    return (
        family,
        reader,
        f"{sum(each.items for each in forecasts):,}",
        _total([each.cells for each in forecasts]),
        _total([each.calls for each in forecasts]),
        _total([tokens_in for tokens_in, _ in tokens]),
        _total([tokens_out for _, tokens_out in tokens]),
        _total(dollars, "${:,.2f}") if len(dollars) == len(forecasts) else "unknown",
    )


def _total(ranges: list[Range], style: str = "{:,.0f}") -> str:
    total = sum(ranges, Range())
    return "–".join(dict.fromkeys(style.format(each) for each in (total.low, total.high)))
