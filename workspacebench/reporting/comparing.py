"""This module compares two readers on the same items, and two judges on the same readouts."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, product

from pydantic import BaseModel

from workspacebench._util.errors import BenchError, unknown
from workspacebench.core.statistics import Estimate, Observation, cohens_kappa, rate
from workspacebench.reporting.overall import in_one_mode, net_terms, score_terms, with_current_lenses
from workspacebench.reporting.resampling import Term, resampled_mean
from workspacebench.reporting.rows import Scoring, families_of
from workspacebench.reporting.significance import LEVEL, holm, swap_test
from workspacebench.scorers.metrics import Interval, reaching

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
        self.undecided = sum(result.outcome == "undecided" for side in self.sides for result in side)
        self.is_averaged = self.family.in_overall and not (first.row.is_too_undecided or second.row.is_too_undecided)
        self.on_topic = (first.row.on_topic, second.row.on_topic) if self.family.lower_is_better else None
        self.warnings = [
            f"{row.reader} on {row.family}: {warning}" for row in (first.row, second.row) for warning in row.warnings
        ]

    def terms(self, *, is_net: bool, raised: int | None = None) -> _Sides:
        """On the side that is `raised`, every undecided item passes."""
        terms = net_terms if is_net else partial(score_terms, self.family)
        return terms(self.sides[0], is_upper=raised == 0), terms(self.sides[1], is_upper=raised == 1)

    @property
    def is_measured(self) -> bool:
        decided = all(any(result.outcome != "undecided" for result in side) for side in self.sides)
        return decided and _are_measured(self.terms(is_net=False))


def _are_measured(sides: _Sides) -> bool:
    return all(any(each.weight for each in term.observations) for terms in sides for term in terms)


def compare(scorings: Sequence[Scoring], readers: tuple[str, str], notes: list[str]) -> list[Comparison]:
    labels = sorted({each.row.reader for each in scorings})
    for label in readers:
        if label not in labels:
            raise unknown("reader's label", label, labels)
    obstacles: list[str] = []
    usable = in_one_mode([each for each in with_current_lenses(scorings, []) if each.row.reader in readers], obstacles)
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
    averaged = [pair for pair in pairs if pair.is_averaged]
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
    netted = {name: [it for it in pairs if _are_measured(it.terms(is_net=True))] for name, pairs in questions.items()}
    scores = {name: _Gap(pairs, is_net=False) for name, pairs in questions.items()}
    nets = {name: _Gap(pairs, is_net=True) for name, pairs in netted.items() if pairs}
    p_values = [nets.get(name, score).p_value() for name, score in scores.items()]
    return [
        Difference(
            of=name,
            families=[pair.family.name for pair in pairs],
            net=nets[name].value if name in nets else None,
            net_ci=nets[name].ci if name in nets else None,
            net_families=[pair.family.name for pair in netted[name]],
            p=p,
            p_holm=p_holm,
            significant=p_holm <= LEVEL,
            difference=scores[name].value,
            ci=scores[name].ci,
            n=sum(len(pair.sides[0]) for pair in pairs),
            undecided=sum(pair.undecided for pair in pairs),
            on_topic=pairs[0].on_topic,
        )
        for (name, pairs), p, p_holm in zip(questions.items(), p_values, holm(p_values), strict=True)
    ]


class _Gap:
    """This is a mean difference. Its interval and its test hold however the undecided items go."""

    def __init__(self, pairs: list[_Pair], *, is_net: bool) -> None:
        raised = (None, 0, 1) if any(pair.undecided for pair in pairs) else (None,)
        self._extremes = [[pair.terms(is_net=is_net, raised=side) for pair in pairs] for side in raised]
        self._gaps = [_mean_gap(families) for families in self._extremes]
        self.value, self.ci = self._gaps[0].value, reaching(*self._gaps)

    def p_value(self) -> float:
        changes_sign = min(gap.value for gap in self._gaps) < 0 < max(gap.value for gap in self._gaps)
        return 1.0 if changes_sign else max(map(swap_test, self._extremes))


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
                ci=(found.low, found.high),
                kappa=cohens_kappa([(one.outcome == "pass", other.outcome == "pass") for one, other in both]),
            )


def _judges(scoring: Scoring) -> str:
    row = scoring.row
    return row.judge if row.summarizer in (None, row.judge) else f"{row.judge} after {row.summarizer}"
