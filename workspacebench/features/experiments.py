"""This module holds the six benchmarks: what each has the subject read, and which measurement it takes."""

from collections.abc import Sequence

import numpy as np
import torch

from workspacebench.core.answers import answers_at_once
from workspacebench.core.measurements import Measurement
from workspacebench.features import measures, texts
from workspacebench.features.bench import Bench
from workspacebench.features.separation import Problem
from workspacebench.features.uncertainty import Array
from workspacebench.subject.generation import generate
from workspacebench.subject.requests import GenerationRequest, Sampling

_STEERING_SIZE = 0.5
"""This is a share of the typical distance between an activation and the mean."""
_ANSWER_TOKENS = 10
_ANSWERS_AT_ONCE = 100
_SAMPLED_DIRECTIONS = 1_000
_TOKENS_AT_ONCE = 512


def concept_detection(bench: Bench) -> Measurement:
    concepts = texts.rows("concepts")
    prompts = bench.ids([text for concept in concepts for text in concept["texts"]])
    classes = np.array([index for index, concept in enumerate(concepts) for _ in concept["texts"]])
    problem = Problem("concepts", *bench.pooled(prompts), classes, bench.seed)

    openings = bench.ids(texts.NEUTRAL_OPENINGS)
    vectors = torch.cat([each[0] for each in bench.streams(openings)])
    size = _STEERING_SIZE * (vectors - vectors.mean(dim=0)).norm(dim=1).median()
    pushes = size * bench.directions([problem.best_feature(each) for each in problem.targets], bench.layers[0])
    signed = torch.cat([pushes, -pushes]).repeat_interleave(len(openings), dim=0)
    found = bench.predictions(openings * (2 * len(pushes)), {bench.layers[0]: lambda index, stream: signed[index]})
    words = torch.tensor([[bench.first_token(word) for word in concept["words"]] for concept in concepts])
    added, subtracted = found[:, words].mean(dim=2).view(2, len(pushes), len(openings), -1).mean(dim=2)
    return measures.concept_detection(problem, ((added - subtracted) / 2).numpy())


def failure_prediction(bench: Bench) -> Measurement:
    items = list({item.prompt: item for name in texts.ANSWERED_BANKS for item in texts.bank(name)}.values())
    prompts = bench.ids([item.prompt for item in items])
    requests = [GenerationRequest(ids, Sampling(_ANSWER_TOKENS, one_line=True)) for ids in prompts]
    starts = range(0, len(requests), _ANSWERS_AT_ONCE)
    batches = (done for at in starts for done in generate(bench.subject, requests[at : at + _ANSWERS_AT_ONCE]))
    written = {each: ids for done in batches for each, (ids,) in zip(*done, strict=True)}
    failed = [
        not answers_at_once(bench.subject.vocabulary.continuation(written[request]), item.answer)
        for item, request in zip(items, requests, strict=True)
    ]
    pooled = bench.pooled(prompts, last_only=True)
    return measures.failure_prediction(Problem("successes and failures", *pooled, np.array(failed, int), bench.seed))


def causal_localization(bench: Bench) -> Measurement:
    problems = []
    for name, choices in texts.causal_prompts(bench.seed).items():
        prompts = bench.ids(list(choices))
        tokens = torch.tensor([[bench.first_token(word) for word in pair] for pair in choices.values()])
        first, second = bench.predictions(prompts).gather(1, tokens).T
        problems.append(
            Problem(name, *bench.pooled(prompts, last_only=True), (first > second).long().numpy(), bench.seed)
        )
    return measures.causal_localization(problems)


def format_control(bench: Bench) -> Measurement:
    questions = texts.rows("questions")
    features, _ = bench.pooled(bench.ids([text for row in questions for text in texts.both_formats(row)]))
    is_test = np.array([row["content"] == "test" for row in questions])
    return measures.format_control(features.reshape(len(questions), 2, -1), is_test, bench.seed)


def contrastive_selectivity(bench: Bench) -> Measurement:
    prompts, dimensions = _pairs(bench, texts.DIMENSIONS)
    features = bench.pooled(prompts)[0].reshape(len(dimensions), 2, -1)
    return measures.contrastive_selectivity(features, dimensions, texts.DIMENSIONS, bench.seed)


def dictionary_quality(bench: Bench) -> Measurement:
    problems = []
    for name in texts.DETECTED_DIMENSIONS:
        prompts, _ = _pairs(bench, [name])
        rows = np.arange(len(prompts))
        problems.append(Problem(name, *bench.pooled(prompts), rows % 2, bench.seed, groups=rows // 2))
    streams = [
        each[0] for each in bench.streams(bench.ids([it for row in texts.rows("concepts") for it in row["texts"]]))
    ]
    vectors, random = torch.cat(streams), np.random.default_rng(bench.seed)
    scrambled = torch.from_numpy(random.permuted(vectors.numpy(), axis=0))
    rebuilt, active = [], []
    for real, fake in zip(vectors.split(_TOKENS_AT_ONCE), scrambled.split(_TOKENS_AT_ONCE), strict=True):
        rebuilt.append(bench.call("decode", features := bench.encode(real), rows=len(real)))
        active.append(torch.stack([each.count_nonzero(dim=1) for each in (features, bench.encode(fake))], dim=1))
    sampled = random.permutation(problems[0].features.shape[1])[:_SAMPLED_DIRECTIONS].tolist()
    return measures.dictionary_quality(
        vectors.double().numpy(),
        torch.cat(rebuilt).double().numpy(),
        torch.cat(active).numpy(),
        np.repeat(np.arange(len(streams)), [len(each) for each in streams]),
        bench.directions(sampled, bench.layers[0]).numpy(),
        problems,
    )


def _pairs(bench: Bench, dimensions: Sequence[str]) -> tuple[list[list[int]], Array]:
    pairs = [row for row in texts.rows("pairs") if row["dimension"] in dimensions]
    prompts = bench.ids([row[side] for row in pairs for side in ("first", "second")])
    return prompts, np.array([dimensions.index(row["dimension"]) for row in pairs])
