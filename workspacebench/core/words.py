"""This module holds every reader to one budget of words, since each further word is a further try."""

import regex

from workspacebench.core.matching import without_scaffolding
from workspacebench.core.readouts import Readout, TextReadout, TokenReadout

# Scripts without spaces take about two characters a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_NUMBER = r"\p{N}+(?:[.,/]\p{N}+)+"
_WORD = regex.compile(rf"(?V1)[{_UNSPACED}]{{1,2}}|{_NUMBER}|[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+")


def within_budget(readout: Readout, words: int) -> Readout:
    """Return a readout's first `words` words. An entry of a list is kept whole, and takes at least one word."""
    if isinstance(readout, TokenReadout):
        count = 0
        for entry in (*readout.tokens, *readout.further):
            if (words := words - max(1, len(_WORD.findall(entry)))) < 0:
                break
            count += 1
        return readout.scoring_only(count)
    kept = []
    for sample in map(without_scaffolding, readout.samples):
        ends = [found.end() for found in _WORD.finditer(sample)]
        if words > 0:
            kept.append(sample if len(ends) <= words else sample[: ends[words - 1]])
        words -= len(ends)
    return TextReadout(kept)
