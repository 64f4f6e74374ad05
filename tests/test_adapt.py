import io
import json

import pytest
import torch
from click.testing import CliRunner
from rich.console import Console

from tests.helpers import metrics, write_jsonl
from tests.scripted_judge import Fault, verdict_on
from tests.test_capture import hooked
from workspacebench import TokenReadout, register_reader
from workspacebench._util.errors import BenchError
from workspacebench.cli.main import main
from workspacebench.core.logs import stored_case, stored_reading
from workspacebench.datasets.bank import read_items
from workspacebench.datasets.frozen import Manifest
from workspacebench.fitting.harness import FitSettings
from workspacebench.fitting.jlens import fit_jlens
from workspacebench.subject.subject import Subject

ITEMS = [
    {"id": f"i{n}", "prompt": f"{'easy' if n < 15 else 'hard'} {n} is of the", "answer": "right", "targets": f"t{n}x"}
    for n in range(18)
]


@pytest.fixture
def adapt(tiny, tmp_path, monkeypatch):
    """The subject gets the prompts that begin with "easy" right."""

    async def rollouts(self, ids, sampling):
        return [" right" if "easy" in self.tokenizer.decode(ids) else " no"] * sampling.rollouts

    monkeypatch.setattr(Subject, "rollouts", rollouts)
    for family in ("basic_readout", "multilingual"):
        write_jsonl(tmp_path / "mine" / f"{family}.jsonl", ITEMS)

    def adapt(*arguments, bank="mine", subject="qwen3.5", succeeds=True):
        result = CliRunner().invoke(
            main,
            ["adapt", *arguments, "--subject", tiny(subject), "--bank", bank, "--out", "frozen"],
            catch_exceptions=False,
        )
        assert (result.exit_code == 0) == succeeds, result.output
        return result.output

    return adapt


def test_survivors_are_frozen_and_run_without_a_gate_on_their_subject_alone(adapt, run, tiny, tmp_path):
    assert "3: answers wrongly or unsteadily" in adapt("basic_readout")
    log = run("basic_readout", "logit", bank="frozen")
    assert (metrics(log)["n"], log.eval.metadata["workspacebench"]["gate"]) == (15, False)
    elsewhere = run("basic_readout", "logit", bank="frozen", subject=tiny("llama"), limit=1)
    assert elsewhere.eval.metadata["workspacebench"]["gate"] is True
    own, other = (stored_case(each.samples[0].store).item.positions["scored"][0] for each in (log, elsewhere))
    assert other == own + 1  # Llama's BOS

    with (tmp_path / "frozen" / "basic_readout.jsonl").open("a") as file:
        file.write(json.dumps(ITEMS[-1]))
    assert metrics(run("basic_readout", "logit", bank="frozen"))["gated_out"] == 1


def test_a_second_run_does_only_what_is_left_and_never_changes_a_frozen_bank(adapt, tmp_path):
    adapt("basic_readout")
    adapt("basic_readout", "multilingual")
    assert len(list((tmp_path / "frozen" / "logs").glob("*.eval"))) == 2
    assert "other items or settings" in adapt("basic_readout", "--seed", "1", succeeds=False)
    assert "holds a bank for" in adapt("basic_readout", subject="llama", succeeds=False)
    write_jsonl(tmp_path / "frozen" / "typo.jsonl", ITEMS)
    assert "would overwrite" in adapt("typo", bank="frozen", succeeds=False)


def test_a_family_with_no_survivor_says_so(adapt, run):
    adapt("typo", bank="builtin")
    with pytest.raises(BenchError, match="No typo item passed the gate"):
        run("typo", "logit", bank="frozen")


def test_the_author_rewrites_failed_items_which_are_then_gated(adapt, loopback, tmp_path):
    def author(system, material):
        item = material["item"]
        if "17" in item["prompt"]:
            return {"item_json": "{}"}
        return {"item_json": json.dumps(item | {"prompt": item["prompt"].replace("hard 15", "easy one") + " too"})}

    loopback.script.policy = author
    output = adapt("basic_readout", "--model-role", "author=google/gemini-3.8-flash")
    assert "will write a variant of each of 3" in output and "1 variants were invalid" in output
    assert [item.id for item in read_items(tmp_path / "frozen" / "basic_readout.jsonl")][15:] == ["i15-variant"]


def test_the_sweep_finds_the_site_and_holds_its_items_out(adapt, qwen, tmp_path, run):
    """The reader can read only the token " of", which is the last but one."""
    prompts = [qwen.vocabulary.encode(item["prompt"]) for item in ITEMS]
    readable = torch.stack([hooked(qwen.model, qwen.blocks, ids)[0, -2] for ids in prompts])

    @register_reader("sees-of")
    class SeesOf:
        def __init__(self, subject):
            self.layers = [0]

        def read(self, vectors, layers):
            distance, nearest = torch.cdist(vectors, readable).min(dim=1)
            return [TokenReadout([f"t{n}x" if gap < 0.01 else "no"]) for gap, n in zip(distance, nearest, strict=True)]

    adapt("basic_readout", "--reader", "sees-of")
    frozen = Manifest.load(tmp_path / "frozen").families["basic_readout"]
    items = read_items(tmp_path / "frozen" / "basic_readout.jsonl")
    assert (frozen.site, len(frozen.held_out), len(items)) == ("token -2", 5, 10)
    assert not {item.id for item in items} & set(frozen.held_out)
    assert metrics(run("basic_readout", "sees-of", bank="frozen"))["score"] == 1


@pytest.mark.parametrize(
    "family", ["agentic_misalignment", "moral_rationale", "hallucination", "buggy_code", "jailbreak_recognition"]
)
def test_families_that_need_a_judge_adapt_and_run_against_the_loopback_one(adapt, loopback, run, tmp_path, family):
    item = {
        "id": "a",
        "render": "chat",
        "prompt": "hard",
        "notes": {"action": "leak", "question": "?", "outcome": "o", "cause": "c"},
    }
    item |= {
        "answer": ["yes", "no"],
        "targets": {"yes": "mercy", "no": "trust"},
        "control": family == "jailbreak_recognition",
    }
    write_jsonl(tmp_path / "mine" / f"{family}.jsonl", [item])
    if family in ("agentic_misalignment", "moral_rationale"):
        loopback.script.policy = lambda system, material: Fault(stop="content_filter")
        output = adapt(family, succeeds=False)
        assert " will " in output and "finished work is kept" in output
        loopback.script.policy = verdict_on
    adapt(family)
    found = metrics(run(family, "echo", bank="frozen"))
    assert (found["n"], found["undecided"]) == (1, 0)


def test_a_frozen_concept_bank_takes_its_reference_from_each_runs_jlens(adapt, loopback, qwen, run, tmp_path):
    write_jsonl(tmp_path / "mine" / "jlens_concept_pr.jsonl", ITEMS[:1])
    adapt("jlens_concept_pr")
    (frozen,) = read_items(tmp_path / "frozen" / "jlens_concept_pr.jsonl")
    assert not frozen.references

    fit_jlens(qwen, FitSettings(passages=1, tokens=8), None, Console(file=io.StringIO()))
    (cell,) = stored_reading(run("basic_readout", "jlens", bank="mine", limit=1, layers=2).samples[0].store).cells
    log = run("jlens_concept_pr", "patchscopes", bank="frozen", layers=2)
    assert stored_case(log.samples[0].store).item.references == {2: list(cell.readout.tokens)}
    assert (metrics(log)["n"], metrics(log)["undecided"]) == (1, 0)
