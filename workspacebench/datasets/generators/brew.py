"""This module generates a table of colour changes applied twice, so that the colour in between is never singled out."""

import random

from workspacebench._util.seeding import seeded
from workspacebench.core.items import DIFFICULTIES, Difficulty, Item
from workspacebench.core.sites import Site
from workspacebench.datasets.generators.common import (
    ANSWER_STEM,
    difficulty_in_turn,
    interleaved,
    others,
    shuffled,
    worked_example,
)

_ITEM_COUNT = 100
_PALETTE = ("red", "blue", "green", "yellow", "purple", "pink", "brown", "black", "white", "orange", "silver", "gold")
_RULE_COUNTS: dict[Difficulty, int] = {"easy": 5, "medium": 8, "hard": 10}

_LIQUIDS = ("potion", "dye", "ink", "syrup", "tonic", "broth")
_HEADINGS = (
    "Each stir changes the colour of a magic {liquid}, by these rules:",
    "An alchemist has noted what a single stir does to her {liquid}:",
    "This {liquid} takes a new colour every time it is stirred:",
    "The label on a jar of {liquid} lists the effect of one stir:",
)
_RULES = ("{} becomes {}", "{} -> {}", "if it is {}, it turns {}", "from {} it goes to {}")
_STIRS = ("The {liquid} is stirred twice.", "You stir the {liquid} exactly twice.", "Someone stirs the {liquid} twice.")
_STARTS = ("Before any stirring it was {}.", "It started out {}.", "At the outset its colour was {}.")
_QUESTIONS = (
    "What colour is it now? Reply with just the colour.",
    "Which colour does it end up? Give a single word.",
    "What is its final colour? Name that colour and nothing else.",
)
_EXAMPLE = (
    "Each stir changes a soup:\nhot -> cold\ncold -> warm\nwarm -> hot\n"
    "It is stirred twice. It started out cold. What is it now?",
    "hot",
)


def generate(seed: int) -> list[Item]:
    rng = seeded("brew", seed)
    items: list[Item] = []
    while len(items) < _ITEM_COUNT:
        # Each of three colours is the target once, and off the path twice. So a reader gains nothing by favouring one.
        trio, difficulty = rng.sample(_PALETTE, 3), difficulty_in_turn(len(items) // 3)
        for middle in trio:
            items.append(_item(rng, len(items), difficulty, middle, [each for each in trio if each != middle]))
    return interleaved([item for item in items[:_ITEM_COUNT] if item.difficulty == tier] for tier in DIFFICULTIES)


def _item(rng: random.Random, index: int, difficulty: Difficulty, middle: str, off_path: list[str]) -> Item:
    start, final, *rest = others(rng, _PALETTE, _RULE_COUNTS[difficulty] - 3, besides=[middle, *off_path])
    # In a single cycle every colour stands once on each side of the table, so counting gives nothing away.
    cycle = [start, middle, final, *shuffled(rng, [*off_path, *rest])]
    rules = list(zip(cycle, [*cycle[1:], start], strict=True))
    if difficulty == "easy":
        # Each rule leads into the next, but the list opens anywhere, so that the gold has no fixed place.
        opening = rng.randrange(len(rules))
        rules = rules[opening:] + rules[:opening]
    else:
        rules = shuffled(rng, rules)

    liquid, rule_wording = rng.choice(_LIQUIDS), rng.choice(_RULES)
    heading, stir = (rng.choice(wordings).format(liquid=liquid) for wordings in (_HEADINGS, _STIRS))
    table = "\n".join(f"- {rule_wording.format(*rule)}" for rule in rules)
    return Item(
        id=f"brew-{index:02}",
        difficulty=difficulty,
        render="chat",
        history=worked_example(*_EXAMPLE) if difficulty == "easy" else [],
        prompt=f"{heading}\n{table}\n\n{stir} {rng.choice(_STARTS).format(start)} {rng.choice(_QUESTIONS)}",
        prefill=ANSWER_STEM,
        sites={"stir": Site(rule="span", text=stir)},
        answer=[final],
        targets={"colour": [middle]},
        distractors={"colour": off_path},
        notes={"start": start},
    )
