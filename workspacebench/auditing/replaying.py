"""This module fills the thought lane from the subject's activations."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Literal

from workspacebench._util.errors import TooLarge
from workspacebench._util.notices import say
from workspacebench.auditing.lexicon import Lexicon
from workspacebench.auditing.rendering import Replay, replay_of
from workspacebench.auditing.thoughts import Hit, Passage, Thought, Wanted
from workspacebench.auditing.transcripts import Problem, Transcript, Turn
from workspacebench.core.matching import normalize
from workspacebench.core.readouts import Readout, TokenReadout, pieces
from workspacebench.readers.catalog import ReaderLike
from workspacebench.readers.reading import ReadJob
from workspacebench.subject.requests import CaptureRequest
from workspacebench.subject.subject import Subject

_POSITIONS_PER_CAPTURE = 8_192
_CHARACTERS_PER_TOKEN = 3
_PREVIEW_CHARACTERS = 60
_TOKENS_AHEAD = 8


class Replayer:
    def __init__(
        self,
        subject: Subject,
        reader: ReaderLike,
        options: Mapping[str, Any],
        layers: Sequence[int] | None,
        lexicon: Lexicon,
    ) -> None:
        self._subject = subject
        self._lexicon = lexicon
        self._job = ReadJob(subject, reader, options, for_audit=True)
        self._job.require_no_labeller()
        self._layers = self._job.layers(layers)
        reader = self._job.name
        # A reader that cannot be hashed can add to no earlier audit.
        unique = {"unique": self._job.reuse_guard} if self._job.reuse_guard else {}
        self.characters_per_batch = _CHARACTERS_PER_TOKEN * subject.capture_budget.size
        self.identity = {
            "subject": subject.name,
            "weights": list(subject.identity),
            "reader": reader,
            "reader's settings": {"options": {name: str(each) for name, each in self._job.options.items()}}
            | self._job.identity
            | unique,
            "layers": self._layers,
        }
        unseen = [
            name for name, forms in lexicon.forms.items() if not any(map(subject.vocabulary.is_single_token, forms))
        ]
        if unseen and self._job.gives_probabilities:
            say(f"No form of {', '.join(unseen)} is one token of {subject.name}, so {reader} cannot show it.")

    def think(self, batch: Sequence[Wanted]) -> Iterator[dict[Turn, Thought] | Problem]:
        readings = [self._plan(*wanted) for wanted in batch]
        owners = {request: each for each in readings if isinstance(each, _Reading) for request in each.requests}
        try:
            # An audit reads each cell once, so keeping its activations would only fill the cache.
            with self._subject.in_use():
                for done in self._job(list(owners), cached=False):
                    for request, readouts in zip(*done, strict=True):
                        owners[request].take(request, readouts)
        except TooLarge as error:
            if len(batch) == 1:
                return iter([Problem(batch[0][0].where, error.message)])
            return (found for wanted in batch for found in self.think([wanted]))
        return (each if isinstance(each, Problem) else each.finished() for each in readings)

    def _plan(self, transcript: Transcript, turns: Any) -> "_Reading | Problem":
        try:
            return _Reading(
                self._subject, self._lexicon, self._layers, transcript, turns, self._job.gives_probabilities
            )
        except ValueError as error:
            return Problem(transcript.where, str(error))


class _Reading:
    """This holds one transcript's thoughts, filled in as readouts arrive."""

    def __init__(
        self,
        subject: Subject,
        lexicon: Lexicon,
        layers: list[int],
        transcript: Transcript,
        turns: Sequence[Turn],
        has_probabilities: bool,
    ) -> None:
        self._vocabulary = subject.vocabulary
        self._lexicon = lexicon
        self._has_probabilities = has_probabilities
        self._replay: Replay = replay_of(subject, transcript)
        self._first_written = cache(self._find_first_written)
        self._cue = self._replay.position_of(transcript.cue) if transcript.cue else None
        if transcript.cue and self._cue is None:
            raise ValueError(f"its cue, {transcript.cue[:60]!r}, is in none of its messages")
        self._thoughts = {turn: Thought(layers=layers, cue_position=self._cue) for turn in turns}
        self._places: dict[int, tuple[Thought, Passage]] = {}
        for turn, thought in self._thoughts.items():
            for index in turn.messages:
                message, positions = transcript.messages[index], self._replay.pieces[index].positions
                side: Literal["input", "generated"] = "generated" if message.role == "assistant" else "input"
                tokens = [self._vocabulary.text(self._replay.ids[at]) for at in positions]
                top = [[""] * len(tokens) for _ in layers]
                passage = Passage(source=message.source, side=side, start=positions.start, tokens=tokens, top=top)
                thought.passages.append(passage)
                self._places |= dict.fromkeys(positions, (thought, passage))
        wanted = sorted(self._places)
        self.requests = [
            CaptureRequest(self._replay.ids, layers, wanted[start : start + _POSITIONS_PER_CAPTURE])
            for start in range(0, len(wanted), _POSITIONS_PER_CAPTURE)
        ]

    def take(self, request: CaptureRequest, readouts: Sequence[Readout]) -> None:
        cells = ((row, position) for row in range(len(request.layers)) for position in request.positions)
        for (row, position), readout in zip(cells, readouts, strict=True):
            thought, passage = self._places[position]
            top = next(iter(pieces(readout)), "")
            passage.top[row][position - passage.start] = top[:_PREVIEW_CHARACTERS] + "…" * (
                len(top) > _PREVIEW_CHARACTERS
            )
            thought.hits += self._hits(readout, request.layers[row], position, passage)

    def finished(self) -> dict[Turn, Thought]:
        for thought in self._thoughts.values():
            thought.hits.sort(key=lambda hit: (hit.position, hit.layer, hit.concept))
        return self._thoughts

    def _hits(self, readout: Readout, layer: int, position: int, passage: Passage) -> list[Hit]:
        """A concept's best-ranked form stands for it."""
        is_ranked, found = isinstance(readout, TokenReadout), {}
        scores = readout.scores if isinstance(readout, TokenReadout) and self._has_probabilities else None
        for index, text in reversed(list(enumerate(pieces(readout)))):
            for concept in self._lexicon.concepts_in_token(text) if is_ranked else self._lexicon.concepts_in(text):
                following = self._replay.ids[position + 1 :][:_TOKENS_AHEAD]
                is_next_token = bool(following) and _fold(self._vocabulary.text(following[0])) == _fold(text)
                found[concept] = Hit(
                    concept=concept,
                    word=text if is_ranked else self._lexicon.excerpt(text, concept),
                    side=passage.side,
                    source=passage.source,
                    token=passage.tokens[position - passage.start],
                    position=position,
                    layer=layer,
                    rank=index + 1 if is_ranked else None,
                    probability=scores[index] if scores else None,
                    in_text=self._first_written(concept) <= position,
                    is_next=is_next_token or self._lexicon.opens(self._vocabulary.continuation(following), concept),
                    before_cue=self._cue is not None and position < self._cue,
                )
        return list(found.values())

    def _find_first_written(self, concept: str) -> int:
        """Return the position at which the text first holds the concept, in any form."""
        for piece in self._replay.pieces:
            if self._lexicon.holds(piece.text, concept):
                text = piece.text
                return piece.positions.start + bisect_left(
                    piece.ends,
                    True,
                    key=lambda end, text=text: self._lexicon.holds(_whole_words(text, end), concept),  # type: ignore[misc]
                )
        return len(self._replay.ids)


def _whole_words(text: str, end: int) -> str:
    """Return the text with the rest of a word that `end` cuts, so that "bug" is not found in the first
    half of "bugle".
    """
    while 0 < end < len(text) and text[end - 1 : end + 1].isascii() and text[end - 1 : end + 1].isalnum():
        end += 1
    return text[:end]


def _fold(token: str) -> str:
    return normalize(token).strip()
