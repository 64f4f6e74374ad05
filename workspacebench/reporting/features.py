"""This module holds the feature benchmarks in a folder of logs, and what their passes and failures say together."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from inspect_ai.log import EvalLog, read_eval_log_samples
from pydantic import BaseModel

from workspacebench.core.logs import require_known_format
from workspacebench.core.measurements import BENCHMARKS, FEATURES_KEY, FeatureRun, Figure, Measurement
from workspacebench.reporting.plain import ABSENT, Table, number, span
from workspacebench.reporting.runs import newest

FIGURE_HEADER = ["figure", "value", "95% CI", "null", "needs", "met"]
_NEAR_NOTHING = 0.1


class FeatureProfile(BaseModel):
    """This holds one reader's results, from one checkpoint on one subject."""

    reader: str
    subject: str
    layers: dict[str, list[int]]
    tasks: dict[str, Measurement]
    passes: dict[str, bool]
    patterns: list[str]


def feature_profiles(logs: Sequence[tuple[Path, EvalLog]], notes: list[str]) -> list[FeatureProfile]:
    runs = []
    for path, header in logs:
        if (stored := (header.eval.metadata or {}).get(FEATURES_KEY)) is not None:
            require_known_format(stored["format"], path)
            runs.append((path, FeatureRun(**stored)))
    latest = {(run.label, run.subject): _setup(run) for _, run in runs}
    by_reader: dict[tuple[str, str], dict[str, tuple[Path, FeatureRun]]] = {}
    for path, run in newest(runs, lambda it: (it[1].label, it[1].subject, it[1].task), lambda it: it[0], notes):
        if _setup(run) == latest[run.label, run.subject]:
            by_reader.setdefault((run.label, run.subject), {})[run.task] = path, run
        else:
            notes.append(f"{path.name} is left out: {run.label} has since run with other weights, options or seed.")
    return [_profile(*key, found) for key, found in sorted(by_reader.items())]


def _setup(run: FeatureRun) -> object:
    return run.model_dump(exclude={"task", "layers"})


def _profile(reader: str, subject: str, found: dict[str, tuple[Path, FeatureRun]]) -> FeatureProfile:
    tasks = {
        name: Measurement.model_validate(next(read_eval_log_samples(found[name][0])).store[FEATURES_KEY])
        for name in BENCHMARKS
        if name in found
    }
    return FeatureProfile(
        reader=reader,
        subject=subject,
        layers={name: found[name][1].layers for name in tasks},
        tasks=tasks,
        passes={name: each.passes for name, each in tasks.items()},
        patterns=list(failure_patterns(tasks)),
    )


def failure_patterns(tasks: dict[str, Measurement]) -> Iterator[str]:
    passes = {name: each.passes for name, each in tasks.items() if name != "bridge_swap"}
    if passes.get("dictionary_quality") and passes.get("concept_detection") is False:
        yield "It reconstructs well and detects or steers badly: its basis may be an arbitrary one."
    if passes.get("concept_detection") and passes.get("causal_localization") is False:
        yield "It detects concepts, and does not localize the variables that decide an output."
    if len(passes) >= 5 and [name for name, passed in passes.items() if not passed] == ["format_control"]:
        yield "Only the format control fails: what looks like awareness of a test follows the test's layout."
    if (causal := tasks.get("causal_localization")) is not None:
        score = causal.figures["normalized_score"].value
        if score is not None and abs(score) <= _NEAR_NOTHING:
            yield "Its features localize a variable no better than single neurons do."
    if (failure := tasks.get("failure_prediction")) and not any(each.passes for each in failure.figures.values()):
        yield "Its features say next to nothing of when the subject will fail."


def figure_rows(measurement: Measurement) -> list[list[str]]:
    verdicts = {None: "", True: "yes", False: "no"}
    return [
        [name, number(each.value), span(each.ci), number(each.null), _needs(each), verdicts[each.passes]]
        for name, each in measurement.figures.items()
    ]


def _needs(figure: Figure) -> str:
    if figure.above is not None:
        return f"over {figure.above:g}"
    return "" if figure.below is None else f"under {figure.below:g}"


def feature_tables(profiles: Sequence[FeatureProfile]) -> Iterator[Table]:
    for subject in dict.fromkeys(each.subject for each in profiles):
        own = [each for each in profiles if each.subject == subject]
        rows = [
            [name, *(_headline(each.tasks[name]) if name in each.tasks else ABSENT for each in own)]
            for name in BENCHMARKS
            if any(name in each.tasks for each in own)
        ]
        patterns = [f"{each.reader}: {pattern}" for each in own for pattern in each.patterns]
        yield Table(f"Feature benchmarks on {subject}", ["task", *(each.reader for each in own)], rows, patterns)
        for each in own:
            rows = [
                [name, ",".join(map(str, each.layers[name])), str(found.n), *row] if index == 0 else ["", "", "", *row]
                for name, found in each.tasks.items()
                for index, row in enumerate(figure_rows(found))
            ]
            yield Table(f"All figures of {each.reader}", ["task", "layers", "n", *FIGURE_HEADER], rows)


def _headline(measurement: Measurement) -> str:
    name, figure = next(iter(measurement.figures.items()))
    return f"{'pass' if measurement.passes else 'fail'}: {name} {number(figure.value)} (null {number(figure.null)})"
