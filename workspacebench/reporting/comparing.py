"""Two readers on the same items, and two judges on the same readouts."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

from pydantic import BaseModel

from workspacebench.errors import BenchError, unknown
from workspacebench.reporting.overall import interval, with_current_lenses
from workspacebench.reporting.resampling import Term, resampled_mean
from workspacebench.reporting.rows import Scoring
from workspacebench.reporting.statistics import Observation, cohens_kappa, rate
from workspacebench.scorers.metrics import Interval, null_observations, score_observations
from workspacebench.scorers.results import Result
from workspacebench.tasks.families import FAMILIES


class Difference(BaseModel):
    """The first reader's score less the second's. `of` is a family, a group, or `overall`."""

    of: str
    families: list[str]
    difference: float
    ci: Interval
    n: int
    undecided: int


class Comparison(BaseModel):
    readers: tuple[str, str]
    subject: str
    bank: str
    families: list[Difference]
    groups: list[Difference]
    overall: Difference | None


class Agreement(BaseModel):
    family: str
    reader: str
    subject: str
    judges: tuple[str, str]
    n: int
    agreement: float
    ci: Interval
    kappa: float | None


class _Pair:
    """Two scorings, on the items that both have gated in."""

    def __init__(self, first: Scoring, second: Scoring) -> None:
        self.family = first.family
        self.place = (first.row.subject, first.row.bank)
        items = [
            item
            for item, result in first.by_item.items()
            if item in second.by_item and "gated_out" not in (result.outcome, second.by_item[item].outcome)
        ]
        self.sides = [[scoring.by_item[item] for item in items] for scoring in (first, second)]
        self.terms = [term for sign, side in zip((1, -1), self.sides, strict=True) for term in self._terms(sign, side)]

    @property
    def is_measured(self) -> bool:
        decided = all(any(result.outcome != "undecided" for result in side) for side in self.sides)
        return decided and all(any(each.weight for each in term.observations) for term in self.terms)

    def _terms(self, sign: int, results: list[Result]) -> list[Term]:
        null = [Term(-sign, null_observations(results))] if self.family.headline_is_net else []
        return [Term(sign, score_observations(results)), *null]


def compare(scorings: Sequence[Scoring], readers: tuple[str, str], notes: list[str]) -> list[Comparison]:
    labels = sorted({each.row.reader for each in scorings})
    for label in readers:
        if label not in labels:
            raise unknown("reader's label", label, labels)
    usable, obstacles = with_current_lenses(scorings, []), []
    pairs: dict[object, _Pair] = {}
    for name in FAMILIES:
        first, second = (
            [each for each in usable if (each.row.family, each.row.reader) == (name, it)] for it in readers
        )
        alike = [_Pair(one, other) for one, other in product(first, second) if not one.differences(other)]
        measured = {(pair.place, name): pair for pair in alike if pair.is_measured}
        pairs |= measured
        if (first or second) and not measured:
            cause = "they share no decided item" if alike else "only one of them has a current score"
            if first and second and not alike:
                cause = f"its runs differ in their {' and '.join(first[-1].differences(second[-1]))}"
            obstacles.append(f"{name} is not in the comparison: {cause}.")
    if not pairs:
        raise BenchError(" ".join([f"{readers[0]} and {readers[1]} cannot be compared.", *obstacles]))
    notes += obstacles
    places = dict.fromkeys(pair.place for pair in pairs.values())
    return [_comparison(readers, [pair for pair in pairs.values() if pair.place == place]) for place in places]


def _comparison(readers: tuple[str, str], pairs: list[_Pair]) -> Comparison:
    averaged = [pair for pair in pairs if pair.family.in_overall]
    groups = dict.fromkeys(pair.family.group for pair in averaged)
    return Comparison(
        readers=readers,
        subject=pairs[0].place[0],
        bank=pairs[0].place[1],
        families=[_difference(pair.family.name, [pair]) for pair in pairs],
        groups=[_difference(group, [pair for pair in averaged if pair.family.group == group]) for group in groups],
        overall=_difference("overall", averaged) if averaged else None,
    )


def _difference(name: str, pairs: list[_Pair]) -> Difference:
    found = resampled_mean([pair.terms for pair in pairs])
    return Difference(
        of=name,
        families=[pair.family.name for pair in pairs],
        difference=found.value,
        ci=interval(found),
        n=sum(len(pair.sides[0]) for pair in pairs),
        undecided=sum(result.outcome == "undecided" for pair in pairs for side in pair.sides for result in side),
    )


def agreements(same_family: Sequence[Scoring]) -> Iterator[Agreement]:
    """On the items that both decided from the very same readouts."""
    for first, second in combinations(same_family, 2):
        judges = (_judges(first), _judges(second))
        if first.row.reader != second.row.reader or judges[0] == judges[1] or first.differences(second, judges=False):
            continue
        both = [
            (one, other)
            for item, one in first.by_item.items()
            if (other := second.by_item.get(item)) and one.readouts_hash == other.readouts_hash
            if {one.outcome, other.outcome} <= {"pass", "fail"}
        ]
        if found := rate(Observation(one.cluster, one.outcome == other.outcome) for one, other in both):
            yield Agreement(
                **first.row.model_dump(include={"family", "reader", "subject"}),
                judges=judges,
                n=len(both),
                agreement=found.value,
                ci=interval(found),
                kappa=cohens_kappa([(one.outcome == "pass", other.outcome == "pass") for one, other in both]),
            )


def _judges(scoring: Scoring) -> str:
    row = scoring.row
    return row.judge if row.summarizer in (None, row.judge) else f"{row.judge} after {row.summarizer}"
