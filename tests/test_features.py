"""A planted feature passes each measurement, and noise with many features fails it."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import mannwhitneyu

from tests.helpers import cli, metrics
from tests.test_jlens import published_layout
from workspacebench import register_reader
from workspacebench._util.errors import BenchError
from workspacebench.core.measurements import Figure, Measurement
from workspacebench.features import measures, texts
from workspacebench.features.bench import Bench
from workspacebench.features.bridge_swap import Hop, measure_swaps
from workspacebench.features.separation import Problem, auroc
from workspacebench.features.uncertainty import choosing_half
from workspacebench.readers.catalog import open_reader
from workspacebench.reporting.features import failure_patterns
from workspacebench.reporting.report import build_report

MANY = 5_000
planted_or_not = pytest.mark.parametrize("planted", [True, False])


@pytest.fixture(autouse=True)
def fewer_draws(monkeypatch):
    monkeypatch.setattr("workspacebench.features.uncertainty._RESAMPLES", 100)
    monkeypatch.setattr("workspacebench.features.uncertainty._SHUFFLES", 7)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def problem(random, planted, classes=2, rows=200):
    """Each neuron holds a little of the class, and one planted feature a lot."""
    labels, features = np.arange(rows) % classes, random.normal(size=(rows, MANY))
    features[np.arange(rows), labels + 7] += 4 * planted
    return Problem("test", features, random.normal(size=(rows, 60)) + 0.5 * (labels[:, None] == 1), labels, 0)


def test_auroc_is_scipys_with_ties_and_the_halves_keep_groups_together(random):
    scores, positive = random.integers(0, 4, size=(30, 5)), np.arange(30) < 12
    assert auroc(scores, positive) == pytest.approx(mannwhitneyu(scores[positive], scores[~positive]).statistic / 216)
    chosen = choosing_half(np.arange(40) // 20, 0, groups=np.arange(40) // 2)
    assert ((chosen[::2] == chosen[1::2]).all(), chosen[:20].sum(), chosen[20:].sum()) == (True, 10, 10)


@planted_or_not
def test_concept_detection(random, planted):
    found = measures.concept_detection(
        problem(random, planted, 5), np.eye(5) * planted + random.normal(size=(5, 5)) / 9
    )
    assert found.passes == found.figures["feature_auroc"].passes == planted
    assert found.figures["feature_auroc"].null == pytest.approx(0.5, abs=0.06)


@planted_or_not
def test_failure_prediction_is_not_fooled_by_the_best_of_many(random, planted):
    given = problem(random, planted)
    assert auroc(given.features[given.choosing], given.classes[given.choosing] == 1).max() > 0.68
    found = measures.failure_prediction(given)
    assert (found.passes, found.n) == (planted, 100)
    assert found.figures["feature_auroc"].value == pytest.approx(1 if planted else 0.5, abs=0.12)


@planted_or_not
def test_causal_localization(random, planted):
    found = measures.causal_localization([problem(random, planted)])
    score, feature, neuron, supervised = (figure.value for figure in found.figures.values())
    assert (found.passes, score) == (planted, pytest.approx((feature - neuron) / (supervised - neuron)))


@pytest.mark.parametrize(("content", "layout", "passes"), [(3, 0, True), (0, 3, False), (0, 0, False)])
def test_format_control(random, content, layout, passes):
    features, is_test = random.normal(size=(80, 2, MANY)), np.arange(80) < 40
    features[is_test, :, :20] += content
    features[:, 1, :20] += layout
    found = measures.format_control(features, is_test, 0)
    assert found.passes == passes
    assert (found.figures["confounded_share"].value > 0.9) == bool(layout)


@planted_or_not
def test_contrastive_selectivity(random, planted):
    features, dimensions = random.normal(size=(256, 2, MANY)), np.arange(256) % 8
    features[np.arange(256), 1, dimensions] -= 4 * planted
    found = measures.contrastive_selectivity(features, dimensions, texts.DIMENSIONS, 0)
    assert found.passes == planted
    assert found.figures["contrastive_score"].value == pytest.approx(4 * planted, abs=0.6)


@planted_or_not
def test_dictionary_quality(random, planted):
    vectors = random.normal(size=(600, 30))
    rebuilt = vectors * planted + 0.2 * random.normal(size=vectors.shape)
    arrays = (vectors, rebuilt, np.full((600, 2), 12), np.arange(600) // 10, np.eye(30))
    found = measures.dictionary_quality(*arrays, [problem(random, planted)])
    expected = 0.04 if planted else 1.04
    assert found.passes == planted
    assert [
        found.figures[name].value for name in ("explained_variance", "mean_squared_error", "l0", "mean_cosine")
    ] == (pytest.approx([1 - expected, expected, 12, 0], abs=0.03))


def test_a_class_that_is_too_small_is_refused(random):
    with pytest.raises(BenchError, match="have 97, 3 members"):
        Problem("test", np.zeros((100, 2)), np.zeros((100, 2)), (np.arange(100) < 3).astype(int), 0)


@pytest.mark.parametrize("architecture", ["qwen3.5", "gpt2"])
def test_a_token_direction_is_the_heads_row_times_the_gain_carried_back(subject_of, tmp_path, architecture):
    subject = subject_of(architecture)
    matrices = published_layout(tmp_path / "lens.pt")
    reader = open_reader("jlens", subject, {"checkpoint": tmp_path / "lens.pt"})
    gain = subject.unembedding.norm.weight + (architecture == "qwen3.5")
    expected = (subject.model.get_output_embeddings().weight[[5, 9]] * gain) @ matrices[2]
    assert torch.allclose(reader.direction([5, 9], 2), expected, atol=1e-3)


@planted_or_not
def test_bridge_swap_moves_the_answer_only_along_a_direction_that_is_used(subject_of, planted):
    """At the last layer, a token's own direction is used for certain."""
    subject = subject_of("llama")
    reader = open_reader("logit", subject, {})
    if not planted:
        noise = torch.randn(3_000, subject.width, generator=torch.Generator().manual_seed(0))
        reader.direction = lambda features, layer: noise[features]
    bench = Bench(subject, "logit", reader, [3], 0)
    prompts = [[10 + each, 50 + each, 90 + each] for each in range(24)]
    answers = bench.predictions(prompts).argmax(dim=1).tolist()
    hops = [
        Hop(ids, it, it, 300 + at, 300 + at, 400 + at)
        for at, (ids, it) in enumerate(zip(prompts, answers, strict=True))
    ]
    found = measure_swaps(bench, hops)
    assert found.passes == planted
    assert (
        (found.figures["answers_swapped"].value > 0.25) == (found.figures["removal_over_random"].value > 1) == planted
    )


@register_reader("neurons")
class Neurons:
    layers = (1,)

    def __init__(self, subject):
        self._width = subject.width

    def read(self, vectors, layers):
        raise NotImplementedError

    def encode(self, vectors, layer):
        return vectors

    def direction(self, features, layer):
        return torch.eye(self._width)[features]

    def decode(self, features, layer):
        return features


def test_a_plug_ins_tasks_reach_the_report_and_stay_out_of_the_overall_score(run, monkeypatch):
    monkeypatch.setattr("workspacebench.features.texts.ANSWERED_BANKS", ("basic_readout",))
    monkeypatch.setattr("workspacebench.features.experiments.answers_at_once", lambda text, forms: len(forms[0]) % 2)
    names = [
        "concept_detection",
        "failure_prediction",
        "format_control",
        "contrastive_selectivity",
        "dictionary_quality",
    ]
    logs = {name: run(name, "neurons") for name in names}
    assert [metrics(logs["dictionary_quality"])[name] for name in ("explained_variance", "l0", "passes")] == [1, 64, 0]
    failure = metrics(logs["failure_prediction"])
    assert failure["feature_auroc"] == failure["neuron_auroc"]
    report = build_report(Path("logs"))
    assert (list(report.features[0].tasks), report.overall, report.results) == (names, [], [])
    assert "fail: explained_variance 1.00" in cli("report", "logs", "--html", "a.html", "--csv", "a.csv")
    assert "explained_variance 1.00" in Path("a.html").read_text()


@pytest.mark.parametrize(
    ("name", "reader", "message"),
    [
        ("format_control", "patchscopes", "exposes no features"),
        ("dictionary_quality", "logit", "has no decoder"),
        ("bridge_swap", "neurons", "no features that are named by words"),
    ],
)
def test_a_reader_without_what_a_task_needs_is_refused(run, name, reader, message):
    with pytest.raises(BenchError, match=message):
        run(name, reader)


def test_failure_patterns():
    def result(name, value):
        return Measurement(figures={name: Figure(value=value, ci=(value, value), null=0).needing(above=0.1)}, n=1)

    good = {"causal_localization": result("normalized_score", 1)}
    good |= dict.fromkeys(
        ("dictionary_quality", "concept_detection", "failure_prediction", "format_control"), result("x", 1)
    )
    expected = {
        "concept_detection": ["arbitrary"],
        "causal_localization": ["does not localize", "no better than single neurons"],
        "format_control": ["layout"],
        "failure_prediction": ["when the subject will fail"],
    }
    assert not list(failure_patterns(good))
    for name, phrases in expected.items():
        found = list(failure_patterns(good | {name: result("normalized_score", 0.05)}))
        assert all(phrase in pattern for phrase, pattern in zip(phrases, found, strict=True))
