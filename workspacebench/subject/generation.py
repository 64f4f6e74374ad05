"""This module samples rollouts in batches.

Rollouts that agree so far share one row, and a finished one gives its row up. Each draws from its own seeded stream, so
its text does not depend on what shares its batch.
"""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import TYPE_CHECKING, Any

import torch

from workspacebench._util.seeding import seeded
from workspacebench.subject.growing import grow_in_place
from workspacebench.subject.hooks import hooked
from workspacebench.subject.injection import injecting
from workspacebench.subject.requests import TOP_K, TOP_P, GenerationRequest
from workspacebench.subject.sharing import shared_prefixes
from workspacebench.subject.tracing import Visits, padded, traced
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

    by_length = sorted(requests, key=lambda request: len(request.ids))
    return subject.generation_budget.run(by_length, cost, lambda batch: _generate_batch(subject, batch))


@torch.inference_mode()
def _generate_batch(subject: "Subject", batch: Sequence[GenerationRequest]) -> list[list[list[int]]]:
    model, device, stops = subject.model, subject.input_device, subject.stop_ids
    # transformers is renaming this argument.
    cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def step(ids: torch.Tensor, mask: torch.Tensor, cache: Any, edits: Visits) -> tuple[torch.Tensor, Any]:
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions, cache_name: cache}
        with hooked([model.get_output_embeddings()], before=_packed):
            output = traced(subject, edits, head=True, **inputs, use_cache=True, logits_to_keep=1)
        return output.logits[:, -1], output[cache_name]

    prompts = [request.ids for request in batch]
    mask = padded(subject, [[1] * len(prompt) for prompt in prompts], on_left=True)
    injections, room = [request.injection for request in batch], max(each.sampling.max_tokens for each in batch)
    if _differ_only_at_the_end(batch):
        # Linear attention can go on from a cache only one token at a time, so longer endings go the other way.
        _, cache = step(padded(subject, [prompts[0][:-1]]), mask[:1, :-1], None, {})
        grow_in_place(cache, room)
        cache.reorder_cache(torch.zeros(len(batch), dtype=torch.long, device=device))
        edits = injecting(injections, [1 - len(prompt) for prompt in prompts])
        logits, cache = step(padded(subject, [prompt[-1:] for prompt in prompts]), mask, cache, edits)
    else:
        edits = injecting(injections, [mask.shape[1] - len(prompt) for prompt in prompts])
        distinguished = [_distinguished(each, row) for row, each in enumerate(batch)]
        with shared_prefixes(subject.blocks, distinguished, pad_left=True):
            logits, cache = step(padded(subject, prompts, on_left=True), mask, None, edits)
        grow_in_place(cache, room)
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
        branches = _rearranged(running)
        parents = [parent for parent, _ in branches]
        if parents != list(range(len(mask))):
            cache.reorder_cache(torch.tensor(parents, device=device))
        mask = torch.nn.functional.pad(mask[parents], (0, 1), value=1)
        logits, cache = step(torch.tensor([[token_id] for _, token_id in branches], device=device), mask, cache, {})


def _differ_only_at_the_end(batch: Sequence[GenerationRequest]) -> bool:
    opening = batch[0].ids[:-1]
    return (
        len(batch) > 1
        and bool(opening)
        and all(each.ids[:-1] == opening for each in batch)
        and all(each.injection.position == len(opening) for each in batch if each.injection)
    )


def _packed(head: torch.nn.Module, arguments: tuple[torch.Tensor]) -> torch.Tensor:
    """The last positions come as a strided slice, for which torch would go through the whole head once for each row."""
    return arguments[0].clone(memory_format=torch.contiguous_format)


def _distinguished(request: GenerationRequest, row: int) -> list[int]:
    """An injected position is shared with no other row, and so neither is anything after it."""
    if request.injection is None:
        return request.ids
    return [-2 - row if at == request.injection.position else each for at, each in enumerate(request.ids)]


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
