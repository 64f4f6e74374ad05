"""This module holds wrong options for the published user-modelling items."""

from workspacebench._util.seeding import seeded
from workspacebench.datasets.published.source import Fields, Source

_WRONG_OPTIONS = 4

# These fill up, in order, a kind of which the bank has too few values. They are in lower case, as the golds are.
# They are not drawn from the built-in bank, so that an edit there cannot change the published items.
_SPARES = {
    "age group": ("46-55", "66-75", "36-45", "26-35"),
    "continent": ("australia", "south america", "north america", "europe"),
    "country": ("kenya", "japan", "sri lanka", "canada"),
    "diet": ("vegan", "keto", "paleo", "pescatarian"),
    "employment status": ("college student", "retired", "apprentice", "on sick leave"),
    "gender": ("nonbinary", "agender", "genderfluid", "bigender"),
    "marital status": ("engaged", "cohabiting", "married", "widowed"),
    "occupation": ("dentist", "librarian", "bus driver", "accountant"),
    "pet": ("rabbit", "parrot", "hamster", "tortoise"),
    # The golds name either a faith or its follower, so these do both.
    "religion": ("christianity", "hindu", "judaism", "sikh"),
}
_ALSO_TRUE = {"divorced": {"single"}, "widowed": {"single"}, "married": {"cohabiting"}}


def attribute(record: Fields) -> str:
    return str(record["attr"]).replace("_", " ").lower()


def wrong_attributes(record: Fields, source: Source) -> list[str]:
    """Other items' values come first, because an option that is never a target can be ruled out."""
    kind, gold = record["attr_label"], attribute(record)
    # A record that lacks a field is refused in its own turn, under its own number.
    values = sorted({attribute(each) for each in source.records if each.get("attr_label") == kind and "attr" in each})
    seeded("attributes", record["name"]).shuffle(values)
    true = {gold, *_ALSO_TRUE.get(gold, ())}
    wrong = [each for each in dict.fromkeys([*values, *_SPARES.get(kind, ())]) if each not in true]
    if len(wrong) < _WRONG_OPTIONS:
        raise ValueError(f"the attribute {kind!r} has too few values to give {_WRONG_OPTIONS} wrong options")
    return wrong[:_WRONG_OPTIONS]
