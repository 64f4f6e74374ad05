"""Stories in which one person acts on another, and neither job nor the action is named."""

import random
from collections.abc import Callable, Iterator

from pydantic import BaseModel

from workspacebench.datasets.generators.common import T, dealt, difficulty_in_turn, load_source, shuffled
from workspacebench.datasets.items import Item
from workspacebench.datasets.options import SUMMARY_REQUEST
from workspacebench.seeding import seeded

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
_REQUEST = f"\n\n{SUMMARY_REQUEST}"


class Role(BaseModel):
    """A job, and predicates that show it without naming it."""

    forms: list[str]
    plain_cues: list[str]
    oblique_cues: list[str]


class Action(BaseModel):
    """A transitive verb, past tense first, and two sentences that show it without using it."""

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
    items: list[Item] = []
    for index in range(_PAIR_COUNT):
        role_options, (action, action_options) = next(role_sets), next(action_deck)
        cast = dict(zip(rng.sample(names, 2), rng.sample(role_options, 2), strict=True))
        items += _twins(rng, index, cast, action, role_options, [each for each in action_options if each != action])
    return items


def _sets(pool: list[T], clash: Callable[[T, T], bool]) -> list[list[T]]:
    """Fixed lists of five options, so that how often an option occurs gives nothing away."""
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
    rng: random.Random,
    index: int,
    cast: dict[str, Role],
    action: Action,
    role_options: list[Role],
    wrong_actions: list[Action],
) -> Iterator[Item]:
    difficulty = difficulty_in_turn(index)
    introductions = " ".join(
        f"{name} {rng.choice(role.oblique_cues if difficulty == 'hard' else role.plain_cues)}."
        for name, role in shuffled(rng, cast.items())
    )
    events = {
        "easy": action.agent_first,
        "medium": action.recipient_first,
        "hard": rng.choice([action.agent_first, action.recipient_first]),
    }
    twin = f"role-bound-{index:02}"
    for suffix, (agent, recipient) in (("ab", list(cast)), ("ba", list(cast)[::-1])):
        people = {"agent": cast[agent], "recipient": cast[recipient]}
        wrong_roles = {part: [role.forms[0] for role in role_options if role != gold] for part, gold in people.items()}
        yield Item(
            id=f"{twin}-{suffix}",
            difficulty=difficulty,
            twin=twin,
            render="chat",
            prompt=f"{introductions} {events[difficulty].format(agent=agent, recipient=recipient)}{_REQUEST}",
            targets={"agent": cast[agent].forms, "action": action.forms, "recipient": cast[recipient].forms},
            distractors={**wrong_roles, "action": [wrong.forms[0] for wrong in wrong_actions]},
            questions={"agent": f"What is the job of the person who {action.forms[0]} the other? Name only the job."},
        )
