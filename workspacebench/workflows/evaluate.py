"""Running a sweep on Inspect's eval-set, one reader after another, so that only one's weights are ever loaded."""

import io
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path

import inspect_ai
from inspect_ai.log import EvalLog
from inspect_ai.model import Model, get_model
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

from workspacebench._util.errors import RERUN, BenchError, Unsuited
from workspacebench._util.notices import say
from workspacebench._util.storage import holding
from workspacebench.core.logs import Run
from workspacebench.reporting.runs import LoggedRun, local_path
from workspacebench.scorers.judging.meter import Meter, Spending, metering
from workspacebench.scorers.judging.roles import ROLES, given_models, role_model
from workspacebench.workflows.lenses import Entrant
from workspacebench.workflows.plan import Sweep
from workspacebench.workflows.prices import FORMAT, find_prices
from workspacebench.workflows.resuming import reopen, unfinished_items

# Enough to keep the subject busy while judges answer, and few enough to bound the readouts in memory.
_FAMILIES_AT_ONCE = 3
_ITEMS_PER_LINE = 500


@dataclass(frozen=True)
class Caps:
    max_calls: int | None = None
    max_cost: float | None = None
    cost_file: Path | None = None


@dataclass
class _Turn:
    entrant: Entrant
    runs: list[Run] = field(default_factory=list)
    items: int = 0


def run_sweep(sweep: Sweep, log_dir: Path, caps: Caps, console: Console) -> None:
    roles = given_models(sweep.roles, ROLES)
    turns = {entrant.lens.run_label: _Turn(entrant) for entrant in sweep.entrants}
    judges: set[str] = set()
    for planned in sweep.plan():
        turn = turns[planned.entrant.lens.run_label]
        turn.runs.append(planned.source.run)
        turn.items += len(planned.source.cases[: planned.source.run.keep])
        for role in planned.judges:
            judges.add(str(roles.get(role) or roles.get("grader") or role_model(role, planned.family.grader)))
        del planned
    prices = find_prices(judges, caps.cost_file)
    if caps.max_cost is not None and (unpriced := sorted(judges - prices.keys())):
        raise BenchError(f"--max-cost needs the price of {unpriced[0]}. Give a file as --model-cost-config. {FORMAT}")

    with holding(log_dir):
        meter = Meter(log_dir, prices, caps.max_calls, caps.max_cost)
        if caps.max_cost is not None and meter.spent.unpriced_calls:
            say(f"{meter.spent.unpriced_calls:,} earlier calls in {log_dir} had no price, and the cap leaves them out.")
        reopen(log_dir, [run for turn in turns.values() for run in turn.runs])
        problems: list[str] = []
        with metering(meter):
            for label, turn in turns.items():
                logs = _take_turn(turn, sweep, roles, log_dir, meter, console)
                if meter.stopped is not None:
                    raise BenchError(f"{meter.stopped.message} Spent in {log_dir} so far: {describe(meter.spent)}.")
                problems += [f"{label} on {problem}" for log in logs if (problem := _problem(log, label))]
        if meter.spent.calls:
            console.print(f"Spent in {log_dir}: {describe(meter.spent)}.")
    if problems:
        raise BenchError("\n".join(["The sweep is not complete, for these reasons:", *problems, f"Mend them. {RERUN}"]))


def describe(spent: Spending) -> str:
    if spent.unpriced_calls == spent.calls:
        return f"{spent.calls:,} judge calls"
    unpriced = f" for all but {spent.unpriced_calls:,} of them" if spent.unpriced_calls else ""
    return f"{spent.calls:,} judge calls, ${spent.dollars:z,.2f}{unpriced}"


def _take_turn(
    turn: _Turn, sweep: Sweep, roles: dict[str, Model], log_dir: Path, meter: Meter, console: Console
) -> list[EvalLog]:
    label, done = turn.entrant.lens.run_label, 0
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[spent]}"))
    console.print(f"Reading with {label}. Families: {len(turn.runs)}. Items: {turn.items:,}.")
    with Progress(*columns, console=console, transient=True) as progress, redirect_stdout(io.StringIO()):
        bar = progress.add_task(label, total=turn.items, spent="")

        def advance(is_kept: bool) -> None:
            nonlocal done
            if not is_kept and turn.runs[0].keep is not None:
                return
            done += 1
            progress.update(bar, completed=done, spent=describe(meter.spent))
            if not console.is_terminal and done % _ITEMS_PER_LINE == 0:
                console.print(f"{label}: {done:,} items are done; {describe(meter.spent)}.")

        meter.on_item = advance
        try:
            # By name, since a task's items depend on its model.
            _, logs = inspect_ai.eval_set(
                [f"workspacebench/{run.family}" for run in turn.runs],
                log_dir=str(log_dir),
                model=get_model(turn.entrant.model, **turn.entrant.model_args),
                model_roles=dict(roles),
                task_args=sweep.task_args,
                max_tasks=_FAMILIES_AT_ONCE,
                # Judges retry their own calls, and whatever else fails would only fail again.
                retry_attempts=1,
                retry_immediate=False,
                log_dir_allow_dirty=True,
                log_realtime=False,
                display="none",
            )
        except OSError as error:
            raise BenchError(f"Cannot write the logs in {log_dir}: {error.strerror}. Make room. {RERUN}") from error
    return logs


def _problem(log: EvalLog, label: str) -> str | None:
    family = log.eval.task.rpartition("/")[2]
    if log.status == "success":
        count = len(unfinished_items(LoggedRun.of(local_path(log.location), log)))
        return f"{family}: a judge failed on {count} items." if count else None
    cause = log.error.message if log.error else log.status
    if cause.startswith(Unsuited.__name__):
        # A plug-in's kind of readout shows only once it has read.
        say(f"{family} is left out for {label}: it scores prose, and the reader gives token lists.")
        return None
    return f"{family}: {cause}"
