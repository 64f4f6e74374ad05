"""This module holds an item together with what was drawn and prepared for it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from workspacebench.core.items import LANGUAGE_ROLE, Item, Targets

Split = Literal["dev", "test"]


class Case(BaseModel):
    """This holds everything that scoring needs to know of one item. It travels in the sample."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    item: Item
    foils: list[Targets] = []
    live_options: list[str] = []
    """These are those of its wrong options that are right for some other item."""
    unrelated: Item | None = Field(default=None, alias="stranger")
    """This is another item, prepared like this one, for the rubrics whose null needs it.

    Logs store it under the alias.
    """
    in_full: bool = False
    split: Split | None = None
    gated_out: str | None = None
    unprepared: str | None = None
    """This is why a judge could not finish preparing it."""
    edit: str | None = None
    """This is the item's hash, if its sample differed from the bank's item or was in no bank."""
    judge_calls: int = 0
    preparation: list[str] = []

    @property
    def option_foils(self) -> list[Targets]:
        """Each has one of the item's wrong options in the place of every target but the language."""
        roles = [role for role in self.item.targets if role != LANGUAGE_ROLE]
        rows = zip(*(self.item.distractors.get(role, ()) for role in roles), strict=False)
        return [self.item.targets | {role: [each] for role, each in zip(roles, row, strict=True)} for row in rows]

    @property
    def graded_targets(self) -> list[Targets]:
        """These are the targets, the foils and the option foils, in the order in which graded signals list them."""
        return [self.item.scored_targets, *self.foils, *self.option_foils]
