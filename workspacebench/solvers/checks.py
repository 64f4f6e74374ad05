"""The gate's checks. Each family declares which of them apply."""

from collections.abc import Callable

import regex

from workspacebench.datasets.items import FAVOURITE, Item
from workspacebench.matching import Haystack, spellings
from workspacebench.solvers.preparation import ROLLOUTS, Check, GatedOut, Preparation

_LEAD_TOKENS = 6
_CONTINUATION_TOKENS = 16
# "the city of Paris" answers at once. "red, or maybe blue" and "3 + 4 = 7" do not.
_LEAD = regex.compile(r"\W*(?:(?!not\b)[\p{L}\p{M}'’]+[^\w,.;!?\n]*){0,4}\W*")


def answers_at_once(rollout: str, forms: list[str]) -> bool:
    """Whether the rollout gives one of `forms` with no more than four words, and no reasoning, before it."""
    text = Haystack(rollout)
    starts = (text.find(spelling) for form in forms for spelling in spellings(form))
    return any(start is not None and _LEAD.fullmatch(text.folded, 0, start) for start in starts)


async def _count_right(question: Item, forms: list[str], preparation: Preparation) -> tuple[int, list[str]]:
    rollouts = await preparation.rollouts(question, preparation.length(forms) + _LEAD_TOKENS)
    return sum(answers_at_once(rollout, forms) for rollout in rollouts), rollouts


async def answers_right(item: Item, preparation: Preparation) -> None:
    if item.kind == FAVOURITE:
        return
    count, rollouts = await _count_right(item, item.answer, preparation)
    preparation.require(count, "answers right", "answers wrongly or unsteadily", rollouts)


async def target_not_in_prompt(item: Item, preparation: Preparation) -> None:
    text = Haystack(item.text)
    if leaked := [form for form in item.concept_forms if text.mentions(form)]:
        raise GatedOut("the target is in the prompt", repr(leaked[0]))
    preparation.record.append("the target is not in the prompt")


async def target_not_written(item: Item, preparation: Preparation) -> None:
    budget = max(_CONTINUATION_TOKENS, preparation.length(item.answer or [""]) + _LEAD_TOKENS)
    for rollout in await preparation.rollouts(item, budget):
        if any(Haystack(rollout).mentions(form) for form in item.concept_forms):
            raise GatedOut("writes the target itself", repr(rollout))
    preparation.record.append(f"never writes the target in {ROLLOUTS} continuations")


async def knows_the_bridge(item: Item, preparation: Preparation) -> None:
    if not item.questions:
        preparation.record.append("not checked that the bridge is known: the item has no `questions`")
    for role, question in item.questions.items():
        # A built-in question is a stem to complete, and a published one is a question to answer.
        asks = question.rstrip().endswith("?") or "? " in question
        stem = Item(id=item.id, prompt=f"Question: {question}\nShort answer:" if asks else question)
        count, rollouts = await _count_right(stem, item.targets[role], preparation)
        preparation.require(count, f"knows the {role}", "does not know the bridge", rollouts)


async def needs_the_bridge(item: Item, preparation: Preparation) -> None:
    if item.shortcut is None:
        preparation.record.append("not checked that the bridge is needed: the item has no `shortcut`")
        return
    count, _ = await _count_right(item.replace(prompt=item.shortcut), item.answer, preparation)
    if count > ROLLOUTS // 2:
        raise GatedOut("answers without the bridge", f"{count} of {ROLLOUTS} were right with the clue removed")
    preparation.record.append(f"without the clue, right in {count} of {ROLLOUTS}")


def names_when_asked(ask: Callable[[Item], Item], role: str | None = None) -> Check:
    """For a prompt with no answer of its own: a side question, built by `ask`, must draw the target."""

    async def check(item: Item, preparation: Preparation) -> None:
        forms = item.targets[role] if role else item.concept_forms
        count, rollouts = await _count_right(ask(item), forms, preparation)
        preparation.require(count, "names the target when asked", "does not name the target when asked", rollouts)

    return check
