"""What we rely on in Inspect beyond its public API. A release of Inspect that changes it fails here."""

import asyncio
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from inspect_ai._cli.eval import eval_command
from inspect_ai._util.config import parse_cli_args
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, GenerateConfig, get_model

from tests.helpers import cli
from tests.scripted_judge import Fault
from workspacebench._util.assignments import parse_assignments, rejoined
from workspacebench._util.inspect_internals import wrap_attempts

PLUGIN = """
import json
from pathlib import Path
from workspacebench import TextReadout

def mine(vectors, layers, words, prompt: str, opening=""):
    Path("seen.json").write_text(json.dumps([words, prompt, opening]))
    return [TextReadout(["x"])] * len(layers)
"""


def inspect_eval(*arguments):
    return CliRunner().invoke(eval_command, [*arguments, "-T", "gate=false", "-T", "items=1"], catch_exceptions=False)


@given(st.from_regex(r"[a-c1][a-c1, =.]{0,8}", fullmatch=True))
def test_our_model_arguments_are_parsed_as_inspects_are(value):
    (ours,) = parse_assignments((f"a-b={value}",)).items()
    assert dict([ours]) == parse_cli_args([f"a-b={value}"])
    assert not isinstance(ours[1], list) or rejoined(ours[1]) == value.strip()


@pytest.mark.parametrize("route", ["with --model", "without --model", "run", "read"])
def test_a_value_with_commas_reaches_a_reader_alike_by_every_route(tiny, route):
    Path("plugin.py").write_text(PLUGIN)
    options, subject, reader = (
        ["-M", "words=a,b", "-M", "prompt=So, then", "-M", "opening=x,y"],
        tiny("llama"),
        "plugin.py@mine",
    )
    if route == "with --model":
        inspect_eval("workspacebench/typo", "--model", f"lens/{subject}:{reader}", *options)
    elif route == "without --model":
        inspect_eval("workspacebench/typo", "-M", f"subject={subject}", "-M", f"reader={reader}", *options)
    elif route == "run":
        cli("run", "typo", "--readers", reader, "--subject", subject, "--items", 1, "-T", "gate=false", *options)
    else:
        cli("read", "a", "--reader", reader, "--subject", subject, *options)
    assert json.loads(Path("seen.json").read_text()) == [["a", "b"], "So, then", "x,y"]


def test_no_score_needs_no_key_and_a_missing_key_has_no_traceback(tiny):
    arguments = ("workspacebench/jailbreak_recognition", "--model", f"lens/{tiny('llama')}:echo")
    assert inspect_eval(*arguments, "--no-score").exit_code == 0
    assert "Error: This family needs the model" in inspect_eval(*arguments).output


def test_the_wrapper_sees_each_attempt_beneath_inspects_retries(loopback):
    model, attempts = get_model("google/gemini-3.8-flash", config=GenerateConfig(max_retries=2)), []

    def counting(generate):
        async def attempt(*arguments, **options):
            attempts.append(1)
            return await generate(*arguments, **options)

        return attempt

    wrap_attempts(model, counting)
    wrap_attempts(model, counting)
    loopback.script.policy = lambda system, material: Fault(503)
    with pytest.raises(Exception, match=r"RetryError|503"):
        asyncio.run(model.generate([ChatMessageSystem(content="Judge."), ChatMessageUser(content="{}")]))
    assert len(attempts) == len(loopback.bodies) == 3
