"""This module fits a J- or R-lens, one passage a process at a time."""

from contextlib import nullcontext
from pathlib import Path

import torch
from rich.console import Console

from workspacebench._util.errors import BenchError
from workspacebench.core.layers import GRID, at_same_depth
from workspacebench.fitting.harness import Fit, FitSettings, require_finite
from workspacebench.fitting.jacobian import passage_jacobians
from workspacebench.fitting.relevance import relevance_rules, ruled_parts
from workspacebench.readers.jacobians import Jacobians
from workspacebench.subject.corpus import load_passages
from workspacebench.subject.subject import Subject


def fit_jlens(subject: Subject, settings: FitSettings, out: Path | None, console: Console) -> Path:
    return _fit(Fit("jlens", subject, out, console), settings, target=subject.n_layers - 1, most_skipped=16)


def fit_rlens(subject: Subject, settings: FitSettings, out: Path | None, console: Console) -> Path:
    """Fit with the published R-lens's target and skip."""
    ruled_parts(subject.blocks_in(subject.skeleton), subject.name)
    return _fit(Fit("rlens", subject, out, console), settings, target=subject.n_layers - 2, most_skipped=4)


def _fit(fit: Fit, settings: FitSettings, *, target: int, most_skipped: int) -> Path:
    settings.allow(fit.reader, "skip")
    subject, processes = fit.subject, fit.processes
    layers = layers_before_last(subject, settings)
    passages, skip = passages_and_skip(fit, settings, most_skipped, gpu=(25, 128), cpu=(3, 32))
    corpus = settings.corpus or "workspacebench default corpus"
    fit.provenance["dataset_id"] = corpus
    # Steps hold a passage for each process, so a partial fit is of use only to as many.
    if fit.is_done(
        passages, layers, processes.count, target_layer=target, skip_first=skip, t_max=max(map(len, passages))
    ):
        return fit.out

    sums = torch.zeros(len(layers), subject.width, subject.width)
    for step in fit.steps(-(-len(passages) // processes.count), {"sums": sums}, always_save=True):

        def show(rows: int, step: int = step) -> None:
            fit.show(step + rows / subject.width)

        found = torch.zeros_like(sums)
        for ids in processes.share(passages)[step : step + 1]:
            with relevance_rules(subject) if fit.reader == "rlens" else nullcontext():
                found = torch.stack(list(passage_jacobians(subject, ids, layers, skip, show, target).values()))
        found = processes.total(found)
        require_finite(found, f"The gradients of step {step + 1} are")
        sums += found

    with fit.storing() as path:
        if path is not None:
            matrices = {layer: total / len(passages) for layer, total in zip(layers, sums, strict=True)}
            Jacobians(matrices, len(passages), fit.provenance).save(path)
    return fit.out


def layers_before_last(subject: Subject, settings: FitSettings) -> list[int]:
    last = subject.n_layers - 1
    layers = settings.layers or [layer for layer in at_same_depth(GRID, subject.n_layers) if layer < last]
    subject.resolve_layers(layers)
    if last in layers or not layers:
        raise BenchError(f"Layer {last} is the lens's target, so only layers 0 to {last - 1} can be fitted.")
    return sorted(layers)


def passages_and_skip(
    fit: Fit, settings: FitSettings, most_skipped: int, **sizes: tuple[int, int]
) -> tuple[list[list[int]], int]:
    subject = fit.subject
    count, tokens = settings.size(subject, **sizes)
    skip = min(most_skipped, tokens // 4) if settings.skip is None else settings.skip
    if not skip + 2 <= tokens <= subject.max_tokens:
        raise BenchError(f"With {skip} positions skipped, --tokens must be from {skip + 2} to {subject.max_tokens}.")
    found = load_passages(subject, settings.corpus, count, longest=tokens, shortest=skip + 2)
    if len(found.ids) < (settings.passages or 1):
        raise BenchError(
            f"The corpus has {len(found.ids)} passages of at least {skip + 2} tokens, and {count} are wanted. "
            "Lower --passages or --skip, or give a larger --corpus, with one passage a line."
        )
    left_out = f" {found.too_short} passages were too short and are left out." if found.too_short else ""
    fit.say(
        f"Fitting {fit.reader} for {subject.name} on the first {tokens} tokens of {len(found.ids)} passages, "
        f"skipping {skip} positions.{left_out}"
    )
    return found.ids, skip
