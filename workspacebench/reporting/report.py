"""This module holds everything that a folder of logs says."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, PrivateAttr

from workspacebench.reporting.calibrations import JudgeCalibration, add_calibrations
from workspacebench.reporting.comparing import Agreement, Comparison, agreements, compare
from workspacebench.reporting.controls import add_controls
from workspacebench.reporting.features import FeatureProfile, feature_profiles
from workspacebench.reporting.overall import Overall, overall_scores
from workspacebench.reporting.rows import Row, Scoring, current_scorings, families_of
from workspacebench.reporting.runs import family_runs, finished_logs
from workspacebench.reporting.undecided import undecided_notes


class Report(BaseModel):
    results: list[Row]
    overall: list[Overall]
    comparisons: list[Comparison]
    agreement: list[Agreement]
    calibrations: list[JudgeCalibration]
    features: list[FeatureProfile]
    notes: list[str]
    _scorings: list[Scoring] = PrivateAttr()

    @property
    def scorings(self) -> list[Scoring]:
        """Return those of `results`, in the same order."""
        return self._scorings

    @property
    def places(self) -> list[tuple[str, str]]:
        """Return each subject and bank. No table or figure holds two."""
        return list(dict.fromkeys((row.subject, row.bank) for row in self.results))


def build_report(places: Path | Sequence[Path], compared: tuple[str, str] | None = None) -> Report:
    notes: list[str] = []
    logs = finished_logs([places] if isinstance(places, Path) else places, notes)
    scorings = current_scorings(family_runs(logs, notes), notes)
    agreement: list[Agreement] = []
    order = [family.name for family in families_of(scorings)]
    for name in order:
        same_family = [each for each in scorings if each.row.family == name]
        for scoring in same_family:
            add_controls(scoring, same_family)
        agreement += agreements(same_family)
    overall = list(overall_scores(scorings, notes))
    comparisons = compare(scorings, compared, notes) if compared else []

    scorings.sort(
        key=lambda it: (it.row.subject, it.row.bank, order.index(it.row.family), it.is_control, it.row.reader)
    )
    notes += undecided_notes(scorings)
    report = Report(
        results=[each.row for each in scorings],
        overall=overall,
        comparisons=comparisons,
        agreement=agreement,
        calibrations=add_calibrations(scorings),
        features=feature_profiles(logs, notes),
        notes=list(dict.fromkeys(notes)),
    )
    report._scorings = scorings
    return report
