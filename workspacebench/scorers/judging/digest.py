"""This module narrows an item's readouts to the few that a judge will read.

The note-taker only points at readouts, so none of its own words reach the judge. It is told the kind of question, and
never the item's prompt, options or target.
"""

from collections.abc import Sequence
from typing import NamedTuple

import regex

from workspacebench._util.concurrency import each_of
from workspacebench.core.matching import normalize
from workspacebench.core.readouts import Cell, TokenReadout
from workspacebench.scorers.judging.batches import batches
from workspacebench.scorers.judging.judge import Judge
from workspacebench.scorers.judging.material import Material, entries
from workspacebench.scorers.judging.prompts import TAKE_NOTES, Digest

KEPT_PER_BUNDLE = 25
MOST_KEPT = 100
READOUTS_PER_BUNDLE = 300
CHARACTERS_PER_BUNDLE = 120_000
MERGE_RATIO = 3

# A mark beside a digit, or an operator, can change what a readout says.
_MEANINGFUL = regex.compile(r"[\w\p{M}]+|[^\w\s](?=\d)|[-+*/=^<>×÷?%\p{So}]")


class Narrowed(NamedTuple):
    """`unread` holds the cells of bundles on which the note-taker failed."""

    kept: list[Cell]
    unread: list[Cell]


def wording(cell: Cell) -> object:
    """Near-duplicates have the same wording: they differ only in case, spacing, punctuation or the order of tokens.

    A looser likeness would not do, since the one word in which two readouts differ is often the target.
    """
    folded = [tuple(_MEANINGFUL.findall(normalize(text))) for text in entries(cell.readout)]
    return frozenset(folded) - {()} if isinstance(cell.readout, TokenReadout) else tuple(folded)


async def narrow(cells: Sequence[Cell], interest: str, notetaker: Judge) -> Narrowed:
    """Return at most `MOST_KEPT` of these distinct cells, in reading order."""
    ordered = sorted(cells, key=lambda cell: (cell.position, cell.layer))
    kept, unread = await _one_pass(ordered, interest, notetaker, is_merge=False)
    while len(kept) > MOST_KEPT and not notetaker.is_waiting:
        fewer, failed = await _one_pass(kept, interest, notetaker, is_merge=True)
        if len(fewer) == len(kept):
            break
        kept, unread = fewer, unread + failed
    return Narrowed([], ordered) if notetaker.is_waiting else Narrowed(kept, unread)


async def _one_pass(cells: list[Cell], interest: str, notetaker: Judge, *, is_merge: bool) -> Narrowed:
    async def take_notes(bundle: list[Cell]) -> list[Cell] | None:
        most = KEPT_PER_BUNDLE
        if is_merge:
            most = MOST_KEPT if len(bundle) == len(cells) else -(-len(bundle) // MERGE_RATIO)
        if len(bundle) <= most:
            return bundle
        lines = {str(number): as_line(cell) for number, cell in enumerate(bundle, start=1)}

        def fits(reply: Digest) -> bool:
            named = {each.readout for each in reply.kept}
            return len(named) <= most and all(1 <= number <= len(bundle) for number in named)

        reply = await notetaker.ask(TAKE_NOTES, {"interest": interest, "most": most, "readouts": lines}, fits)
        return None if reply is None else _grounded(reply, bundle)[:most]

    bundles = list(batches(cells, lambda cell: len(as_line(cell)), CHARACTERS_PER_BUNDLE, READOUTS_PER_BUNDLE))
    found = await each_of(bundles, take_notes)
    return Narrowed(
        [cell for kept in found for cell in kept or ()],
        [cell for bundle, kept in zip(bundles, found, strict=True) if kept is None for cell in bundle],
    )


def as_line(cell: Cell) -> str:
    return " | ".join(" ".join(text.split()) for text in entries(cell.readout))


def _grounded(reply: Digest, bundle: list[Cell]) -> list[Cell]:
    """In a long list a model can misread a number. So a key that stands elsewhere moves to the nearest such readout."""
    materials = [Material(entries(cell.readout)) for cell in bundle]
    found = set()
    for each in reply.kept:
        nearest = sorted(range(len(bundle)), key=lambda index: abs(index + 1 - each.readout))
        found.add(next((index for index in nearest if materials[index].has_quote(each.key)), nearest[0]))
    return [bundle[index] for index in sorted(found)]
