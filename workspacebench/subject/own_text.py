"""This module holds text sampled from the subject: a corpus of any size that needs no download and holds no benchmark
item.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pydantic import TypeAdapter

from workspacebench._util.errors import BenchError
from workspacebench._util.seeding import seeded
from workspacebench._util.storage import memo
from workspacebench.core.items import Item
from workspacebench.subject.generation import generate
from workspacebench.subject.processes import Processes
from workspacebench.subject.requests import GenerationRequest, Sampling
from workspacebench.subject.subject import Subject

_OPENINGS = (
    "{Topic}",
    "The {topic}",
    "{Topic} is",
    "What is known about {topic}?",
    "Facts about {topic}:",
    "When I think of {topic},",
    "A story about {topic}.",
    "Question: {Topic}",
)
_REQUESTS = (
    "Tell me about {topic}.",
    "Write a few lines on {topic}.",
    "I have a question about {topic}. Can you help?",
)
_CHAT_SHARE = 0.2
_IDS = TypeAdapter(list[int])


class Passage(NamedTuple):
    """The tokens before `start` are context, and are not fitted on."""

    ids: list[int]
    start: int

    @property
    def positions(self) -> range:
        return range(self.start, len(self.ids))


def own_passages(
    subject: Subject,
    count: int,
    tokens: int,
    processes: Processes,
    tell: Callable[[str], None],
    topics: Sequence[str] = (),
) -> list[Passage]:
    """Each continues an opening about a random topic."""
    topics = topics or _whole_words(subject)
    return continued(subject, [_opening(subject, topics, number) for number in range(count)], tokens, processes, tell)


def continued(
    subject: Subject, openings: Sequence[list[int]], tokens: int, processes: Processes, tell: Callable[[str], None]
) -> list[Passage]:
    """Return each opening, with `tokens` tokens that the subject writes after it. They are cached."""
    if (longest := max(map(len, openings)) + tokens) > subject.max_tokens:
        raise BenchError(f"A passage would have {longest:,} tokens, more than {subject.name} holds. Lower --tokens.")
    requests = [
        GenerationRequest(openings[number], Sampling(tokens, temperature=1.0, seed=number), may_stop=False)
        for number in processes.share(range(len(openings)))
    ]
    keys = {each: (subject.identity, each.ids, tokens, each.sampling.seed) for each in requests}
    sampled = {each: ids for each, key in keys.items() if (ids := memo("texts").get(key, _IDS))}
    for batch, rollouts in generate(subject, [each for each in requests if each not in sampled]):
        for request, (ids,) in zip(batch, rollouts, strict=True):
            sampled[request] = ids
            memo("texts").put(keys[request], _IDS, ids)
        tell(f"Sampled {len(sampled):,} of {len(requests):,} passages of the subject's own text.")
    return processes.joined([Passage(each.ids + sampled[each], len(each.ids)) for each in requests])


def _whole_words(subject: Subject) -> list[str]:
    texts = (subject.vocabulary.text(token_id) for token_id in range(len(subject.tokenizer)))
    return [text[1:] for text in texts if len(text) > 3 and text[0] == " " and text[1:].isalpha()] or ["this"]


def _opening(subject: Subject, topics: Sequence[str], number: int) -> list[int]:
    random = seeded("opening", number)
    topic = random.choice(topics)
    chat = subject.renderer.can_chat and random.random() < _CHAT_SHARE
    prompt = random.choice(_REQUESTS if chat else _OPENINGS).format(topic=topic, Topic=topic[0].upper() + topic[1:])
    return subject.renderer.render(Item(id="opening", prompt=prompt, render="chat" if chat else "plain")).ids
