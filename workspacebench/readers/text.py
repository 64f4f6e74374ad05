"""This module holds readers that put a vector into a carrier prompt, from which the subject writes on."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from workspacebench._util.errors import BenchError
from workspacebench.core.layers import parse_layers
from workspacebench.core.matching import without_scaffolding
from workspacebench.core.readouts import TextReadout
from workspacebench.readers.adapter_files import WEIGHTS_FILE, AdapterFile
from workspacebench.readers.carriers import Prompts, marked_prompts
from workspacebench.readers.checkpoints import find_checkpoint
from workspacebench.readers.engines import Engine, LocalEngine
from workspacebench.readers.options import checked
from workspacebench.readers.vllm import VllmEngine
from workspacebench.subject.requests import TOP_K, TOP_P, GenerationRequest, Injection, Sampling
from workspacebench.subject.subject import Subject

MAX_TOKENS = 256
VECTOR = "{vector}"


class TextReader:
    """This reader has the subject write about a vector. Each cell has its own seed, and its readout is cached.

    A subclass may override `transform`, which prepares the vector, and `parse`, which cleans the text.

    Args:
        prompt: The carrier. `{vector}` marks the token that takes the vector, and `{layer}` is the layer's number.
        layers: The layers that it serves. The default is all.
        block: The block whose output takes the vector, or "same" for the one that it left. None is the embedding.
        adds: Add the vector at the length of what is there, instead of replacing that.
        scale: The length that the vector is given first. None leaves it as it is.
        marker: The token that stands for `{vector}`. The default is a rare one that the prompt does not hold.
        chat: Send the prompt as a user's turn.
        adapter: The folder or hub id of a LoRA, which is on only while the reader writes.
        until: Writing ends at this text, which is not part of the readout.
        engine: `vllm` generates on the server at `engine_url`, with `concurrency` requests in flight.
        name: The reader's label in logs and reports.
    """

    subject: Subject
    ranks_tokens = False
    cached = True
    unhashed: tuple[str, ...] = ("engine", "_engine_url", "_concurrency")

    @checked
    def __init__(
        self,
        prompt: str,
        layers: Sequence[int] | None = None,
        *,
        block: int | Literal["same"] | None = None,
        adds: bool = False,
        scale: PositiveFloat | None = None,
        marker: str | None = None,
        chat: bool = True,
        adapter: str | Path | None = None,
        until: str | None = None,
        max_tokens: PositiveInt = MAX_TOKENS,
        temperature: NonNegativeFloat = 1.0,
        seed: int = 0,
        engine: Literal["transformers", "vllm"] = "transformers",
        engine_url: str | None = None,
        concurrency: PositiveInt = 256,
        name: str = "text",
    ) -> None:
        if engine_url is not None and engine != "vllm":
            raise BenchError("engine_url is the address of a vLLM server. Add engine=vllm, or leave it out.")
        if engine == "vllm" and (block is not None or adds):
            raise BenchError(f"vLLM can only replace an embedding, so {name} cannot use it. Leave `engine` out.")
        self.name = name
        self.layers = [] if layers is None else parse_layers(layers)
        self.block, self.adds, self.scale, self.until = block, adds, scale, until
        self.sampling = Sampling(max_tokens, temperature=temperature, seed=seed)
        self.identity: dict[str, Any] = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
        self.identity |= {"top_p": TOP_P, "top_k": TOP_K}
        self._prompt, self._marker, self._chat, self._adapter = prompt, marker, chat, adapter
        self._engine_name, self._engine_url, self._concurrency = engine, engine_url, concurrency

    def bind(self, subject: Subject) -> Self:
        """Return a copy that reads `subject`, after checking that its prompt and its adapter fit."""
        if self._prompt.count(VECTOR) != 1:
            raise BenchError(f"The prompt of {self.name} should hold {VECTOR} once, where the vector goes.")
        bound = copy(self)
        bound.layers = subject.resolve_layers(self.layers or range(subject.n_layers), f"The reader {self.name}")
        if isinstance(self.block, int):
            (bound.block,) = subject.resolve_layers([self.block])
        found = self._adapter and find_checkpoint(self.name, subject, self._adapter, None, (WEIGHTS_FILE,))
        prompts = marked_prompts(subject, self._prompt, VECTOR, bound.layers, chat=self._chat, marker=self._marker)
        bound._attach(subject, prompts, [AdapterFile.open(found, subject)] if found else [])
        return bound

    def _attach(self, subject: Subject, prompts: Prompts, adapters: Sequence[AdapterFile] = ()) -> None:
        if (longest := max(len(ids) for ids, _ in prompts.values())) + self.sampling.max_tokens > subject.max_tokens:
            raise BenchError(
                f"The carrier prompt's {longest} tokens and max_tokens={self.sampling.max_tokens} exceed the "
                f"{subject.max_tokens:,} that {subject.name} can hold. Lower max_tokens."
            )
        self.subject, self.prompts, self.adapters = subject, prompts, adapters
        self.engine: Engine = LocalEngine(subject, adapters)
        if self._engine_name == "vllm":
            self.engine = VllmEngine(subject, next(iter(adapters), None), self._engine_url, self._concurrency)

    def transform(self, vector: torch.Tensor, layer: int) -> torch.Tensor:
        return vector if self.scale is None else self.scale * vector / vector.norm().clamp(min=1e-9)

    def parse(self, text: str) -> str:
        return without_scaffolding(text.partition(self.until)[0] if self.until else text)

    def carrier(self, vector: torch.Tensor, layer: int) -> tuple[list[int], Injection]:
        ids, position = self.prompts[layer]
        if (vector := self.transform(vector, layer)).shape != (self.subject.width,):
            raise BenchError(
                f"`transform` of {self.name} gave the shape {list(vector.shape)}, and should give one vector that is "
                f"{self.subject.width} wide."
            )
        return ids, Injection(position, vector, layer if self.block == "same" else self.block, self.adds)

    def write(
        self, vectors: torch.Tensor, layers: Sequence[int], cells: Sequence[str]
    ) -> Iterator[dict[int, TextReadout]]:
        """Yield each finished batch's readouts by row. `cells` holds a hash for each row, which seeds its sampling."""
        if not hasattr(self, "subject"):
            raise BenchError(f"{self.name} has no subject yet. Use reader.bind(subject), or workspacebench.read.")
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
        cells = [hashlib.sha256(vector.cpu().numpy().tobytes()).hexdigest() for vector in vectors]
        with self.subject.in_use() if hasattr(self, "subject") else nullcontext():
            found = {row: readout for batch in self.write(vectors, layers, cells) for row, readout in batch.items()}
        return [found[row] for row in range(len(layers))]

    def release(self) -> None:
        self.engine.release()
