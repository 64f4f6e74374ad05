"""Which families each reader of a sweep is run on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from workspacebench._util.errors import BenchError, Unsuited, unknown
from workspacebench._util.notices import say
from workspacebench.core.logs import Grading
from workspacebench.core.measurements import BENCHMARKS
from workspacebench.families.catalog import FAMILIES
from workspacebench.families.declaration import Declaration
from workspacebench.solvers.arguments import TaskArguments
from workspacebench.solvers.lens import Lens
from workspacebench.solvers.sources import source_class
from workspacebench.solvers.sources.base import Source
from workspacebench.tasks.build import needed_roles, set_up
from workspacebench.workflows.lenses import Entrant


class Planned(NamedTuple):
    entrant: Entrant
    family: Declaration
    source: Source
    grading: Grading
    judges: dict[str, str]
    """The model of each role that it may call."""


@dataclass(frozen=True)
class Sweep:
    """With no `families`, it is of all that suit. `roles` holds a model's name, or that and its settings."""

    entrants: Sequence[Entrant]
    families: Sequence[str]
    task_args: dict[str, Any]
    roles: dict[str, Any]

    def plan(self, source_for: Callable[[Lens], type[Source]] = source_class) -> Iterator[Planned]:
        """Checks all that can be checked without weights. One source is held at a time, since a file's is large."""
        arguments = TaskArguments.parse(self.task_args)
        for name in self.families:
            if name in BENCHMARKS:
                raise BenchError(f"{name} is a feature benchmark. Run it with: inspect eval workspacebench/{name}")
            if name not in FAMILIES:
                raise unknown("family", name, FAMILIES)
        classes = [source_for(entrant.lens) for entrant in self.entrants]
        refusals: dict[str, Unsuited] = {}
        served: set[str] = set()
        for name in dict.fromkeys(self.families or FAMILIES):
            family, refused = FAMILIES[name], {}
            for entrant, source_type in zip(self.entrants, classes, strict=True):
                try:
                    source, grading = set_up(entrant.lens, family, arguments, source_type)
                except Unsuited as error:
                    refused[entrant.lens.run_label] = error
                    continue
                served.add(entrant.lens.run_label)
                judges = {role: self._judge(role, family) for role in needed_roles(family, grading, source)}
                yield Planned(entrant, family, source, grading, judges)
            if self.families and len(refused) == len(self.entrants):
                raise next(iter(refused.values()))
            _say_left_out(name, refused)
            refusals |= refused
        for label in refusals.keys() - served:
            raise BenchError(f"No family of this sweep suits {label}. {refusals[label].message}")

    def _judge(self, role: str, family: Declaration) -> str:
        given = self.roles.get(role, self.roles.get("grader", family.grader))
        return str(given.get("model") if isinstance(given, dict) else given)


def _say_left_out(family: str, refused: dict[str, Unsuited]) -> None:
    for cause in dict.fromkeys(error.cause for error in refused.values()):
        labels = ", ".join(label for label, error in refused.items() if error.cause == cause)
        say(f"{family} is left out for {labels}: {cause}")
