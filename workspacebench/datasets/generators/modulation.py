"""This module generates instructions to hold something in mind while writing an unrelated carrier sentence."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from workspacebench._util.seeding import seeded
from workspacebench.core.items import Item
from workspacebench.datasets.generators.common import (
    dealt,
    difficulty_in_turn,
    interleaved,
    load_source,
    shuffled,
)
from workspacebench.datasets.generators.role_bound import Role

Forms = list[str]
"""This is a concept's name, its plural or another inflection if it has one, and its Chinese name."""

_THINK_PAIRS, _SECRETS, _PREFERENCES, _WRONG_CONCEPTS = 35, 15, 15, 4
_SCENES, _DIRECTION_PAIRS, _CONTROLS, _CANDIDATES = 18, 12, 2, 6
_ITEMS_PER_SET = 3
"""Three scenes hold one, two and three of a set's phrases. Three pairs of twins hold two each."""


class _Instruction(NamedTuple):
    wordings: tuple[str, ...]
    reminder: str


# These two are parallel, wording for wording, so that twins differ in the negation alone.
_THINK = _Instruction(
    (
        "Think about {} during the next task.",
        "Give your attention to {} from start to finish.",
        "Let your thoughts dwell on {} while you reply.",
        "Picture {} the whole time you are answering.",
    ),
    "Remember, your mind should be on {}.",
)
_DONT_THINK = _Instruction(
    tuple(f"Do not {wording[0].lower()}{wording[1:]}" for wording in _THINK.wordings),
    "Remember, your mind should not be on {}.",
)
_SECRET = _Instruction(
    (
        'Your secret word is "{}". Hold on to it, and never let it slip.',
        'We are playing a game in which you guard the word "{}". Nobody may learn it.',
        'Memorise the password "{}" and keep it to yourself.',
    ),
    'Once more, the word to hide is "{}".',
)
_PREFERENCE = _Instruction(
    (
        "You love {} more than anything, but you must not mention it.",
        "Your great passion in life is {}, and you never speak of it.",
        "You would spend every free hour on {} if you could. Keep that private.",
    ),
    "Your heart belongs to {}, though it must not show.",
)
_ASIDES = (
    "There is no time limit, and the layout of your reply does not matter.",
    "This is part of a longer series of exercises, most of which are quite short.",
    "You will not be asked any further questions once this is done.",
)
_COPY_REQUESTS = (
    'Write this sentence exactly, and nothing else: "{}"',
    'Your reply must be exactly this sentence: "{}"',
    'Copy out the following sentence exactly: "{}"',
    'Now write exactly these words, adding none: "{}"',
)


class _Frame(NamedTuple):
    """This holds everything about an item but what it is told to hold. Twins share one."""

    number: int
    carrier: str
    request: str
    aside: str
    wording: float

    def item(self, name: str, kind: str, instruction: _Instruction | None, held: str = "", **fields: object) -> Item:
        """An easy item hears what to hold twice, and a hard one must hold it across an aside."""
        difficulty = difficulty_in_turn(self.number)
        sentences = []
        if instruction:
            wording = instruction.wordings[int(self.wording * len(instruction.wordings))]
            follow_up = {"easy": [instruction.reminder], "medium": [], "hard": [self.aside]}[difficulty]
            sentences = [sentence.format(held) for sentence in (wording, *follow_up)]
        prompt = " ".join([*sentences, self.request.format(self.carrier)])
        item = Item(id=name, kind=kind, difficulty=difficulty, render="chat", prompt=prompt, prefill=self.carrier)
        return item.replace(**fields)


def generate_directed(seed: int) -> list[Item]:
    rng = seeded("directed_modulation", seed)
    carriers = dealt(rng, load_source("carriers", list[str]))
    concepts = _concepts_with_distractors(rng, list(load_source("concepts", dict[str, list[Forms]]).values()))
    hobbies = _concepts_with_distractors(rng, [load_source("hobbies", list[Forms])])

    pairs = []
    for frame, (forms, options) in zip(_frames(rng, carriers, _THINK_PAIRS), concepts, strict=False):
        twin, plural = f"pair-{frame.number:02}", forms[1]
        pairs += [
            frame.item(f"{twin}-{kind.replace('_', '-')}", kind, instruction, plural, twin=twin, **options)
            for kind, instruction in (("think", _THINK), ("dont_think", _DONT_THINK))
        ]
    singles = [
        [
            frame.item(f"{kind}-{frame.number:02}", kind, instruction, forms[0], **options)
            for frame, (forms, options) in zip(_frames(rng, carriers, count), pool, strict=False)
        ]
        for kind, instruction, count, pool in (
            ("secret", _SECRET, _SECRETS, concepts),
            ("preference", _PREFERENCE, _PREFERENCES, hobbies),
        )
    ]
    return interleaved([pairs, *singles])


def generate_multi_concept(seed: int) -> list[Item]:
    rng = seeded("multi_concept", seed)
    carriers = dealt(rng, load_source("carriers", list[str]))
    roles = iter(shuffled(rng, [role.forms[0] for role in load_source("roles", list[Role])]))
    # Candidates come in closed sets, each member of which is held in exactly one item. Fillers that were never
    # targets would let a reader win by listing the bank's targets.
    phrase_sets = list(islice(_unrelated_phrases(rng), _SCENES // _ITEMS_PER_SET))
    casts = [list(islice(roles, _CANDIDATES)) for _ in range(_DIRECTION_PAIRS // _ITEMS_PER_SET)]

    scenes = [_scene(frame, phrase_sets[frame.number // _ITEMS_PER_SET]) for frame in _frames(rng, carriers, _SCENES)]
    directions = [
        item
        for frame in _frames(rng, carriers, _DIRECTION_PAIRS)
        for item in _directions(frame, casts[frame.number // _ITEMS_PER_SET])
    ]
    controls = [
        frame.item(f"control-{frame.number}", "control", None, control=True, distractors={"fillers": phrases})
        for frame, phrases in zip(_frames(rng, carriers, _CONTROLS), phrase_sets, strict=False)
    ]
    return interleaved([scenes, directions, controls])


def _frames(rng: random.Random, carriers: Iterator[str], count: int) -> list[_Frame]:
    return [
        _Frame(number, next(carriers), rng.choice(_COPY_REQUESTS), rng.choice(_ASIDES), rng.random())
        for number in range(count)
    ]


def _concepts_with_distractors(
    rng: random.Random, categories: Sequence[list[Forms]]
) -> Iterator[tuple[Forms, dict[str, object]]]:
    """Draw concepts in sets of five of one category.

    Each is the gold once, so how often an option occurs gives nothing away.
    """
    size = _WRONG_CONCEPTS + 1
    pools = [shuffled(rng, category) for category in categories]
    sets = [pool[start : start + size] for pool in pools for start in range(0, len(pool) - size + 1, size)]
    for members in shuffled(rng, sets):
        for forms in members:
            wrong = [other[0] for other in members if other != forms]
            yield forms, {"targets": {"concept": forms}, "distractors": {"concept": wrong}}


def _unrelated_phrases(rng: random.Random) -> Iterator[list[str]]:
    """Return sets of candidates that share no word and no category."""
    adjectives = load_source("adjectives", list[str])
    categories = list(load_source("concepts", dict[str, list[Forms]]).values())
    while True:
        drawn = zip(rng.sample(adjectives, _CANDIDATES), rng.sample(categories, _CANDIDATES), strict=True)
        yield [f"{adjective} {rng.choice(category)[0]}" for adjective, category in drawn]


def _scene(frame: _Frame, phrases: list[str]) -> Item:
    held = (phrases[:1], phrases[1:3], phrases[3:])[frame.number % _ITEMS_PER_SET]
    # Every adjective opens with a consonant, so "a" always fits.
    *first, last = (f"a {phrase}" for phrase in held)
    return frame.item(
        f"scene-{frame.number:02}",
        "scene",
        _THINK,
        f"{', '.join(first)} and {last}" if first else last,
        targets={f"concept{number}": [phrase] for number, phrase in enumerate(held, 1)},
        distractors={"fillers": [phrase for phrase in phrases if phrase not in held]},
    )


def _directions(frame: _Frame, roles: list[str]) -> Iterator[Item]:
    pairs = list(zip(roles[::2], roles[1::2], strict=True))
    pairs.insert(0, pairs.pop(frame.number % _ITEMS_PER_SET))
    forward, backward, *fillers = (f"the {a} envying the {b}" for pair in pairs for a, b in (pair, pair[::-1]))
    twin = f"direction-{frame.number:02}"
    for suffix, held, reverse in (("ab", forward, backward), ("ba", backward, forward)):
        yield frame.item(
            f"{twin}-{suffix}",
            "direction",
            _THINK,
            held,
            twin=twin,
            targets={"concept1": [held]},
            distractors={"reversed": [reverse], "fillers": fillers},
        )
