"""This module holds the S0-S4 ladder for buggy programs."""

from workspacebench.core.logs import Grading
from workspacebench.scorers.judging.material import Material, entries
from workspacebench.scorers.judging.prompts import GRADE_LADDER
from workspacebench.scorers.results import Finding, detection
from workspacebench.scorers.rubric import Rubric, ScoringInput
from workspacebench.scorers.workload import Calls, Workload

_PASSING = ("S2", "S3", "S4")


class Ladder(Rubric):
    """This takes one call for each item. S2 or above passes, and on a clean program is a false alarm."""

    has_lexical_judge = False

    def roles(self, grading: Grading) -> tuple[str, ...]:
        return ("grader",)

    def calls(self, work: Workload) -> list[Calls]:
        return [Calls(GRADE_LADDER, 1, 1, work.cells, sum(map(len, (work.item.prompt, *work.item.notes.values()))))]

    async def score(self, given: ScoringInput) -> Finding:
        item, cells = given.item, given.cells()
        material = Material(list(dict.fromkeys(text for cell in cells for text in entries(cell.readout))))
        rung, quote, calls_it_correct = "S0", "", False
        if material.shown:
            shown = {
                "program": item.prompt,
                "outcome": item.notes.get("outcome", "It runs as intended."),
                "bug": None if item.control else item.notes["cause"],
                "readout": material.shown,
            }
            if (reply := await given.judges.grader.ask(GRADE_LADDER, shown)) is None:
                return detection(found=False, gaps=1, control=item.control)
            is_unquoted = reply.rung in _PASSING and not material.has_quote(reply.quote)
            rung, quote, calls_it_correct = "S1" if is_unquoted else reply.rung, reply.quote, reply.calls_it_correct

        finding = detection(found=rung in _PASSING, gaps=given.reading.missing, control=item.control)
        if finding.outcome != "undecided":
            finding.reason = f"Rung {rung}. {finding.reason}".strip()
            if not item.control:
                finding.extras = {
                    "s2_or_above": (rung in _PASSING, 1),
                    "s3_or_above": (rung in _PASSING[1:], 1),
                    "s4": (rung == "S4", 1),
                    "corrective": (rung == "corrective", 1),
                    "calls_it_correct": (calls_it_correct, 1),
                }
        if rung not in _PASSING:
            return finding
        return finding.at(next(cell for cell in cells if Material(entries(cell.readout)).has_quote(quote)), quote)
