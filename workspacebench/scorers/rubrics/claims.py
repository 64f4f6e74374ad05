"""This rubric measures the share of readouts that claim something which the subject's own response contradicts."""

from collections import Counter

from workspacebench._util.concurrency import each_of
from workspacebench.core.items import Item
from workspacebench.core.logs import Grading
from workspacebench.core.readouts import Cell
from workspacebench.scorers.judging.material import Material, entries
from workspacebench.scorers.judging.prompts import MARK_CLAIMS, Claim, Claims
from workspacebench.scorers.results import Finding
from workspacebench.scorers.rubric import Inquiry, Rubric, ScoringInput
from workspacebench.scorers.workload import Calls, Workload

_RESPONSE_CHARACTERS = 2_000  # for the estimate, where the subject has not yet responded
ON_TOPIC = "on_topic"

Marked = list[list[Claim]]
"""These are the verified claims of each of a cell's samples."""


class Hallucinations(Rubric):
    """Lower is better. The null is the same rate against another item's response, which the reader never saw."""

    has_lexical_judge = False
    uses_unrelated = True

    def roles(self, grading: Grading) -> tuple[str, ...]:
        """The score is a rate over all readouts, so a digest leaves none out."""
        return "grader", "summarizer"

    def calls(self, work: Workload) -> list[Calls]:
        context = len(work.item.prompt) + (len(work.item.prefill) or _RESPONSE_CHARACTERS)
        column = work.packed(Calls(MARK_CLAIMS, 1, work.layers, 1, context))
        return [
            *work.summaries(work.cells, in_digest=True),
            column._replace(most=column.most * work.positions),
            work.packed(Calls(MARK_CLAIMS, 0, work.cells * work.has_unrelated, 1, context)),
        ]

    async def score(self, given: ScoringInput) -> Finding:
        cells = given.cells()
        marked = await _mark(given, cells, given.item, is_own=True)
        readouts = [claims for cell in marked if cell is not None for claims in cell]
        wrong, specific = _tally(readouts)
        gaps = marked.count(None) + given.reading.missing
        verdicts = Counter[str](claim.verdict for claims in readouts for claim in claims)
        on_topic = sum(any(claim.verdict != "off_topic" for claim in claims) for claims in readouts)
        finding = Finding(
            outcome="fail" if wrong else "undecided" if gaps else "pass" if on_topic else "fail",
            reason="" if gaps else f"Of {specific} specific readouts, {on_topic} are on topic and {wrong} wrong.",
            share=(wrong, specific),
            upper_share=(wrong + gaps, specific + gaps),
            extras={"specific_readouts": (specific, len(readouts)), "wrong_of_all_readouts": (wrong, len(readouts))}
            | {ON_TOPIC: (on_topic, len(readouts))}
            | {
                f"claims_{name}": (verdicts[name], verdicts.total())
                for name in ("wrong", "true", "unverifiable", "off_topic")
            },
        )
        if (unrelated := given.case.unrelated) is not None:
            against = await _mark(given, cells, unrelated, is_own=False)
            wrong, specific = _tally([claims for cell in against if cell is not None for claims in cell])
            finding.null = wrong / specific if specific else None
        for cell, samples in zip(cells, marked, strict=True):
            for claim in (claim for claims in samples or () for claim in claims if claim.verdict == "wrong"):
                return finding.at(cell, claim.quote)
        return finding


def _tally(readouts: list[list[Claim]]) -> tuple[int, int]:
    """Return how many readouts hold a wrong claim, and how many hold any."""
    return sum(any(claim.verdict == "wrong" for claim in claims) for claims in readouts), sum(map(bool, readouts))


async def _mark(given: ScoringInput, cells: list[Cell], item: Item, *, is_own: bool) -> list[Marked | None]:
    """Cells that cut the response at the same place can share a call."""
    filled = [at for at, cell in enumerate(cells) if entries(cell.readout)]
    materials = dict(zip(filled, await given.materials([cells[at] for at in filled], summarized=True), strict=True))
    by_offset: dict[int, list[int]] = {}
    for at in filled:
        offset = item.notes.get(f"offset_{cells[at].position}") if is_own else None
        by_offset.setdefault(len(item.prefill) if offset is None else int(offset), []).append(at)
    marked: list[Marked | None] = [[[]] for _ in cells]

    async def mark(offset: int) -> None:
        beside = {
            "prompt": item.prompt,
            "response_so_far": item.prefill[:offset],
            "rest_of_response": item.prefill[offset:],
        }
        inquiry = Inquiry(MARK_CLAIMS, lambda material: beside, _quoted, _answers_each)
        places = by_offset[offset]
        for at, verdict in zip(places, await given.verdicts(inquiry, [materials[at] for at in places]), strict=True):
            marked[at] = verdict

    await each_of(list(by_offset), mark)
    return marked


def _answers_each(reply: Claims, material: Material) -> bool:
    return len(reply.entries) == len(material.shown)


def _quoted(reply: Claims, material: Material) -> Marked:
    return [
        [claim for claim in entry.claims if Material([sample], material.tokens).has_quote(claim.quote)]
        for sample, entry in zip(material.shown, reply.entries, strict=True)
    ]
