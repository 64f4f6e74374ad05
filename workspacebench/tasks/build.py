"""One Inspect task for each family."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from inspect_ai import Task, task
from inspect_ai.dataset import MemoryDataset, Sample

from workspacebench.datasets.cases import Case
from workspacebench.errors import unknown
from workspacebench.logs import RUN_KEY, Grading
from workspacebench.readers.catalog import READERS
from workspacebench.scorers.scorer import rubric
from workspacebench.seeding import digest
from workspacebench.solvers.provider import Lens, model_under_test
from workspacebench.solvers.sources import ActivationSource, Source
from workspacebench.solvers.steps import prepare, read
from workspacebench.tasks.arguments import TaskArguments
from workspacebench.tasks.families import FAMILIES
from workspacebench.tasks.family import Family

# The worker can batch only what is in flight.
_SAMPLES_IN_FLIGHT = 128


def reader_summaries() -> dict[str, str]:
    return {name: entry.summary for name, entry in READERS.items()}


def open_source(lens: Lens, family: Family, arguments: TaskArguments) -> Source:
    if lens.reader not in READERS:
        raise unknown("reader", lens.reader, READERS)
    return ActivationSource(lens, family, arguments)


def build_task(family: Family, arguments: TaskArguments) -> Task:
    model, lens = model_under_test()
    grading = Grading(
        family=family.name, judge=arguments.judge, scoring=arguments.scoring, all_cells=arguments.all_cells
    )
    source = open_source(lens, family, arguments)
    run = source.run.model_dump(mode="json")
    return Task(
        dataset=MemoryDataset([_sample(case, grading) for case in source.cases], name=source.run.bank),
        solver=[prepare(source), read(source)],
        scorer=rubric(),
        model=model,
        max_samples=_SAMPLES_IN_FLIGHT,
        version=f"{family.version}+{digest(run)[:12]}",
        metadata={RUN_KEY: run, "versions": {name: version(name) for name in ("torch", "transformers", "nnsight")}},
    )


def _sample(case: Case, grading: Grading) -> Sample:
    item = case.item
    return Sample(
        id=item.id,
        input=item.text or item.id,
        target=[forms[0] for forms in item.targets.values()],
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
