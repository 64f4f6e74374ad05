"""This module holds a readout as a judge is shown it, and the check that a quote is really in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from workspacebench.core.matching import Haystack, without_scaffolding
from workspacebench.core.readouts import Readout, TokenReadout, pieces
from workspacebench.scorers.judging.judge import Judge
from workspacebench.scorers.judging.packing import ask_each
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


async def summarize(
    groups: Sequence[Sequence[TokenReadout]], summarizer: Judge, *, in_packs: bool
) -> list[Material | None]:
    """Return one summary for each group of token lists. The summarizer is told nothing of the item."""
    shown = [{"bags": [_ranked(bag) for bag in bags]} for bags in groups]
    replies = await ask_each(summarizer, SUMMARIZE, shown, lambda it, _: bool(it.summary.strip()), in_packs=in_packs)
    return [
        None if reply is None else Material([reply.summary], [token for bag in bags for token in entries(bag)])
        for bags, reply in zip(groups, replies, strict=True)
    ]


def _ranked(bag: TokenReadout) -> list[object]:
    if bag.scores is None:
        return list(bag.tokens)
    return [[token, round(score, 2)] for token, score in zip(bag.tokens, bag.scores, strict=True)]
