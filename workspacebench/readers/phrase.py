"""This module holds our multi-token J-lens. docs/readers.md gives the method, and docs/measurements.md its results."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import regex
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from workspacebench._util.errors import BenchError
from workspacebench.core.matching import normalize
from workspacebench.core.readouts import TokenReadout
from workspacebench.readers.jlens import LEFT_OUT, JLens, JppLens, RLens
from workspacebench.readers.options import checked
from workspacebench.subject.generation import generate
from workspacebench.subject.requests import GenerationRequest, Injection, Sampling
from workspacebench.subject.subject import Subject
from workspacebench.subject.unembedding import TOP_K

PROMPT = "Famous names and terms: Hedy Lamarr, tannic acid, Tierra del Fuego,"
_LENSES = {"jlens": JLens, "rlens": RLens, "jpp": JppLens}
_CELLS_AT_ONCE = 128
_SPELLINGS_PER_WORD = 4
_LEADING_TOKENS = 80
"""Only these can replace a spelling or be finished, so that a longer list opens as a shorter one does."""
_PLAUSIBLE_NATS = 6.0
_OPENS_A_WORD = regex.compile(r" \p{L}|\p{Lu}|\p{Han}")
_PHRASE = regex.compile(r"(?:[^,;:!?()\[\]\"\n.，。、]|(?<=\b\p{L}{1,2})\.)*")


class PhraseLens:
    """This lens takes first tokens from the J-lens, and has the subject finish each under the activation's pull.

    Args:
        lens: The lens that gives the first tokens. `checkpoint`, `formula` and `other_subject` go to it.
        completed: How many of the best first tokens are finished.
        strength: The length of the activation that is added at the first token, as a share of the stream's there.
        entry: It is added at this share of the depth that it came from, so that later blocks can act on it.
        guidance: The weight of the lens's standardized logits in the choice of the second token.
        max_tokens: The most tokens that follow the first.
        prompt: A list that ends with a comma, and that the first token goes on with.
    """

    name = "jlens-phrase"
    ranks_tokens = True

    @checked
    def __init__(
        self,
        subject: Subject,
        *,
        lens: Literal["jlens", "rlens", "jpp"] = "jlens",
        checkpoint: str | Path | None = None,
        formula: str | None = None,
        other_subject: bool = False,
        completed: NonNegativeInt = 4,
        strength: NonNegativeFloat = 0.5,
        entry: Annotated[float, Field(ge=0, le=1)] = 0.75,
        guidance: NonNegativeFloat = 1.5,
        max_tokens: PositiveInt = 4,
        prompt: str = PROMPT,
    ) -> None:
        if not prompt.strip():
            raise BenchError(f"The prompt of {self.name} is empty. Give the opening of a list, or leave it out.")
        self.subject = subject
        self.lens = _LENSES[lens](subject, checkpoint=checkpoint, formula=formula, other_subject=other_subject)
        self.layers, self.fitted_on, self.release = self.lens.layers, self.lens.fitted_on, self.lens.release
        self._completed, self._strength, self._entry, self._guidance = completed, strength, entry, guidance
        self._carrier, self._sampling = subject.renderer.render_text(prompt).ids, Sampling(max_tokens)
        settings = {"completed": completed, "strength": strength, "entry": entry, "guidance": guidance}
        self.identity: dict[str, Any] = self.lens.identity | settings | {"max_tokens": max_tokens, "prompt": prompt}

    def read(self, vectors: torch.Tensor, layers: Sequence[int]) -> list[TokenReadout]:
        return self.ranked(vectors, layers, TOP_K)

    def ranked(self, vectors: torch.Tensor, layers: Sequence[int], count: int) -> list[TokenReadout]:
        parts = (slice(start, start + _CELLS_AT_ONCE) for start in range(0, len(layers), _CELLS_AT_ONCE))
        with self.subject.in_use():
            return [readout for part in parts for readout in self._ranked(vectors[part], layers[part], count)]

    def _ranked(self, vectors: torch.Tensor, layers: Sequence[int], count: int) -> Iterator[TokenReadout]:
        logits, is_wordless = self.lens.logits(vectors, layers), self.subject.unembedding.is_wordless
        of_words = logits[:, ~is_wordless]
        standardized = (logits - of_words.mean(dim=1, keepdim=True)) / of_words.std(dim=1, keepdim=True).clamp(min=1e-9)
        # A lens that leaves punctuation out must not forbid the comma that ends a phrase.
        pull = self._guidance * standardized.masked_fill(logits == LEFT_OUT, 0)
        best = logits.masked_fill(is_wordless, LEFT_OUT).topk(
            min(max(_LEADING_TOKENS, _SPELLINGS_PER_WORD * count), of_words.shape[1])
        )
        firsts = [self._distinct(row) for row in best.indices.tolist()]
        leading = (self._distinct(row[:_LEADING_TOKENS]) for row in best.indices.tolist())
        endings = self._endings(
            {
                (cell, token): self._request(token, vectors[cell], layers[cell], pull[cell])
                for cell, tokens in enumerate(leading)
                for token in [each for each in tokens if _OPENS_A_WORD.match(self._text(each))][: self._completed]
            }
        )
        for cell, tokens in enumerate(firsts):
            scores = dict(zip(best.indices[cell].tolist(), best.values[cell].tolist(), strict=True))
            entries: dict[str, float] = {}
            for token in tokens:
                for text in self._entries(token, endings.get((cell, token), [])):
                    entries.setdefault(text, round(scores[token], 4))
            yield TokenReadout(list(entries)[:count], list(entries.values())[:count])

    def _text(self, token: int) -> str:
        return self.subject.vocabulary.text(token)

    def _distinct(self, tokens: list[int]) -> list[int]:
        """Of tokens that differ only in case or spacing, keep the best of those that open with a space."""
        words: dict[str, int] = {}
        for rank, token in enumerate(tokens):
            kept = words.setdefault(word := normalize(self._text(token)).strip(), token)
            if rank < _LEADING_TOKENS and self._text(token).startswith(" ") and not self._text(kept).startswith(" "):
                words[word] = token
        return list(words.values())

    def _request(self, token: int, vector: torch.Tensor, layer: int, pull: torch.Tensor) -> GenerationRequest:
        injection = Injection(len(self._carrier), vector, int(self._entry * layer), adds=True, strength=self._strength)
        return GenerationRequest(
            [*self._carrier, token],
            self._sampling,
            injection if self._strength else None,
            until=",",
            rescore=partial(_guided, pull, token) if self._guidance else None,
        )

    def _endings(self, requests: dict[tuple[int, int], GenerationRequest]) -> dict[tuple[int, int], list[int]]:
        """Requests that hold nothing of their cell are run once for each token."""
        is_shared = not self._strength and not self._guidance
        distinct = {place[is_shared:]: request for place, request in requests.items()}
        written = generate(self.subject, list(distinct.values()))
        found = {request: ids for done in written for request, (ids,) in zip(*done, strict=True)}
        return {place: found[distinct[place[is_shared:]]] for place in requests}

    def _entries(self, token: int, ending: list[int]) -> list[str]:
        """A token that the phrase has made part of a longer word is also listed alone."""
        first = self._text(token).strip()
        whole = _PHRASE.match(self.subject.vocabulary.continuation([token, *ending])) if ending else None
        phrase = (whole[0].strip() if whole else "") or first
        return [phrase, first] if phrase[len(first) : len(first) + 1].isalnum() else [phrase]


def _guided(pull: torch.Tensor, first: int, logits: torch.Tensor) -> torch.Tensor:
    """The lens chooses among the tokens that the subject finds plausible. It gets no say on repeating the first."""
    guided = logits - logits.max() + pull.to(logits.device)
    guided[first] -= pull[first].to(logits.device)
    return guided.masked_fill(logits < logits.max() - _PLAUSIBLE_NATS, -torch.inf)


class UnaidedPhraseLens(PhraseLens):
    """This control finishes the same first tokens with no activation, so it shows what the subject's prior earns."""

    name = "jlens-phrase-control"

    def __init__(self, subject: Subject, **options: Any) -> None:
        options.update(strength=0, guidance=0)
        super().__init__(subject, **options)
