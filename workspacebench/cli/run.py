"""This module holds `workspacebench run`: its arguments, and the estimate's table."""

from pathlib import Path
from typing import Any

from workspacebench._util.errors import BenchError
from workspacebench._util.notices import console
from workspacebench.cli.tables import print_report, table
from workspacebench.reporting.report import build_report
from workspacebench.reporting.undecided import require_decided
from workspacebench.solvers.arguments import TaskArguments
from workspacebench.workflows.estimate import Forecast, Forecasts, Range, estimate
from workspacebench.workflows.evaluate import evaluate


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
    cost_file: Path | None,
    **judge_options: Any,
) -> None:
    for name, count in (("items", items), ("keep", keep)):
        if count is not None and task_args.setdefault(name, count) != count:
            raise BenchError(f"Both --{name} and -T {name}= are given. Drop one.")
    TaskArguments.parse(task_args)
    names = [name for each in families for name in each.split(",") if name]
    shared: dict[str, Any] = task_args | {"subject": subject, "model_args": model_args, "model_roles": roles}
    if only_estimate:
        _print_estimate(estimate(readers, names, model_cost_config=cost_file, **shared))
        return
    results = evaluate(readers, names, log_dir=log_dir, model_cost_config=cost_file, **judge_options, **shared)
    if results.pending_requests:
        return
    # This call's logs count as the newest, even those that it found finished.
    print_report(report := build_report([log_dir, *results.logs]))
    require_decided([each for each in report.scorings if each.logged.log.resolve() in results.logs])


def _print_estimate(forecasts: Forecasts) -> None:
    out = console()
    header = ("family", "reader", "items", "cells", "judge calls", "tokens in", "tokens out", "dollars")
    rows = [_line(each.family, each.reader, [each]) for each in forecasts]
    readers = dict.fromkeys(each.reader for each in forecasts)
    if len(readers) > 1:
        rows += [_line("all", reader, [each for each in forecasts if each.reader == reader]) for reader in readers]
    out.print(table("Estimate", header, [*rows, _line("total", "", forecasts)]))
    if any(each.calls.high for each in forecasts):
        modes = [(mode, *_line("", "", each)[4:]) for mode, each in forecasts.by_mode.items()]
        out.print(table("The total under each -T judging", ("mode", *header[4:]), modes))
    out.print(
        "The low end is one judged cell an item, or nothing where the gate may leave items out. The high end is every "
        "cell, which a reader that finds little comes close to. Cached verdicts cost nothing, and retries cost more. "
        "Lengths in tokens are assumed, not measured."
    )
    if unpriced := forecasts.unpriced:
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
