"""What every rubric is given, and must provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from workspacebench.datasets.cases import Case
from workspacebench.datasets.items import Item
from workspacebench.logs import Grading, Reading
from workspacebench.readouts import Cell
from workspacebench.scorers.results import Finding
from workspacebench.sites import SCORED


@dataclass(frozen=True)
class Trial:
    case: Case
    reading: Reading
    grading: Grading

    @property
    def item(self) -> Item:
        return self.case.item

    def cells(self, region: str = SCORED) -> list[Cell]:
        """A region's cells. Where a file's positions cannot be placed in any region, all of them are scored."""
        regions = self.item.positions
        if region != SCORED:
            return [cell for cell in self.reading.cells if cell.position in regions.get(region, ())]
        unscored = {position for each in regions.values() for position in each} - set(regions.get(SCORED, ()))
        return [cell for cell in self.reading.cells if cell.position not in unscored]


class Rubric(ABC):
    uses_foils = False

    @abstractmethod
    async def score(self, trial: Trial) -> Finding: ...
