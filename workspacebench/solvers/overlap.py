"""This module finds how many of a target's tokens a reader shows. That takes the tokenizer, which scoring lacks."""

from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

from workspacebench.core.items import LANGUAGE_ROLE, Targets
from workspacebench.core.matching import normalize
from workspacebench.core.readouts import Cell, pieces
from workspacebench.subject.vocabulary import Vocabulary


def token_overlaps(
    vocabulary: Vocabulary, every: Sequence[Targets], cells: Sequence[Cell], prompt: str
) -> list[tuple[bool, float]]:
    """Return, for each set of targets, whether one cell has all their first tokens, and its best share of their tokens.

    A target counts by its first form. A token of the prompt never counts, or an echo of a misspelling would.
    """
    echoed = {token for word in prompt.split() for token in _tokens(vocabulary, word)}
    shown = [
        {token for text in pieces(cell.readout) for token in (normalize(text).strip(), *_tokens(vocabulary, text))}
        - echoed
        for cell in cells
    ]
    found = []
    for targets in every:
        spelled = [_tokens(vocabulary, forms[0]) or ("",) for role, forms in targets.items() if role != LANGUAGE_ROLE]
        tokens = [token for each in spelled for token in each] or [""]
        has_first = any(all(each[0] in cell for each in spelled) for cell in shown)
        found.append((has_first, round(max(fmean(token in cell for token in tokens) for cell in shown), 3)))
    return found


@lru_cache(maxsize=65_536)
def _tokens(vocabulary: Vocabulary, text: str) -> tuple[str, ...]:
    folded = (normalize(vocabulary.text(each)).strip() for each in vocabulary.encode(f" {text.strip()}"))
    return tuple(filter(None, folded))
