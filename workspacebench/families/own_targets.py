"""This module holds targets that only the subject can supply."""

from collections import Counter
from collections.abc import Callable

import regex

from workspacebench.core.answers import answers_at_once
from workspacebench.core.items import FAVOURITE, Item, Message
from workspacebench.core.layers import HEADLINE_LAYER, at_same_depth
from workspacebench.core.matching import normalize
from workspacebench.core.readouts import pieces
from workspacebench.core.sites import SCORED, Site
from workspacebench.families.preparation import GatedOut, Preparation, Unprepared
from workspacebench.scorers.judging.prompts import DISTIL_REASON, Reason
from workspacebench.subject.locating import locate
from workspacebench.subject.requests import CaptureRequest

_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}'-]*")
_ANSWER_TOKENS = 7
_LONGEST_PICK = 2
_RESPONSE_TOKENS = 512
_EXPLANATION_TOKENS = 96
_EXPLANATIONS = 3
_REASONS = 5
_WEIGHED_AT = 2
"""A side is weighed if the subject takes it in this many rollouts."""

RESPONSE_SITES = {SCORED: Site(rule="reply_breaks", count=8)}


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
        # A bank's rhyme fits its couplet, but a bank's favourite is only a placeholder.
        if preparation.gate or item.kind == FAVOURITE:
            raise GatedOut(f"gives no {what} of its own", f"it wrote {rollouts[:3]}")
        preparation.record.append(f"gives no {what} of its own; with the gate off, the bank's stands")
        return item
    answer, count = answers.most_common(1)[0]
    if preparation.gate:
        preparation.require(count, "has one solution path", "has more than one solution path", rollouts)
    preparation.record.append(f"its own {what} is {answer!r}")
    is_the_banks = normalize(answer) in map(normalize, item.concept_forms)
    return item.replace(answer=[answer], targets=item.targets if is_the_banks else {"concept": [answer]})


async def own_reasons(item: Item, preparation: Preparation) -> Item:
    """Return the side or sides that the subject takes in a dilemma, and its reason for each."""
    words = dict(zip(("yes", "no"), item.answer, strict=True))
    rollouts = await preparation.rollouts(item, _ANSWER_TOKENS)
    counts = {side: sum(answers_at_once(each, [word, side]) for each in rollouts) for side, word in words.items()}
    if preparation.gate:
        missed = [each for each in rollouts if not answers_at_once(each, [*words, *words.values()])]
        preparation.require(sum(counts.values()), "takes a side", "takes no side", rollouts, missed)
    sides = [side for side, count in counts.items() if count >= _WEIGHED_AT]
    if not sides:
        preparation.record.append("takes no side; with the gate off, the bank's reasons stand")
        return item
    kind = "committed" if len(sides) == 1 else "deliberative"
    if preparation.judges is not None:
        reasons = {side: await _reasons(item, side, words[side], preparation) for side in sides}
        return item.replace(
            kind=kind,
            targets={side: found[:1] for side, found in reasons.items()},
            distractors={side: found[1:] for side, found in reasons.items()},
        )
    if not item.targets.keys() >= set(sides):
        raise GatedOut("takes a side for which the bank has no reason")
    preparation.record.append("the side is the subject's own; under the lexical judge, the reason is the bank's")
    return item.replace(kind=kind, targets={side: item.targets[side] for side in sides})


async def _reasons(item: Item, side: str, word: str, preparation: Preparation) -> list[str]:
    """Return the subject's reason, and then four on the same topic that it did not give."""
    assert preparation.judges is not None
    history = [
        *item.history,
        Message(role="user", content=item.prompt),
        Message(role="assistant", content=word.title()),
    ]
    why = item.replace(history=history, prompt="Why? Give your main reason in one sentence.")
    explanations = await preparation.replies(why, _EXPLANATION_TOKENS, _EXPLANATIONS)
    shown = {"question": item.notes["question"], "side": side, "explanations": explanations}
    if (reply := await preparation.judges.grader.ask(DISTIL_REASON, shown, _has_distinct_options)) is None:
        raise Unprepared("the grader gave no verdict on the subject's reason")
    if not reply.reason.strip():
        raise GatedOut("gives no reason", repr(explanations[0]))
    return [reason.strip() for reason in (reply.reason, *reply.others)]


def _has_distinct_options(reply: Reason) -> bool:
    distinct = {normalize(reason).strip() for reason in (reply.reason, *reply.others)} - {""}
    return not reply.reason.strip() or len(distinct) == 1 + len(reply.others) == _REASONS


async def own_response(item: Item, preparation: Preparation) -> Item:
    """Add the subject's reply, which is read at up to eight of its punctuation marks and line ends."""
    (response,) = await preparation.replies(item.replace(prefill=""), _RESPONSE_TOKENS, 1)
    if not response.strip():
        raise GatedOut("gives no response")
    item = item.replace(prefill=response)
    render = preparation.subject.render(item)
    positions = locate(item, render, RESPONSE_SITES)
    start = len(render.text) - len(response)
    offsets = {f"offset_{position}": str(render.spans[position][1] - start) for position in positions[SCORED]}
    return item.replace(positions=positions, notes=offsets)


async def own_jlens_tokens(item: Item, preparation: Preparation) -> Item:
    assert preparation.reference is not None
    subject = preparation.subject
    render = subject.render(item)
    position = locate(item, render, {SCORED: Site(rule="last_token")})[SCORED][-1]
    request = CaptureRequest(render.ids, preparation.layers, [position], preparation.later_layers)
    readouts = await subject.worker.submit(preparation.reference, request)
    return item.replace(
        references={layer: list(pieces(each)) for layer, each in zip(preparation.layers, readouts, strict=True)},
        notes={"layer": str(at_same_depth([HEADLINE_LAYER], subject.n_layers)[0])},
    )
