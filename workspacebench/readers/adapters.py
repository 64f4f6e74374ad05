"""This module holds LoRAs that are part of the subject only inside a `with` block, so that capture can never run
through one.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import peft
import torch

from workspacebench._util.errors import BenchError
from workspacebench._util.notices import say
from workspacebench.readers.adapter_files import AdapterFile
from workspacebench.subject.subject import Subject

SMALLEST_CHANGE = 1e-3


class Adapters:
    """These LoRAs are all active together. None is ever merged into the subject's weights."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        # nnsight must meet the subject's own modules, before any is wrapped.
        _ = subject.nn
        self.wrappers: dict[str, Any] = {}
        self._names: list[str] = []

    @classmethod
    def loaded(cls, subject: Subject, files: Sequence[AdapterFile]) -> "Adapters":
        adapters = cls(subject)
        before = adapters._probe()
        for file in files:
            adapters.fill(adapters.add(file.modules, file.rank, file.scale), file.tensors())
            after = adapters._probe()
            if not (change := float((after - before).abs().max())) > SMALLEST_CHANGE:
                raise BenchError(
                    f"The adapter {file.path} changes the logits by {change:.2g}, so it is untrained, empty or damaged."
                )
            say(f"The adapter {file.path} changes the logits of a test prompt by up to {change:.3g}.")
            before = after
        return adapters

    def add(self, modules: Sequence[str], rank: int, scale: float) -> str:
        """Add a fresh LoRA, which does nothing yet, and return its name."""
        model, name = self._subject.model, f"lora{len(self._names)}"
        if any(hasattr(each, "base_layer") for each in model.modules()):
            raise BenchError(
                f"{self._subject.name} has PEFT layers of its own, so a reader's adapter cannot be added. "
                "Give Subject.from_model the result of model.merge_and_unload()."
            )
        config = peft.LoraConfig(r=rank, lora_alpha=scale * rank, target_modules=list(modules))
        with self.on():
            try:
                peft.inject_adapter_in_model(config, model, name)
            finally:
                found = {path: model.get_submodule(path) for path in modules}
                self.wrappers |= {path: each for path, each in found.items() if hasattr(each, "base_layer")}
                vars(model).pop("peft_config", None)
        self._names.append(name)
        for wrapper in self.wrappers.values():
            wrapper.set_adapter(self._names)
            wrapper.requires_grad_(False).eval()
        return name

    def matrices(self, name: str) -> dict[tuple[str, str], torch.nn.Parameter]:
        return {
            (path, side): getattr(wrapper, f"lora_{side}")[name].weight
            for path, wrapper in self.wrappers.items()
            for side in "AB"
            if name in wrapper.lora_A
        }

    def fill(self, name: str, tensors: Mapping[tuple[str, str], torch.Tensor]) -> None:
        for place, matrix in self.matrices(name).items():
            matrix.data.copy_(tensors[place])

    @contextmanager
    def on(self) -> Iterator[None]:
        model = self._subject.model
        try:
            for path, wrapper in self.wrappers.items():
                model.set_submodule(path, wrapper)
            yield
        finally:
            for path, wrapper in self.wrappers.items():
                model.set_submodule(path, wrapper.base_layer)

    @torch.no_grad()
    def _probe(self) -> torch.Tensor:
        ids = torch.tensor([self._subject.vocabulary.encode("A short test")], device=self._subject.input_device)
        with self.on():
            logits: torch.Tensor = self._subject.model(input_ids=ids, use_cache=False).logits.float()
        return logits
