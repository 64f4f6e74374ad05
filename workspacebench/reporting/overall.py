"""Group and overall scores. All readers of a subject and bank are averaged over one set of families."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel, Field

from workspacebench.reporting.resampling import Term, resampled_mean
from workspacebench.reporting.rows import Row, Scoring
from workspacebench.reporting.statistics import Estimate
from workspacebench.scorers.metrics import Interval, null_observations, score_observations
from workspacebench.seeding import digest
from workspacebench.tasks.families import FAMILIES


class Mean(BaseModel):
    families: list[str]
    score: float | None = None
    ci: Interval | None = None
    null: float | None = None
    net: float | None = None
    net_ci: Interval | None = None
    undecided: int = 0


class Overall(Mean):
    reader: str
    subject: str
    bank: str
    is_control: bool
    judges: list[str]
    groups: dict[str, Mean]
    used: list[Row] = Field(exclude=True)


def overall_scores(scorings: Sequence[Scoring], notes: list[str]) -> Iterator[Overall]:
    """Controls do not narrow the set, and get a score only where they cover it."""
    for subject, bank in sorted({(each.row.subject, each.row.bank) for each in scorings}):
        own = [each for each in scorings if (each.row.subject, each.row.bank) == (subject, bank)]
        controls = {each.row.reader: each.is_control for each in own}
        deciding = {reader for reader, is_control in controls.items() if not is_control} or set(controls)
        usable = [each for each in with_current_lenses(own, notes) if each.row.score is not None]
        panels = {}
        for name in (name for name, family in FAMILIES.items() if family.in_overall):
            if any(each.row.family == name for each in own):
                panels[name] = _panel(name, [each for each in usable if each.row.family == name], deciding, notes)
        shared = {name: panel for name, panel in panels.items() if panel}
        judges = sorted({each.row.judge for panel in shared.values() for each in panel.values()})
        for reader in sorted(controls, key=lambda reader: (controls[reader], reader)):
            groups = {
                group: _mean(reader, {name: panel for name, panel in shared.items() if FAMILIES[name].group == group})
                for group in dict.fromkeys(FAMILIES[name].group for name in shared)
            }
            yield Overall(
                **dict(_mean(reader, shared)),
                reader=reader,
                subject=subject,
                bank=bank,
                is_control=controls[reader],
                judges=judges,
                groups=groups,
                used=[panel[reader].row for panel in shared.values() if reader in panel],
            )


def with_current_lenses(scorings: Sequence[Scoring], notes: list[str]) -> list[Scoring]:
    """Without families that a reader has not read again since its checkpoint changed."""

    def lens(scoring: Scoring) -> tuple[str, ...]:
        """A reader and its shuffled control share one."""
        return scoring.run.subject, scoring.run.reader, digest(scoring.run.reader_options)

    latest = {lens(each): each.run.reader_identity for each in scorings}
    kept = []
    for each in scorings:
        # Each family has a readouts file of its own.
        if each.run.reader == "file" or each.run.reader_identity == latest[lens(each)]:
            kept.append(each)
        else:
            notes.append(
                f"{each.row.reader} on {each.row.family} is out of date: the reader has changed since. "
                "No mean or comparison uses it until it is run again."
            )
    return kept


def _panel(family: str, scorings: Sequence[Scoring], readers: set[str], notes: list[str]) -> dict[str, Scoring]:
    """The newest scores, one a reader, that are of the same items under the same conditions."""
    panels = []
    for anchor in reversed(scorings):
        panel = {anchor.row.reader: anchor}
        for other in reversed(scorings):
            if other.by_item.keys() == anchor.by_item.keys() and not any(map(other.differences, panel.values())):
                panel.setdefault(other.row.reader, other)
        if readers <= panel.keys():
            panels.append(panel)
    if not panels:
        notes.append(f"{family} is not in the overall score: {_obstacle(scorings, readers)}.")
        return {}
    if any(panel[reader] is not panels[0][reader] for panel in panels for reader in readers):
        judge = panels[0][min(readers)].row.judge
        notes.append(f"{family} ran under several conditions. The overall score uses the newest, judged by {judge}.")
    return panels[0]


def _obstacle(scorings: Sequence[Scoring], readers: set[str]) -> str:
    if absent := sorted(readers - {each.row.reader for each in scorings}):
        return f"there is no current score of {', '.join(absent)}"
    deciding = [each for each in scorings if each.row.reader in readers]
    found = dict.fromkeys(name for each in deciding for name in each.differences(deciding[0]))
    return f"its runs differ in their {' and '.join(found or ['items'])}"


def _mean(reader: str, panels: dict[str, dict[str, Scoring]]) -> Mean:
    own = [panel[reader] for panel in panels.values() if reader in panel]
    if not own or len(own) < len(panels):
        return Mean(families=list(panels))
    score = resampled_mean([[Term(1, score_observations(each.results))] for each in own])
    mean = Mean(
        families=list(panels), score=score.value, ci=interval(score), undecided=sum(each.row.undecided for each in own)
    )
    if all(each.row.null is not None for each in own):
        net = resampled_mean(
            [[Term(1, score_observations(each.results)), Term(-1, null_observations(each.results))] for each in own]
        )
        mean.null, mean.net, mean.net_ci = sum(each.row.null or 0 for each in own) / len(own), net.value, interval(net)
    return mean


def interval(estimate: Estimate) -> Interval:
    return estimate.low, estimate.high
