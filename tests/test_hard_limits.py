"""No judge is paid twice, for nothing, or past a cap, and each failure takes one sentence."""

import asyncio
import json
import resource
import shlex
import signal
import sqlite3
import threading
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from inspect_ai._cli.main import inspect

from tests.helpers import cli, write_jsonl
from tests.scripted_judge import Fault, verdict_on
from tests.small_sweep import CALLS, JUDGE, LOGS, TWO, assert_complete, repeats, slowly, started
from workspacebench._util.storage import memo
from workspacebench.datasets.sampling import sample_items
from workspacebench.families.banks import load_bank
from workspacebench.families.catalog import FAMILIES
from workspacebench.reporting.report import build_report
from workspacebench.scorers.judging.judge import Judge
from workspacebench.scorers.judging.prompts import LIST_VALUES, WRITE_ACCOUNT
from workspacebench.scorers.judging.roles import role_model

CLAUDE = "anthropic/claude-sonnet-5"


def last_sentence(printed):
    error = printed.strip().splitlines()[-1]
    assert ("Traceback" in printed, len(printed.splitlines()) < 8, len(error) < 350) == (False, True, True), printed
    return error


@pytest.mark.parametrize("judge", [JUDGE, CLAUDE, "openai-api/local/judge"])
@pytest.mark.parametrize("status", [429, 500])
def test_a_cap_counts_every_request_on_the_wire(sweep, loopback, judge, status):
    loopback.script.policy = lambda system, material: Fault(status)
    cli(*sweep, "--max-calls", 20, "--model-role", f"grader={judge}", succeeds=False)
    assert len(loopback.bodies) == 20


def sent(loopback, judge, prompt, material):
    assert asyncio.run(Judge(role_model("grader", judge)).ask(prompt, material)) is not None
    return loopback.bodies[-1]


def test_claude_thinks_only_where_a_prompt_deliberates_and_gets_its_schema_as_the_sdk_sends_it(loopback):
    quick = sent(loopback, CLAUDE, LIST_VALUES, {"readout": ["7"]})
    assert (quick["thinking"], quick["output_config"]["effort"]) == ({"type": "disabled"}, "low")
    slow = sent(loopback, CLAUDE, WRITE_ACCOUNT, {"notes": ["a note"]})
    assert (slow["thinking"]["type"], slow["output_config"]["effort"]) == ("adaptive", "medium")
    for body in (quick, slow):
        assert (body["output_config"]["format"]["type"], "output_format" in body) == ("json_schema", False)


def test_gemini_is_told_how_much_to_think(loopback):
    quick = sent(loopback, JUDGE, LIST_VALUES, {"readout": ["7"]})
    slow = sent(loopback, JUDGE, WRITE_ACCOUNT, {"notes": ["a note"]})
    levels = [json.dumps(body["generationConfig"]["thinkingConfig"]) for body in (quick, slow)]
    assert ("MINIMAL" in levels[0] or "LOW" in levels[0], "MEDIUM" in levels[1]) == (True, True)


def test_a_read_only_cache_is_refused_before_the_first_call(sweep, loopback):
    # Root may write any file, so the connection itself is made read-only.
    verdicts = memo("verdicts")
    verdicts._database = sqlite3.connect(f"file:{verdicts._path}?mode=ro", uri=True, check_same_thread=False)
    error = last_sentence(cli(*sweep, succeeds=False))
    assert ("readonly" in error, "WORKSPACEBENCH_CACHE" in error, loopback.bodies) == (True, True, [])


def test_the_first_ctrl_c_keeps_the_calls_in_flight_and_says_how_to_resume(sweep, loopback):
    has_signalled = threading.Lock()

    def interrupting(system, material):
        if len(loopback.script.requests) >= 6 and has_signalled.acquire(blocking=False):
            process.send_signal(signal.SIGINT)
        time.sleep(1)
        return verdict_on(system, material)

    role = ["--model-role", f"grader={{model: {JUDGE}, max_connections: 6}}"]
    loopback.script.policy = interrupting
    # A test runner in the background hands down an ignored SIGINT.
    process = started(*sweep, *role, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    printed, _ = process.communicate(timeout=300)
    assert last_sentence(printed) == "Stopped by Ctrl-C. Rerun the command; finished work is kept."
    assert (process.returncode, 6 <= len(loopback.bodies) < CALLS) == (130, True)
    loopback.script.policy = verdict_on
    cli(*sweep, *role)
    assert (len(loopback.bodies), repeats(loopback)) == (CALLS, 0)
    assert_complete()


def test_two_sweeps_on_one_cache_pay_once(sweep, loopback):
    both_are_judging = threading.Event()

    def waiting(system, material):
        both_are_judging.wait(timeout=120)
        return slowly(system, material)

    loopback.script.policy = waiting
    processes = [started(*sweep, "--log-dir", folder) for folder in (LOGS, "other")]
    deadline = time.monotonic() + 120
    # Each process takes a lock of its own just before its first call.
    while len(list(Path("cache", ".claims").glob("*"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.1)
    both_are_judging.set()
    assert [(each.communicate(timeout=300), each.returncode)[1] for each in processes] == [0, 0]
    assert (len(loopback.bodies), repeats(loopback)) == (CALLS, 0)
    assert_complete()


def test_a_judge_that_refuses_most_items_fails_the_command_and_its_printed_way_out_works(sweep, loopback):
    items = sample_items(load_bank(FAMILIES[TWO[0]], "builtin").items, 30, 0)
    said = ["forbidden"] * 27 + [items[27].concept_forms[0], items[28].concept_forms[0], "nothing"]
    rows = [
        {"id": it.id, "layer": 0, "pos": -1, "samples": [f"it is {text}"]} for it, text in zip(items, said, strict=True)
    ]
    write_jsonl(Path("readouts", f"{TWO[0]}.jsonl"), rows)
    loopback.script.policy = lambda system, it: (
        Fault(stop="content_filter") if "forbidden" in it["readout"][0] else verdict_on(system, it)
    )
    cli(*sweep[:1], TWO[1], *sweep[3:])
    printed = cli(*sweep[:2], *sweep[3:-1], 30, succeeds=False)
    assert "27 of 30 items undecided: 27 because the reply was refused or cut off (content_filter)" in printed
    assert "left over 20% of the items undecided" in printed

    report = build_report(LOGS)
    row = report.results[0]
    # Wilson's intervals are 0.018 to 0.213 for 2 of 30, and 0.833 to 0.994 for 29 of 30.
    assert (row.score, row.upper_bound, *row.ci) == pytest.approx((2 / 30, 29 / 30, 0.018, 0.994), abs=0.001)
    assert (row.net_ci[1] > 0.9, report.overall[0].families) == (True, [TWO[1]])

    (note,) = (each for each in report.notes if "To ask again: " in each)
    loopback.script.policy = verdict_on
    settled = CliRunner().invoke(inspect, shlex.split(note.partition("To ask again: ")[2])[1:], catch_exceptions=False)
    assert settled.exit_code == 0, settled.output
    report = build_report(LOGS)
    assert (report.results[0].undecided, report.overall[0].families) == (0, list(TWO))


@pytest.mark.parametrize(
    ("judge", "fault", "key"),
    [
        (JUDGE, Fault(400, message="API key not valid. Please pass a valid API key."), "GOOGLE_API_KEY"),
        (CLAUDE, Fault(401, message="invalid x-api-key"), "ANTHROPIC_API_KEY"),
    ],
)
def test_a_bad_key_takes_one_sentence(sweep, loopback, judge, fault, key):
    loopback.script.policy = lambda system, material: fault
    error = last_sentence(cli(*sweep, "--model-role", f"grader={judge}", succeeds=False))
    cause = f"HTTP {fault.status}: {fault.message.rstrip('.')}"
    assert error == f"Error: The judge {judge} rejects its key ({cause}), so check {key}."


@pytest.mark.parametrize("room", [2_000, 14_000])
def test_a_full_disk_takes_one_sentence_and_loses_nothing(sweep, loopback, room):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    process = started(*sweep, preexec_fn=fill_the_disk)
    printed, _ = process.communicate(timeout=300)
    assert (process.returncode, "room" in last_sentence(printed)) == (1, True)
    cli(*sweep)
    assert_complete()


def test_control_characters_in_a_readout_reach_neither_a_csv_nor_the_terminal(sweep):
    (item,) = sample_items(load_bank(FAMILIES["multihop"], "builtin").items, 1, 0)
    hostile = "\x1b]0;title\x07\x9b2J\x00\u202e\r"
    row = {"id": item.id, "layer": 0, "pos": -1, "token": hostile, "samples": [f"{hostile} {item.concept_forms[0]}"]}
    write_jsonl(Path("readouts", "multihop.jsonl"), [row])
    printed = cli("run", "multihop", *sweep[3:-1], 1) + cli("report", LOGS, "--json", "--csv", "out.csv")
    write_jsonl(Path("readouts", "multihop.jsonl"), [row | {hostile: 1, "id": hostile}])
    printed += cli("run", "multihop", *sweep[3:-1], 1, succeeds=False)
    sheet = Path("out-items.csv").read_bytes().decode("utf-8-sig").replace("\r\n", "\n")
    assert (r"\x1b]0;title\x07" in sheet, set(hostile) & set(sheet + printed) <= set("]0;title2J")) == (True, True)
