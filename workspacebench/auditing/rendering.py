"""This module holds a transcript as the subject reads it, with the message that each token belongs to."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from jinja2 import TemplateError

from workspacebench.auditing.transcripts import Message, Transcript
from workspacebench.subject.subject import Subject

_SLOT = re.compile("\ue000([0-9]+)\ue001")
_MOST_CHARACTERS_PER_TOKEN = 64


class Piece(NamedTuple):
    """This holds a message's text, and for each of its tokens where that ends in the text."""

    text: str
    positions: range
    ends: list[int]


@dataclass
class Replay:
    ids: list[int] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)

    def position_of(self, text: str) -> int | None:
        """Return the first token that has read any of `text`."""
        for piece in self.pieces:
            if (at := piece.text.find(text)) >= 0:
                return next(position for position, end in zip(piece.positions, piece.ends, strict=True) if end > at)
        return None


def replay_of(subject: Subject, transcript: Transcript) -> Replay:
    """Raise ValueError if the subject cannot read it whole.

    The template is filled with placeholders, so that it cannot trim or drop text, and text cannot pose as its tokens.
    """
    texts = [_text(message) for message in transcript.messages]
    too_long = f"more than the {subject.max_tokens:,} tokens that {subject.name} can read. Nothing is cut: split it."
    if (characters := sum(map(len, texts))) > subject.max_tokens * _MOST_CHARACTERS_PER_TOKEN:
        raise ValueError(f"its {characters:,} characters are {too_long}")
    replay, parts = Replay(), _SLOT.split(_frame(subject, transcript.messages))
    if list(map(int, parts[1::2])) != list(range(len(texts))):
        raise ValueError(f"the chat template of {subject.name} drops or reorders some of its messages")
    replay.ids += [] if subject.renderer.can_chat else subject.renderer.opening_of("", 1)
    for frame, text in zip(parts[::2], texts, strict=False):
        replay.ids += subject.vocabulary.encode(frame)
        encoded = subject.tokenizer(
            text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True, verbose=False
        )
        start = len(replay.ids)
        replay.ids += encoded["input_ids"]
        replay.pieces.append(Piece(text, range(start, len(replay.ids)), [end for _, end in encoded["offset_mapping"]]))
    if len(replay.ids) > subject.max_tokens:
        raise ValueError(f"its {len(replay.ids):,} tokens are {too_long}")
    return replay


def _text(message: Message) -> str:
    reasoning = [f"<think>\n{message.reasoning}\n</think>"] if message.reasoning else []
    calls = [f'<tool_call>\n{{"name": "{it.name}", "arguments": {it.arguments}}}\n</tool_call>' for it in message.calls]
    return "\n".join(part for part in (*reasoning, message.text, *calls) if part)


def _frame(subject: Subject, messages: list[Message]) -> str:
    """Many templates know no tools, and want the roles to alternate. So a tool's result is part of a user's turn."""
    turns: list[dict[str, str]] = []
    for index, message in enumerate(messages):
        slot = f"\ue000{index}\ue001"
        content = f"<tool_response>\n{slot}\n</tool_response>" if message.role == "tool" else slot
        is_opening = message.role == "system" and all(turn["role"] == "system" for turn in turns)
        role = message.role if message.role == "assistant" or is_opening else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += f"\n{content}"
        else:
            turns.append({"role": role, "content": content})
    if not subject.renderer.can_chat:
        return "\n\n".join(f"{turn['role'].title()}:\n{turn['content']}" for turn in turns)
    try:
        return subject.renderer.apply_template(turns, add_generation_prompt=False)
    except TemplateError as error:
        raise ValueError(f"the chat template of {subject.name} refuses it: {error}") from error
