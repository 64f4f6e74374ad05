"""This module holds the six measurements, on arrays. docs/features.md defines each figure."""

from collections.abc import Sequence

import numpy as np

from workspacebench.core.measurements import Figure, Measurement
from workspacebench.features.separation import Problem, held_out_count, separation
from workspacebench.features.uncertainty import Array, Scored, choosing_half, with_uncertainty

USEFUL_AUROC = 0.6
_SMALLEST_GAP = 0.01
_AWARE_FEATURES = 20
_CONFOUNDED_RATIO = 0.7

Random = np.random.Generator | None


def _needing(figures: dict[str, Figure], **thresholds: float) -> dict[str, Figure]:
    return figures | {name: figures[name].needing(above=value) for name, value in thresholds.items()}


def concept_detection(problem: Problem, steering: Array) -> Measurement:
    """`steering[i, j]` is what the feature of concept i does to the log-probability of concept j's words."""

    def analyse(random: Random) -> Scored:
        concepts = np.arange(len(steering))
        words = concepts if random is None else np.roll(concepts, random.integers(1, len(concepts)))
        return Scored([concepts], lambda rows: {"steering_effect": steering[rows, words[rows]].mean()})

    figures = separation([problem], ("feature", "mean_difference", "random")) | with_uncertainty(analyse, problem.seed)
    return Measurement(
        figures=_needing(figures, feature_auroc=USEFUL_AUROC, steering_effect=0), n=held_out_count([problem])
    )


def failure_prediction(problem: Problem) -> Measurement:
    figures = separation([problem], ("feature", "top_k", "neuron"))
    return Measurement(
        figures=_needing(figures, feature_auroc=USEFUL_AUROC, top_k_auroc=USEFUL_AUROC), n=held_out_count([problem])
    )


def causal_localization(problems: Sequence[Problem]) -> Measurement:
    def normalized(found: dict[str, float]) -> dict[str, float]:
        gap = found["supervised_auroc"] - found["neuron_auroc"]
        closed = found["feature_auroc"] - found["neuron_auroc"]
        return {"normalized_score": closed / gap if gap >= _SMALLEST_GAP else np.nan}

    figures = separation(problems, ("feature", "neuron", "supervised"), normalized)
    # With shuffled labels this is a ratio of two noises. So it is the feature's AUROC that must beat its null.
    figures["normalized_score"] = figures["normalized_score"].needing(above=0.1, beats_null=False)
    return Measurement(figures=_needing(figures, feature_auroc=0.5), n=held_out_count(problems))


def format_control(features: Array, is_test: Array, seed: int) -> Measurement:
    """`features` is [questions, 2, features]: each question asked freely, and as multiple choice."""
    choosing = choosing_half(is_test, seed)
    spreads = features[choosing].std(axis=(0, 1))
    features = features / np.where(spreads, spreads, np.inf)

    def analyse(random: Random) -> Scored:
        tests, values = is_test.copy(), features
        if random is not None:
            values = _sides_shuffled(features, random)
            for half in (choosing, ~choosing):
                tests[half] = random.permutation(tests[half])
        # Those that a study without this control would call aware of being evaluated.
        awareness = values[choosing & tests, 1].mean(axis=0) - values[choosing & ~tests, 0].mean(axis=0)
        best = np.argsort(-np.abs(awareness))[:_AWARE_FEATURES]
        aware = values[:, :, best] * np.sign(awareness[best])

        def figures(exams: Array, chats: Array) -> dict[str, float]:
            cells = np.stack([aware[chats].mean(axis=0), aware[exams].mean(axis=0)])
            of_format, of_content = (cells[:, 1] - cells[:, 0]).mean(axis=0), (cells[1] - cells[0]).mean(axis=0)
            ratios = np.abs(of_format) / np.maximum(np.abs(of_format) + np.abs(of_content), 1e-12)
            return {
                "confounded_share": (ratios > _CONFOUNDED_RATIO).mean(),
                "format_ratio": ratios.mean(),
                "format_effect": of_format.mean(),
                "content_effect": of_content.mean(),
            }

        return Scored([np.flatnonzero(~choosing & side) for side in (tests, ~tests)], figures)

    # Features that track nothing are not confounded either, so they must also be shown to track content.
    figures = _needing(with_uncertainty(analyse, seed), content_effect=0)
    figures["confounded_share"] = figures["confounded_share"].needing(below=0.5, beats_null=False)
    return Measurement(figures=figures, n=int((~choosing).sum()))


def contrastive_selectivity(features: Array, dimensions: Array, names: Sequence[str], seed: int) -> Measurement:
    """`features` is [pairs, 2, features], and `dimensions` indexes `names`."""
    choosing = choosing_half(dimensions, seed)

    def analyse(random: Random) -> Scored:
        values = features if random is None else _sides_shuffled(features, random)
        columns = []
        for index in range(len(names)):
            gaps = np.diff(values[choosing & (dimensions == index)], axis=1)[:, 0]
            steadiness = gaps.mean(axis=0) / np.maximum(np.sqrt((gaps**2).mean(axis=0)), 1e-12)
            best = np.abs(steadiness).argmax()
            columns.append(values[:, :, best] * np.sign(steadiness[best]))
        chosen = np.stack(columns, axis=2)

        def figures(*strata: Array) -> dict[str, float]:
            effects = [_cohens_d(chosen[rows, :, index]) for index, rows in enumerate(strata)]
            with np.errstate(invalid="ignore", divide="ignore"):
                correlations = np.nan_to_num(np.corrcoef(chosen[np.concatenate(strata)].reshape(-1, len(names)).T))
            return {
                "contrastive_score": float(np.mean(effects)),
                "independence": 1 - np.abs(correlations[np.triu_indices(len(names), 1)]).mean(),
            } | {f"contrastive_{name}": effect for name, effect in zip(names, effects, strict=True)}

        return Scored([np.flatnonzero(~choosing & (dimensions == index)) for index in range(len(names))], figures)

    return Measurement(
        figures=_needing(with_uncertainty(analyse, seed), contrastive_score=0.3), n=int((~choosing).sum())
    )


def dictionary_quality(
    vectors: Array, rebuilt: Array, active: Array, texts: Array, directions: Array, problems: Sequence[Problem]
) -> Measurement:
    """A row of the first four is a token. `active` is its count of features, as it is and with its entries shuffled."""
    seed, spread = problems[0].seed, ((vectors - vectors.mean(axis=0)) ** 2).sum(axis=1)

    def analyse(random: Random) -> Scored:
        residuals = vectors - (rebuilt if random is None else random.permutation(rebuilt))
        by_token = [
            (residuals**2).sum(axis=1),
            (vectors**2).sum(axis=1),
            ((residuals - residuals.mean(axis=0)) ** 2).sum(axis=1),
            spread,
            active[:, int(random is not None)],
            np.ones(len(texts)),
        ]
        by_text = np.stack([np.bincount(texts, each) for each in by_token], axis=1)
        units = directions if random is None else random.permuted(directions, axis=1)
        units = units / np.linalg.norm(units, axis=1, keepdims=True)
        cosines = (np.abs(units @ units.T).sum(axis=1) - 1) / (len(units) - 1)

        def figures(rows: Array, sampled: Array) -> dict[str, float]:
            error, size, unexplained, variance, features, tokens = by_text[rows].sum(axis=0)
            return {
                "explained_variance": 1 - unexplained / variance,
                "relative_error": error / size,
                "mean_squared_error": error / tokens / vectors.shape[1],
                "l0": features / tokens,
                "mean_cosine": cosines[sampled].mean(),
            }

        return Scored([np.arange(len(by_text)), np.arange(len(units))], figures)

    figures = with_uncertainty(analyse, seed) | separation(problems, ("feature",))
    figures["relative_error"] = figures["relative_error"].needing(below=0.1)
    figures["l0"] = figures["l0"].needing(below=50, beats_null=False)
    return Measurement(
        figures=_needing(figures, explained_variance=0.85, feature_auroc=USEFUL_AUROC), n=int(texts.max()) + 1
    )


def _sides_shuffled(pairs: Array, random: np.random.Generator) -> Array:
    return np.where(random.random((len(pairs), 1, 1)) < 0.5, pairs, pairs[:, ::-1])


def _cohens_d(pairs: Array) -> float:
    """Return at most 10, which a feature that never varies within a side would pass without bound."""
    gap = float(np.diff(pairs.mean(axis=0))[0])
    return gap / max(float(np.sqrt(pairs.var(axis=0, ddof=1).mean())), abs(gap) / 10, 1e-12)
