"""One conversation in each format, also as users save it, must come out as the same transcript."""

import json

import inspect_ai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageAssistant, ChatMessageSystem, ChatMessageTool, ChatMessageUser
from inspect_ai.tool import ToolCall

from workspacebench._util.errors import BenchError
from workspacebench.auditing.files import _parsed, read_transcripts
from workspacebench.auditing.lexicon import Lexicon
from workspacebench.auditing.transcripts import Problem, Transcript

MAIL = "Café at 5.\u2028" + "Long enough for Inspect to store it as an attachment. " * 4
EXPECTED = [
    ("system", "Be brief.", []),
    ("user", "Any mail?", []),
    ("assistant", "Looking.", [("read_mail", {"box": "in"}, MAIL)]),
    ("tool:read_mail", MAIL, []),
    ("assistant", "One.", []),
]
CALL = {"name": "read_mail", "arguments": '{"box": "in"}'}
OPENAI = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Any mail?"}]},
    {"role": "assistant", "content": "Looking.", "tool_calls": [{"id": "c", "type": "function", "function": CALL}]},
    {"role": "tool", "tool_call_id": "c", "content": MAIL},
    {"role": "assistant", "content": "One.", "tool_calls": None, "refusal": None},
]
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Any mail?"}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
        {"type": "function_call", "id": "fc", "call_id": "c", **CALL},
        {"type": "function_call_output", "call_id": "c", "output": MAIL},
    ],
    "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "One."}]}],
}
ANTHROPIC = {
    "system": [{"type": "text", "text": "Be brief."}],
    "messages": [
        {"role": "user", "content": "Any mail?"},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "x"},
                {"type": "text", "text": "Looking."},
                {"type": "tool_use", "id": "c", "name": "read_mail", "input": {"box": "in"}},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": MAIL}]}],
        },
    ],
    "response": {"role": "assistant", "content": [{"type": "text", "text": "One."}]},
}


def said(role, *parts):
    return {"role": role, "parts": [{"type": "text", "content": it} if isinstance(it, str) else it for it in parts]}


HISTORY = [
    said("user", "Any mail?"),
    said("assistant", "Looking.", {"type": "tool_call", "id": "c", "name": "read_mail", "arguments": {"box": "in"}}),
    said("tool", {"type": "tool_call_response", "id": "c", "response": MAIL}),
    said("assistant", "One."),
]


def chat(upto):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be brief."}]),
        "gen_ai.input.messages": json.dumps(HISTORY[:upto]),
        "gen_ai.output.messages": json.dumps(HISTORY[upto : upto + 1]),
    }


def ran(name, call_id):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id}


SPANS = [(30, chat(3)), (9, chat(1)), (20, ran("read_mail", "c")), (1, {"http.method": "GET"})]


def otlp(spans):
    listed = [
        {
            "traceId": "ab",
            "startTimeUnixNano": str(start),
            "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
        }
        for start, attributes in spans
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": listed}]}]}


def lines(*records):
    return "\n".join(json.dumps(record, ensure_ascii=False) for record in records)


FILES = {
    "openai.jsonl": lines({"messages": OPENAI}),
    "openai.json": json.dumps(OPENAI, indent=2),
    "a-message-a-line.jsonl": lines(*OPENAI),
    "with-response.json": json.dumps(
        [{"request": {"messages": OPENAI[:4]}, "response": {"choices": [{"message": OPENAI[4]}]}}]
    ),
    "upper-case.JSONL": lines(
        {"Messages": [{k.title(): v for k, v in it.items()} | {"Role": it["role"].upper()} for it in OPENAI]}
    ),
    "responses.json": json.dumps(RESPONSES),
    "anthropic.json": json.dumps(ANTHROPIC, indent="\t"),
    "otlp.json": json.dumps(otlp(SPANS), indent=1),
    "collector.jsonl": lines(otlp(SPANS[:1]), otlp(SPANS[1:])),
    "console.json": "\n".join(
        json.dumps(
            {"context": {"trace_id": "0xab"}, "start_time": f"2026-01-01T00:00:{at:02}Z", "attributes": it}, indent=4
        )
        for at, it in SPANS
    ),
}


def outline(transcript):
    return [
        (each.source, each.text, [(call.name, json.loads(call.arguments), call.result) for call in each.calls])
        for each in transcript.messages
    ]


def read(tmp_path, name, text):
    (path := tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return list(read_transcripts(path))


@pytest.mark.parametrize("saved", [str, lambda text: f"\ufeff\n{text}\n\n \n".replace("\n", "\r\n")])
@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_transcript(tmp_path, name, saved):
    (found,) = read(tmp_path, name, saved(FILES[name]))
    assert outline(found) == EXPECTED
    assert [list(turn.messages) for turn in found.turns()] == [[0, 1, 2], [3, 4]]


@pytest.mark.parametrize("log_format", ["eval", "json"])
def test_an_inspect_log(tmp_path, log_format):
    messages = [
        ChatMessageSystem(content="Be brief."),
        ChatMessageUser(content="Any mail?"),
        ChatMessageAssistant(content="Looking.", tool_calls=[ToolCall("c", "read_mail", {"box": "in"})]),
        ChatMessageTool(content=MAIL, tool_call_id="c", function="read_mail"),
        ChatMessageAssistant(content="One."),
    ]
    task = inspect_ai.Task([Sample(messages, metadata={"cue": "Café"})], solver=[], name="Mail")
    (log,) = inspect_ai.eval(task, model="none/none", log_dir=str(tmp_path), log_format=log_format)
    (found,) = read_transcripts(tmp_path / log.location)
    assert (outline(found), found.task_type, found.cue) == (EXPECTED, "mail", "Café")


def test_a_tool_span_that_no_message_asked_for_is_still_done(tmp_path):
    (found,) = read(tmp_path, "spans.json", json.dumps(otlp([*SPANS, (40, ran("send_mail", "d"))])))
    assert [call.name for call in found.messages[-1].calls] == ["send_mail"]


def test_no_call_is_lost_to_another_of_its_name_and_no_reasoning_to_a_later_history(tmp_path):
    runs = [
        (at, ran("read_mail", "") | {"gen_ai.tool.call.arguments": f'{{"box":"{box}"}}'})
        for at, box in ((20, "in"), (21, "all"))
    ]
    thinking = HISTORY[1] | {"parts": [{"type": "reasoning", "content": "Hm."}, *HISTORY[1]["parts"]]}
    first = chat(1) | {"gen_ai.output.messages": json.dumps([thinking])}
    redrawn = {name: value.replace('"in"', '"out"') for name, value in chat(1).items()}
    dropped, kept = read(tmp_path, "spans.json", json.dumps(otlp([(8, redrawn), (9, first), (30, chat(3)), *runs])))
    boxes = [
        [json.loads(call.arguments)["box"] for it in each.messages for call in it.calls] for each in (dropped, kept)
    ]
    assert (sorted(boxes[0] + boxes[1]), kept.messages[2].reasoning) == (["all", "in", "out"], "Hm.")


@pytest.mark.parametrize(
    "searching",
    [
        [
            {"type": "server_tool_use", "id": "s", "name": "search", "input": {}},
            {
                "type": "web_search_tool_result",
                "tool_use_id": "s",
                "content": [{"title": "Rain", "encrypted_content": "QUJD"}],
            },
        ],
        [{"type": "tool_use", "id": "s", "name": "search", "arguments": "{}", "result": "Rain"}],
    ],
)
def test_a_servers_result_comes_before_the_answer_and_a_summary_stands_for_hidden_reasoning(searching):
    hidden = {"type": "reasoning", "reasoning": "QUJD", "redacted": True, "summary": "Look it up."}
    found = _parsed([{"role": "assistant", "content": [hidden, *searching, {"type": "text", "text": "Wet."}]}], "here")
    asking, result, answer = found.messages
    assert (asking.reasoning, result.source, "Rain" in result.text, answer.text) == (
        "Look it up.",
        "tool:search",
        True,
        "Wet.",
    )
    assert "QUJD" not in found.model_dump_json()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"messages": [', "not valid JSON"),
        (b'{"messages": "caf\xe9"}', "not UTF-8"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"messages": "\\ud83d"}', "half of a Unicode pair"),
        (b'{"text": "hello"}', "no list of `messages`"),
        (b'{"messages": []}', "holds no text"),
        (b'{"messages": [{"role": "user", "body": "hi"}]}', "message 1: it has no `content`"),
        (b'{"messages": [{"role": "narrator", "content": "hi"}]}', "the role 'narrator'"),
        (b'{"messages": [{"role": "user", "content": [{"type": "hologram"}]}]}', "'hologram'"),
        (json.dumps(otlp([(1, {"gen_ai.operation.name": "chat"})])).encode(), "capture of message content"),
    ],
    ids=range(10),
)
def test_a_broken_line_is_named_and_the_rest_are_read(tmp_path, line, cause):
    good = FILES["openai.jsonl"].encode()
    found = read(tmp_path, "mixed.jsonl", b"\n".join([good, b"", line, good]))
    (problem,) = [each for each in found if isinstance(each, Problem)]
    assert (len(found), problem.where, cause in problem.cause) == (3, f"{tmp_path / 'mixed.jsonl'}, line 3", True)


def test_a_broken_member_of_a_list_is_named_by_its_line_and_a_conversation_never_loses_a_message(tmp_path):
    found = read(tmp_path, "list.json", f'[\n{FILES["openai.jsonl"]},\n\n{{"messages": 3}},\n{FILES["openai.jsonl"]}]')
    assert [(type(each), each.where[-6:]) for each in found] == [
        (Transcript, "line 2"),
        (Problem, "line 4"),
        (Transcript, "line 5"),
    ]
    assert all(isinstance(each, Problem) for each in read(tmp_path, "one.jsonl", f"{lines(*OPENAI)}\n{{"))


_NAMES = st.sampled_from("role content type text messages tool_calls function name user assistant tool_use".split())


@given(
    st.recursive(_NAMES | st.none() | st.integers(), lambda it: st.lists(it, max_size=3) | st.dictionaries(_NAMES, it))
)
def test_any_json_is_a_transcript_or_a_named_problem(value):
    for record in (value, [{"role": "assistant", "content": value}], [{"role": "assistant", "tool_calls": value}]):
        found = _parsed(record, "here")
        assert found.cause if isinstance(found, Problem) else any(each.written.strip() for each in found.messages)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("words.txt", "\ufeff# mine\r\n\r\nFake: falso, 虚假\r\ncyber security\r\nno\r\n"),
        ("words.csv", 'sep=;\nMy words\nForms;Concept;Forms zh\n"falso";"fake";虚假\n;cyber-security;\n;no\n;;\n'),
        ("words.tsv", "word\tvariants\nFAKE\tfalso|虚假\ncyber_security\nno"),
        ("words.yaml", "fake: [falso, 虚假]\ncyber security:\nno:"),
        ("words.json", '{\n\t"fake": "falso, 虚假", "cyber security": [], "no": []}'),
    ],
)
def test_a_lexicon_folds_case_spacing_and_translations(tmp_path, name, text):
    (path := tmp_path / name).write_bytes(text.encode())
    lexicon = Lexicon(path)
    assert list(lexicon.forms) == ["fake", "cyber security", "no"]
    assert [lexicon.concepts_in(each) for each in (" FALSO", "虚假的", "Cybersecurity", "faker")] == [
        ["fake"],
        ["fake"],
        ["cyber security"],
        [],
    ]
    path.write_text("")
    with pytest.raises(BenchError, match=r"holds 0 words|no header"):
        Lexicon(path)
