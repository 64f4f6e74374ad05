"""This module holds what a rubric tells the estimate: the calls that an item of a given size can take."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from workspacebench.core.items import Item
from workspacebench.core.logs import Grading
from workspacebench.scorers.judging.digest import (
    CHARACTERS_PER_BUNDLE,
    KEPT_PER_BUNDLE,
    MERGE_RATIO,
    MOST_KEPT,
    READOUTS_PER_BUNDLE,
)
from workspacebench.scorers.judging.packing import CASES_PER_CALL, CHARACTERS_PER_CALL, packed
from workspacebench.scorers.judging.prompts import SUMMARIZE, TAKE_NOTES, Prompt

_INTEREST_CHARACTERS = 300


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

    def summaries(self, most: int, cells_each: int = 1, *, in_digest: bool = False) -> list["Calls"]:
        """A digest has summaries only `in_digest`, where they are the very thing that is scored."""
        if self.ranks_tokens is False or (self.grading.is_digest and not in_digest):
            return []
        calls = Calls(SUMMARIZE, int(self.ranks_tokens is True), most, cells_each, role="summarizer")
        return [self.packed(calls)]

    def scan(self, prompt: Prompt[Any], context: int = 0) -> list["Calls"]:
        """Return the calls that put `prompt` to the cells, through a note-taker if this is a digest."""
        notes, kept = self.notes()
        return [*notes, self.packed(Calls(prompt, 0 if notes else 1, kept, 1, context))]

    def notes(self) -> tuple[list["Calls"], int]:
        """Return the note-taker's calls, and the most cells that it keeps."""
        if not self.grading.is_digest or self.cells <= KEPT_PER_BUNDLE:
            return [], self.cells
        size = max(1, min(READOUTS_PER_BUNDLE, CHARACTERS_PER_BUNDLE // max(1, self.characters)))
        calls: list[Calls] = []
        left = self.cells
        while not calls or left > MOST_KEPT:
            bundles = -(-left // size)
            kept = bundles * KEPT_PER_BUNDLE if not calls else max(MOST_KEPT, left // MERGE_RATIO + bundles)
            each, answers = -(-left // bundles), -(-kept // bundles)
            calls.append(
                Calls(TAKE_NOTES, 0 if calls else 1, bundles, each, _INTEREST_CHARACTERS, "notetaker", answers)
            )
            if kept >= left:
                break
            left = kept
        return calls, left

    def packed(self, calls: "Calls") -> "Calls":
        if not self.grading.is_digest or calls.most <= 1:
            return calls
        size = max(1, min(CASES_PER_CALL, CHARACTERS_PER_CALL // max(1, self.characters * calls.readouts)))
        packs = -(-calls.most // size)
        cases = -(-calls.most // packs)
        return calls._replace(prompt=packed(calls.prompt), most=packs, readouts=cases * calls.readouts, answers=cases)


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
    answers: int = 1
    """This is the most cases or readouts that one reply lists."""
