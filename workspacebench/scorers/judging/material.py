"""This module holds a readout as a judge is shown it, and the check that a quote is really in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from workspacebench.core.matching import Haystack, without_scaffolding
from workspacebench.core.readouts import Readout, TokenReadout, pieces
from workspacebench.scorers.judging.judge import Judge
from workspacebench.scorers.judging.prompts import SUMMARIZE


@dataclass(frozen=True)
class Material:
    """`shown` goes to the judge. A quote may also come from the tokens behind a summary."""

    shown: Sequence[str]
    tokens: Sequence[str] = ()

    @cached_property
    def searchable(self) -> list[Haystack]:
        return [Haystack(text) for text in (*self.shown, *self.tokens)]

    def has_quote(self, quote: str) -> bool:
        return any(map(str.isalnum, quote)) and any(text.has(quote) for text in self.searchable)


def entries(readout: Readout) -> tuple[str, ...]:
    """Return a readout's tokens or samples, without scaffolding or blanks."""
    return tuple(text for piece in pieces(readout) if (text := without_scaffolding(piece)))


async def summarize(bags: Sequence[TokenReadout], summarizer: Judge) -> Material | None:
    """The summarizer is told nothing of the item."""
    ranked = [
        list(bag.tokens)
        if bag.scores is None
        else [[token, round(score, 2)] for token, score in zip(bag.tokens, bag.scores, strict=True)]
        for bag in bags
    ]
    reply = await summarizer.ask(SUMMARIZE, {"bags": ranked}, lambda reply: bool(reply.summary.strip()))
    return None if reply is None else Material([reply.summary], [token for bag in bags for token in entries(bag)])


def in_chunks(texts: Sequence[str], characters: int) -> Iterator[list[str]]:
    """Yield runs of whole texts, each of at most `characters` unless one text alone is longer."""
    chunk: list[str] = []
    size = 0
    for text in texts:
        if chunk and size + len(text) > characters:
            yield chunk
            chunk, size = [], 0
        chunk.append(text)
        size += len(text)
    if chunk:
        yield chunk
