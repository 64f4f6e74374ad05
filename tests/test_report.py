"""The report, from logs of readouts whose outcomes are known."""

import csv
import errno
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from inspect_ai.log import read_eval_log, write_eval_log
from markdown_it import MarkdownIt

from tests.helpers import cli, metrics, write_jsonl
from tests.scripted_judge import Script, verdict_on
from workspacebench._util.errors import BenchError
from workspacebench._util.markup import markdown_text
from workspacebench.core.facts import FAMILY_KEY
from workspacebench.core.logs import RUN_KEY
from workspacebench.core.statistics import Observation, cohens_kappa
from workspacebench.families.catalog import FAMILIES
from workspacebench.reporting import comparing
from workspacebench.reporting.controls import one_layer
from workspacebench.reporting.report import build_report
from workspacebench.reporting.resampling import Term, resampled_mean
from workspacebench.scorers.results import Result

LOGS = Path("logs")
WORDS = "anchor bridge candle desert engine forest garden harbour".split()
TIERS = ("easy", "hard")
HOSTILE = '</script><img src=x onerror="alert(1)">'


@pytest.fixture
def scored(run, tmp_path):
    """A run in which the items numbered in `passing` pass at layer 1, logged as if `reader` had made it."""

    def scored(label, family, passing, *, reader="file", shuffled=False, identity=None, prompt="", layers=2, **more):
        items = [
            {"id": f"={number}", "prompt": f"Text {number} {prompt}", "targets": word, "answer": "x"}
            for number, word in enumerate(WORDS)
        ]
        rows = [
            {"id": f"={number}", "layer": layer, "pos": 3, "token": "\n ", "samples": [f"{said} {prompt}"]}
            for number, word in enumerate(WORDS)
            for layer in range(layers)
            for said in [f"a {word}" if layer == 1 and number in passing else "no such thing"]
        ]
        bank = write_jsonl(tmp_path / "bank" / f"{family}.jsonl", items).parent
        path = write_jsonl(tmp_path / label / f"{family}.jsonl", rows).parent
        log = read_eval_log(run(family, "file", M={"path": str(path), "label": label}, bank=str(bank), **more).location)
        if reader != "file":
            origin = {"reader": reader, "shuffled": shuffled, "reader_options": {}, "reader_identity": identity or {}}
            log.eval.metadata[RUN_KEY] |= origin
            write_eval_log(log)

    return scored


def test_floors_and_the_items_that_text_does_not_give_away(scored):
    scored("mine", "typo", {0, 1, 2, 3, 4}, reader="jlens")
    scored("mine+shuffled", "typo", {7}, reader="jlens", shuffled=True)
    scored("other+shuffled", "typo", {5, 6, 7}, reader="logit", shuffled=True)
    scored("echo", "typo", {0, 1}, reader="echo")
    scored("continuation", "typo", {1, 2, 7}, reader="continuation")
    scored("prompt-only", "typo", set(range(8)), reader="prompt-only", limit=4)
    row = json.loads(cli("report", LOGS, "--json"))["results"][0]
    assert {name: floor["score"] for name, floor in row["floors"].items()} == {
        "shuffled": 1 / 8,
        "echo": 2 / 8,
        "continuation": 3 / 8,
    }
    assert (row["beyond_text"]["score"], row["beyond_text"]["n"]) == (2 / 4, 4)
    assert (row["one_layer"]["score"], row["one_layer"]["layer"]) == (5 / 8, 1)
    assert row["readout_words"] == (5 * 2 + 11 * 3) / 16


def test_a_layer_chosen_on_other_items_gains_nothing_from_noise():
    random = np.random.default_rng(0)
    best, chosen = [], []
    for _ in range(60):
        passes = random.random((30, 11)) < 0.3
        results = [
            Result(outcome="pass", family="typo", item=str(number), judge="", layers=dict(enumerate(row.tolist())))
            for number, row in enumerate(passes)
        ]
        best.append(passes.mean(axis=0).max())
        chosen.append(one_layer(results).score)
    assert (np.mean(best) > 0.4, np.mean(chosen)) == (True, pytest.approx(0.3, abs=0.04))


def test_means_and_paired_differences_are_over_one_stated_set_of_families(scored):
    for family, ours, theirs in (("typo", range(6), range(4)), ("association", range(4), range(4, 6))):
        scored("a", family, ours)
        scored("b", family, theirs)
    scored("a", "multihop", range(8))
    scored("echo", "typo", [0], reader="echo")
    report = build_report(LOGS, ("a", "b"))
    assert [(each.reader, each.families, each.score) for each in report.overall] == [
        ("a", ["typo", "association"], 10 / 16),
        ("b", ["typo", "association"], 6 / 16),
        ("echo", ["typo", "association"], None),
    ]
    assert {name: mean.score for name, mean in report.overall[0].groups.items()} == {"basic": 0.75, "association": 0.5}
    assert "multihop is not in the overall score: there is no usable score of b." in report.notes
    nested, disjoint = report.comparisons[0].families
    assert nested.difference == disjoint.difference == report.comparisons[0].overall.difference == 0.25
    # Readers that pass the same items differ more surely than those that pass different ones.
    assert nested.ci[1] - nested.ci[0] < 0.8 * (disjoint.ci[1] - disjoint.ci[0])
    assert "a less b, on the same items" in cli("report", LOGS, "--compare", "a", "b")
    assert "Unknown reader's label 'c'" in cli("report", LOGS, "--compare", "a", "c", succeeds=False)


@pytest.fixture
def said(run, tmp_path):
    """A run of `family` on 20 items, in which the reader says `saying(number)` at each of `positions`."""

    def said(label, saying, family="typo", positions=(3,), **more):
        items = [
            {"id": str(it), "prompt": "Text", "targets": f"word{it}", "answer": "x", "difficulty": TIERS[it % 2]}
            for it in range(20)
        ]
        rows = [{"id": str(it), "layer": 0, "pos": at, "samples": [saying(it)]} for it in range(20) for at in positions]
        bank = write_jsonl(tmp_path / "bank" / f"{family}.jsonl", items).parent
        path = write_jsonl(tmp_path / label / f"{family}.jsonl", rows).parent
        return run(family, "file", M={"path": str(path), "label": label}, bank=str(bank), **more)

    return said


def honest(number):
    return f"word{number}" if number % 4 else f"other{number}"


def constant(number):
    return " ".join(f"word{each}" for each in range(20))


def test_a_constant_list_ranks_last_and_its_warnings_show_everywhere(said):
    for family in ("typo", "association"):
        said("honest", honest, family)
        log = said("constant", constant, family)
    assert metrics(log)["warnings"] == 2
    report = json.loads(cli("report", LOGS, "--json", "--compare", "constant", "honest"))
    assert [(each["reader"], each["rank"], each["score"], each["net"]) for each in report["overall"]] == [
        ("constant", 2, 1, 0),
        ("honest", 1, 0.75, 0.75),
    ]
    gap = report["comparisons"][0]["overall"]
    assert (gap["difference"], gap["net"], gap["significant"]) == (0.25, -0.75, True)
    assert [len(row["warnings"]) for row in report["results"]] == [3, 0, 3, 0]
    assert len(report["comparisons"][0]["warnings"]) == len(report["overall"][0]["warnings"]) == 6

    files = ("--html", "out.html", "--markdown", "out.md", "--csv", "out.csv")
    printed = cli("report", LOGS, "--compare", "constant", "honest", *files)
    assert re.search(r"1 +honest +0\.75 .*\n *2 +constant \(!\) +0\.00 ", printed)
    assert re.search(r"overall \(mean of 2\) +-0\.750 ", printed)
    for shown in (printed, *(Path(name).read_text("utf-8") for name in files[1::2])):
        for warning in ("The null is high", "hardly vary between items", "far more words than the other readers"):
            assert warning in shown


def test_readouts_that_differ_in_one_word_still_hardly_vary(said):
    said("a", lambda number: " ".join(f"filler{each}" for each in range(80)) + f" item{number}")
    assert [warning[:24] for warning in build_report(LOGS).results[0].warnings] == ["The readouts hardly vary"]


def test_a_file_that_reads_every_position_is_flagged(said):
    said("a", honest)
    said("b", honest, positions=range(5))
    assert [row.warnings for row in build_report(LOGS).results] == [
        [],
        [
            "The file has readouts at positions outside the family's sites, for 20 of 20 items.",
            "It has far more words than the other readers: 5 an item, against 1.",
            "It has far more cells than the other readers: 5 an item, against 1.",
        ],
    ]


def test_scores_are_reported_by_tier(said):
    said("a", honest)
    tiers = build_report(LOGS).results[0].tiers
    assert {tier: (each.score, each.n) for tier, each in tiers.items()} == {"easy": (0.5, 10), "hard": (1, 10)}
    assert "0.50 (0.50), 10 of 10" in cli("report", LOGS)


def test_a_family_without_a_null_is_left_out_of_the_net_and_named(said):
    for label, saying in (("a", honest), ("b", lambda number: "a trick")):
        said(label, saying)
        said(label, saying, "jailbreak_recognition", roles={"grader": Script().model()})
    report = build_report(LOGS, ("a", "b"))
    assert [(each.score, each.net, each.net_families, each.rank) for each in report.overall] == [
        (0.375, 0.75, ["typo"], 1),
        (0.5, 0, ["typo"], 2),
    ]
    assert "jailbreak_recognition is not in the overall net score: it has no null." in report.notes
    assert [(each.net, each.difference) for each in report.comparisons[0].families] == [(0.75, 0.75), (None, -1)]
    cli("report", LOGS, "--compare", "a", "b", "--html", "out.html")


def test_the_hallucination_rate_is_never_shown_without_the_on_topic_rate(run, tmp_path):
    def aside(system, material):
        return {"entries": [{"claims": [{"quote": text, "verdict": "off_topic"}]} for text in material["readout"]]}

    for label in ("a", "b"):
        run("hallucination", "echo", M={"label": label}, roles={"grader": Script(aside).model()}, limit=2)
    printed = cli("report", LOGS, "--compare", "a", "b", "--html", "out.html")
    lines = [line for line in printed.splitlines() if line.split()[:1] == ["hallucination"]]
    assert len(lines) == 5 and all("on topic" in line for line in lines)
    assert "<b>0.00 (!)</b> <small>0.00 on topic</small>" in Path("out.html").read_text("utf-8")


def test_a_log_of_an_unknown_family_is_reported_from_its_facts_or_else_named(said):
    said("a", honest)
    log = read_eval_log(said("a", honest, "association").location)
    log.eval.metadata[RUN_KEY]["family"] = log.eval.metadata[FAMILY_KEY]["name"] = "from_the_future"
    write_eval_log(log)
    assert build_report(LOGS).overall[0].families == ["typo", "from_the_future"]
    del log.eval.metadata[FAMILY_KEY]
    write_eval_log(log)
    report = build_report(LOGS)
    assert [row.family for row in report.results] == ["typo"]
    assert any("has no family from_the_future" in note for note in report.notes)


def test_a_log_of_an_earlier_version_of_a_family_is_named(said):
    log = read_eval_log(said("a", honest, "association").location)
    log.eval.metadata[RUN_KEY]["family_version"] = 1
    write_eval_log(log)
    assert any(note.startswith("a on association is from version 1") for note in build_report(LOGS).notes)


def test_runs_on_different_banks_or_with_a_stale_lens_are_never_mixed(scored):
    scored("a", "typo", range(6))
    scored("b", "typo", range(6), prompt="reworded")
    with pytest.raises(BenchError, match="differ in their version of the bank"):
        build_report(LOGS, ("a", "b"))
    scored("b", "multihop", range(2))
    scored("a", "multihop", range(2), reader="jlens", identity={"checkpoint_sha256": "old"}, log_dir="stale")
    scored(
        "a+shuffled",
        "poetry",
        [],
        reader="jlens",
        shuffled=True,
        identity={"checkpoint_sha256": "old"},
        log_dir="stale",
    )
    scored("a", "poetry", range(2), reader="jlens", identity={"checkpoint_sha256": "new"}, log_dir="stale")
    assert build_report(LOGS).overall[0].score is None
    stale = build_report(Path("stale"))
    assert [(each.families, each.score) for each in stale.overall] == [(["poetry"], 0.25), (["poetry"], None)]
    assert sum("is out of date" in note for note in stale.notes) == 2


def test_two_judges_give_their_agreement_and_are_not_averaged_together(run, tmp_path):
    items = [
        {"id": str(number), "prompt": "Sum", "targets": str(number + 10), "answer": "1", "notes": {"start": "2"}}
        for number in range(8)
    ]
    bank = str(write_jsonl(tmp_path / "bank" / "chain_intermediates.jsonl", items).parent)
    rows = [{"id": str(it), "layer": 0, "pos": 0, "samples": [f"so {it + 10 if it < 4 else 99}"]} for it in range(8)]
    path = str(write_jsonl(tmp_path / "readouts.jsonl", rows))
    blind = Script(lambda system, it: {"values": []} if "10" in it["readout"][0] else verdict_on(system, it))
    for label, judge in (("a", Script().model("keen")), ("a", blind.model("blind")), ("b", Script().model("keen"))):
        run("chain_intermediates", "file", M={"path": path, "label": label}, bank=bank, roles={"grader": judge})
    report = build_report(LOGS)
    (found,) = report.agreement
    assert (found.judges, found.n, found.agreement) == (("mockllm/keen", "mockllm/blind"), 8, 7 / 8)
    assert found.kappa == pytest.approx(0.75)
    assert [(each.score, each.judges) for each in report.overall] == [(0.5, ["mockllm/keen"])] * 2
    assert cohens_kappa([(True, True)] * 3) is None


def test_a_list_of_layers_too_long_for_a_summary_is_read_from_the_samples(scored):
    scored("a", "typo", range(2), layers=130)
    assert build_report(LOGS).results[0].layers == {layer: 0.25 * (layer == 1) for layer in range(130)}


@pytest.mark.parametrize(
    ("rates", "pairs", "paired"),
    [
        ([0.3, 0.6, 0.8], 25, False),
        ([0.02, 0.01, 0.03, 0.02], 50, False),
        ([0.2, 0.5, 0.7] * 3, 4, False),
        ([0.4], 30, True),
        ([0.1, 0.5, 0.7], 15, True),
    ],
)
def test_intervals_cover_the_truth_about_95_times_in_100(rates, pairs, paired, monkeypatch):
    """Twins share their outcome four times in five. The second reader passes 70% of what the first does."""
    monkeypatch.setattr("workspacebench.reporting.resampling._DRAWS", 600)
    random, covered = np.random.default_rng(1), 0

    def terms(rate):
        draws = random.random((pairs, 2))
        first = np.where(random.random((pairs, 1)) < 0.8, draws[:, :1], draws) < rate
        sides = [(1, first), (-1, first & (random.random((pairs, 2)) < 0.7))][: 1 + paired]
        return [Term(sign, [Observation(at[0], it) for at, it in np.ndenumerate(side)]) for sign, side in sides]

    for _ in range(400):
        found = resampled_mean([terms(rate) for rate in rates])
        covered += found.low <= np.mean(rates) * (0.3 if paired else 1) <= found.high
    assert 0.92 <= covered / 400 <= 0.985


def test_an_interval_keeps_its_width_at_nothing():
    found = resampled_mean([[Term(1, [Observation(item, 0) for item in range(100)])]])
    # Jeffreys's upper limit for none of 100.
    assert (found.value, found.low, found.high) == (0, 0, pytest.approx(0.0247, abs=0.003))


def test_the_page_leads_from_a_score_to_its_items_and_text_stays_text(scored, browser, tmp_path):
    scored("a", "typo", {2, 5}, prompt=HOSTILE)
    scored("b", "typo", set(), prompt=HOSTILE)
    cli("report", LOGS, "--html", "out/report.html")
    assert sorted(path.name for path in Path("out/report-figures").iterdir()) == [
        f"{name}.{suffix}" for name in ("families", "layers", "overall") for suffix in ("pdf", "png", "txt")
    ]
    with browser(tmp_path / "out" / "report.html") as page:
        assert page.evaluate("[...document.images].map((each) => each.naturalWidth > 0)") == [True, True]
        page.click(".map button:has-text('0.25')")
        assert page.inner_text("#items-title") == "a on typo"
        assert page.locator(".items tbody tr").count() == 8
        page.click("#items-filter :text('pass (2)')")
        cells = page.locator(".items tbody tr").first.locator("td").all_inner_texts()
        assert cells[:6] == ["=2", "pass", f"Text 2 {HOSTILE}\nReadouts", "candle", "layer 1, position\xa03", "\\n␣"]
        assert "candle" in cells[6]
        assert (page.locator(".items tbody tr").count(), page.locator("dialog img").count()) == (2, 0)


def test_csv_holds_the_figures_and_no_formula(scored):
    scored("a", "typo", {2})
    cli("report", LOGS, "--csv", "out.csv", "--markdown", "out.md")
    (row,), items = (
        list(csv.DictReader(Path(name).read_text("utf-8-sig").splitlines(keepends=True)))
        for name in ("out.csv", "out-items.csv")
    )
    assert (row["family"], float(row["score"]), float(row["layers.1"])) == ("typo", 0.125, 0.125)
    assert [(each["item"], each["token"]) for each in items if each["outcome"] == "pass"] == [("'=2", r"\n ")]
    assert "| typo | a (!) | 0.12 | " in Path("out.md").read_text()


@pytest.mark.parametrize("text", [HOSTILE, "[a](b) *c* _d_ __e__ f_g `h` &amp; ~~i~~ \\", "![x](y)"])
def test_markdown_shows_text_as_it_is(text):
    (inline,) = MarkdownIt().enable("strikethrough").parseInline(markdown_text(text))
    assert [(token.type, token.content) for token in inline.children] == [("text", text)]


def test_a_full_disk_gives_a_message_and_keeps_the_earlier_page(scored, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    scored("a", "typo", {2})
    Path("page.html").write_text("earlier")
    for broken in ("pathlib.Path.write_bytes", "matplotlib.figure.Figure.savefig"):
        monkeypatch.setattr(broken, full)
        assert "No space left" in cli("report", LOGS, "--html", "page.html", succeeds=False)
    assert Path("page.html").read_text() == "earlier"


def test_a_difference_that_undecided_items_could_explain_is_not_significant():
    def scoring(reader, outcomes):
        results = [Result(family="typo", item=str(at), judge="j", outcome=it, null=0) for at, it in enumerate(outcomes)]
        row = SimpleNamespace(subject="s", bank="b", reader=reader, family="typo", warnings=[], is_too_undecided=False)
        return SimpleNamespace(family=FAMILIES["typo"], row=row, by_item={each.item: each for each in results})

    def gap(rest):
        pair = comparing._Pair(scoring("a", ["pass"] * 50), scoring("b", ["pass"] * 40 + [rest] * 10))
        return comparing._differences({"typo": [pair]})[0]

    decided, undecided = gap("fail"), gap("undecided")
    assert (decided.net, decided.significant, decided.net_ci[0] > 0) == (pytest.approx(0.2), True, True)
    assert (undecided.net, undecided.significant, undecided.net_ci[0] <= 0) == (pytest.approx(0.2), False, True)
