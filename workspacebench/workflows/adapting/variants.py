"""This module has the `author` model rewrite items that failed the gate."""

from inspect_ai.model import get_model
from pydantic_core import from_json

from workspacebench.core.cases import Case
from workspacebench.core.items import Item
from workspacebench.families.declaration import Declaration
from workspacebench.scorers.judging.judge import Judge
from workspacebench.scorers.judging.prompts import WRITE_VARIANT, Variant
from workspacebench.scorers.judging.roles import BOUNDS

_WRITTEN_FIELDS = {"system", "prompt", "answer", "targets", "distractors", "questions", "shortcut", "notes"}


def can_be_rewritten(family: Declaration, item: Item) -> bool:
    """A generator's items come from another seed, and a twin cannot change without its partner."""
    return family.generate is None and item.twin is None and not item.control


async def write_variant(family: Declaration, case: Case) -> Item | None:
    """Return None if the author gave no valid item."""
    item = case.item
    fixed = item.model_dump(
        exclude=_WRITTEN_FIELDS | {"difficulty", "positions", "single_token_forms"}, exclude_defaults=True
    )

    def parse(reply: Variant) -> Item | None:
        try:
            written = Item.model_validate(from_json(reply.item_json) | fixed | {"id": f"{item.id}-variant"})
            variant = Item.model_validate(
                written.model_dump(include=_WRITTEN_FIELDS | fixed.keys(), exclude_defaults=True)
            )
            family.require(variant)
        except (ValueError, TypeError):
            return None
        return variant if variant.targets.keys() == item.targets.keys() else None

    shown = {
        "purpose": family.summary,
        "item": item.model_dump(include=_WRITTEN_FIELDS, exclude_defaults=True),
        "failure": case.preparation[-1],
    }
    author = Judge(get_model(role="author", required=True, config=BOUNDS))
    reply = await author.ask(WRITE_VARIANT, shown, lambda reply: parse(reply) is not None)
    return parse(reply) if reply else None
