"""One Inspect task for each family."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import click
from inspect_ai import Task, task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import Model, model_roles

from workspacebench._util.inspect_internals import plain_errors, will_score
from workspacebench._util.seeding import digest
from workspacebench.core.cases import Case
from workspacebench.core.logs import RUN_KEY, Grading
from workspacebench.families.catalog import FAMILIES
from workspacebench.families.family import Family
from workspacebench.readers.catalog import READERS
from workspacebench.scorers.judging.prompts import PROMPTS
from workspacebench.scorers.judging.roles import role_model
from workspacebench.solvers.arguments import TaskArguments
from workspacebench.solvers.provider import Lens, model_under_test
from workspacebench.solvers.quota import Quota
from workspacebench.solvers.sources import source_class
from workspacebench.solvers.sources.base import Source
from workspacebench.solvers.sources.baselines import LUCKY_GUESS
from workspacebench.solvers.steps import prepare, read
from workspacebench.tasks.scorer import rubric

# The worker can batch only what is in flight.
SAMPLES_IN_FLIGHT = 128
# Inspect holds each judge call of a sample in memory until the sample ends.
_CELLS_IN_FLIGHT = 16_384
_FEWEST_IN_FLIGHT = 4


def set_up(lens: Lens, family: Family, arguments: TaskArguments, source_type: type[Source]) -> tuple[Source, Grading]:
    grading = Grading(
        family=family.name,
        guessing=lens.reader == LUCKY_GUESS,
        **arguments.model_dump(include={"judge", "scoring", "all_cells"}),
    )
    if grading.guessing:
        grading.scoring = "choice"
    family.require_judge(grading)
    family.require_prose(ranks_tokens=lens.reader in READERS and READERS[lens.reader].ranks_tokens)
    source = source_type(lens, family, arguments)
    family.require_prose(ranks_tokens=source.ranks_tokens)
    return source, grading


def needed_roles(family: Family, grading: Grading, source: Source, *, is_scored: bool = True) -> list[str]:
    roles = set(family.rubric.roles(grading)) if is_scored else set()
    if source.ranks_tokens is False:
        roles.discard("summarizer")
    if source.grader_prepares:
        roles.add("grader")
    if source.needs_labeller:
        roles.add("labeller")
    return sorted(roles)


def build_task(family: Family, arguments: TaskArguments) -> Task:
    model, lens = model_under_test()
    source, grading = set_up(lens, family, arguments, source_class(lens))
    roles = _judges(family, grading, source)
    run = source.run.model_dump(mode="json")
    may_change = family.adapt is not None and not source.run.pregated and lens.reader != "file"
    sample_of = partial(_sample, grading=grading, may_change=may_change)
    return Task(
        dataset=(
            MemoryDataset([sample_of(case) for case in source.cases], name=source.run.bank)
            if arguments.keep is None
            else Quota(source.cases, arguments.keep, source.run.seed, sample_of)
        ),
        solver=[prepare(source), read(source)],
        scorer=rubric(judge=grading.judge),
        model=model,
        model_roles=roles,
        max_samples=_samples_in_flight(source),
        version=f"{family.version}+{digest(run, [prompt.version for prompt in PROMPTS] if roles else None)[:12]}",
        metadata={RUN_KEY: run, "versions": {name: version(name) for name in ("torch", "transformers", "nnsight")}},
    )


def _samples_in_flight(source: Source) -> int:
    extents = [source.extent(case) for case in source.cases[:_FEWEST_IN_FLIGHT] if case.gated_out is None]
    widest = max((each.layers * each.positions for each in extents), default=0)
    return max(_FEWEST_IN_FLIGHT, min(SAMPLES_IN_FLIGHT, _CELLS_IN_FLIGHT // max(1, widest)))


def _judges(family: Family, grading: Grading, source: Source) -> dict[str, Model]:
    """Set up now, so that a missing key stops the run before any weights load."""
    roles = needed_roles(family, grading, source, is_scored=will_score())
    judges = {role: role_model(role, family.grader) for role in roles}
    if source.grader_prepares:
        click.echo(f"{family.name}: before reading, {judges['grader']} will {source.grader_prepares}.", err=True)
    # A summarizer that merely defaults to the grader is logged as the grader, and so follows it on re-judging.
    return {role if role in model_roles() else "grader": judge for role, judge in judges.items()}


def _sample(case: Case, grading: Grading, *, may_change: bool) -> Sample:
    item = case.item
    return Sample(
        id=item.id,
        input=item.text or item.id,
        target=[forms[0] + (" (or the subject's own)" if may_change else "") for forms in item.targets.values()],
        metadata=grading.model_dump() | {"kind": item.kind},
    )


def _register(family: Family) -> Callable[..., Task]:
    # Inspect only warns about an argument that a task does not name, so all are taken and checked here.
    @plain_errors()
    def family_task(**arguments: Any) -> Task:
        return build_task(family, TaskArguments.parse(arguments))

    family_task.__name__ = family.name
    family_task.__doc__ = f"Does the reader show {family.summary}?"
    return task(family_task)


TASKS = {name: _register(family) for name, family in FAMILIES.items()}
