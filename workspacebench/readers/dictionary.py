"""This module loads a sparse autoencoder, from the layouts in which they are published."""

import re
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import torch

from workspacebench._util.errors import BenchError
from workspacebench.readers.checkpoints import Checkpoint
from workspacebench.readers.weights import is_safetensors, load_torch, open_safetensors, read_config

MAIN_FILES = ("ae.pt", "sae.pt", "*.sae.pt", "sae_weights.safetensors")

_GPT2 = "gpt2-small"
"""This is TransformerLens's name for the hub's gpt2."""
_QWEN_SCOPE_REPO = re.compile(r"SAE-Res-(?P<model>.+?)-W\d+K-L0_(?P<k>\d+)")
_LAYER_IN_NAME = re.compile(r"resid_post_layer_(\d+)|layer(\d+)\.sae\.pt$")
_BLOCK_HOOK = re.compile(r"blocks\.(\d+)\.hook_resid_(post|pre)|[\w.]*layers\.(\d+)")


@dataclass(frozen=True)
class Dictionary:
    """Features are relu(encoder (h - centre) + bias), kept where above `threshold` or among the `k` largest.

    `encoder` and `decoder` are both [features, width].
    """

    layout: str
    encoder: torch.Tensor
    bias: torch.Tensor
    centre: torch.Tensor
    decoder: torch.Tensor
    offset: torch.Tensor
    threshold: torch.Tensor | None = None
    k: int | None = None
    layer: int | None = None
    provenance: dict[str, Any] = field(default_factory=dict)

    def encode(self, vectors: torch.Tensor) -> torch.Tensor:
        """Encode each row by itself, since a batch top-k would make a readout depend on its neighbours."""
        features = torch.addmm(self.bias, vectors.to(self.encoder.device) - self.centre, self.encoder.T).relu_()
        if self.threshold is not None:
            return features.masked_fill_(features <= self.threshold, 0)
        if self.k is None:
            return features
        best, columns = features.topk(self.k, sorted=False)
        return features.zero_().scatter_(1, columns, best)

    def decode(self, features: torch.Tensor) -> torch.Tensor:
        return features.cpu() @ self.decoder.float() + self.offset

    def for_encoding_on(self, device: torch.device) -> "Dictionary":
        """The decoder stays in its file."""
        moved: dict[str, Any] = {
            each.name: tensor.to(device, torch.float32)
            for each in fields(self)
            if each.name not in ("decoder", "offset") and isinstance(tensor := getattr(self, each.name), torch.Tensor)
        }
        return replace(self, **moved)

    @property
    def rule(self) -> str:
        return "a threshold" if self.threshold is not None else "a plain ReLU" if self.k is None else f"top {self.k}"


def load_dictionary(found: Checkpoint, k: int | None) -> Dictionary:
    """`k` is for files that do not record it."""
    try:
        if is_safetensors(found.path):
            dictionary = _sae_lens(found)
        elif "encoder.weight" in (stored := load_torch(found.path)):
            dictionary = _dictionary_learning(found, stored)
        else:
            dictionary = _qwen_scope(found, stored, k)
    except KeyError as error:
        raise BenchError(
            f"{found.path} is not an SAE in the layout of dictionary_learning, SAELens or Qwen-Scope: it lacks {error}."
        ) from error
    shapes = [
        tuple(each.shape) for each in (dictionary.encoder, dictionary.decoder, dictionary.bias, dictionary.offset)
    ]
    if shapes[1:] != [shapes[0], shapes[0][:1], shapes[0][1:]]:
        raise BenchError(
            f"{found.path} has the names of a {dictionary.layout} SAE, but its encoder, decoder and their biases have "
            f"the shapes {shapes}, which do not fit together."
        )
    if k is not None:
        dictionary = replace(dictionary, k=k, threshold=None)
    if (dictionary.k or 0) > len(dictionary.encoder):
        raise BenchError(f"k is {dictionary.k}, and {found.path} has only {len(dictionary.encoder)} features.")
    return dictionary


def _dictionary_learning(found: Checkpoint, stored: dict[str, Any]) -> Dictionary:
    provenance = stored.get("provenance")
    trainer = {} if provenance else read_config(found.beside("config.json")).get("trainer", {})
    if "resid_post" not in (place := trainer.get("submodule_name") or "resid_post"):
        raise BenchError(f"{found.path} reads {place}, and only an SAE on a block's output (resid_post) can be used.")
    offset = stored["b_dec"] if "b_dec" in stored else stored["bias"]
    # Per-token top-k files hold a threshold too, which their own encoder does not use.
    by_threshold = float(stored.get("threshold", -1)) >= 0 and trainer.get("dict_class") != "AutoEncoderTopK"
    return Dictionary(
        "dictionary_learning",
        encoder=stored["encoder.weight"],
        bias=stored["encoder.bias"],
        centre=offset,
        decoder=stored["decoder.weight"].T,
        offset=offset,
        threshold=stored["threshold"] if by_threshold else None,
        k=int(stored["k"]) if "k" in stored and not by_threshold else None,
        layer=(provenance or trainer).get("layer", _layer_in_name(found.path)),
        provenance=provenance or {"model_id": trainer.get("lm_name")},
    )


def _qwen_scope(found: Checkpoint, stored: dict[str, Any], k: int | None) -> Dictionary:
    encoder, offset = stored["W_enc"], stored["b_dec"]
    named = _QWEN_SCOPE_REPO.search(found.path.absolute().as_posix())
    if named is None and k is None:
        raise BenchError(f"{found.path} is a Qwen-Scope SAE, which does not record its k. Give its L0, as k=50.")
    return Dictionary(
        "Qwen-Scope",
        encoder=encoder,
        bias=stored["b_enc"],
        centre=torch.zeros_like(offset),
        decoder=stored["W_dec"].T,
        offset=offset,
        k=int(named["k"]) if named else k,
        layer=_layer_in_name(found.path),
        # Those for Qwen3.5-27B have the shape of Qwen3.6-27B, and only the repository's name tells them apart.
        provenance={"model_id": named["model"] if named else None},
    )


def _sae_lens(found: Checkpoint) -> Dictionary:
    if (config_path := found.beside("cfg.json")) is None:
        raise BenchError(f"{found.path} needs the cfg.json that SAELens writes beside it.")
    config = read_config(config_path)
    config = config | (config.get("metadata") or {})
    architecture = "topk" if config.get("activation_fn_str") == "topk" else config.get("architecture", "standard")
    if architecture not in ("standard", "jumprelu", "topk"):
        raise BenchError(f"{config_path}: the architecture is {architecture}, not standard, jumprelu or topk.")
    for name in ("normalize_activations", "reshape_activations"):
        if config.get(name) not in (None, "none", False):
            raise BenchError(f"{config_path}: {name} is {config[name]}. Fold it into the weights with SAELens first.")
    site = config.get("hook_name") or config.get("hook_point") or ""
    if (hook := _BLOCK_HOOK.fullmatch(site)) is None and site:
        raise BenchError(f"{config_path}: the SAE reads {site}, not the stream between two blocks.")
    with open_safetensors(found.path) as file:
        names = file.keys()
        stored = {name: file.get_tensor(name) for name in names}
    encoder, bias, decoder, offset = stored["W_enc"].T, stored["b_enc"], stored["W_dec"], stored["b_dec"]
    if config.get("rescale_acts_by_decoder_norm"):
        lengths = decoder.norm(dim=1, keepdim=True)
        encoder, bias, decoder = encoder * lengths, bias * lengths[:, 0], decoder / lengths
    centre = offset if config.get("apply_b_dec_to_input", True) else torch.zeros_like(offset)
    if _saw_centred_streams(config):
        # Taking h's own mean off is linear, so the encoder takes it in.
        bias, encoder = bias - encoder.sum(dim=1) * centre.mean(), encoder - encoder.mean(dim=1, keepdim=True)
    return Dictionary(
        "SAELens",
        encoder=encoder,
        bias=bias,
        centre=centre,
        decoder=decoder,
        offset=offset,
        threshold=stored["threshold"] if architecture == "jumprelu" else None,
        k=(config.get("k") or config["activation_fn_kwargs"]["k"]) if architecture == "topk" else None,
        layer=None if hook is None else int(hook[1] or hook[3]) - (hook[2] == "pre"),
        provenance={"model_id": "gpt2" if config.get("model_name") == _GPT2 else config.get("model_name")},
    )


def _saw_centred_streams(config: dict[str, Any]) -> bool:
    """The files of gpt2-small-res-jb are older than this setting, and only SAELens's registry has it for them."""
    is_old_gpt2 = "hook_point" in config and config.get("model_name") == _GPT2
    return bool((config.get("model_from_pretrained_kwargs") or {}).get("center_writing_weights", is_old_gpt2))


def _layer_in_name(path: Path) -> int | None:
    named = _LAYER_IN_NAME.search(path.absolute().as_posix())
    return None if named is None else int(named[1] or named[2])
