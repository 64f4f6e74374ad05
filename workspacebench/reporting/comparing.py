"""This module compares two readers on the same items, and two judges on the same readouts."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

from pydantic import BaseModel

from workspacebench._util.errors import BenchError, unknown
from workspacebench.core.statistics import Estimate, Observation, cohens_kappa, rate
from workspacebench.reporting.overall import interval, net_terms, score_terms, with_current_lenses
from workspacebench.reporting.resampling import Term, resampled_mean
from workspacebench.reporting.rows import Scoring, families_of
from workspacebench.reporting.significance import LEVEL, holm, swap_test
from workspacebench.scorers.metrics import Interval

_Sides = tuple[list[Term], list[Term]]


class Difference(BaseModel):
    """This holds the first reader less the second: `net` in net scores, and `difference` in scores.

    `of` is a family, a group, or `overall`. `p` is for `net`, or for `difference` where there is no null.
    """

    of: str
    families: list[str]
    net: float | None
    net_ci: Interval | None
    net_families: list[str]
    p: float
    p_holm: float
    significant: bool
    difference: float
    ci: Interval
    n: int
    undecided: int
    on_topic: tuple[float | None, float | None] | None = None
    """This is each reader's on-topic rate, for a family that counts wrong claims."""


class Comparison(BaseModel):
    readers: tuple[str, str]
    subject: str
    bank: str
    families: list[Difference]
    groups: list[Difference]
    overall: Difference | None
    warnings: list[str]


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
    """This holds two scorings, on the items that both have gated in."""

    def __init__(self, first: Scoring, second: Scoring) -> None:
        self.family = first.family
        self.place = (first.row.subject, first.row.bank)
        items = [
            item
            for item, result in first.by_item.items()
            if item in second.by_item and "gated_out" not in (result.outcome, second.by_item[item].outcome)
        ]
        self.sides = [[scoring.by_item[item] for item in items] for scoring in (first, second)]
        self.scores = (score_terms(self.family, self.sides[0]), score_terms(self.family, self.sides[1]))
        self.nets = (net_terms(self.sides[0]), net_terms(self.sides[1]))
        self.on_topic = (first.row.on_topic, second.row.on_topic) if self.family.lower_is_better else None
        self.warnings = [
            f"{row.reader} on {row.family}: {warning}" for row in (first.row, second.row) for warning in row.warnings
        ]

    @property
    def is_measured(self) -> bool:
        decided = all(any(result.outcome != "undecided" for result in side) for side in self.sides)
        return decided and _are_measured(self.scores)


def _are_measured(sides: _Sides) -> bool:
    return all(any(each.weight for each in term.observations) for terms in sides for term in terms)


def compare(scorings: Sequence[Scoring], readers: tuple[str, str], notes: list[str]) -> list[Comparison]:
    labels = sorted({each.row.reader for each in scorings})
    for label in readers:
        if label not in labels:
            raise unknown("reader's label", label, labels)
    usable, obstacles = with_current_lenses(scorings, []), []
    pairs: dict[tuple[tuple[str, str], str], _Pair] = {}
    for name in (family.name for family in families_of(usable)):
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
        families=_differences({pair.family.name: [pair] for pair in pairs}),
        groups=_differences({group: [pair for pair in averaged if pair.family.group == group] for group in groups}),
        overall=_differences({"overall": averaged})[0] if averaged else None,
        warnings=[warning for pair in pairs for warning in pair.warnings],
    )


def _differences(questions: dict[str, list[_Pair]]) -> list[Difference]:
    """If the readers are alike, the chance that any one of these is significant is at most 5%."""
    netted = {name: [pair for pair in pairs if _are_measured(pair.nets)] for name, pairs in questions.items()}
    p_values = [
        swap_test([pair.nets for pair in netted[name]] or [pair.scores for pair in pairs])
        for name, pairs in questions.items()
    ]
    found = []
    for (name, pairs), p, p_holm in zip(questions.items(), p_values, holm(p_values), strict=True):
        score = _mean_gap([pair.scores for pair in pairs])
        net = _mean_gap([pair.nets for pair in netted[name]]) if netted[name] else None
        results = [result for pair in pairs for side in pair.sides for result in side]
        found.append(
            Difference(
                of=name,
                families=[pair.family.name for pair in pairs],
                net=net.value if net else None,
                net_ci=interval(net) if net else None,
                net_families=[pair.family.name for pair in netted[name]],
                p=p,
                p_holm=p_holm,
                significant=p_holm <= LEVEL,
                difference=score.value,
                ci=interval(score),
                n=len(results) // 2,
                undecided=sum(result.outcome == "undecided" for result in results),
                on_topic=pairs[0].on_topic,
            )
        )
    return found


def _mean_gap(families: list[_Sides]) -> Estimate:
    return resampled_mean(
        [[*first, *(term._replace(sign=-term.sign) for term in second)] for first, second in families]
    )


def agreements(same_family: Sequence[Scoring]) -> Iterator[Agreement]:
    """Compare two judges on the items that both decided from the very same readouts."""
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
