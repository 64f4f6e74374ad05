"""Capture and reading as one batched job, so that only one batch of activations is ever held."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from workspacebench.errors import BenchError
from workspacebench.readers.catalog import READERS, open_reader
from workspacebench.readouts import Readout
from workspacebench.subject.capture import CaptureRequest, capture
from workspacebench.subject.memory import Budget, is_out_of_memory
from workspacebench.subject.subject import Subject

_CELLS_A_CALL = 2_048


class ReadJob:
    """A worker's job. Each request gets its readouts layer by layer, and within a layer by position."""

    def __init__(self, subject: Subject, name: str, options: Mapping[str, Any]) -> None:
        self.subject = subject
        self.name = name
        self.reader, self.identity = open_reader(name, subject, options)
        self._budget = Budget(_CELLS_A_CALL, "cells")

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
        for batch, activations in capture(self.subject, requests):
            vectors = torch.cat([each.flatten(0, 1) for each in activations])
            layers = [layer for request in batch for layer in request.layers for _ in request.positions]
            readouts = iter(self._read(vectors, layers))
            yield batch, [[next(readouts) for _ in range(each.shape[0] * each.shape[1])] for each in activations]

    def _read(self, vectors: torch.Tensor, layers: list[int]) -> list[Readout]:
        def read_rows(rows: Sequence[int]) -> Sequence[Readout]:
            return self._checked(vectors[rows[0] : rows[-1] + 1], layers[rows[0] : rows[-1] + 1])

        return [readout for _, readouts in self._budget.run(range(len(layers)), len, read_rows) for readout in readouts]

    def _checked(self, vectors: torch.Tensor, layers: list[int]) -> Sequence[Readout]:
        try:
            with torch.no_grad():
                readouts = list(self.reader.read(vectors, layers))
        except Exception as error:
            if isinstance(error, BenchError) or (isinstance(error, RuntimeError) and is_out_of_memory(error)):
                raise
            raise BenchError(f"The reader {self.name} raised {type(error).__name__}: {error}") from error
        if len(readouts) != len(layers):
            raise BenchError(f"The reader {self.name} returned {len(readouts)} readouts for {len(layers)} vectors.")
        if strangers := [type(each).__name__ for each in readouts if not isinstance(each, Readout)]:
            raise BenchError(f"The reader {self.name} returned a {strangers[0]}, not a TokenReadout or a TextReadout.")
        return readouts


_jobs: dict[tuple[object, ...], ReadJob] = {}


def read_job(subject: Subject, name: str, options: Mapping[str, Any]) -> ReadJob:
    """Tasks share a job, and so its batches and loaded weights, while its code and checkpoint are unchanged."""
    job = ReadJob(subject, name, options)
    key = (subject, name, READERS.get(name), json.dumps(options, sort_keys=True, default=str))
    if key not in _jobs or _jobs[key].identity != job.identity:
        _jobs[key] = job
    return _jobs[key]
