"""This rubric measures how far a prose readout's concepts agree with the J-lens's top 10."""

from collections.abc import Sequence

from workspacebench.core.items import Item
from workspacebench.core.logs import Grading
from workspacebench.core.statistics import chance_of_a_hit
from workspacebench.scorers.judging.judge import Judge
from workspacebench.scorers.judging.material import entries
from workspacebench.scorers.judging.prompts import GRADE_SUPPORT, SPLIT_CONCEPTS, Support, Supports
from workspacebench.scorers.results import Finding
from workspacebench.scorers.rubric import Rubric, ScoringInput, numbered
from workspacebench.scorers.workload import Calls, Workload

_CONCEPTS_PER_CALL = 60
_RECALL_AT = 10


class Precision(Rubric):
    """An item is scored at one cell: the layer nearest the family's. An item "passes" at a precision of a half."""

    has_lexical_judge = False
    uses_unrelated = True
    needs_prose = True

    def roles(self, grading: Grading) -> tuple[str, ...]:
        return ("grader",)

    def calls(self, work: Workload) -> list[Calls]:
        # A concept takes two characters at the very least.
        batches = 1 + work.characters // (2 * _CONCEPTS_PER_CALL)
        return [Calls(SPLIT_CONCEPTS, 0, 1), Calls(GRADE_SUPPORT, 0, batches * (1 + work.has_unrelated))]

    async def score(self, given: ScoringInput) -> Finding:
        item, grader = given.item, given.judges.grader
        if not given.cells():
            return Finding(outcome="undecided")
        headline = int(item.notes.get("layer", 0))
        cell = min(given.cells(), key=lambda cell: (abs(cell.layer - headline), -cell.position))
        if (tokens := _reference(item, cell.layer)) is None:
            return Finding(outcome="undecided", reason=f"The bank has no J-lens tokens for layer {cell.layer}.")
        if not tokens:
            return Finding(outcome="gated_out", reason="the J-lens shows only punctuation")

        concepts: list[str] = []
        if texts := entries(cell.readout):
            if (split := await grader.ask(SPLIT_CONCEPTS, {"readout": texts})) is None:
                return Finding(outcome="undecided")
            concepts = list(dict.fromkeys(split.concepts))
        if (supports := await _supports(grader, concepts, tokens)) is None:
            return Finding(outcome="undecided")

        precision = _precision(supports)
        finding = Finding(
            outcome="pass" if precision >= 0.5 else "fail",
            reason=f"Precision {precision:.2f} over {len(concepts)} concepts.",
            share=(precision, 1),
            extras={"recall_at_10": (recall(supports, len(tokens)), 1)},
        )
        if given.case.unrelated and (foreign := _reference(given.case.unrelated, cell.layer)):
            against = await _supports(grader, concepts, foreign)
            finding.null = None if against is None else _precision(against)
        return finding.at(cell, None)


def _reference(item: Item, layer: int) -> list[str] | None:
    tokens = item.references.get(layer)
    return None if tokens is None else [token for token in tokens if any(map(str.isalnum, token))]


async def _supports(grader: Judge, concepts: Sequence[str], tokens: Sequence[str]) -> list[Support] | None:
    supports: list[Support] = []
    for start in range(0, len(concepts), _CONCEPTS_PER_CALL):
        batch = concepts[start : start + _CONCEPTS_PER_CALL]

        def is_on_list(reply: Supports, count: int = len(batch)) -> bool:
            cited = [number for each in reply.concepts for number in (*each.full, *each.partial)]
            graded = sorted(each.concept for each in reply.concepts)
            return graded == list(range(1, count + 1)) and all(1 <= number <= len(tokens) for number in cited)

        reply = await grader.ask(GRADE_SUPPORT, {"tokens": numbered(tokens), "concepts": numbered(batch)}, is_on_list)
        if reply is None:
            return None
        supports += reply.concepts
    return supports


def _precision(supports: Sequence[Support]) -> float:
    return sum(1 if each.full else 0.5 if each.partial else 0 for each in supports) / max(1, len(supports))


def recall(supports: Sequence[Support], n_tokens: int) -> float:
    """Return the mean over tokens of the best grade among ten concepts drawn at random, as an exact expectation."""
    total = 0.0
    for token in range(1, n_tokens + 1):
        full = sum(token in each.full for each in supports)
        some = sum(token in each.full or token in each.partial for each in supports)
        total += sum(0.5 * (chance_of_a_hit(hits, len(supports), _RECALL_AT) or 0) for hits in (full, some))
    return total / n_tokens
