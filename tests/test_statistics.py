import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, hypergeom

from workspacebench.reporting.statistics import Observation, chance_of_a_hit, difference, rate, wilson
from workspacebench.scorers.judging.prompts import Support
from workspacebench.scorers.metrics import figures
from workspacebench.scorers.results import Result
from workspacebench.scorers.rubrics.precision import recall
from workspacebench.tasks.families import FAMILIES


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
    assert (found.low, found.high) == pytest.approx(tuple(binomtest(10, 40).proportion_ci(method="wilson")))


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
