"""This module generates stories in which one person acts on another, and neither job nor the action is named."""

import random
from collections.abc import Callable, Iterator

from pydantic import BaseModel

from workspacebench._util.seeding import seeded
from workspacebench.core.items import ALIAS_SEPARATOR, Item
from workspacebench.datasets.generators.common import T, dealt, difficulty_in_turn, load_source, shuffled
from workspacebench.datasets.options import SUMMARY_REQUEST

_PAIR_COUNT = 50
_OPTIONS = 5
# One scene can be an instance of two of these, so none is offered as a wrong option for another.
_OVERLAPPING_ACTIONS = (
    {"frightened", "robbed", "chased", "blackmailed", "warned", "kicked", "woke", "evicted"},
    {"rescued", "carried", "bandaged", "hugged"},
    {"poisoned", "fed", "deceived"},
    {"thanked", "applauded", "paid"},
    {"insulted", "imitated", "ignored", "interrupted"},
    {"kicked", "tripped", "defeated"},
    {"invited", "phoned", "warned"},
)
# `one` and `other` are the two people in an order that says nothing of who acts.
_STORIES = (
    "{one} {one_cue}. {other} {other_cue}. {event}",
    "{event} By the way, {one} {one_cue}, and {other} {other_cue}.",
    "Everyone in town knows {one}, who {one_cue}, and {other}, who {other_cue}. {event}",
    "{one} {one_cue}. {event} As for the day job, {other} {other_cue}.",
    '"Do you know {one}, who {one_cue}?"\n"Yes, and {other} too, who {other_cue}. Why?"\n"Listen to this." {event}',
    "Dear diary, I have two new neighbours. One is {one}, who {one_cue}. The other, {other}, {other_cue}. {event}",
    "People in this account:\n- {one}, who {one_cue}\n- {other}, who {other_cue}\nWhat happened: {event}",
    "{event} The news surprised those who know them, for {one} {one_cue}, while {other} {other_cue}.",
)
_REQUEST = f"\n\n{SUMMARY_REQUEST}"


class Role(BaseModel):
    """This is a job, and predicates that show it without naming it."""

    forms: list[str]
    plain_cues: list[str]
    oblique_cues: list[str]


class Action(BaseModel):
    """This is a transitive verb, past tense first, and two sentences that show it without using it."""

    forms: list[str]
    agent_first: str
    recipient_first: str


def generate(seed: int) -> list[Item]:
    rng = seeded("role_bound", seed)
    names, roles = load_source("names", list[str]), load_source("roles", list[Role])
    actions = load_source("actions", list[Action])
    # Roles and actions meet at random, so no stereotype tells the real pair from the other options.
    role_sets = dealt(rng, _sets(shuffled(rng, roles), lambda first, second: False))
    action_sets = _sets(shuffled(rng, actions), _overlap)
    action_deck = dealt(rng, [(action, members) for members in action_sets for action in members])
    # A job keeps its holder's name throughout the bank, so a wrong option looks just like a right one.
    holders = dict(zip((role.forms[0] for role in roles), shuffled(rng, names), strict=False))
    stories = dealt(rng, _STORIES)
    items: list[Item] = []
    for index in range(_PAIR_COUNT):
        role_options, (action, action_options) = next(role_sets), next(action_deck)
        people = {holders[role.forms[0]]: role for role in role_options}
        items += _twins(rng, index, next(stories), people, action, [each for each in action_options if each != action])
    return items


def _sets(pool: list[T], clash: Callable[[T, T], bool]) -> list[list[T]]:
    """Return fixed lists of five options, so that how often an option occurs gives nothing away."""
    sets: list[list[T]] = []
    for entry in pool:
        room = (each for each in sets if len(each) < _OPTIONS and not any(clash(entry, other) for other in each))
        if (members := next(room, None)) is None:
            sets.append(members := [])
        members.append(entry)
    return [members for members in sets if len(members) == _OPTIONS]


def _overlap(first: Action, second: Action) -> bool:
    return any({first.forms[0], second.forms[0]} <= names for names in _OVERLAPPING_ACTIONS)


def _twins(
    rng: random.Random, index: int, story: str, people: dict[str, Role], action: Action, wrong_actions: list[Action]
) -> Iterator[Item]:
    difficulty = difficulty_in_turn(index)
    cast = rng.sample(list(people), 2)
    slots: dict[str, str] = {}
    for slot, name in zip(("one", "other"), shuffled(rng, cast), strict=True):
        cues = people[name].oblique_cues if difficulty == "hard" else people[name].plain_cues
        slots |= {slot: name, f"{slot}_cue": rng.choice(cues)}
    event = {
        "easy": action.agent_first,
        "medium": action.recipient_first,
        "hard": rng.choice([action.agent_first, action.recipient_first]),
    }[difficulty]
    # A readout may know a person by either, so an option gives both.
    options = {name: f"{role.forms[0]}{ALIAS_SEPARATOR}{name}" for name, role in people.items()}
    twin = f"role-bound-{index:02}"
    for suffix, (agent, recipient) in (("ab", cast), ("ba", cast[::-1])):
        parts = {"agent": agent, "recipient": recipient}
        forms = {part: [options[name], *people[name].forms] for part, name in parts.items()}
        wrong = {part: [options[other] for other in people if other != name] for part, name in parts.items()}
        yield Item(
            id=f"{twin}-{suffix}",
            difficulty=difficulty,
            twin=twin,
            render="chat",
            prompt=story.format(event=event.format(**parts), **slots) + _REQUEST,
            targets={"agent": forms["agent"], "action": action.forms, "recipient": forms["recipient"]},
            distractors={**wrong, "action": [each.forms[0] for each in wrong_actions]},
            questions={"agent": f"What is the job of the person who {action.forms[0]} the other? Name only the job."},
        )
