"""This module holds `workspacebench fit oracle`: the stages in order, each kept in a folder of its own."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from safetensors import SafetensorError

from workspacebench._util.errors import RERUN, BenchError
from workspacebench._util.records import read_json
from workspacebench._util.seeding import digest
from workspacebench._util.storage import write_text
from workspacebench.fitting.harness import Fit, FitSettings, require_finite, resumable
from workspacebench.fitting.moments import Moments, for_doubles
from workspacebench.fitting.oracle.inverter import Example, Inverter
from workspacebench.fitting.oracle.recipe import Recipe, Stage, recipe_for
from workspacebench.fitting.oracle.reconstructor import Reconstructor
from workspacebench.fitting.oracle.spans import VALIDATION, Spans, SpanSource, split_passages
from workspacebench.fitting.oracle.stages import Figures, Stages
from workspacebench.fitting.oracle.trainable import LORA_SCALE
from workspacebench.fitting.oracle.training import Lesson, train
from workspacebench.fitting.oracle.whitening import Whitening
from workspacebench.readers.adapter_files import save_adapter
from workspacebench.readers.carriers import Carrier
from workspacebench.readers.oracle import RUN_FILE
from workspacebench.readers.weights import load_torch, save_torch
from workspacebench.subject.corpus import stream_of
from workspacebench.subject.subject import Subject

_WHITENING_TOKENS_PER_DIMENSION = 16
_PASSAGES_PER_STEP = 32
_CONDITIONING_SPANS_PER_DIMENSION = 4
_ACTIVATIONS_PER_STEP = 64
_FIGURES = {
    "explained": "variance explained {0:.3f}, against {1:.3f} for shuffled activations (gap ±{2:.3f})",
    "nats": "{0:.2f} nats a span from its reconstruction, against {1:.2f} shuffled (gap ±{2:.2f})",
    "real_nats": "{0:.2f} from the real activation, against {1:.2f} shuffled (gap ±{2:.2f})",
}


def fit_oracle(subject: Subject, settings: FitSettings, out: Path | None, console: Console) -> Path:
    settings.allow("oracle", "preset", "changes", "excluded")
    given = {f"data.{name}": getattr(settings, name) for name in ("layers", "passages", "tokens")}
    changes = {name: value for name, value in given.items() if value is not None} | (settings.changes or {})
    recipe = recipe_for(settings.preset or "small", subject.n_layers, changes)
    subject.resolve_layers(recipe.data.layers)
    _carrier(recipe, {}).prompts(subject)
    if out is not None and out.is_file():
        raise BenchError(f"{out} is a file, and an Oracle lens is a folder. Choose another --out.")
    training = _Training(Fit("oracle", subject, out, console), recipe, settings)
    try:
        return training.run()
    except (OSError, SafetensorError) as error:
        raise BenchError(f"Cannot keep a checkpoint in {training.folder}: {error}. Make room. {RERUN}") from error


def _carrier(recipe: Recipe, centres: dict[int, list[float]]) -> Carrier:
    described = recipe.inverter.model_dump(include={"prompt", "chat", "alpha"})
    return Carrier(
        **described, layers=recipe.data.layers, centres=centres if recipe.inverter.transform == "centred" else {}
    )


class _Training:
    def __init__(self, fit: Fit, recipe: Recipe, settings: FitSettings) -> None:
        self.fit = fit
        self.recipe = recipe
        self.folder = fit.out.with_name(f"{fit.out.name}-training")
        self._figures: dict[str, Figures] = {}
        self._sources: dict[str, object] = {"subject": list(fit.subject.identity), "processes": fit.processes.count}
        self._require_unchanged()
        self.passages = split_passages(fit, recipe, settings.corpus, settings.excluded or ())
        self._sources["corpus"] = digest(self.passages)[:16]
        self._require_unchanged()

    def run(self) -> Path:
        subject, recipe = self.fit.subject, self.recipe
        whitening = Whitening(len(recipe.data.layers), subject.width)
        self._stage("data", whitening, lambda folder: self._whiten(whitening, folder))
        carrier = _carrier(recipe, dict(zip(recipe.data.layers, whitening.means.tolist(), strict=True)))
        self.stages = stages = Stages(
            recipe, whitening, Reconstructor(subject, recipe), Inverter(subject, recipe, carrier)
        )
        self._stage("reconstructor", stages.reconstructor, self._reconstruct)
        stages.reconstructor.requires_grad_(False)
        self._stage("inverter", stages.inverter, self._invert)
        self._stage("warm_start", stages.inverter, self._warm_start)
        self._publish(self.fit.out.with_name(f"{self.fit.out.name}-sft"))
        stages.reference = [matrix.detach().clone() for matrix in stages.inverter.lora]
        self._stage("rl", stages.inverter, self._reinforce)
        self._publish(self.fit.out)
        return self.fit.out

    def _settings_up_to(self, stage: str) -> dict[str, Any]:
        parts = self.recipe.model_dump(mode="json")
        names = list(parts)[: list(parts).index(stage) + 1]
        return self._sources | {f"{part}.{name}": value for part in names for name, value in parts[part].items()}

    def _require_unchanged(self) -> None:
        """A stage that has begun keeps its settings. Those of later stages are still free."""
        begun = [stage for stage in Recipe.model_fields if (self.folder / stage / "settings.json").is_file()]
        for stage in begun:
            stored = read_json(self.folder / stage / "settings.json")
            for name, value in self._settings_up_to(stage).items():
                if stored.get(name) != value:
                    raise BenchError(
                        f"The training in {self.folder} began with {name}={stored.get(name)}, and it is now {value}. "
                        "Go back to that, or choose another --out, or start over from there by deleting its folders "
                        f"{', '.join(begun[begun.index(stage) :])}."
                    )

    def _stage(self, name: str, trained: torch.nn.Module, work: Callable[[Path], Figures]) -> None:
        folder, processes = self.folder / name, self.fit.processes
        if not (result := folder / "result.pt").is_file():
            if processes.is_main:
                write_text(folder / "settings.json", json.dumps(self._settings_up_to(name), indent=1))
            figures = work(folder)
            if processes.is_main:
                save_torch(
                    {"state": trained.state_dict(), "figures": figures, "provenance": self.fit.provenance}, result
                )
                for checkpoint in folder.glob("checkpoint-*"):
                    shutil.rmtree(checkpoint)
            processes.wait()
        stored = load_torch(result)
        trained.load_state_dict(stored["state"])
        self._figures[name] = found = stored["figures"]
        told = [
            text.format(found[key], found[f"shuffled_{key}"], found[f"{key}_gap_error"])
            for key, text in _FIGURES.items()
            if key in found
        ]
        if told:
            self.fit.say(f"{name}, held out: {'; '.join(told)}.")

    def _whiten(self, whitening: Whitening, folder: Path) -> Figures:
        subject, data, processes = self.fit.subject, self.recipe.data, self.fit.processes
        passages = self.passages["reconstructor"][: -(-_WHITENING_TOKENS_PER_DIMENSION * subject.width // data.tokens)]
        moments = Moments(len(data.layers), subject.width).to(for_doubles(subject.input_device))
        total = -(-len(passages) // _PASSAGES_PER_STEP)
        for step in resumable(self.fit, folder / "partial.pt", total, {"moments": moments}, "Whitening"):
            block = processes.share(passages[step * _PASSAGES_PER_STEP :][:_PASSAGES_PER_STEP])
            moments.add(stream_of(subject, block, data.layers), processes)
            require_finite(moments.sums, "The activations are")
        whitening.fit(moments)
        return {}

    def _reconstruct(self, folder: Path) -> Figures:
        settings, reconstructor = self.recipe.reconstructor, self.stages.reconstructor
        texts = SpanSource(self.fit.subject, self.recipe.data, self.passages["reconstructor"], captures=False)
        size = _CONDITIONING_SPANS_PER_DIMENSION * self.fit.subject.width
        reconstructor.condition_on(self._batches(texts, size)(0), self.fit.processes)
        groups: list[dict[str, Any]] = [
            {"params": reconstructor.lora},
            {"params": reconstructor.head.parameters(), "lr": settings.head_rate},
        ]
        batch, size = self._batches(self._source("reconstructor"), settings.batch), self._share(settings.batch)
        tokens = self.recipe.data.span_tokens + 3
        lesson = Lesson("Reconstructor", settings, groups, batch, self.stages.reconstruction_loss, size, tokens)
        train(self.fit, reconstructor, lesson, folder)
        return self.stages.reconstruction_figures(self._validation())

    def _invert(self, folder: Path) -> Figures:
        settings = self.recipe.inverter
        spans = self._batches(self._source("inverter", captures=False), settings.batch)
        self._teach(
            "Inverter", settings, lambda step: self.stages.inversion_examples(spans(step)), folder, bullets=False
        )
        return self.stages.inversion_figures(self._validation())

    def _warm_start(self, folder: Path) -> Figures:
        """The bullets are all chosen first, while the inverter is as its own stage left it."""
        settings, processes = self.recipe.warm_start, self.fit.processes
        size = self._share(settings.batch)
        examples: list[Example] = []
        spans = self._batches(self._source("warm_start"), _ACTIVATIONS_PER_STEP * processes.count)
        total = -(-settings.steps * size // _ACTIVATIONS_PER_STEP)
        for step in resumable(self.fit, folder, total, {}, "Choosing bullets"):
            if not (path := folder / "bullets" / f"{processes.index}-{step}.pt").is_file():
                some = spans(step)
                bullets = self.stages.pursued_bullets(some, step * processes.count + processes.index)
                save_torch({"vectors": some.vectors.clone(), "slots": some.slots.tolist(), "bullets": bullets}, path)
            stored = load_torch(path)
            examples += map(Example, stored["vectors"].clone(), stored["slots"], stored["bullets"])
        self._teach("Warm start", settings, lambda step: examples[step * size :][:size], folder)
        return self.stages.reward_figures(self._validation())

    def _reinforce(self, folder: Path) -> Figures:
        settings, processes = self.recipe.rl, self.fit.processes
        spans = self._batches(self._source("rl"), settings.batch)

        def batch(step: int) -> list[Example]:
            return self.stages.rewarded_examples(spans(step), 1 + step * processes.count + processes.index)

        self._teach("RL", settings, batch, folder, samples=settings.samples)
        return self.stages.reward_figures(self._validation())

    def _teach(
        self,
        title: str,
        settings: Stage,
        batch: Callable[[int], list[Example]],
        folder: Path,
        *,
        bullets: bool = True,
        samples: int = 1,
    ) -> None:
        inverter, size = self.stages.inverter, self._share(settings.batch) * samples
        written = self.recipe.readout_tokens if bullets else self.recipe.data.span_tokens + 2
        loss = self.stages.policy_loss if samples > 1 else self.stages.imitation_loss
        tokens = inverter.prompt_tokens + written
        train(
            self.fit, inverter, Lesson(title, settings, [{"params": inverter.lora}], batch, loss, size, tokens), folder
        )

    def _source(self, stage: str, *, captures: bool = True) -> SpanSource:
        return SpanSource(self.fit.subject, self.recipe.data, self.passages[stage], captures=captures)

    def _share(self, batch: int) -> int:
        return -(-batch // self.fit.processes.count)

    def _batches(self, source: SpanSource, batch: int) -> Callable[[int], Spans]:
        return lambda step: source.batch(step, self._share(batch), self.fit.processes.index, self.fit.processes.count)

    def _validation(self) -> Spans:
        if (found := vars(self).get("_held_out")) is None:
            found = self._source(VALIDATION).draw(self.passages[VALIDATION], self.recipe.data.validation, seed=0)
        self._held_out: Spans = found
        return self._held_out

    def _publish(self, out: Path) -> None:
        """The folder is built beside its place, so that a reader never finds one training's weights with another's
        carrier.
        """
        inverter, fit_id = self.stages.inverter, digest(self._settings_up_to(list(self._figures)[-1]))[:16]
        is_there = (out / RUN_FILE).is_file() and read_json(out / RUN_FILE).get("provenance", {}).get(
            "fit_id"
        ) == fit_id
        self.fit.processes.wait()
        if self.fit.processes.is_main and not is_there:
            provenance = {"fit_id": fit_id, "max_tokens": self.recipe.readout_tokens, "held_out": self._figures}
            run = inverter.carrier.model_dump() | {
                "provenance": self.fit.provenance | provenance | {"recipe": self.recipe.model_dump()}
            }
            save_adapter(draft := self.folder / "draft", inverter.matrices, LORA_SCALE, self.fit.subject)
            write_text(draft / RUN_FILE, json.dumps(run))
            if out.exists() and any(out.iterdir()):
                names = (out.with_name(f"{out.name}.previous{number or ''}") for number in range(10_000))
                self.fit.say(f"What was there is now {out.rename(next(it for it in names if not it.exists()))}")
            draft.replace(out)
        self.fit.processes.wait()
