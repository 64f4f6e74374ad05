from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from workspacebench.core.cases import Case
from workspacebench.core.items import Item
from workspacebench.core.logs import Grading, Reading, Run
from workspacebench.core.readouts import Cell
from workspacebench.families.declaration import Declaration
from workspacebench.solvers.arguments import TaskArguments
from workspacebench.solvers.lens import Lens


class Extent(NamedTuple):
    """This holds the most that an item can come to, before it is prepared.

    `positions` are those of the scored region.
    """

    layers: int
    positions: int
    other_cells: int
    fewest_cells: int
    characters: int
    """This is the length of one readout."""


class Source(ABC):
    """A source is built with the task, where it checks all that can be checked without weights."""

    family: Declaration
    grading: Grading
    run: Run
    cases: list[Case]
    ranks_tokens: bool | None = False
    """This says whether its readouts are token lists; None if that is not known beforehand."""
    grader_prepares: str | None = None
    needs_labeller = False
    reuse_guard: Sequence[str] = ()
    """This joins the task's version, and is unique for a reader that cannot be hashed."""

    @abstractmethod
    def __init__(self, lens: Lens, family: Declaration, arguments: TaskArguments) -> None: ...

    @abstractmethod
    def extent(self, case: Case) -> Extent: ...

    @abstractmethod
    def edited(self, item: Item, *, in_full: bool) -> Case:
        """Return the case of an item that is not in the bank as it stands."""

    def require_unchanged(self) -> None:  # noqa: B027
        """This is called as each run of the task begins."""

    def overlaps(self, case: Case, cells: list[Cell]) -> list[tuple[bool, float]]:
        return []

    @abstractmethod
    async def prepare(self, case: Case) -> Case: ...

    @abstractmethod
    async def read(self, case: Case) -> Reading: ...
