"""Families that users declare, and samples that they edit."""

import json
from pathlib import Path

import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem
from inspect_ai.solver import chain, system_message

import workspacebench as wb
from tests.helpers import cli, metrics, outcomes, write_jsonl
from tests.scripted_judge import Script
from workspacebench.core.logs import stored_case, stored_reading

COLOURS = {"grass": "green", "snow": "white", "coal": "black", "blood": "red", "sky": "blue", "lemon": "yellow"}
ITEMS = [{"id": thing, "prompt": f"The {thing} is", "targets": colour} for thing, colour in COLOURS.items()]
FAMILY_FILE = f"""
import workspacebench as wb
mine = wb.Family("colours", {ITEMS}, rubric=wb.rubric(lambda texts, forms: texts[0][:LENGTH] == forms[0][:LENGTH]))
"""


def saying(text):
    def says(vectors, layers):
        return [wb.TextReadout([text])] * len(layers)

    return says


def row_of(family, text, subject, **more):
    (row,) = wb.evaluate(saying(text), family, subject=subject, gate=False, **more).to_pandas().to_dict("records")
    return row


def test_a_reader_that_always_says_one_colour_nets_nothing_under_each_kind_of_rubric(qwen):
    rubrics = {
        "matched": None,
        "coded": wb.rubric(lambda texts, forms: forms[0] in texts),
        "asked": wb.rubric("Which colour?"),
    }
    for name, rubric in rubrics.items():
        row = row_of(wb.Family(name, ITEMS, rubric=rubric), "red", qwen, judge="lexical")
        assert (row["score"], row["group"], row["bank"]) == (pytest.approx(1 / 6), "own", "own")
        assert row["null"] == pytest.approx(1 / 6, abs=0.05 if name == "asked" else 1e-9)


def test_a_question_goes_to_the_grader(qwen):
    family = wb.Family("asked", [wb.Item(**each) for each in ITEMS], rubric=wb.rubric("Which colour?"))
    row = row_of(family, "concept: red;", qwen, model_roles={"grader": Script().model()})
    assert (row["score"], row["judge_calls"]) == (pytest.approx(1 / 6), 6)


def test_the_report_needs_no_code_and_an_edited_rubric_is_scored_again(qwen):
    scores = []
    for length in (2, 3):
        Path("family.py").write_text(FAMILY_FILE.replace("LENGTH", str(length)))
        scores.append(row_of("family.py@mine", "bla", qwen)["score"])
    assert scores == pytest.approx([2 / 6, 1 / 6])
    wb.evaluate(saying("bla"), "typo", subject=qwen, items=2, gate=False)
    Path("family.py").unlink()
    report = json.loads(cli("report", "logs", "--json", "--html", "page.html").split("\nWrote")[0])
    assert [(row["family"], row["bank"], row["score"]) for row in report["results"]] == [
        ("typo", "builtin", 0),
        ("colours", "own", scores[1]),
    ]
    assert [each["families"] for each in report["overall"]] == [["typo"], ["colours"]]


def test_scoring_again_takes_the_family_or_says_that_it_needs_it(qwen):
    from workspacebench.tasks.scorer import rubric

    Path("family.py").write_text(FAMILY_FILE.replace("LENGTH", "2"))
    (log,) = inspect_ai.eval(wb.make_task(wb.Family("colours", ITEMS), saying("bla"), qwen, gate=False))
    rescored = inspect_ai.score(log, rubric(family="family.py@mine"), action="overwrite")
    assert (metrics(log)["score"], metrics(rescored)["score"]) == (0, pytest.approx(2 / 6))
    with pytest.raises(wb.BenchError, match=r"-S family=path/to/file\.py@NAME"):
        inspect_ai.score(log, rubric(**log.eval.scorers[0].options), action="overwrite")


def test_the_gate_runs_on_a_family_from_a_file(qwen):
    Path("items.csv").write_text(
        "ID;Prompt;Targets;Answer\r\nleak;The red car is;red;\r\n"
        "hard;The sky is;blue;blue\r\nfree;The snow is;white;\r\n",
        "utf-8-sig",
    )
    items = wb.evaluate(saying("white"), wb.Family("mine", "items.csv"), subject=qwen).items()
    assert dict(zip(items["item"], items.outcome, strict=True)) == {
        "leak": "gated_out",
        "hard": "gated_out",
        "free": "pass",
    }


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: wb.Family("multihop", ITEMS), "is a built-in task"),
        (lambda: wb.Family("../up", ITEMS), "cannot name a family"),
        (lambda: wb.Family("mine", []), "holds no items"),
        (lambda: wb.Family("mine", "absent.csv"), "is not a file"),
        (lambda: wb.Family("mine", ITEMS * 2), "item 7: the id 'grass' is used twice"),
        (lambda: wb.Family("mine", [{"id": "a", "prompt": "b"}]), "item 1: `targets` is missing"),
        (lambda: wb.Family("mine", ITEMS, site="last"), "Bad site"),
        (lambda: wb.Family("mine", ITEMS, rubric=len), "Wrap it in workspacebench.rubric"),
        (lambda: wb.rubric(lambda text: True), r"function of \(texts, forms\)"),
        (
            lambda: wb.make_task(wb.Family("mine", ITEMS[:1], rubric=wb.rubric("Which?")), "echo", bank="builtin"),
            "no wrong option",
        ),
    ],
)
def test_a_mistaken_family_is_named(mistake, message):
    with pytest.raises(wb.BenchError, match=message):
        mistake()


def test_edited_and_added_samples_are_what_is_read_and_scored(qwen):
    task = wb.make_task(wb.Family("colours", ITEMS), saying("pink"), qwen, gate=False, layers=1)
    grass, snow, coal, *_ = task.dataset
    grass.input, snow.target = "The lawn was", ["pink"]
    coal.input = [ChatMessageSystem(content="Be brief."), *[inspect_ai.model.ChatMessageUser(content="Coal?")]]
    added = Sample("The pig is", id="pig", target="pink")
    (log,) = inspect_ai.eval(
        inspect_ai.task_with(task, dataset=[grass, snow, coal, added, task.dataset[3]]), log_dir="logs"
    )
    items = {sample.id: stored_case(sample.store).item for sample in log.samples}
    assert outcomes(log) == {"grass": "fail", "snow": "pass", "coal": "fail", "pig": "pass", "blood": "fail"}
    assert (items["coal"].render, items["coal"].system) == ("chat", "Be brief.")
    assert [stored_reading(each.store).cells[0].token for each in log.samples if each.id == "grass"] == [" was"]
    assert "4 of 5 samples were edited" in wb.load_results("logs").to_pandas().warnings[0]


def test_a_solver_before_ours_takes_effect_and_its_run_is_not_set_beside_the_banks(qwen):
    for label, before in (("plain", []), ("told", [system_message("Think of colours.")])):
        task = wb.make_task("typo", "logit", qwen, items=2, gate=False, model_args={"label": label})
        (log,) = inspect_ai.eval(inspect_ai.task_with(task, solver=chain(*before, task.solver)), log_dir="logs")
    assert {stored_case(sample.store).item.system for sample in log.samples} == {"Think of colours."}
    with pytest.raises(wb.BenchError, match="differ in their edits of samples"):
        wb.load_results("logs").compare("plain", "told")


def test_readouts_from_a_file_refuse_an_edited_sample():
    write_jsonl(Path("colours.jsonl"), [{"id": thing, "layer": 1, "pos": -1, "samples": ["red"]} for thing in COLOURS])
    task = wb.make_task(wb.Family("colours", ITEMS), "file", model_args={"path": "colours.jsonl"})
    assert metrics(inspect_ai.eval(task)[0])["score"] == pytest.approx(1 / 6)
    task.dataset[0].input = "Another"
    assert "but not edited" in inspect_ai.eval(task)[0].error.message


@pytest.mark.parametrize(
    ("field", "read"), [({"layers": [32]}, [2]), ({"reference_layers": 16}, [1]), ({"subject_layers": [0, -1]}, [0, 3])]
)
def test_an_item_names_layers_of_the_reference_or_of_the_subject(qwen, field, read):
    (log,) = inspect_ai.eval(wb.make_task(wb.Family("mine", [ITEMS[0] | field]), "logit", qwen, gate=False))
    assert [cell.layer for cell in stored_reading(log.samples[0].store).cells] == read


@pytest.mark.parametrize("gather", [list, iter])
def test_a_rubric_that_forgets_any_does_not_pass_every_item(tiny, gather):
    items = [{"id": city, "prompt": f"{city} is in", "targets": city[::-1]} for city in ("Osaka", "Lyon")]
    family = wb.Family("forgetful", items, rubric=wb.rubric(lambda texts, forms: gather([False])))
    with pytest.raises(wb.BenchError, match="Return True or False"):
        wb.evaluate("logit", family, subject=tiny("llama"), layers=1, gate=False)
