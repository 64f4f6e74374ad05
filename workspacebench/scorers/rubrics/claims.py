"""This rubric measures the share of readouts that claim something which the subject's own response contradicts."""

from collections import Counter

from workspacebench._util.concurrency import each_of
from workspacebench.core.items import Item
from workspacebench.core.readouts import Cell
from workspacebench.scorers.judging.material import Material, entries
from workspacebench.scorers.judging.prompts import MARK_CLAIMS, Claim
from workspacebench.scorers.results import Finding
from workspacebench.scorers.rubric import Rubric, ScoringInput
from workspacebench.scorers.workload import Calls, Workload

_RESPONSE_CHARACTERS = 2_000  # for the estimate, where the subject has not yet responded
ON_TOPIC = "on_topic"

Marked = list[list[Claim]]
"""These are the verified claims of each of a cell's samples."""


class Hallucinations(Rubric):
    """Lower is better. The null is the same rate against another item's response, which the reader never saw."""

    has_lexical_judge = False
    uses_unrelated = True

    def calls(self, work: Workload) -> list[Calls]:
        context = len(work.item.prompt) + (len(work.item.prefill) or _RESPONSE_CHARACTERS)
        return [*work.summaries(work.cells), Calls(MARK_CLAIMS, 1, work.cells * (1 + work.has_unrelated), 1, context)]

    async def score(self, given: ScoringInput) -> Finding:
        cells = given.cells()
        marked = await each_of(cells, lambda cell: _mark(given, cell, given.item, cell.position))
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
            against = await each_of(cells, lambda cell: _mark(given, cell, unrelated, None))
            wrong, specific = _tally([claims for cell in against if cell is not None for claims in cell])
            finding.null = wrong / specific if specific else None
        for cell, samples in zip(cells, marked, strict=True):
            for claim in (claim for claims in samples or () for claim in claims if claim.verdict == "wrong"):
                return finding.at(cell, claim.quote)
        return finding


def _tally(readouts: list[list[Claim]]) -> tuple[int, int]:
    """Return how many readouts hold a wrong claim, and how many hold any."""
    return sum(any(claim.verdict == "wrong" for claim in claims) for claims in readouts), sum(map(bool, readouts))


async def _mark(given: ScoringInput, cell: Cell, item: Item, position: int | None) -> Marked | None:
    if not entries(cell.readout):
        return [[]]
    if (material := await given.material(cell, summarized=True)) is None:
        return None
    offset = int(item.notes.get(f"offset_{position}", len(item.prefill)))
    shown = {
        "prompt": item.prompt,
        "response_so_far": item.prefill[:offset],
        "rest_of_response": item.prefill[offset:],
        "readout": material.shown,
    }
    reply = await given.judges.grader.ask(MARK_CLAIMS, shown, lambda reply: len(reply.entries) == len(material.shown))
    if reply is None:
        return None
    return [
        [claim for claim in entry.claims if Material([sample], material.tokens).has_quote(claim.quote)]
        for sample, entry in zip(material.shown, reply.entries, strict=True)
    ]
