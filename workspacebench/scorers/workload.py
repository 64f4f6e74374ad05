"""This module holds what a rubric tells the estimate: the calls that an item of a given size can take."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from workspacebench.core.items import Item
from workspacebench.core.logs import Grading
from workspacebench.scorers.judging.prompts import SUMMARIZE, Prompt


@dataclass(frozen=True)
class Workload:
    """`ranks_tokens` is None if the reader's kind is not known, and `characters` is its longest readout."""

    item: Item
    grading: Grading
    layers: int
    positions: int
    """These are the positions of the scored region."""
    other_cells: int
    has_unrelated: bool
    ranks_tokens: bool | None
    characters: int

    @property
    def cells(self) -> int:
        return self.layers * self.positions

    def summaries(self, most: int, cells_each: int = 1) -> list["Calls"]:
        if self.ranks_tokens is False:
            return []
        return [Calls(SUMMARIZE, int(self.ranks_tokens is True), most, cells_each, role="summarizer")]


class Calls(NamedTuple):
    """An item takes from `fewest` to `most` calls.

    Each shows up to `readouts` readouts, and `context` characters of the item.
    """

    prompt: Prompt[Any]
    fewest: int
    most: int
    readouts: int = 1
    context: int = 0
    role: str = "grader"
