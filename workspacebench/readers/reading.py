"""Capture and reading as one batched job, so that only one batch of activations is ever held."""

import gc
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import TypeAdapter

from workspacebench._util.errors import BenchError, located
from workspacebench._util.seeding import digest
from workspacebench._util.storage import memo
from workspacebench.core.readouts import Readout, TextReadout
from workspacebench.readers.catalog import READERS, open_reader
from workspacebench.readers.verbalizer import Verbalizer
from workspacebench.readers.vocabulary_lens import VocabularyLens
from workspacebench.subject.activation_cache import activations
from workspacebench.subject.capture import CaptureRequest
from workspacebench.subject.memory import Budget, is_out_of_memory
from workspacebench.subject.subject import Subject

_CELLS_PER_CALL = 2_048
_SAMPLES = TypeAdapter(list[str])


class ReadJob:
    """A worker's job. Each request gets its readouts layer by layer, and within a layer by position."""

    _last_used: ClassVar["ReadJob | None"] = None

    def __init__(self, subject: Subject, name: str, options: Mapping[str, Any], *, for_audit: bool = False) -> None:
        """An audit reads each cell once, so nothing is cached for it. Its scores are probabilities where possible."""
        self.subject = subject
        self.name = name
        self.reader, self.identity = open_reader(name, subject, options)
        self.gives_probabilities = for_audit and isinstance(self.reader, VocabularyLens)
        self._caches = not for_audit
        self._budget = Budget(_CELLS_PER_CALL, "cells")

    def layers(self, wanted: Sequence[int], *, explicit: bool) -> list[int]:
        """Those of the wanted layers that the reader serves. Layers that the user named must all be served."""
        self.subject.require_layers(list(wanted))
        served = sorted(self.reader.layers)
        if len(served) == 1 and not explicit:
            return served
        kept = [layer for layer in wanted if layer in served]
        if not kept or (explicit and len(kept) < len(wanted)):
            lacking = ", ".join(str(layer) for layer in wanted if layer not in served)
            raise BenchError(
                f"The reader {self.name} does not serve layer {lacking}. It serves {','.join(map(str, served))}: "
                "choose among those with `layers`, or fit it with --layers."
            )
        return kept

    def __call__(
        self, requests: Sequence[CaptureRequest]
    ) -> Iterator[tuple[Sequence[CaptureRequest], list[list[Readout]]]]:
        self.take_over()
        pool: dict[CaptureRequest, torch.Tensor] = {}
        cells = 0
        for request, vectors in activations(self.subject, requests, cached=self._caches):
            pool[request] = vectors.flatten(0, 1)
            if (cells := cells + len(pool[request])) >= _CELLS_PER_CALL:
                yield list(pool), self._read_pool(pool)
                pool, cells = {}, 0
        if pool:
            yield list(pool), self._read_pool(pool)

    def take_over(self) -> None:
        """Only one reader at a time keeps weights on the device."""
        last, ReadJob._last_used = ReadJob._last_used, self
        if last is not None and last is not self and hasattr(last.reader, "release"):
            last.reader.release()
            if self.subject.device.type == "cuda":
                gc.collect()
                torch.cuda.empty_cache()

    def _read_pool(self, pool: dict[CaptureRequest, torch.Tensor]) -> list[list[Readout]]:
        vectors = torch.cat(list(pool.values()))
        layers = [layer for request in pool for layer in request.layers for _ in request.positions]
        if isinstance(self.reader, Verbalizer):
            cells = [cell for request in pool for cell in _cell_hashes(request)]
            readouts = iter(self._written(self.reader, vectors, layers, cells))
        else:
            readouts = iter(self._read(vectors, layers))
        return [[next(readouts) for _ in each] for each in pool.values()]

    def _written(self, reader: Verbalizer, vectors: torch.Tensor, layers: list[int], cells: list[str]) -> list[Readout]:
        """Each batch is stored as it finishes, and a cell that several prompts share is written once."""
        kept, writer = memo("readouts"), digest(self.subject.identity, self.name, self.identity)
        row_of = {cell: row for row, cell in enumerate(cells)}
        found = {cell: TextReadout(samples) for cell in row_of if (samples := kept.get((writer, cell), _SAMPLES))}
        if rows := [row for cell, row in row_of.items() if cell not in found]:
            for batch in reader.write(vectors[rows], [layers[row] for row in rows], [cells[row] for row in rows]):
                for index, readout in batch.items():
                    found[cells[rows[index]]] = readout
                    kept.put((writer, cells[rows[index]]), _SAMPLES, list(readout.samples))
        return [found[cell] for cell in cells]

    def _read(self, vectors: torch.Tensor, layers: list[int]) -> list[Readout]:
        def read_rows(rows: Sequence[int]) -> Sequence[Readout]:
            return self._checked(vectors[rows[0] : rows[-1] + 1], layers[rows[0] : rows[-1] + 1])

        return [readout for _, readouts in self._budget.run(range(len(layers)), len, read_rows) for readout in readouts]

    def _checked(self, vectors: torch.Tensor, layers: list[int]) -> Sequence[Readout]:
        try:
            with torch.no_grad():
                if self.gives_probabilities and isinstance(self.reader, VocabularyLens):
                    return self.subject.unembedding.read_probabilities(self.reader.carried(vectors, layers))
                readouts = list(self.reader.read(vectors, layers))
        except Exception as error:
            if isinstance(error, BenchError) or (isinstance(error, RuntimeError) and is_out_of_memory(error)):
                raise
            raise BenchError(f"The reader {self.name} raised {located(error)}") from error
        if len(readouts) != len(layers):
            raise BenchError(f"The reader {self.name} returned {len(readouts)} readouts for {len(layers)} vectors.")
        if wrong_types := [type(each).__name__ for each in readouts if not isinstance(each, Readout)]:
            raise BenchError(
                f"The reader {self.name} returned a {wrong_types[0]}, not a TokenReadout or a TextReadout."
            )
        return readouts


def _cell_hashes(request: CaptureRequest) -> list[str]:
    """Of the layer and the tokens up to the cell. Not of the vector, whose last bits depend on its batch."""
    running, prefixes, wanted = hashlib.sha256(), {}, set(request.positions)
    for position, token_id in enumerate(request.needed_ids):
        running.update(token_id.to_bytes(4))
        if position in wanted:
            prefixes[position] = running.hexdigest()
    return [digest(layer, prefixes[position]) for layer in request.layers for position in request.positions]


_jobs: dict[tuple[object, ...], ReadJob] = {}


def read_job(subject: Subject, name: str, options: Mapping[str, Any]) -> ReadJob:
    """Tasks share a job, and so its batches and loaded weights, while its code and checkpoint are unchanged."""
    job = ReadJob(subject, name, options)
    key = (subject, name, READERS.get(name), json.dumps(options, sort_keys=True, default=str))
    if key not in _jobs or _jobs[key].identity != job.identity:
        _jobs[key] = job
    return _jobs[key]
