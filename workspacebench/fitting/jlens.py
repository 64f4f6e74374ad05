"""Fitting a J-lens, one passage at a time, so that an interrupted fit goes on where it stopped."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import Progress

from workspacebench.errors import BenchError
from workspacebench.fitting.corpus import load_passages
from workspacebench.fitting.jacobian import passage_jacobians
from workspacebench.layers import GRID, at_same_depth
from workspacebench.readers.checkpoints import fitted_path
from workspacebench.readers.jacobians import Jacobians
from workspacebench.seeding import digest
from workspacebench.subject.spec import DEFAULT_SUBJECT
from workspacebench.subject.subject import Subject

_GPU_DEFAULTS = (25, 128)
_CPU_DEFAULTS = (3, 32)
_MOST_SKIPPED = 16


@dataclass(frozen=True)
class FitSettings:
    """What is None takes its default for the subject and the device."""

    corpus: str | None = None
    layers: list[int] | None = None
    passages: int | None = None
    tokens: int | None = None
    skip: int | None = None


def fit_jlens(subject: Subject, settings: FitSettings, out: Path | None, console: Console) -> Path:
    out = out or fitted_path("jlens", subject.name)
    layers = _layers(subject, settings)
    passages, skip = _passages(subject, settings, console)
    fit_id = digest(subject.identity, passages, layers, skip)[:16]
    if out.is_file() and Jacobians.load(out).provenance.get("fit_id") == fit_id:
        console.print("That lens is fitted already.")
        return out
    provenance: dict[str, Any] = {
        "fit_id": fit_id,
        "model_id": subject.name,
        "model_revision": subject.revision,
        "dtype": subject.dtype_name,
        "dataset_id": settings.corpus or "workspacebench default corpus",
        "target_layer": subject.n_layers - 1,
        "skip_first": skip,
        "t_max": max(map(len, passages)),
        "transformers": version("transformers"),
    }

    # Named after the settings, so that a fit with other settings never resumes from it.
    partial = out.with_name(f"{out.name}.{fit_id}.partial")
    if partial.is_file():
        sums = Jacobians.load(partial)
        console.print(f"Resuming after passage {sums.n_prompts}.")
    else:
        sums = Jacobians({layer: torch.zeros(subject.width, subject.width) for layer in layers}, 0, provenance)
        sums.save(partial)
    with Progress(console=console) as progress:
        bar = progress.add_task("Fitting", total=len(passages), completed=sums.n_prompts)
        for done in range(sums.n_prompts, len(passages)):

            def show(rows: int, done: int = done) -> None:
                progress.update(bar, completed=done + rows / subject.width)

            found = passage_jacobians(subject, passages[done], layers, skip, show)
            if not all(matrix.isfinite().all() for matrix in found.values()):
                raise BenchError(
                    f"Passage {done + 1} gave gradients that are not finite. Use dtype=bfloat16 or float32."
                )
            sums = Jacobians({layer: sums.matrices[layer] + found[layer] for layer in layers}, done + 1, provenance)
            sums.save(partial)
            if not console.is_terminal:
                console.print(f"Passage {done + 1} of {len(passages)} is done.")

    if out.is_file():
        earlier = out.replace(out.with_name(f"{out.stem}.previous{out.suffix}"))
        console.print(f"The lens that was there is now {earlier}", markup=False)
    Jacobians({layer: sums.matrices[layer] / len(passages) for layer in layers}, len(passages), provenance).save(out)
    partial.unlink()
    if subject.name == DEFAULT_SUBJECT:
        console.print(f"This subject has a published lens, which stays the default. Use yours with -M checkpoint={out}")
    return out


def _layers(subject: Subject, settings: FitSettings) -> list[int]:
    last = subject.n_layers - 1
    layers = settings.layers or [layer for layer in at_same_depth(GRID, subject.n_layers) if layer < last]
    subject.require_layers(layers)
    if last in layers or not layers:
        raise BenchError(f"Layer {last} is the lens's target, so only layers 0 to {last - 1} can be fitted.")
    return layers


def _passages(subject: Subject, settings: FitSettings, console: Console) -> tuple[list[list[int]], int]:
    default_count, default_tokens = _GPU_DEFAULTS if subject.device.type == "cuda" else _CPU_DEFAULTS
    count, tokens = settings.passages or default_count, settings.tokens or default_tokens
    skip = min(_MOST_SKIPPED, tokens // 4) if settings.skip is None else settings.skip
    if not skip + 2 <= tokens <= subject.max_tokens:
        raise BenchError(f"With {skip} positions skipped, --tokens must be from {skip + 2} to {subject.max_tokens}.")
    found = load_passages(subject, settings.corpus, count, longest=tokens, shortest=skip + 2)
    if len(found.ids) < (settings.passages or 1):
        raise BenchError(
            f"The corpus has {len(found.ids)} passages of at least {skip + 2} tokens, and {count} are wanted. "
            "Lower --passages or --skip, or give a larger --corpus, with one passage a line."
        )
    left_out = f" {found.too_short} passages were too short and are left out." if found.too_short else ""
    console.print(
        f"Fitting a J-lens for {subject.name} on the first {tokens} tokens of {len(found.ids)} passages, "
        f"skipping {skip} positions.{left_out}",
        markup=False,
    )
    return found.ids, skip
