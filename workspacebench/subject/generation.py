"""This module samples rollouts in batches.

Rollouts that agree so far share one row, and a finished one gives its row up. Each draws from its own seeded stream, so
its text does not depend on what shares its batch.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from random import Random
from typing import TYPE_CHECKING

import torch

from workspacebench._util.seeding import seeded
from workspacebench.subject.decoding import CachedRows, PlainRows, Rows
from workspacebench.subject.requests import TOP_K, TOP_P, GenerationRequest
from workspacebench.subject.vocabulary import Vocabulary

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject


class _Group:
    """This holds the rollouts of one request."""

    def __init__(self, request: GenerationRequest, row: int, vocabulary: Vocabulary) -> None:
        self.request = request
        self.sampling = request.sampling
        self.rollouts = [
            _Rollout(self, seeded(self.sampling.seed, request.ids, index), row)
            for index in range(self.sampling.rollouts)
        ]
        self._vocabulary = vocabulary
        self._wrong = 0
        self._settled: dict[str, bool] = {}

    @property
    def has_failed(self) -> bool:
        return self.sampling.goal is not None and self._wrong > self.sampling.goal.tolerated

    def goes_on(self, ids: list[int], *, stopped: bool) -> bool:
        """This is called once for each step of each rollout."""
        sampling, goal = self.sampling, self.sampling.goal
        done = stopped or len(ids) >= sampling.max_tokens
        if until := self.request.until:
            done = done or until in self._vocabulary.continuation(ids[-len(until) :])
        if sampling.one_line or goal:
            text = self._vocabulary.continuation(ids)
            if goal and text not in self._settled:
                self._settled[text] = goal.is_settled(text)
            done = done or (sampling.one_line and "\n" in text.lstrip()) or self._settled.get(text, False)
            self._wrong += bool(done and goal and not goal.is_met(text))
        return not done


@dataclass
class _Rollout:
    group: _Group
    random: Random
    row: int
    ids: list[int] = field(default_factory=list)


def generate(
    subject: "Subject", requests: Sequence[GenerationRequest]
) -> Iterator[tuple[Sequence[GenerationRequest], list[list[list[int]]]]]:
    """Yield each batch of requests with the token ids of their rollouts."""

    def cost(batch: Sequence[GenerationRequest]) -> int:
        length = len(batch[-1].ids) + max(request.sampling.max_tokens for request in batch)
        return sum(request.sampling.rollouts for request in batch) * (length + subject.row_cost)

    def regime(request: GenerationRequest) -> tuple[bool, bool]:
        return subject.is_long(len(request.ids) - 1), subject.is_long(len(request.ids) + request.sampling.max_tokens)

    by_length = sorted(requests, key=lambda request: (regime(request), len(request.ids)))
    for (starts_long, ends_long), alike in groupby(by_length, regime):
        # A cache from before the switch would be wrong after it.
        rows = CachedRows if starts_long == ends_long and subject.fast_paths.generation else PlainRows
        yield from subject.generation_budget.run(list(alike), cost, partial(_generate_batch, subject, rows))


@torch.inference_mode()
def _generate_batch(
    subject: "Subject", kind: Callable[["Subject"], Rows], batch: Sequence[GenerationRequest]
) -> list[list[list[int]]]:
    rows, stops = kind(subject), subject.stop_ids
    logits = rows.start(batch)
    for row, request in enumerate(batch):
        if request.rescore is not None:
            logits[row] = request.rescore(logits[row])

    groups = [_Group(request, row, subject.vocabulary) for row, request in enumerate(batch)]
    running = [rollout for group in groups for rollout in group.rollouts]
    while True:
        if endless := [[rollout.row] for rollout in running if not rollout.group.request.may_stop]:
            logits[torch.tensor(endless), torch.tensor(sorted(stops))] = -torch.inf
        going_on = []
        for rollout, token_id in zip(running, _draw(logits, running), strict=True):
            if token_id not in stops:
                rollout.ids.append(token_id)
            if rollout.group.goes_on(rollout.ids, stopped=token_id in stops):
                going_on.append(rollout)
        if not (running := [rollout for rollout in going_on if not rollout.group.has_failed]):
            return [[rollout.ids for rollout in group.rollouts] for group in groups]
        logits = rows.advance(_rearranged(running))


def _rearranged(running: Sequence[_Rollout]) -> list[tuple[int, int]]:
    """Return the next step's rows, each as its parent row and its token.

    As few as possible move, since a move is a copy.
    """
    distinct = dict.fromkeys((rollout.row, rollout.ids[-1]) for rollout in running)
    staying = {branch[0]: branch for branch in distinct}
    moving = (branch for branch in distinct if branch[0] >= len(distinct) or staying[branch[0]] != branch)
    branches = [staying.get(row) or next(moving) for row in range(len(distinct))]
    row_of = {branch: row for row, branch in enumerate(branches)}
    for rollout in running:
        rollout.row = row_of[rollout.row, rollout.ids[-1]]
    return branches


def _draw(logits: torch.Tensor, rollouts: Sequence[_Rollout]) -> list[int]:
    best, candidates = logits.topk(min(TOP_K, logits.shape[1]))
    rows = [rollout.row for rollout in rollouts]
    best, candidates = best.cpu()[rows].double(), candidates.cpu()[rows]
    temperatures = torch.tensor(
        [[max(rollout.group.sampling.temperature, 1e-9)] for rollout in rollouts], dtype=torch.double
    )
    probabilities = (best / temperatures).softmax(dim=1)
    probabilities[probabilities.cumsum(dim=1) - probabilities >= TOP_P] = 0
    cumulative = probabilities.cumsum(dim=1)
    draws = torch.tensor([[rollout.random.random() * bool(rollout.group.sampling.temperature)] for rollout in rollouts])
    picks = (cumulative < draws.double() * cumulative[:, -1:]).sum(dim=1, keepdim=True)
    drawn: list[int] = candidates.gather(1, picks)[:, 0].tolist()
    return drawn
