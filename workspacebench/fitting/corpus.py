"""The passages on which a lens is fitted."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workspacebench.datasets.records import json_lines
from workspacebench.errors import BenchError
from workspacebench.storage import reading
from workspacebench.subject.subject import Subject

DEFAULT_CORPUS = Path(__file__).with_name("corpus.txt")

_CHARACTERS_A_TOKEN = 64  # more than any token has, so a long document is never tokenized whole
_MOST_SKIPPED = 100_000


@dataclass(frozen=True)
class Passages:
    ids: list[list[int]]
    too_short: int


def load_passages(subject: Subject, corpus: str | None, count: int, *, longest: int, shortest: int) -> Passages:
    """The first `longest` tokens of each of the first `count` passages that have at least `shortest`."""
    kept: list[list[int]] = []
    too_short = 0
    for text in itertools.islice(_texts(corpus), count + _MOST_SKIPPED):
        ids = subject.renderer.opening_of(text[: longest * _CHARACTERS_A_TOKEN], longest)
        if len(ids) >= shortest:
            kept.append(ids)
        else:
            too_short += 1
        if len(kept) == count:
            break
    return Passages(kept, too_short)


def _texts(corpus: str | None) -> Iterator[str]:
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
