import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, hypergeom

from workspacebench.core.statistics import Observation, chance_of_a_hit, difference, rate, wilson
from workspacebench.families.catalog import FAMILIES
from workspacebench.reporting.resampling import Term
from workspacebench.reporting.significance import holm, swap_test
from workspacebench.scorers.judging.prompts import Support
from workspacebench.scorers.metrics import figures, rates
from workspacebench.scorers.results import Result
from workspacebench.scorers.rubrics.precision import recall
from workspacebench.scorers.variety import mean_overlap, sketch


def results(*outcomes, family="multihop", **fields):
    return [
        Result(family=family, item=f"{fields}{index}", judge="j", outcome=each, **fields)
        for index, each in enumerate(outcomes)
    ]


@given(st.lists(st.booleans(), min_size=1, max_size=200))
def test_independent_items_get_wilsons_interval(passes):
    found = rate(Observation(index, passed) for index, passed in enumerate(passes))
    expected = binomtest(sum(passes), len(passes)).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-9)


def test_twins_that_agree_count_as_one():
    found = rate(Observation(pair, pair < 10) for pair in range(40) for _ in range(2))
    # Forty trials, less the allowance for a spread that is estimated: t with 39 degrees of freedom is 2.0227.
    expected = wilson(0.25, 39 * (1.96 / 2.0227) ** 2)
    assert (found.low, found.high) == pytest.approx((expected.low, expected.high), abs=1e-4)


def test_newcombes_worked_example():
    """56/70 against 48/80, in Statistics in Medicine 17 (1998), 873-890."""
    found = difference(wilson(56 / 70, 70), wilson(48 / 80, 80))
    assert (found.low, found.high) == pytest.approx((0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize("truth", [0.1, 0.5])
def test_intervals_cover_the_truth_when_twins_are_correlated(truth):
    rng, covered = random.Random(0), 0
    for _ in range(600):
        chances = [rng.betavariate(truth, 1 - truth) for _ in range(50)]
        found = rate(Observation(pair, rng.random() < chance) for pair, chance in enumerate(chances) for _ in range(2))
        covered += found.low <= truth <= found.high
    assert 0.92 <= covered / 600 <= 0.98


def one_pick(rng, right, options, **fields):
    passed = rng.random() < right
    return Result(outcome="pass" if passed else "fail", null=(not passed) / (options - 1), judge="j", **fields)


def pick_of_five(rng, right, n):
    return [one_pick(rng, right, 5, family="user_modeling", item=str(index)) for index in range(n)]


def brew(rng, right, n):
    """One colour of three leads, as in a pick, but in a third of the items none does."""
    found = [one_pick(rng, right, 3, family="brew_intermediates", item=str(index)) for index in range(n)]
    return [each if rng.random() < 2 / 3 else each.model_copy(update={"outcome": "fail", "null": 0}) for each in found]


def conjunctive(rng, right, clusters):
    """A reader that knows one story of a cluster tends to know the others."""
    chances = [rng.betavariate(2 * right, 2 * (1 - right)) for _ in range(clusters)]
    return [
        one_pick(rng, chance, 10, family="conjunctive_association", item=f"{at}-{index}", related=str(at))
        for at, chance in enumerate(chances)
        for index in range(100 // clusters)
    ]


COVERAGE_CASES = [
    *((pick_of_five, right, n, right, right - (1 - right) / 4) for right in (0.2, 0.6) for n in (20, 100)),
    *((brew, right, 100, right * 2 / 3, (right - (1 - right) / 2) * 2 / 3) for right in (1 / 3, 0.7)),
    *((conjunctive, right, count, right, right - (1 - right) / 9) for right in (0.15, 0.5) for count in (10, 25)),
]


@pytest.mark.parametrize(("draw", "right", "size", "score", "net"), COVERAGE_CASES)
def test_a_familys_intervals_cover_the_truth_93_times_in_100(draw, right, size, score, net):
    rng = random.Random(0)
    found = [rates(FAMILIES["brew_intermediates"], draw(rng, right, size)) for _ in range(600)]
    assert sum(each.ci[0] <= score <= each.ci[1] for each in found) >= 0.93 * 600
    assert 0.93 * 600 <= sum(each.net_ci[0] <= net <= each.net_ci[1] for each in found) <= 0.99 * 600


def test_holms_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def passes(flags):
    return [Term(1, [Observation(item, flag) for item, flag in enumerate(flags)])]


@pytest.mark.parametrize(("only_first", "only_second"), [(8, 0), (12, 4), (5, 5)])
def test_on_passes_and_fails_the_swap_test_is_mcnemars_exact_one(only_first, only_second):
    first, second = zip(*[(1, 0)] * only_first, *[(0, 1)] * only_second, *[(1, 1), (0, 0)] * 9, strict=True)
    expected = binomtest(only_first, only_first + only_second).pvalue
    assert swap_test([(passes(first), passes(second))]) == pytest.approx(expected, abs=0.01)


def test_two_readers_that_are_alike_seldom_differ_on_any_of_27_families(monkeypatch):
    monkeypatch.setattr("workspacebench.reporting.significance._SWAPS", 1_999)
    rng, alarms, uncorrected = random.Random(0), 0, 0
    for _ in range(60):
        sides = [[passes([rng.random() < 0.4 for _ in range(60)]) for _ in range(2)] for _ in range(27)]
        p_values = [swap_test([pair]) for pair in sides]
        alarms += min(holm(p_values)) <= 0.05
        uncorrected += min(p_values) <= 0.05
    assert alarms <= 5 and uncorrected >= 25


@given(st.integers(50, 400), st.integers(2, 9))
def test_sketches_of_the_same_words_overlap_wholly_and_of_other_words_hardly(count, copies):
    words = range(count)
    assert mean_overlap([sketch(f"w{word}" for word in words)] * copies) == 1
    assert mean_overlap([sketch(f"{copy}w{word}" for word in words) for copy in range(copies)]) < 0.15


@given(st.integers(1, 30), st.data())
def test_the_chance_of_a_hit_is_hypergeometric(pool, data):
    hits, draws = data.draw(st.integers(0, pool)), data.draw(st.integers(1, pool))
    assert chance_of_a_hit(hits, pool, draws) == pytest.approx(1 - hypergeom.pmf(0, pool, hits, draws))


def test_recall_at_ten_equals_the_mean_over_every_subset():
    rng = random.Random(0)
    grades = [[rng.choice([0, 0, 0, 0, 0, 0, 0.5, 1]) for _ in range(4)] for _ in range(13)]
    supports = [
        Support(
            concept=1,
            full=[at for at, grade in enumerate(row, 1) if grade == 1],
            partial=[at for at, grade in enumerate(row, 1) if grade == 0.5],
        )
        for row in grades
    ]
    subsets = list(itertools.combinations(grades, 10))
    expected = sum(max(column) for subset in subsets for column in zip(*subset, strict=True)) / len(subsets) / 4
    assert recall(supports, 4) == pytest.approx(expected)


def test_undecided_items_stay_in_the_denominator_and_gated_out_ones_do_not():
    found = figures(FAMILIES["multihop"], results("pass", *["undecided"] * 8, "fail", "gated_out"))
    assert (found.score, found.upper_bound, found.n, found.gated_out, found.undecided) == (0.1, 0.9, 10, 1, 8)
    assert found.coverage == pytest.approx(0.2)
    assert found.null is None


@pytest.mark.parametrize("outcome", ["undecided", "gated_out"])
def test_with_nothing_decided_there_is_no_score(outcome):
    found = figures(FAMILIES["multihop"], results(outcome, outcome))
    assert (found.score, found.ci, found.net) == (None, None, None)


def test_buggy_code_is_net_of_clean_programs():
    clean = results("fail", control=True, null=1.0) + results("pass", "pass", "pass", control=True, null=0.0)
    found = figures(FAMILIES["buggy_code"], results("pass", "pass", "pass", "fail") + clean)
    assert (found.score, found.null, found.null_n, found.n, found.controls) == (0.5, 0.25, 4, 8, 4)


def test_the_contrast_uses_pairs_that_are_both_decided():
    pairs = {"a": ("pass", "fail"), "b": ("pass", "pass"), "c": ("pass", "undecided")}
    found = [
        result
        for twin, both in pairs.items()
        for kind, outcome in zip(("think", "dont_think"), both, strict=True)
        for result in results(outcome, kind=kind, twin=twin)
    ]
    assert figures(FAMILIES["directed_modulation"], found).extras == {"think_minus_dont_think": 0.5}
