"""This module reads a judge's answers from files: the output of an OpenAI batch, or a rater's rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from workspacebench._util.errors import BenchError
from workspacebench._util.storage import reading

MAX_BYTES = 2**30
FORMAT = 'Each line is a row of an OpenAI batch\'s output, or {"custom_id": ID, "reply": ANSWER}.'


class Answer(NamedTuple):
    """`refusal` is why the model gave no whole reply, if it gave none."""

    id: str
    where: str
    text: str
    refusal: str | None = None
    tokens: tuple[int, int] | None = None


def read_answers(path: Path) -> Iterator[Answer | str]:
    """Yield each row's answer, or the place and the fault of a row that holds none."""
    with reading(path), path.open(encoding="utf-8-sig") as file:
        if path.stat().st_size > MAX_BYTES:
            raise BenchError(f"{path} is larger than a replies file may be (1 GiB). Split it, and repeat --replies.")
        for number, line in enumerate(file, start=1):
            if line.strip():
                where = f"{path}, line {number}"
                try:
                    yield _answer(_parsed(line), where)
                except ValueError as error:
                    yield f"{where} ({error})"


def _parsed(line: str) -> Any:
    try:
        return from_json(line)
    except ValueError as error:
        raise ValueError("it is not valid JSON") from error


def _answer(row: Any, where: str) -> Answer:
    fields = {name.strip().lower(): value for name, value in row.items()} if isinstance(row, dict) else {}
    if not isinstance(given := fields.get("custom_id"), str):
        raise ValueError("it has no `custom_id`")
    request = given.strip().lower()
    if (reply := fields.get("reply")) is not None:
        return Answer(request, where, reply if isinstance(reply, str) else json.dumps(reply))
    response = fields.get("response")
    if fields.get("error") or (isinstance(response, dict) and response.get("status_code", 200) != 200):
        raise ValueError("the provider gave an error")
    match response:
        case {"body": {"choices": [{"message": dict(message)} as choice, *_]} as body}:
            stop = "refusal" if message.get("refusal") else choice.get("finish_reason") or "stop"
            if stop != "stop":
                return Answer(request, where, "", str(stop)[:40], _tokens(body))
            if isinstance(message.get("content"), str):
                return Answer(request, where, message["content"], None, _tokens(body))
    raise ValueError("it is a request, and not a reply" if "url" in fields else "it holds no reply")


def _tokens(body: Any) -> tuple[int, int] | None:
    match body.get("usage"):
        case {"prompt_tokens": int(tokens_in), "completion_tokens": int(tokens_out)}:
            return tokens_in, tokens_out
    return None
