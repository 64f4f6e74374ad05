"""This module holds the feature benchmarks as Inspect tasks.

Each is one sample, since its figures are of all its texts together.
"""

import pkgutil
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import Metric, SampleScore, Score, Scorer, Target, Value, metric, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver

from workspacebench._util.errors import BenchError
from workspacebench._util.inspect_internals import plain_errors
from workspacebench._util.markup import markdown_table
from workspacebench._util.seeding import digest
from workspacebench.core.layers import HEADLINE_LAYER, at_same_depth
from workspacebench.core.logs import LOG_FORMAT
from workspacebench.core.measurements import BENCHMARKS, FEATURES_KEY, FeatureRun, Measurement
from workspacebench.features.texts import data_hash
from workspacebench.readers.catalog import require_activation_reader
from workspacebench.reporting.features import FIGURE_HEADER, figure_rows
from workspacebench.solvers.arguments import TaskArguments
from workspacebench.solvers.provider import model_under_test

_LACKS = {
    "encode": "exposes no features. Use sae, template, logit, jlens, rlens or tuned",
    "direction": "gives no directions for its features. Add `direction` to it",
    "decode": "has no decoder. Use sae",
    "feature_named": "has no features that are named by words. Use logit, jlens, rlens, tuned or template",
}


def build_feature_task(name: str, given: dict[str, Any]) -> Task:
    model, lens = model_under_test()
    arguments = TaskArguments.parse(given)
    if unused := [each for each in given if each not in ("layers", "seed")] + ["shuffle"] * lens.shuffle:
        raise BenchError(f"{name} has its own texts and nulls, and takes only `layers` and `seed`. Drop {unused[0]}.")
    require_activation_reader(lens.reader)
    from workspacebench.features.bench import Bench

    subject, job = lens.opened_subject, lens.job
    for method in ("encode", *BENCHMARKS[name]):
        if not callable(getattr(job.reader, method, None)):
            raise BenchError(f"{name} cannot run: the reader {lens.reader} {_LACKS[method]}; see docs/features.md.")
    layers = job.layers(arguments.layers)
    if name != "bridge_swap":
        if len(arguments.layers or ()) > 1:
            raise BenchError(f"{name} reads one layer. Give one in `layers`.")
        layers = [min(layers, key=lambda layer: abs(layer - at_same_depth([HEADLINE_LAYER], subject.n_layers)[0]))]
    run = FeatureRun(
        format=LOG_FORMAT,
        task=name,
        label=lens.run_label,
        reader=lens.reader,
        reader_options=job.options,
        reader_identity=job.identity,
        subject=subject.name,
        revision=subject.revision,
        dtype=subject.dtype_name,
        layers=layers,
        seed=arguments.seed,
        data_sha256=data_hash(),
    ).model_dump(mode="json")
    module = "bridge_swap" if name == "bridge_swap" else "experiments"

    def work() -> Measurement:
        job.take_over()
        experiment: Callable[[Bench], Measurement] = pkgutil.resolve_name(f"workspacebench.features.{module}:{name}")
        return experiment(Bench(subject, lens.reader, job.reader, layers, arguments.seed))

    return Task(
        [Sample(f"{name} of {lens.run_label} on {subject.name}, at layers {layers}", id=name)],
        solver=measure(partial(subject.worker.submit, lambda requests: [(requests, [work()])], object())),
        scorer=thresholds(),
        model=model,
        version=f"1+{digest(run, *job.reuse_guard)[:12]}",
        metadata={FEATURES_KEY: run},
    )


@solver
def measure(work: Callable[[], Awaitable[Measurement]]) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        found = await work()
        state.store.set(FEATURES_KEY, found.model_dump(mode="json"))
        state.output = ModelOutput.from_content(str(state.model), markdown_table(FIGURE_HEADER, figure_rows(found)))
        state.messages.append(state.output.message)
        return state

    return solve


@metric(scores="unreduced")
def feature_figures() -> Metric:
    def compute(scores: list[SampleScore]) -> Value:
        if not scores:
            return {"passes": float("nan")}
        found = Measurement.model_validate(scores[0].score.metadata)
        (name, headline), *others = found.figures.items()
        low, high = headline.ci or (None, None)
        return {
            name: float("nan") if headline.value is None else headline.value,
            "null": headline.null,
            "ci_low": low,
            "ci_high": high,
            "passes": int(found.passes),
            **{name: figure.value for name, figure in others},
        }

    return compute


@scorer(metrics=[feature_figures()])
def thresholds() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        found = Measurement.model_validate(state.store.get(FEATURES_KEY))
        return Score(value="pass" if found.passes else "fail", metadata=found.model_dump(mode="json"))

    return score


def _register(name: str) -> Callable[..., Task]:
    @plain_errors()
    def feature_task(**arguments: Any) -> Task:
        return build_feature_task(name, arguments)

    feature_task.__name__ = name
    return task(feature_task)


TASKS = {name: _register(name) for name in BENCHMARKS}
