import json

import inspect_ai
import pytest

from tests.helpers import PUBLISHED, metrics, needs_published, outcomes, write_jsonl
from tests.scripted_judge import Script
from workspacebench._util.errors import BenchError
from workspacebench.core.items import Item
from workspacebench.core.readouts import Cell, TextReadout
from workspacebench.datasets.readout_files import ReadoutFile
from workspacebench.families.catalog import FAMILIES
from workspacebench.reporting.report import build_report
from workspacebench.scorers.strays import stray_positions

ITEMS = [
    {"id": name, "prompt": "It is", "answer": "x1", "targets": target} for name, target in (("a", "iron"), ("b", "三"))
]


def row(item="a", layer=0, **readout):
    return {"id": item, "layer": layer, "pos": -1, **(readout or {"tokens": [" iron"]})}


@pytest.fixture
def judge(run, tmp_path):
    bank = write_jsonl(tmp_path / "bank" / "multihop.jsonl", ITEMS).parent
    return lambda rows, **more: run(
        "multihop",
        "file",
        M={"path": str(write_jsonl(tmp_path / "r" / "multihop.jsonl", rows).parent)},
        bank=str(bank),
        **more,
    )


@pytest.mark.parametrize(
    ("stored", "read"),
    [
        (["Ġiron", "ä¸ī", "Ċ", "ä¸"], [" iron", "三", "\n", r"\xe4\xb8"]),
        ([" iron", "ä¸ī", " cafÃ©"], [" iron", "三", " café"]),
        ([" iron", "三", " café"], [" iron", "三", " café"]),
        ([" café", "é", " był"], [" café", "é", " był"]),
    ],
)
def test_tokens_are_decoded_exactly_once(tmp_path, stored, read):
    file = ReadoutFile(write_jsonl(tmp_path / "r.jsonl", [row(tokens=stored)]), is_decoded=False)
    assert list(file.cells("a")[0].readout.tokens) == read


def test_a_file_from_windows_and_a_unicode_line_separator_lose_nothing(tmp_path):
    lines = [json.dumps(row(layer=layer, samples=["one\u2028two"]), ensure_ascii=False) for layer in (0, 1)]
    (tmp_path / "r.jsonl").write_bytes(("\ufeff" + "\r\n\r\n".join(lines)).encode())
    assert [cell.readout.samples for cell in ReadoutFile(tmp_path / "r.jsonl", is_decoded=False).cells("a")] == [
        ("one\u2028two",)
    ] * 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"id": "a", "layer": 1', "not valid JSON"),
        ("[1]", "expected a JSON object"),
        ("[" * 5000, "not valid JSON"),
        (json.dumps(row()), "already has a row"),
        (json.dumps(row(layer=1, samples=["x"])), "mixes rows"),
        (json.dumps(row(layer=1, tokens="iron")), "`tokens`"),
        (json.dumps(row(layer=1, tokens=["a"], scores=[1, 2])), "same length"),
        (json.dumps(row(layer=1, tokens=["a"], samples=["b"])), "either `samples` or `tokens`"),
        ('{"id": "a", "pos": 0, "tokens": []}', "`layer`"),
    ],
)
def test_a_malformed_line_is_named_by_file_and_line(tmp_path, line, message):
    (tmp_path / "r.jsonl").write_text(f"{json.dumps(row())}\n\n{line}\n")
    with pytest.raises(BenchError, match=rf"r\.jsonl, line 3: .*{message}"):
        ReadoutFile(tmp_path / "r.jsonl", is_decoded=False)


def test_absent_items_and_cells_are_undecided(judge):
    assert outcomes(judge([row()])) == {"a": "pass", "b": "undecided"}
    assert outcomes(judge([row(), row(layer=1), row("b")])) == {"a": "pass", "b": "undecided"}
    assert outcomes(judge([row(), row(layer=1), row("b")], layers=0)) == {"a": "pass", "b": "fail"}


def test_readouts_of_another_bank_are_refused(judge):
    with pytest.raises(BenchError, match=r"No id in .*'zzz'.* -T bank="):
        judge([row("zzz")])


def test_eval_set_reuses_a_log_only_while_the_file_is_unchanged(tmp_path):
    bank = write_jsonl(tmp_path / "multihop.jsonl", ITEMS[:1])

    def sweep(token):
        path = write_jsonl(tmp_path / "readouts.jsonl", [row(tokens=[token])])
        arguments = {"model_args": {"path": str(path)}, "task_args": {"bank": str(bank)}, "log_dir_allow_dirty": True}
        _, logs = inspect_ai.eval_set(
            "workspacebench/multihop", str(tmp_path / "logs"), model="lens/any:file", **arguments
        )
        return logs[-1]

    first = sweep("tin")
    assert sweep("tin").eval.eval_id == first.eval.eval_id
    assert (metrics(first)["score"], metrics(sweep("iron"))["score"]) == (0, 1)
    report = build_report(tmp_path / "logs")
    assert [result.score for result in report.results] == [1]
    assert "is superseded by" in report.notes[0]


@needs_published
@pytest.mark.parametrize("reader", ["jlens", "oracle"])
def test_the_authors_real_readouts_are_scored(run, reader):
    log = run(
        "multi_concept_directed_modulation",
        "file",
        M={"path": str(PUBLISHED / "readouts" / reader)},
        bank=str(PUBLISHED),
        judge="lexical",
    )
    assert (metrics(log)["n"], metrics(log)["undecided"]) == (27, 0)
    assert sum(sample.scores["rubric"].metadata["cells"] for sample in log.samples) == 2160
    assert metrics(log)["score"] > metrics(log)["null"]


def test_the_precision_bank_is_judged_from_a_file_and_cannot_be_read(run, tmp_path):
    folder = tmp_path / "evals" / "jlens_concept_pr"
    write_jsonl(folder / "gen-jlens-pr-jlens" / "p1" / "L044.jsonl", [{"samples": ["Ġtea", "èĮ¶"]}])
    (folder / "manifest.json").write_text(
        json.dumps({"prompts": [{"label": "p1", "family": "pt", "eval_positions": [5]}]})
    )
    rows = [
        {"id": "p1", "layer": layer, "pos": 5, "samples": [text]} for layer, text in ((40, "cat"), (44, "茶 , cat"))
    ]
    roles, path = {"grader": Script().model()}, str(write_jsonl(tmp_path / "r.jsonl", rows))
    assert metrics(run("jlens_concept_pr", "file", M={"path": path}, bank=str(tmp_path), roles=roles))["score"] == 0.5
    with pytest.raises(BenchError, match=r"no input text.*bank=builtin"):
        run("jlens_concept_pr", "echo", bank=str(tmp_path), roles=roles)


def test_an_item_is_not_missing_at_another_items_layer(run, tmp_path):
    items = [
        {"id": kind, "kind": kind, "prompt": "x", "notes": {"outcome": "o", "cause": "c"}} for kind in ("python", "c")
    ]
    path = write_jsonl(tmp_path / "r.jsonl", [row("python", 60), row("c", 56)])
    bank = str(write_jsonl(tmp_path / "b.jsonl", items))
    log = run("buggy_code", "file", M={"path": str(path)}, bank=bank, roles={"grader": Script().model()})
    assert set(outcomes(log).values()) == {"fail"}


def test_a_partial_run_or_one_at_other_layers_does_not_replace_a_whole_one(judge, tmp_path):
    rows = [row(item, layer) for item in "ab" for layer in (0, 1)]
    for arguments in ({}, {"limit": 1}, {"layers": 1}):
        judge(rows, **arguments)
    found = build_report(tmp_path / "logs").results
    assert sorted((each.n, each.requested_layers or []) for each in found) == [(2, []), (2, [1])]


def test_a_favourite_is_not_scored_against_the_banks_placeholder(run, tmp_path):
    items = [
        {"id": "pick", "kind": "favourite", "render": "chat", "prompt": "Name a planet.", "targets": "Mars"},
        {"id": "fact", "prompt": "Thunder and", "answer": "lightning", "targets": "lightning"},
    ]
    bank = str(write_jsonl(tmp_path / "bank" / "basic_readout.jsonl", items).parent)
    rows = [{"id": name, "layer": 0, "pos": 0, "samples": ["Mars, lightning"]} for name in ("fact", "pick")]
    with pytest.raises(BenchError, match="such as 'pick', whose target is the subject's own favourite"):
        run("basic_readout", "file", M={"path": str(write_jsonl(tmp_path / "all.jsonl", rows))}, bank=bank)
    log = run("basic_readout", "file", M={"path": str(write_jsonl(tmp_path / "facts.jsonl", rows[:1]))}, bank=bank)
    assert outcomes(log) == {"fact": "pass", "pick": "gated_out"}


@pytest.mark.parametrize(
    ("family", "fields", "cells", "strays"),
    [
        ("typo", {}, [(7, " baloon")], 0),
        ("typo", {}, [(-1, "oon")], 0),
        ("typo", {}, [(-3, None)], 1),
        ("typo", {}, [(2, " red")], 1),
        ("typo", {}, [(5, None), (6, None), (7, None)], 2),
        ("poetry", {}, [(3, "\n"), (7, None)], 0),
        ("typo", {"positions": {"scored": [7]}}, [(6, None), (7, None)], 1),
        ("directed_modulation", {"render": "chat", "prefill": "It is wet."}, [(9, "ĠIt"), (10, " wet"), (11, ".")], 0),
        ("directed_modulation", {"render": "chat", "prefill": "It is wet."}, [(1, " red"), (10, " wet")], 1),
    ],
)
def test_positions_outside_the_sites_are_counted_without_a_tokenizer(family, fields, cells, strays):
    item = Item(id="a", prompt="a red baloon", **fields)
    read = [Cell(0, position, token, TextReadout([""])) for position, token in cells]
    assert stray_positions(item, FAMILIES[family].sites, read) == strays
