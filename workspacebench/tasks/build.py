"""One Inspect task for each family."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import click
from inspect_ai import Task, task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import Model, model_roles

from workspacebench.datasets.cases import Case
from workspacebench.errors import BenchError
from workspacebench.logs import RUN_KEY, Grading
from workspacebench.scorers.judging.prompts import PROMPTS
from workspacebench.scorers.judging.roles import role_model
from workspacebench.scorers.scorer import rubric
from workspacebench.seeding import digest
from workspacebench.solvers.provider import model_under_test
from workspacebench.solvers.sources import source_class
from workspacebench.solvers.sources.base import Source
from workspacebench.solvers.sources.baselines import LUCKY_GUESS
from workspacebench.solvers.steps import prepare, read
from workspacebench.tasks.arguments import TaskArguments
from workspacebench.tasks.families import FAMILIES
from workspacebench.tasks.family import Family

# The worker can batch only what is in flight.
SAMPLES_IN_FLIGHT = 128


def build_task(family: Family, arguments: TaskArguments) -> Task:
    model, lens = model_under_test()
    grading = Grading(
        family=family.name,
        guessing=lens.reader == LUCKY_GUESS,
        **arguments.model_dump(include={"judge", "scoring", "all_cells"}),
    )
    if grading.guessing:
        grading.scoring = "choice"
    family.require_judge(grading)
    source = source_class(lens)(lens, family, arguments)
    if family.rubric.needs_prose and source.ranks_tokens:
        raise BenchError(
            f"{family.name} scores prose, and {lens.reader} gives token lists. Leave this family out for it."
        )
    roles = _judges(family, grading, source)
    run = source.run.model_dump(mode="json")
    may_change = family.adapt is not None and not source.run.pregated and lens.reader != "file"
    samples = [_sample(case, grading, may_change=may_change) for case in source.cases]
    return Task(
        dataset=MemoryDataset(samples, name=source.run.bank),
        solver=[prepare(source), read(source)],
        scorer=rubric(judge=grading.judge),
        model=model,
        model_roles=roles,
        max_samples=SAMPLES_IN_FLIGHT,
        version=f"{family.version}+{digest(run, [prompt.version for prompt in PROMPTS] if roles else None)[:12]}",
        metadata={RUN_KEY: run, "versions": {name: version(name) for name in ("torch", "transformers", "nnsight")}},
    )


def _judges(family: Family, grading: Grading, source: Source) -> dict[str, Model]:
    """Set up now, so that a missing key stops the run before any weights load."""
    context = click.get_current_context(silent=True)
    roles = set() if context and context.params.get("no_score") else set(family.rubric.roles(grading))
    if source.ranks_tokens is False:
        roles.discard("summarizer")
    if source.grader_prepares:
        roles.add("grader")
    if source.needs_labeller:
        roles.add("labeller")
    judges = {role: role_model(role, family.grader) for role in sorted(roles)}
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
    def family_task(**arguments: Any) -> Task:
        return build_task(family, TaskArguments.parse(arguments))

    family_task.__name__ = family.name
    family_task.__doc__ = f"Does the reader show {family.summary}?"
    return task(family_task)


TASKS = {name: _register(family) for name, family in FAMILIES.items()}
