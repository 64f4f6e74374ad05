"""This module sets beside a report's scores the calibration of the judges that gave them."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from workspacebench.reporting.plain import ABSENT, Table, number, span
from workspacebench.reporting.rows import Scoring
from workspacebench.scorers.calibration import SUMMARIZER, Assessment, Calibration, Tally, stored

TALLY_HEADER = ("cases", "accuracy", "95% CI", "false passes", "95% CI", "misses", "95% CI")


class JudgeCalibration(BaseModel):
    """`assessment` pools the rubrics in `calibrated`, which are those of this report."""

    subject: str
    bank: str
    judge: str
    calibrated: list[str]
    uncalibrated: list[str]
    assessment: Assessment | None


def add_calibrations(scorings: Sequence[Scoring]) -> list[JudgeCalibration]:
    """Give each row its own, and return each judge's."""
    by_judge: dict[tuple[str, str, str], dict[str, Calibration | None]] = {}
    for scoring in scorings:
        found = {used: stored(*used, scoring.prompt_versions) for used in _judges_and_rubrics(scoring)}
        scoring.row.calibration = next(iter(found.values()), None)
        for (judge, rubric), calibration in found.items():
            rubrics = by_judge.setdefault((scoring.row.subject, scoring.row.bank, judge), {})
            # One run under older prompts leaves the rubric uncalibrated.
            rubrics[rubric] = rubrics.get(rubric, calibration) and calibration
    return [
        JudgeCalibration(
            subject=subject,
            bank=bank,
            judge=judge,
            calibrated=[name for name, each in rubrics.items() if each],
            uncalibrated=[name for name, each in rubrics.items() if not each],
            assessment=Assessment.pooling(known) if (known := [each for each in rubrics.values() if each]) else None,
        )
        for (subject, bank, judge), rubrics in by_judge.items()
    ]


def _judges_and_rubrics(scoring: Scoring) -> Iterator[tuple[str, str]]:
    row = scoring.row
    if row.judge not in ("matcher", "function"):
        is_matched = row.judge == "lexical" and getattr(scoring.family, "multi_token", False)
        yield row.judge, SUMMARIZER if is_matched else row.family
    if row.summarizer is not None:
        yield row.summarizer, SUMMARIZER


def tally_cells(tally: Tally) -> tuple[str, ...]:
    errors = ((f"{each.count} of {each.of}", span(each.ci)) for each in (tally.false_passes, tally.misses))
    accuracy = tally.accuracy
    return str(accuracy.of), number(accuracy.rate, ".3f"), span(accuracy.ci), *(cell for two in errors for cell in two)


def calibration_table(judges: Sequence[JudgeCalibration]) -> Table:
    lines = [
        (each.judge, *(tally_cells(each.assessment) if each.assessment else ("none", *[ABSENT] * 6))) for each in judges
    ]
    remarks = [
        each.assessment.sentence(f"On this report's rubrics, {each.judge}") for each in judges if each.assessment
    ]
    remarks += [f"{it.judge} has no calibration for {', '.join(it.uncalibrated)}." for it in judges if it.uncalibrated]
    remarks += ["`workspacebench calibrate` measures a judge."] * any(each.uncalibrated for each in judges)
    return Table("Calibration of the judges", ("judge", *TALLY_HEADER), lines, remarks)
