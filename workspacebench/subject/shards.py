"""This module reads a few rows of one weight from a model's files."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors import safe_open


def causal_name(name: str) -> str:
    """Return a weight's name in the causal class, whether it was saved compiled or from a vision-language class."""
    return name.replace("_orig_mod.", "").replace("language_model.", "")


def stored_rows(source: str, pin: dict[str, Any], name: str, rows: Sequence[int]) -> torch.Tensor | None:
    """Return None if the model is not stored as safetensors under that name."""

    def fetch(file: str) -> str | None:
        if Path(source).is_dir():
            return str(path) if (path := Path(source, file)).is_file() else None
        try:
            return str(hf_hub_download(source, file, **pin))
        except EntryNotFoundError:
            return None

    shard = "model.safetensors"
    if index := fetch("model.safetensors.index.json"):
        shards = json.loads(Path(index).read_bytes())["weight_map"]
        shard = {causal_name(key): file for key, file in shards.items()}.get(name, shard)
    if (path := fetch(shard)) is None:
        return None
    with safe_open(path, framework="pt") as file:
        keys = file.keys()
        if (key := {causal_name(each): each for each in keys}.get(name)) is None:
            return None
        return torch.stack([file.get_slice(key)[row] for row in rows])
