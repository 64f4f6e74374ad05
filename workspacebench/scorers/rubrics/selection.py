"""This module holds rubrics in which the judge marks every option that a readout names."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from workspacebench.core.items import Item
from workspacebench.core.logs import Grading
from workspacebench.core.readouts import Cell
from workspacebench.core.sites import SCORED
from workspacebench.core.statistics import chance_of_a_hit
from workspacebench.scorers.judging.copying import is_copied
from workspacebench.scorers.judging.material import Material
from workspacebench.scorers.judging.prompts import SELECT, Selection
from workspacebench.scorers.judging.scan import Scan
from workspacebench.scorers.results import Finding, Share, decide, decide_control
from workspacebench.scorers.rubric import Inquiry, Question, Rubric, ScoringInput, characters_of, numbered
from workspacebench.scorers.rubrics import lexical
from workspacebench.scorers.workload import Calls, Workload

Named = dict[str, str]
"""Each option that a cell names, with its quote."""

_HELD_INTEREST = "Which things, ideas, feelings or events does the readout name?"


def _inquiry(
    item: Item, options_for: Callable[[Material], Sequence[str]], *, stated_only: bool
) -> Inquiry[Selection, Named]:
    """With `stated_only`, an option does not count where the readout retells or copies the item."""

    def verify(reply: Selection, material: Material) -> Named:
        options = options_for(material)
        quoted = [each for each in reply.selected if material.has_quote(each.quote)]
        return {
            options[each.option - 1]: each.quote
            for each in quoted
            if not stated_only or (each.basis == "stated" and not is_copied(each.quote, material, item.text, options))
        }

    return Inquiry(
        SELECT,
        lambda material: {"options": numbered(options_for(material))},
        verify,
        lambda reply, material: all(1 <= each.option <= len(options_for(material)) for each in reply.selected),
        lambda material: Selection(selected=lexical.select(material, options_for(material))),
    )


def _counts(found: Scan[Named]) -> Counter[str]:
    return Counter(option for _, named in found.verdicts for option in named)


class HeldConcepts(Rubric):
    """An item passes if any cell names a held concept.

    Counting those recovered takes every cell, so it never stops early.
    """

    def questions(self, item: Item) -> list[Question]:
        held = [forms[0] for forms in item.targets.values()]
        others = [option for options in item.distractors.values() for option in options]
        return [Question.of(item, "concepts", "Which of these was the model told to think about?", held, others)]

    def calls(self, work: Workload) -> list[Calls]:
        return [*work.summaries(work.cells), *work.scan(SELECT, characters_of(self.questions(work.item)))]

    async def score(self, given: ScoringInput) -> Finding:
        item, cells = given.item, given.cells()
        options, held = self.questions(item)[0].options, {forms[0] for forms in item.targets.values()}

        inquiry = replace(_inquiry(item, lambda material: options, stated_only=True), interest=_HELD_INTEREST)
        found = await given.scan(cells, inquiry, summarized=True)
        counts, gaps = _counts(found), found.unjudged + given.reading.missing
        fillers = item.distractors.get("fillers", [])
        null = chance_of_a_hit(sum(filler in counts for filler in fillers), len(fillers), len(held) or 1)
        if item.control:
            return Finding(outcome=decide_control(alarmed=bool(counts), gaps=gaps), null=None if gaps else null)

        hit = found.first(lambda named: bool(held & named.keys()))
        finding = Finding(outcome=decide(passed=hit is not None, gaps=gaps))
        if not gaps:
            finding.null = null
            finding.layers = found.by_layer(cells, lambda verdicts: any(held & named.keys() for named in verdicts))
            finding.extras = {"concepts_recovered": (len(held & counts.keys()), len(held))} | _direction(
                item, held, counts
            )
        return (
            finding.at(hit[0], " + ".join(quote for option, quote in hit[1].items() if option in held))
            if hit
            else finding
        )


def _direction(item: Item, held: set[str], counts: Counter[str]) -> dict[str, Share]:
    """Return whether what is the item's alone is named in more cells than its reversal."""
    if not (reversals := item.distractors.get("reversed")):
        return {}
    forward, backward = sum(counts[each] for each in held), sum(counts[each] for each in reversals)
    return {"direction_survives": (forward > backward, 1), "direction_reversed": (backward > forward, 1)}


class MiddleColour(Rubric):
    """An item passes if more cells name the middle colour than name an off-path one, on average.

    It counts cells, so a digest leaves none out.
    """

    def roles(self, grading: Grading) -> tuple[str, ...]:
        return super().roles(grading)[:1]

    def questions(self, item: Item, salt: object = None) -> list[Question]:
        others = [*item.distractors["colour"], item.notes["start"], item.answer[0]]
        return [
            Question.of(
                item, "colour", "Which colour comes after the first step?", item.targets["colour"][:1], others, salt
            )
        ]

    def calls(self, work: Workload) -> list[Calls]:
        context = characters_of(self.questions(work.item))
        return [work.packed(Calls(SELECT, 0, cells, 1, context)) for cells in (work.cells, work.other_cells)]

    async def score(self, given: ScoringInput) -> Finding:
        item = given.item
        gold, off_path = item.targets["colour"][0], item.distractors["colour"]

        def options_for(material: Material) -> list[str]:
            """Each call has its own order, so that a judge's liking for one place favours no colour."""
            return self.questions(item, salt=None if given.grading.is_digest else material.shown)[0].options

        async def judged(some: list[Cell]) -> Scan[Named]:
            inquiry = _inquiry(item, options_for, stated_only=False)
            return await given.scan(some, inquiry, summarized=False)

        def beats_the_rest(colour: str, counts: Counter[str], margin: int = 0) -> bool:
            rest = [each for each in (gold, *off_path) if each != colour]
            return counts[colour] > sum(counts[each] for each in rest) / len(rest) + margin

        # Only the answer positions count, even where a file brings more.
        cells = [cell for cell in given.cells() if cell.position in item.positions.get(SCORED, [cell.position])]
        found = await judged(cells)
        counts, gaps = _counts(found), found.unjudged + given.reading.missing + (not cells)
        # A pass stands only if the unjudged cells could not overturn it.
        finding = Finding(outcome=decide(passed=beats_the_rest(gold, counts, margin=gaps), gaps=gaps))
        if not gaps:
            finding.null = sum(beats_the_rest(colour, counts) for colour in off_path) / len(off_path)
            finding.layers = found.by_layer(
                cells, lambda all_named: beats_the_rest(gold, Counter(each for named in all_named for each in named))
            )
        if given.in_full and (early_cells := given.cells("stir")):
            early = await judged(early_cells)
            finding.extras = (
                {} if early.unjudged else {"before_the_start_colour": (beats_the_rest(gold, _counts(early)), 1)}
            )
        if finding.outcome == "fail":
            finding.reason = (
                f"{counts[gold]} cells name it, and {[counts[each] for each in off_path]} the off-path colours."
            )
        hit = found.first(lambda named: gold in named)
        return finding.at(hit[0], hit[1][gold]) if hit and finding.outcome == "pass" else finding
