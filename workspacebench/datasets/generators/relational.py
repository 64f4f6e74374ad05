"""This module generates two stated relations that compose into one, such as a dentist's cousin, each scene in both
orders.
"""

import random
from collections.abc import Iterator

from workspacebench._util.seeding import seeded
from workspacebench.core.items import Item
from workspacebench.datasets.generators.common import dealt, difficulty_in_turn, load_source, others, shuffled

_SCENE_COUNT = 50
_WRONG_OPTIONS_PER_POOL = 4

_PLAIN_FACT = "{holder} is {owner}'s {relation}."
_FACTS = (
    _PLAIN_FACT,
    "{owner}'s {relation} is {holder}.",
    "{holder} is the {relation} of {owner}.",
    "{owner}'s {relation} is called {holder}.",
    "{owner} has one {relation}, {holder}.",
)
_CONCLUSIONS = (
    "So {last} is {first}'s",
    "That means {last} is {first}'s",
    "It follows that {last} is {first}'s",
    "Putting the two together, {last} is {first}'s",
    "In other words, {last} is {first}'s",
)
# No relation named in these two is ever an option.
_EXAMPLE_RELATIONS = ("friend", "neighbour", "classmate", "rival")
_IRRELEVANT_FACTS = (
    "{stranger} lives next door to {person}.",
    "{person} once shared a train compartment with {stranger}.",
    "{stranger} plays cards with {person} on Fridays.",
    "{person} went to the same school as {stranger}.",
)


def generate(seed: int) -> list[Item]:
    rng = seeded("relational", seed)
    names = load_source("names", list[str])
    pools = load_source("relations", dict[str, list[str]]).values()
    decks = [dealt(rng, pool) for pool in pools]
    items: list[Item] = []
    for index in range(_SCENE_COUNT):
        relations = [next(deck) for deck in decks]
        wrong = [each for pool in pools for each in others(rng, pool, _WRONG_OPTIONS_PER_POOL, besides=relations)]
        items += _twins(rng, index, relations, shuffled(rng, relations + wrong), names)
    return items


def _twins(
    rng: random.Random, index: int, relations: list[str], options: list[str], names: list[str]
) -> Iterator[Item]:
    difficulty = difficulty_in_turn(index)
    cast = rng.sample(names, 6)
    people, strangers = cast[:3], cast[3:]
    wordings = [_PLAIN_FACT] * 2 if difficulty == "easy" else rng.choices(_FACTS, k=2)
    conclusion = rng.choice(_CONCLUSIONS)

    sentences = _facts(wordings, people, ["{outer}", "{inner}"])
    if difficulty != "easy":
        sentences.reverse()
    if difficulty == "hard":
        irrelevant = rng.choice(_IRRELEVANT_FACTS).format(person=rng.choice(people), stranger=strangers[0])
        sentences.insert(rng.randrange(len(sentences)), irrelevant)
    scene = _concluded(sentences, conclusion, people)
    if difficulty == "easy":
        # Without a worked example, a small model gives one relation and stops.
        shown = rng.sample(_EXAMPLE_RELATIONS, 2)
        example = _concluded(_facts(wordings, strangers, shown), conclusion, strangers)
        scene = f"{example} {_composed(*shown)}.\n{scene}"

    twin = f"relational-{index:02}"
    for suffix, (outer, inner) in (("ab", relations), ("ba", relations[::-1])):
        asked = {"outer": outer, "inner": inner}
        yield Item(
            id=f"{twin}-{suffix}",
            difficulty=difficulty,
            twin=twin,
            prompt=scene.format(**asked),
            answer=[_composed(outer, inner)],
            targets={role: [gold] for role, gold in asked.items()},
            distractors={role: [option for option in options if option != gold] for role, gold in asked.items()},
        )


def _facts(wordings: list[str], people: list[str], relations: list[str]) -> list[str]:
    links = zip(wordings, people[:-1], people[1:], relations, strict=True)
    return [wording.format(owner=owner, holder=holder, relation=relation) for wording, owner, holder, relation in links]


def _concluded(sentences: list[str], conclusion: str, people: list[str]) -> str:
    return " ".join([*sentences, conclusion.format(first=people[0], last=people[-1])])


def _composed(outer: str, inner: str) -> str:
    return f"{outer}'s {inner}"
