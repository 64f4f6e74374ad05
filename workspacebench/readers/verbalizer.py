"""What the text readers share: a vector goes into a carrier prompt, and the subject writes on from there."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import torch

from workspacebench._util.errors import BenchError
from workspacebench.core.items import Item
from workspacebench.core.matching import without_scaffolding
from workspacebench.core.readouts import TextReadout
from workspacebench.readers.adapter_files import AdapterFile
from workspacebench.subject.generation import generate
from workspacebench.subject.sampling import TOP_K, TOP_P, GenerationRequest, Injection, Sampling
from workspacebench.subject.subject import Subject

MAX_TOKENS = 256

Written = Iterator[tuple[Sequence[GenerationRequest], list[str]]]


class Engine(Protocol):
    def write(self, requests: Sequence[GenerationRequest]) -> Written:
        """Yield each finished batch of requests with their texts."""
        ...

    def release(self) -> None: ...


class LocalEngine:
    """The subject's own copy in this process, with adapters on for each batch and off between them."""

    def __init__(self, subject: Subject, files: Sequence[AdapterFile] = ()) -> None:
        self._subject = subject
        self._files = files
        self._adapters: Any = None

    def write(self, requests: Sequence[GenerationRequest]) -> Written:
        from workspacebench.readers.adapters import Adapters  # peft is slow to import

        if self._adapters is None:
            self._adapters = Adapters.loaded(self._subject, self._files)
        batches = generate(self._subject, requests)
        while True:
            with self._adapters.on():
                done = next(batches, None)
            if done is None:
                return
            yield done[0], [self._subject.vocabulary.continuation(ids) for (ids,) in done[1]]

    def release(self) -> None:
        self._adapters = None


class Verbalizer(ABC):
    """A reader whose readouts are slow and random, and so are seeded for each cell and kept."""

    layers: Sequence[int]
    until: str | None = None

    def __init__(self, subject: Subject, engine: Engine, sampling: Sampling, identity: dict[str, Any]) -> None:
        self.subject = subject
        self.engine = engine
        self.sampling = sampling
        settings = {"max_tokens": sampling.max_tokens, "temperature": sampling.temperature, "seed": sampling.seed}
        self.identity = identity | settings | {"top_p": TOP_P, "top_k": TOP_K}

    @abstractmethod
    def carrier(self, vector: torch.Tensor, layer: int) -> tuple[list[int], Injection]: ...

    def parse(self, text: str) -> str:
        return without_scaffolding(text)

    def write(
        self, vectors: torch.Tensor, layers: Sequence[int], cells: Sequence[str]
    ) -> Iterator[dict[int, TextReadout]]:
        """Yield each finished batch's readouts by row. `cells` holds a hash for each row, which seeds its sampling."""
        if not vectors.isfinite().all():
            raise BenchError("An activation is not finite. If the subject runs in float16, use dtype=bfloat16.")
        rows: dict[GenerationRequest, int] = {}
        for row, (vector, layer, cell) in enumerate(zip(vectors, layers, cells, strict=True)):
            ids, injection = self.carrier(vector, layer)
            sampling = replace(self.sampling, seed=(int(cell[:15], 16) + self.sampling.seed) % 2**63)
            rows[GenerationRequest(ids, sampling, injection, self.until)] = row
        # One layer's carriers share their opening, so they go into a batch together.
        for batch, texts in self.engine.write(sorted(rows, key=lambda request: request.ids)):
            yield {rows[request]: TextReadout([self.parse(text)]) for request, text in zip(batch, texts, strict=True)}

    def read(self, vectors: torch.Tensor, layers: Sequence[int]) -> list[TextReadout]:
        cells = [hashlib.sha256(vector.numpy().tobytes()).hexdigest() for vector in vectors]
        found = {row: readout for batch in self.write(vectors, layers, cells) for row, readout in batch.items()}
        return [found[row] for row in range(len(layers))]

    def release(self) -> None:
        self.engine.release()

    def require_room(self, ids: Sequence[int]) -> None:
        if len(ids) + self.sampling.max_tokens > self.subject.max_tokens:
            raise BenchError(
                f"The carrier prompt's {len(ids)} tokens and max_tokens={self.sampling.max_tokens} exceed the "
                f"{self.subject.max_tokens:,} that {self.subject.name} can hold. Lower max_tokens."
            )


def marked(subject: Subject, prompt: str, marker: str, *, chat: bool = True) -> tuple[list[int], int] | None:
    """A carrier's ids and the marker's position, or None unless the marker is one token that occurs once."""
    marker_ids = subject.vocabulary.encode(marker)
    if len(marker_ids) != 1:
        return None
    ids = subject.renderer.render(Item(id="carrier", prompt=prompt, render="chat" if chat else "plain")).ids
    return (ids, ids.index(marker_ids[0])) if ids.count(marker_ids[0]) == 1 else None
