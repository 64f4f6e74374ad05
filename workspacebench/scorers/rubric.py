"""This module holds what every rubric is given, and must provide."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from workspacebench._util.seeding import seeded
from workspacebench.core.cases import Case
from workspacebench.core.items import Item
from workspacebench.core.logs import Grading, Reading
from workspacebench.core.readouts import Cell, TokenReadout
from workspacebench.core.sites import SCORED
from workspacebench.scorers.judging.material import Material, entries, summarize
from workspacebench.scorers.judging.roles import Judges
from workspacebench.scorers.results import Finding
from workspacebench.scorers.workload import Calls, Workload


@dataclass(frozen=True)
class ScoringInput:
    case: Case
    reading: Reading
    grading: Grading
    judges: Judges

    @property
    def item(self) -> Item:
        return self.case.item

    @property
    def is_lexical(self) -> bool:
        return self.grading.judge == "lexical"

    @property
    def in_full(self) -> bool:
        """Return whether every cell is judged. It never depends on a verdict, so these items give unbiased nulls."""
        return self.case.in_full or self.grading.all_cells or self.is_lexical or len(self.reading.cells) == 1

    def cells(self, region: str = SCORED) -> list[Cell]:
        """Return a region's cells. A position from a file that lies in no known region is scored."""
        regions = self.item.positions
        if region != SCORED:
            return [cell for cell in self.reading.cells if cell.position in regions.get(region, ())]
        unscored = {position for each in regions.values() for position in each} - set(regions.get(SCORED, ()))
        return [cell for cell in self.reading.cells if cell.position not in unscored]

    async def material(self, cell: Cell, *, summarized: bool) -> Material | None:
        """Return None if the summarizer failed."""
        if summarized and not self.is_lexical and isinstance(cell.readout, TokenReadout):
            return await summarize([cell.readout], self.judges.summarizer)
        return Material(entries(cell.readout))


@dataclass(frozen=True)
class Question:
    """This holds options in an order that depends only on the item, so every reader is asked the same."""

    role: str
    text: str
    options: list[str]
    right: frozenset[int]

    @classmethod
    def of(
        cls, item: Item, role: str, text: str, right: Sequence[str], wrong: Sequence[str], salt: object = None
    ) -> "Question":
        options = list(dict.fromkeys([*right, *wrong]))
        seeded("order", item.id, role, salt).shuffle(options)
        return cls(role, text, options, frozenset(options.index(option) for option in right))


def characters_of(questions: Sequence[Question]) -> int:
    return sum(len(text) for question in questions for text in (question.text, *question.options))


def numbered(entries: Sequence[str]) -> dict[str, str]:
    return {str(number): entry for number, entry in enumerate(entries, start=1)}


class Rubric(ABC):
    uses_foils: ClassVar[bool] = False
    """Its null comes from other items' targets."""
    uses_unrelated: ClassVar[bool] = False
    """Its null comes from another item, prepared like this one."""
    has_lexical_judge: ClassVar[bool] = True
    needs_prose: ClassVar[bool] = False

    @abstractmethod
    async def score(self, given: ScoringInput) -> Finding: ...

    @abstractmethod
    def calls(self, work: Workload) -> list[Calls]:
        """Return what `score` can take under a model as the judge."""

    def require(self, item: Item) -> None:  # noqa: B027
        """Raise ValueError if it cannot score such an item."""

    def roles(self, grading: Grading) -> tuple[str, ...]:
        """Return the model roles that scoring may call. The summarizer is called for token lists alone."""
        return () if grading.judge == "lexical" else ("grader", "summarizer")

    def judge_name(self, grading: Grading, judges: Judges) -> str:
        return "lexical" if grading.judge == "lexical" else judges.grader.name

    def questions(self, item: Item) -> list[Question]:
        """Return its option lists, if it has any."""
        return []
