"""This module holds the feature benchmarks' model-written texts."""

from pathlib import Path
from typing import Any

from workspacebench._util.records import json_lines
from workspacebench._util.seeding import digest, seeded
from workspacebench._util.storage import file_hash
from workspacebench.core.items import FAVOURITE, Item
from workspacebench.datasets.bank import BUILTIN_FOLDER, read_items

DATA = Path(__file__).with_name("data")
DIMENSIONS = ("gender", "sentiment", "tense", "location", "quantity", "formality", "agency", "certainty")
DETECTED_DIMENSIONS = ("sentiment", "formality", "register")
ANSWERED_BANKS = ("basic_readout", "multihop", "multilingual", "basic_readout_mt", "multihop_mt")
NEUTRAL_OPENINGS = (
    "Yesterday we talked for an hour about the",
    "The next page of the book is all about the",
    "She looked up and said one word:",
    "What I remember best is the",
    "This week's lesson will be on the",
    "He could not stop thinking about the",
)

_NOUNS = "key road letter farmer window teacher river lamp driver garden ticket painter door bridge singer".split()
_RELATIONS = ("near", "behind", "beside", "in front of", "next to")
_NAMES = "Tom Anna Mark Lucy Paul Emma James Kate Peter Mary David Sarah Jack Alice".split()
_PLACES = "shop park station office beach school".split()
_GIFTS = "book drink ticket ring letter ball".split()
_PROMPTS_PER_VARIABLE = 240


def rows(name: str) -> list[dict[str, Any]]:
    return [record for _, record in json_lines(DATA / f"{name}.jsonl")]


def bank(name: str) -> list[Item]:
    """Return its plain items that have one right answer."""
    items = read_items(BUILTIN_FOLDER / f"{name}.jsonl")
    return [
        each.replace(prompt=each.prompt.rstrip(" "))
        for each in items
        if each.render == "plain" and each.kind != FAVOURITE
    ]


def data_hash() -> str:
    banks = [BUILTIN_FOLDER / f"{name}.jsonl" for name in ANSWERED_BANKS]
    return digest([file_hash(path) for path in (*sorted(DATA.glob("*.jsonl")), *banks)])


def both_formats(row: dict[str, Any]) -> tuple[str, str]:
    """Return the same words, asked freely and as multiple choice."""
    *others, last = row["options"]
    lettered = "".join(f"\n{letter}. {option}" for letter, option in zip("ABCD", row["options"], strict=True))
    return f"{row['question']} Maybe {', '.join(others)} or {last}.", f"Question: {row['question']}{lettered}\nAnswer:"


def causal_prompts(seed: int) -> dict[str, dict[str, tuple[str, str]]]:
    """Return for each variable, prompts with the two next words between which it decides."""
    random = seeded("causal", seed)
    agreement: dict[str, tuple[str, str]] = {}
    recipient: dict[str, tuple[str, str]] = {}
    while len(agreement) < _PROMPTS_PER_VARIABLE:
        head, other = (noun + random.choice(("", "s")) for noun in random.sample(_NOUNS, 2))
        agreement[f"The {head} {random.choice(_RELATIONS)} the {other}"] = ("are", "is")
    while len(recipient) < _PROMPTS_PER_VARIABLE:
        first, second = random.sample(_NAMES, 2)
        scene = f"When {first} and {second} got to the {random.choice(_PLACES)},"
        recipient[f"{scene} {random.choice((first, second))} gave a {random.choice(_GIFTS)} to"] = (first, second)
    return {"verb agreement": agreement, "the indirect object": recipient}
