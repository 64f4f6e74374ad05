"""This module holds read sites, as rules over text that any tokenizer can resolve."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

SCORED = "scored"
"""This is the region whose cells decide an item. Other regions are controls and side figures."""

Rule = Literal[
    "last_token",
    "last_word",
    "last_newline",
    "last_tokens",
    "token",
    "span",
    "span_onward",
    "last_sentence_onward",
    "user_turn",
    "chat_tail",
    "reply_start",
    "reply",
    "reply_breaks",
    "everything",
]


class Site(BaseModel):
    """This is where to read a render. docs/banks.md describes each rule."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    rule: Rule
    text: str | None = None
    count: int | None = None
    index: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_rule_name(cls, value: object) -> object:
        return {"rule": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _has_its_argument(self) -> Self:
        if self.rule in ("span", "span_onward") and not self.text:
            raise ValueError(f"the rule {self.rule} needs `text`")
        if self.rule in ("last_tokens", "reply_breaks") and (self.count or 0) < 1:
            raise ValueError(f"the rule {self.rule} needs a `count` of 1 or more")
        if self.rule == "token" and self.index is None:
            raise ValueError("the rule token needs an `index`")
        return self
