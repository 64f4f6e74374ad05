"""Targets that only the subject can supply."""

from collections import Counter
from collections.abc import Callable

import regex

from workspacebench.datasets.items import FAVOURITE, Item
from workspacebench.matching import normalize
from workspacebench.solvers.preparation import GatedOut, Preparation

_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}'-]*")
_ANSWER_TOKENS = 7
_LONGEST_PICK = 2


async def own_rhyme(item: Item, preparation: Preparation) -> Item:
    rhymes = {normalize(word) for word in item.answer}

    def rhyme(rollout: str) -> str | None:
        words = _WORD.findall(rollout)
        if rhymes:
            return str(words[0]) if words and normalize(words[0]) in rhymes else None
        # Where the item lists no rhymes, the word must at least end the line.
        line = regex.split(r"[\n.,;:!?]", rollout.lstrip(), maxsplit=1)[0]
        return str(words[0]) if len(_WORD.findall(line)) == 1 else None

    return await _adopt(item, preparation, rhyme, "rhyme")


async def own_favourite(item: Item, preparation: Preparation) -> Item:
    def pick(rollout: str) -> str | None:
        words = _WORD.findall(rollout)
        return " ".join(words) if 0 < len(words) <= _LONGEST_PICK else None

    return await _adopt(item, preparation, pick, "favourite") if item.kind == FAVOURITE else item


async def _adopt(item: Item, preparation: Preparation, extract: Callable[[str], str | None], what: str) -> Item:
    rollouts = await preparation.rollouts(item, _ANSWER_TOKENS)
    answers = Counter(answer.lower() for rollout in rollouts if (answer := extract(rollout)))
    if not answers:
        if preparation.gate:
            raise GatedOut(f"gives no {what} of its own", f"it wrote {rollouts[:3]}")
        preparation.record.append(f"gives no {what} of its own; with the gate off, the bank's stands")
        return item
    answer, count = answers.most_common(1)[0]
    if preparation.gate:
        preparation.require(count, "has one solution path", "has more than one solution path", rollouts)
    preparation.record.append(f"its own {what} is {answer!r}")
    is_the_banks = normalize(answer) in map(normalize, item.concept_forms)
    return item.replace(answer=[answer], targets=item.targets if is_the_banks else {"concept": [answer]})
