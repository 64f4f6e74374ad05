"""This module holds the lens itself: the subject, under a LoRA, writing bullets for a vector."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn.functional import cross_entropy

from workspacebench.fitting.oracle.recipe import MAX_BULLETS, Recipe
from workspacebench.fitting.oracle.spans import span_ids
from workspacebench.fitting.oracle.trainable import Adapted
from workspacebench.readers.carriers import Carrier
from workspacebench.subject.generation import generate
from workspacebench.subject.injection import injecting
from workspacebench.subject.requests import GenerationRequest, Injection, Sampling
from workspacebench.subject.sharing import shared_prefixes
from workspacebench.subject.subject import Subject
from workspacebench.subject.tracing import padded, traced


class Example(NamedTuple):
    """`ids` is what is written for the vector, and `weight` how far it is to be imitated."""

    vector: torch.Tensor
    slot: int
    ids: list[int]
    weight: float = 1.0


class Inverter(Adapted):
    def __init__(self, subject: Subject, recipe: Recipe, carrier: Carrier) -> None:
        super().__init__(subject, subject.blocks, recipe.inverter.rank)
        self.carrier = carrier
        self._prompts = carrier.prompts(subject)
        self._span_tokens = recipe.data.span_tokens
        self._dash, self._line_end = (subject.vocabulary.encode(text) for text in ("-", "\n"))
        own_stop = subject.tokenizer.eos_token_id
        self._stop = own_stop if isinstance(own_stop, int) else min(subject.stop_ids)

    @property
    def prompt_tokens(self) -> int:
        return max(len(ids) for ids, _ in self._prompts.values())

    def as_bullets(self, spans: Sequence[Sequence[int]]) -> list[int]:
        lines = [token for span in spans for token in (*self._line_end, *self._dash, *span)]
        return [*lines[len(self._line_end) :], self._stop]

    def bullets_in(self, ids: Sequence[int]) -> list[list[int]]:
        """Return the first four bullets, each as far as the reconstructor reads."""
        text = self.subject.vocabulary.continuation([each for each in ids if each != self._stop])
        lines = (line.strip() for line in text.split("\n"))
        spans = (span_ids(self.subject, line[2:], self._span_tokens) for line in lines if line.startswith("- "))
        return [span for span in spans if span][:MAX_BULLETS]

    def forward(self, examples: Sequence[Example]) -> torch.Tensor:
        """Return the log-probability of each written token, one example after another."""
        carriers = [self._carried(each.vector, each.slot) for each in examples]
        rows = [[*ids, *each.ids[:-1]] for (ids, _), each in zip(carriers, examples, strict=True)]
        # Rows share their tokens as far as they share their vector.
        owners: dict[int, int] = {}
        distinct = [list(row) for row in rows]
        for row, (_, injection), each in zip(distinct, carriers, examples, strict=True):
            row[injection.position] = -2 - owners.setdefault(id(each.vector), len(owners))
        edits = injecting([injection for _, injection in carriers], [0] * len(rows))
        with self.adapters.on(), shared_prefixes(self.subject.blocks, distinct, pad_left=False):
            states = traced(
                self.subject, edits, input_ids=padded(self.subject, rows), use_cache=False
            ).last_hidden_state
        written = torch.cat([states[row, len(ids) - 1 : len(rows[row])] for row, (ids, _) in enumerate(carriers)])
        logits = self.subject.unembedding.logits_of_normalized(written)
        targets = torch.tensor([token for each in examples for token in each.ids], device=logits.device)
        return -cross_entropy(logits, targets, reduction="none")

    def sample(
        self, vectors: torch.Tensor, slots: torch.Tensor, count: int, max_tokens: int, seed: int
    ) -> list[list[list[int]]]:
        """Return `count` rollouts a vector, sampled as the reader would. One that stopped ends with a stop token."""
        requests = []
        for row, (vector, slot) in enumerate(zip(vectors, slots.tolist(), strict=True)):
            ids, injection = self._carried(vector, slot)
            sampling = Sampling(max_tokens, count, temperature=1.0, seed=seed * 2**20 + row)
            requests.append(GenerationRequest(ids, sampling, injection))
        with self.adapters.on():
            found = {each: ids for done in generate(self.subject, requests) for each, ids in zip(*done, strict=True)}
        return [[[*ids, self._stop][:max_tokens] for ids in found[each]] for each in requests]

    def _carried(self, vector: torch.Tensor, slot: int) -> tuple[list[int], Injection]:
        layer = self.carrier.layers[slot]
        ids, position = self._prompts[layer]
        return ids, Injection(position, self.carrier.embedding(vector, layer))
