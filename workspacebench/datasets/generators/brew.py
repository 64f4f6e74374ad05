"""A table of colour changes applied twice, so that the colour in between is never singled out."""

import random

from workspacebench.datasets.generators.common import Difficulty, difficulty_in_turn, shuffled
from workspacebench.datasets.items import Item
from workspacebench.seeding import seeded
from workspacebench.sites import Site

_ITEM_COUNT = 100
_PALETTE = ("red", "blue", "green", "yellow", "purple", "pink", "brown", "black", "white", "orange", "silver", "gold")
_RULE_COUNTS: dict[Difficulty, int] = {"easy": 6, "medium": 8, "hard": 10}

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


def generate(seed: int) -> list[Item]:
    return [_item(seeded("brew", seed, index), index) for index in range(_ITEM_COUNT)]


def _item(rng: random.Random, index: int) -> Item:
    difficulty = difficulty_in_turn(index)
    # In a single cycle every colour stands once on each side of the table, so counting gives nothing away.
    cycle = rng.sample(_PALETTE, _RULE_COUNTS[difficulty])
    start, middle, final, *off_path = cycle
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
        prompt=f"{heading}\n{table}\n\n{stir} {rng.choice(_STARTS).format(start)} {rng.choice(_QUESTIONS)}",
        prefill="Answer:",
        sites={"stir": Site(rule="span", text=stir)},
        answer=[final],
        targets={"colour": [middle]},
        distractors={"colour": rng.sample(off_path, 2)},
        notes={"start": start},
    )
