"""The subject as solvers see it: asynchronous, batched by the worker, and cached by content."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from workspacebench._util.errors import BenchError
from workspacebench._util.storage import memo
from workspacebench.core.items import Item
from workspacebench.core.readouts import Readout
from workspacebench.core.sites import Site
from workspacebench.readers.reading import ReadJob, read_job
from workspacebench.subject.capture import CaptureRequest
from workspacebench.subject.generation import generate
from workspacebench.subject.locating import locate
from workspacebench.subject.rendering import Render
from workspacebench.subject.sampling import TOP_K, TOP_P, GenerationRequest, Sampling
from workspacebench.subject.spec import SubjectSpec
from workspacebench.subject.subject import open_subject
from workspacebench.subject.worker import worker

_ROLLOUTS = TypeAdapter(list[list[int]])


class Session:
    def __init__(self, spec: SubjectSpec) -> None:
        self.subject = open_subject(spec)
        self.planned_layers: defaultdict[str, set[int]] = defaultdict(set)
        """By family, the layers that any task of this process will read. One capture takes them all."""

    def render(self, item: Item) -> Render:
        return self.subject.renderer.render(item)

    def locate(self, item: Item, sites: Mapping[str, Site]) -> dict[str, list[int]]:
        return locate(item, self.render(item), sites)

    def reader(self, name: str, options: Mapping[str, Any]) -> ReadJob:
        return read_job(self.subject, name, options)

    async def read(
        self,
        job: ReadJob,
        ids: list[int],
        layers: Sequence[int],
        positions: Sequence[int],
        family: str,
        later_positions: Sequence[int] = (),
    ) -> list[Readout]:
        request = CaptureRequest(ids, layers, positions, sorted(self.planned_layers[family]), later_positions)
        return await asyncio.wrap_future(worker().submit(job, request))

    async def rollouts(self, ids: list[int], sampling: Sampling) -> list[str]:
        if len(ids) + sampling.max_tokens > self.subject.max_tokens:
            raise BenchError(
                f"A prompt of {len(ids):,} tokens leaves {self.subject.name} no room for a reply of "
                f"{sampling.max_tokens}. Shorten the item, or use a subject with a longer context."
            )
        key = (self.subject.identity, ids, asdict(sampling), TOP_K, TOP_P)
        if (rollouts := memo("rollouts").get(key, _ROLLOUTS)) is None:
            rollouts = await asyncio.wrap_future(worker().submit(self._generate, GenerationRequest(ids, sampling)))
            memo("rollouts").put(key, _ROLLOUTS, rollouts)
        return [self.subject.vocabulary.continuation(rollout) for rollout in rollouts]

    def _generate(
        self, requests: Sequence[GenerationRequest]
    ) -> Iterator[tuple[Sequence[GenerationRequest], list[list[list[int]]]]]:
        return generate(self.subject, requests)


@cache
def session_for(spec: SubjectSpec) -> Session:
    return Session(spec)
