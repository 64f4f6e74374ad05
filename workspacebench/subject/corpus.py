"""This module holds the passages on which a lens is fitted."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from workspacebench._util.errors import BenchError
from workspacebench._util.notices import say
from workspacebench._util.records import json_lines
from workspacebench._util.storage import reading
from workspacebench.subject.capture import capture
from workspacebench.subject.own_text import Passage, own_passages
from workspacebench.subject.processes import Processes
from workspacebench.subject.requests import CaptureRequest
from workspacebench.subject.subject import Subject

DEFAULT_CORPUS = Path(__file__).with_name("corpus.txt")

_CHARACTERS_PER_TOKEN = 64  # more than any token has, so a long document is never tokenized whole
_MOST_SKIPPED = 100_000
_SHORTEST = 8
_HELD_OUT_SHARE = 16
_MOST_HELD_OUT = 64


@dataclass(frozen=True)
class Passages:
    ids: list[list[int]]
    too_short: int


def load_passages(subject: Subject, corpus: str | None, count: int, *, longest: int, shortest: int) -> Passages:
    """Return the first `longest` tokens of each of the first `count` passages that have at least `shortest`."""
    kept: list[list[int]] = []
    too_short = 0
    for text in itertools.islice(corpus_texts(corpus), count + _MOST_SKIPPED):
        ids = subject.renderer.opening_of(text[: longest * _CHARACTERS_PER_TOKEN], longest)
        if len(ids) >= shortest:
            kept.append(ids)
        else:
            too_short += 1
        if len(kept) == count:
            break
    return Passages(kept, too_short)


def passages_for(
    subject: Subject,
    corpus: str | None,
    count: int,
    tokens: int,
    processes: Processes | None = None,
    tell: Callable[[str], None] = say,
    topics: Sequence[str] = (),
) -> list[Passage]:
    """Return up to `count` passages of a corpus, or else of the subject's own text."""
    if not _SHORTEST <= tokens <= subject.max_tokens // 2:
        raise BenchError(f"--tokens must be from {_SHORTEST} to {subject.max_tokens // 2}.")
    if corpus is None:
        return own_passages(subject, count, tokens, processes or Processes(), tell, topics)
    found = load_passages(subject, corpus, count, longest=tokens, shortest=_SHORTEST)
    left_out = f" {found.too_short} had fewer than {_SHORTEST} tokens and are left out." if found.too_short else ""
    if not found.ids:
        raise BenchError(f"The corpus {corpus} has no passage to use.{left_out} Give one passage a line.")
    tell(f"Using the first {tokens} tokens of {len(found.ids):,} passages of {corpus}.{left_out}")
    # The first position's activations are many times larger than the others'.
    return [Passage(ids, 1) for ids in found.ids]


def held_out(passages: list[Passage], wanted: int | None) -> tuple[list[Passage], list[Passage]]:
    """Return those to fit on, and those to measure on. `wanted` is how many the user asked for."""
    if len(passages) < max(2, wanted or 0):
        raise BenchError(
            f"There are {len(passages)} passages, and {max(2, wanted or 0)} are wanted. "
            "Change --passages, or give a larger --corpus, with one passage a line."
        )
    apart = min(_MOST_HELD_OUT, max(1, len(passages) // _HELD_OUT_SHARE))
    return passages[:-apart], passages[-apart:]


def stream_of(subject: Subject, passages: Sequence[Passage], layers: Sequence[int]) -> torch.Tensor:
    """Return the shape [layers, positions, width], with the passages' positions one after another."""
    requests = [CaptureRequest(each.ids, layers, each.positions) for each in passages]
    found = {each: vectors for done in capture(subject, requests) for each, vectors in zip(*done, strict=True)}
    return torch.cat([torch.empty(len(layers), 0, subject.width), *(found[each] for each in requests)], dim=1)


def corpus_texts(corpus: str | None) -> Iterator[str]:
    path = DEFAULT_CORPUS if corpus is None else Path(corpus).expanduser()
    suffix = path.suffix.lower()
    if not path.is_file():
        if path.exists() or suffix in (".txt", ".jsonl"):
            raise BenchError(f"The corpus {path} is not a file. Give a .txt or .jsonl file, or a hub dataset.")
        texts = _hub_texts(str(corpus))
    elif suffix == ".jsonl":
        texts = (_text_field(record, where) for where, record in json_lines(path))
    elif suffix in (".txt", ".md", ""):
        texts = _lines(path)
    else:
        raise BenchError(f"{path} should be .txt, with one passage a line, or .jsonl, with a `text` field.")
    return (text.strip() for text in texts if text.strip())


def _lines(path: Path) -> Iterator[str]:
    with reading(path), path.open(encoding="utf-8-sig") as file:
        yield from file


def _text_field(record: dict[str, object], where: str) -> str:
    text = {name.lower(): value for name, value in record.items()}.get("text")
    if not isinstance(text, str):
        raise BenchError(f"{where}: there is no `text` string. The fields are: {', '.join(record)}.")
    return text


def _hub_texts(corpus: str) -> Iterator[str]:
    import datasets

    name, _, configuration = corpus.partition(":")
    try:
        for row in datasets.load_dataset(name, configuration or None, split="train", streaming=True):
            yield _text_field(row, corpus)
    except (OSError, ValueError) as error:
        raise BenchError(
            f"Cannot load the dataset {corpus!r}: {str(error).splitlines()[0]}\n"
            "Give OWNER/NAME or OWNER/NAME:CONFIGURATION of one with a train split, or a local file."
        ) from error
