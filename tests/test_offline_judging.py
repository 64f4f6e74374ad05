"""`--requests` and `--replies`: a judge that answers through files."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workspacebench as wb
from tests.helpers import cli, write_jsonl
from tests.scripted_judge import answered, chat_completion, rows_of
from tests.small_sweep import CALLS, JUDGE, LOGS, assert_complete
from workspacebench.reporting.report import build_report
from workspacebench.scorers.judging.replies import Answer, read_answers

REQUESTS, REPLIES = Path("requests.jsonl"), Path("replies.jsonl")
EXCHANGE = ("--requests", REQUESTS, "--replies", REPLIES)


@pytest.fixture
def replies(sweep):
    """The right rows for the small sweep, whose requests are out."""
    assert f"Wrote {CALLS} requests" in cli(*sweep, "--requests", REQUESTS)
    return answered(REQUESTS)


def test_requests_are_an_openai_batch_with_opaque_ids_and_no_judge_is_called(sweep, loopback):
    printed = cli(*sweep, "--requests", REQUESTS, "--model-role", "grader=openai/gpt-5")
    rows = rows_of(REQUESTS)
    assert ("Scores" in printed, loopback.bodies, len({row["custom_id"] for row in rows})) == (False, [], CALLS)
    for row in rows:
        assert re.fullmatch("[0-9a-f]{32}", row.pop("custom_id"))
        body = row.pop("body")
        assert row == {"method": "POST", "url": "/v1/chat/completions"}
        assert (body["model"], body["reasoning_effort"], "temperature" in body) == ("gpt-5", "low", False)
        assert body["response_format"]["json_schema"]["schema"]["additionalProperties"] is False
        assert json.loads(body["messages"][1]["content"]).keys() == {"readout"}


def test_replies_settle_a_sweep_and_stay_in_the_cache(sweep, replies, loopback):
    write_jsonl(REPLIES, replies)
    assert "No request is pending" in cli(*sweep, *EXCHANGE)
    assert_complete()
    assert ({row.judge for row in build_report(LOGS).results}, loopback.bodies) == ({"unnamed/rater"}, [])
    assert "settled requests change nothing" in cli(*sweep, *EXCHANGE, "--log-dir", "again")
    assert (rows_of(REQUESTS), [row.score for row in build_report(Path("again")).results]) == ([], [0.5, 0.5])


def test_a_raters_verdicts_are_never_taken_for_the_default_judges(sweep, replies, loopback):
    write_jsonl(REPLIES, replies)
    cli(*sweep, *EXCHANGE)
    cli(*sweep)
    assert len(loopback.bodies) == CALLS
    assert {row.judge for row in build_report(LOGS).results} == {"unnamed/rater", JUDGE}


def test_a_token_reader_takes_a_round_for_summaries_and_one_for_verdicts(tiny):
    arguments = {"subject": tiny("qwen3.5"), "items": 2, "gate": False, "layers": [0, 2], "requests": REQUESTS}
    asked, given_back = [], []
    while wb.evaluate("logit", "relational_multihop", replies=given_back, **arguments).pending_requests:
        asked.append({row["body"]["response_format"]["json_schema"]["name"] for row in rows_of(REQUESTS)})
        given_back = write_jsonl(REPLIES, answered(REQUESTS))
    assert (asked, build_report(LOGS).results[0].undecided) == ([{"summarize"}, {"choose"}], 0)


def test_bad_rows_are_named_and_the_good_ones_kept(sweep, replies):
    missing, invalid, failed, twice, disputed, *good = replies
    rows = [
        {"custom_id": "f" * 32, "reply": {"values": []}},
        invalid | {"reply": {"values": "none"}},
        {"custom_id": failed["custom_id"], "response": {"status_code": 500, "body": {}}},
        twice,
        twice,
        disputed,
        disputed | {"reply": {"values": [{"quote": "1", "value": 1.0}]}},
        *good,
    ]
    REPLIES.write_text(write_jsonl(REPLIES, rows).read_text() + '{"custom_id": "cut')
    lines = {line.partition(" (")[0]: line for line in cli(*sweep, *EXCHANGE).splitlines()}
    assert "line 1 (ffff" in lines["Rows with an unknown id are left out"]
    assert "line 2 (`values`" in lines["Invalid replies are left out"]
    assert "line 3 (the provider gave an error)" in lines["Rows that hold no reply are left out"]
    assert f"line {len(rows) + 1} (it is not valid JSON)" in lines["Rows that hold no reply are left out"]
    assert twice["custom_id"] in lines["Ids that are repeated count once, unless their valid replies differ"]
    assert missing["custom_id"] in lines["Earlier requests have no reply"]

    pending = {row["custom_id"] for row in rows_of(REQUESTS)}
    assert pending == {each["custom_id"] for each in (missing, invalid, failed, disputed)}
    write_jsonl(REPLIES, answered(REQUESTS))
    cli(*sweep, *EXCHANGE)
    assert_complete()


def test_replies_as_users_save_them(sweep, replies):
    first, *rest = replies
    batch = [
        {"Custom_ID": it["custom_id"].upper(), "response": {"body": chat_completion(json.dumps(it["reply"]))}}
        for it in rest
    ]
    REPLIES.write_bytes(("\ufeff" + "\r\n\r\n".join(map(json.dumps, batch))).encode())
    fenced = write_jsonl(Path("more.jsonl"), [first | {"reply": f"```json\n{json.dumps(first['reply'])}\n```"}])
    assert "left out" not in cli(*sweep, "--replies", REPLIES, "--replies", fenced)
    assert_complete()


def test_mistakes_with_the_files_are_named_and_overwrite_nothing(sweep, replies):
    assert "it is a request, and not a reply" in cli(*sweep, "--replies", REQUESTS, succeeds=False)
    assert "Cannot read absent.jsonl" in cli(*sweep, "--replies", "absent.jsonl", succeeds=False)
    kept = write_jsonl(REPLIES, replies[1:]).read_bytes()
    assert "holds something other than requests" in cli(*sweep, "--requests", REPLIES, succeeds=False)
    assert "1 requests still need replies" in cli(*sweep, "--replies", REPLIES, succeeds=False)
    assert REPLIES.read_bytes() == kept


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from("reply response body choices message content usage error".split()), inner)
    ),
)


@given(JSON, JSON)
def test_any_row_gives_an_answer_or_a_complaint(tmp_path_factory, response, choices):
    rows = [response, {"custom_id": "a", "response": response}, {"custom_id": "a", "response": {"body": choices}}]
    path = write_jsonl(tmp_path_factory.getbasetemp() / "any.jsonl", rows)
    assert [isinstance(each, Answer | str) for each in read_answers(path)] == [True] * 3
