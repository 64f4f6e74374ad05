"""This module turns an item into an Inspect sample, and back again, so that Inspect's own dataset tools and solvers
take effect.
"""

from collections.abc import Sequence
from typing import Any

from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageAssistant, ChatMessageSystem, ChatMessageUser
from inspect_ai.solver import TaskState
from pydantic import ValidationError

from workspacebench._util.errors import BenchError, explain
from workspacebench.core.cases import Case
from workspacebench.core.items import Item, Targets
from workspacebench.core.logs import Grading
from workspacebench.families.declaration import Declaration

ITEM_KEY = "item"
"""A sample's metadata names the bank's item under this key, so that its id is free to change."""

_OR_ITS_OWN = " (or the subject's own)"
_FROM_METADATA = Item.model_fields.keys() - {"id", "system", "history", "prompt", "prefill"} | {"reference_layers"}
_MESSAGES: dict[str, Any] = {"system": ChatMessageSystem, "user": ChatMessageUser, "assistant": ChatMessageAssistant}


def sample_of(case: Case, grading: Grading, *, may_change: bool) -> Sample:
    item, turns = case.item, _turns(case.item)
    return Sample(
        id=item.id,
        input=turns[0][1] if len(turns) == 1 else [_MESSAGES[role](content=text) for role, text in turns],
        target=[forms[0] + _OR_ITS_OWN * may_change for forms in item.targets.values()],
        metadata=grading.model_dump() | {"kind": item.kind, ITEM_KEY: item.id},
    )


def item_of(state: TaskState, original: Item | None, family: Declaration) -> Item:
    """Return the item that a sample now stands for. It equals `original` unless the sample was edited."""
    where = f"The sample {state.sample_id!r}"
    fields = original.model_dump(exclude_defaults=True) if original else {}
    changes: dict[str, Any] = {"id": str(state.sample_id)}
    if (turns := [(each.role, each.text) for each in state.messages]) != (original and _turns(original)):
        changes |= _text_fields(turns, where)
    shown = [each.removesuffix(_OR_ITS_OWN) for each in state.target if each]
    if shown != [forms[0] for forms in fields.get("targets", {}).values()]:
        changes |= {"targets": _targets(shown, fields.get("targets", {}), where), "distractors": {}}
    changes |= {name: value for name, value in state.metadata.items() if name in _FROM_METADATA}
    if original and all(getattr(original, name, None) == value for name, value in changes.items()):
        return original
    if changes.keys() & {"layers", "reference_layers", "subject_layers"}:
        fields = {name: value for name, value in fields.items() if not name.endswith("layers")}
    try:
        item = Item.model_validate(fields | changes)
        family.require(item)
    except ValueError as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise BenchError(f"{where} is not a {family.name} item: {cause}. Its metadata can set any field.") from error
    return item


def _turns(item: Item) -> list[tuple[str, str]]:
    # Some published items are token ids alone, and a sample cannot be empty.
    turns = [(turn["role"], turn["content"]) for turn in item.replace(prompt=item.prompt or item.id).turns]
    return [*turns, ("assistant", item.prefill)] if item.prefill else turns


def _text_fields(turns: Sequence[tuple[str, str]], where: str) -> dict[str, Any]:
    rest = list(turns)
    system = rest.pop(0)[1] if rest and rest[0][0] == "system" else None
    prefill = rest.pop()[1] if rest and rest[-1][0] == "assistant" else ""
    if not rest or rest[-1][0] != "user":
        raise BenchError(f"{where} should end with a user's turn, and after it at most the start of a reply.")
    history = [{"role": role, "content": text} for role, text in rest[:-1]]
    chat = {"render": "chat"} if system is not None or history else {}
    return {"system": system, "history": history, "prompt": rest[-1][1], "prefill": prefill} | chat


def _targets(shown: list[str], original: Targets, where: str) -> Targets:
    """With one role, the sample's targets are its forms. With several, they are one for each role."""
    if len(original) <= 1:
        return {next(iter(original), "concept"): shown} if shown else {}
    if len(shown) != len(original):
        raise BenchError(f"{where} should have one target for each of {', '.join(original)}.")
    return {
        role: forms if new == forms[0] else [new] for (role, forms), new in zip(original.items(), shown, strict=True)
    }
