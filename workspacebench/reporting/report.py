"""This module holds everything that a folder of logs says."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, PrivateAttr

from workspacebench._util.errors import BenchError, unknown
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

    def rows_of(self, subject: str, bank: str) -> list[Row]:
        return [row for row in self.results if (row.subject, row.bank) == (subject, bank)]


def build_report(
    places: Path | Sequence[Path], compared: tuple[str, str] | None = None, readers: Sequence[str] | None = None
) -> Report:
    """`readers` are those to show, in order, each as `[NEW NAME=]LABEL`."""
    notes: list[str] = []
    logs = finished_logs([places] if isinstance(places, Path) else places, notes)
    scorings = current_scorings(family_runs(logs, notes), notes)
    order = [family.name for family in families_of(scorings)]
    # A control that is not shown still gives its floor.
    for scoring in scorings:
        add_controls(scoring, [each for each in scorings if each.row.family == scoring.row.family])
    names = {} if readers is None else _names(readers, sorted({each.row.reader for each in scorings}))
    if names:
        scorings = [each for each in scorings if each.row.reader in names]
        for scoring in scorings:
            scoring.row.reader = names[scoring.row.reader]
        compared = compared and (names.get(compared[0], compared[0]), names.get(compared[1], compared[1]))
    place_of = {name: place for place, name in enumerate(names.values())}
    agreement = [each for name in order for each in agreements([it for it in scorings if it.row.family == name])]
    overall = list(overall_scores(scorings, notes))
    for each in overall:
        each.place = place_of.get(each.reader, 0)
    comparisons = compare(scorings, compared, notes) if compared else []

    def in_order(scoring: Scoring) -> tuple[object, ...]:
        row = scoring.row
        return row.subject, row.bank, order.index(row.family), place_of.get(row.reader), scoring.is_control, row.reader

    scorings.sort(key=in_order)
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


def _names(readers: Sequence[str], labels: list[str]) -> dict[str, str]:
    """A label from a grid holds an equals sign itself."""
    names = {}
    for entry in (each.strip() for each in readers):
        name, _, label = (entry, "", entry) if entry in labels or "=" not in entry else entry.partition("=")
        if label.strip() not in labels:
            raise unknown("reader's label", label.strip(), labels)
        names[label.strip()] = name.strip() or label.strip()
    if len(set(names.values())) < len(readers):
        raise BenchError("--readers gives a reader or a name twice. Give each once.")
    return names
