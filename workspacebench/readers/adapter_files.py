"""This module opens a LoRA as peft stores it, checked against the subject before any weights load."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save

from workspacebench._util.errors import BenchError
from workspacebench._util.storage import atomically, write_text
from workspacebench.readers.checkpoints import Checkpoint
from workspacebench.readers.weights import open_safetensors, read_config
from workspacebench.subject.shards import causal_name
from workspacebench.subject.subject import Subject

WEIGHTS_FILE = "adapter_model.safetensors"
CONFIG_FILE = "adapter_config.json"
PEFT_PREFIX = "base_model.model."

_KEY = re.compile(r"(?:base_model\.model\.)?(?P<module>.+)\.lora_(?P<side>[AB])(?:\.\w+)?\.weight")
_UNSUPPORTED = ("use_dora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias", "alora_invocation_tokens")


@dataclass(frozen=True)
class AdapterFile:
    """`keys` gives the stored name of each module's A and B. The update is `scale` B A."""

    path: Path
    sha256: str
    rank: int
    scale: float
    keys: dict[tuple[str, str], str]
    base_model: str | None

    @classmethod
    def open(cls, found: Checkpoint, subject: Subject) -> "AdapterFile":
        """peft only warns about a tensor that lands on no module, and the adapter then does nothing."""
        if (config_path := found.beside(CONFIG_FILE)) is None:
            raise BenchError(f"{found.path} needs the {CONFIG_FILE} that peft writes beside it.")
        config = read_config(config_path)
        if config.get("peft_type", "LORA") != "LORA" or not {"r", "lora_alpha"} <= config.keys():
            raise BenchError(f"{config_path} does not describe a LoRA: it needs `r` and `lora_alpha`.")
        if unsupported := [name for name in _UNSUPPORTED if config.get(name)]:
            raise BenchError(f"{config_path} sets {unsupported[0]}. Only a plain LoRA or rsLoRA can be loaded.")
        rank = config["r"]
        with open_safetensors(found.path) as file:
            names = file.keys()
            shapes = {key: file.get_slice(key).get_shape() for key in names}
        keys = _landed(found.path, shapes, rank, subject)
        _require_pairs(found.path, keys)
        scale = config["lora_alpha"] / (rank**0.5 if config.get("use_rslora") else rank)
        return cls(found.path, found.sha256, rank, scale, keys, config.get("base_model_name_or_path"))

    @property
    def modules(self) -> list[str]:
        return sorted({module for module, _ in self.keys})

    def tensors(self) -> dict[tuple[str, str], torch.Tensor]:
        with open_safetensors(self.path) as file:
            return {place: file.get_tensor(key) for place, key in self.keys.items()}

    def __str__(self) -> str:
        return f"a rank-{self.rank} LoRA at scale {self.scale:g} on {len(self.modules)} modules"


def _landed(path: Path, shapes: dict[str, list[int]], rank: int, subject: Subject) -> dict[tuple[str, str], str]:
    linear = {name: each for name, each in subject.skeleton.named_modules() if isinstance(each, torch.nn.Linear)}
    keys: dict[tuple[str, str], str] = {}
    strays = []
    for key, shape in shapes.items():
        parts = _KEY.fullmatch(causal_name(key))
        if parts is None or parts["module"] not in linear or (parts["module"], parts["side"]) in keys:
            strays.append(key)
            continue
        module = linear[parts["module"]]
        expected = [rank, module.in_features] if parts["side"] == "A" else [module.out_features, rank]
        if shape != expected:
            raise BenchError(
                f"{path} is an adapter for another model: {key} has the shape {shape}, and at rank {rank} "
                f"{subject.name} needs {expected}."
            )
        keys[parts["module"], parts["side"]] = key
    if strays or not keys:
        raise BenchError(
            f"{len(strays)} of the {len(shapes)} tensors of {path} land on no module of {subject.name}, such as "
            f"{next(iter(strays), None)}. Names should look like {PEFT_PREFIX}{next(iter(linear), '')}.lora_A.weight. "
            "Is it an adapter for this model?"
        )
    return keys


def _require_pairs(path: Path, keys: dict[tuple[str, str], str]) -> None:
    if halves := [key for (module, side), key in keys.items() if (module, "A" if side == "B" else "B") not in keys]:
        raise BenchError(f"{path} holds {halves[0]} without the other matrix of its pair. Save the adapter again.")


def save_adapter(folder: Path, tensors: Mapping[tuple[str, str], torch.Tensor], scale: float, subject: Subject) -> None:
    """Save in peft's layout. `tensors` holds each module's A and B."""
    rank = next(len(tensor) for (_, side), tensor in tensors.items() if side == "A")
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": subject.name,
        "r": rank,
        "lora_alpha": scale * rank,
        "bias": "none",
        "target_modules": sorted({module.rpartition(".")[2] for module, _ in tensors}),
    }
    named = {
        f"{PEFT_PREFIX}{module}.lora_{side}.weight": each.detach().cpu() for (module, side), each in tensors.items()
    }
    write_text(folder / CONFIG_FILE, json.dumps(config, indent=2))
    with atomically(folder / WEIGHTS_FILE) as temporary:
        temporary.write_bytes(save(named))
