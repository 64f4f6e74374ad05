"""This module says where a subject's weights come from: the hub or a folder, or a model that is already in memory."""

import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedModel,
)
from transformers.utils import cached_file

from workspacebench._util.errors import BenchError
from workspacebench._util.notices import say
from workspacebench._util.records import read_json
from workspacebench._util.seeding import digest
from workspacebench._util.storage import file_hash
from workspacebench.core.identity import Unhashable, content_hash
from workspacebench.subject.memory import capacity, choose_device, require_room
from workspacebench.subject.shards import stored_rows
from workspacebench.subject.spec import DEFAULT_PARAMETERS, DEFAULT_REVISION, DEFAULT_SUBJECT, SubjectSpec
from workspacebench.subject.worker import TURN

IN_MEMORY = "weights-"
"""The revision of a model in memory opens with this."""

_MODEL_FILES = (".json", ".jinja", ".safetensors", ".bin", ".model")
_ADAPTER_CONFIG = "adapter_config.json"
_HUB_OPTIONS = {"token", "cache_dir", "local_files_only", "trust_remote_code"}
_PLACING_OPTIONS = {"device_map", "max_memory", "offload_folder"}
_SPARE_SHARE = 8
_FEWEST_TOKENS = 16


class StoredModel:
    """The configuration and the tokenizer load at once. A folder may hold a PEFT adapter, which is then merged."""

    def __init__(self, spec: SubjectSpec) -> None:
        self.name = spec.name
        self.device = choose_device(spec.device)
        self.dtype: torch.dtype = getattr(torch, spec.dtype or ("float32" if self.device.type == "cpu" else "bfloat16"))
        self._options = spec.load_options
        place = Path(spec.name).expanduser()
        self._adapter = place if (place / _ADAPTER_CONFIG).is_file() and not (place / "config.json").exists() else None
        base = _base_of(self._adapter) if self._adapter else spec.name
        self._source = str(Path(base).expanduser()) if base.startswith("~") else base
        self._folders = [each for each in (Path(self._source), self._adapter) if each and each.is_dir()]
        # transformers' own default would stop to ask at the terminal.
        self._pin: dict[str, Any] = {"trust_remote_code": False} | {
            key: self._options[key] for key in _HUB_OPTIONS & {*self._options}
        }
        if base == DEFAULT_SUBJECT:
            self._room_beside(DEFAULT_PARAMETERS)
        try:
            if not Path(self._source).is_dir():
                requested = spec.revision or (DEFAULT_REVISION if base == DEFAULT_SUBJECT else None)
                self._pin["revision"] = self._find_commit(requested)
            self._fingerprints = self._fingerprint()
            self.config = AutoConfig.from_pretrained(self._source, **self._pin)
            with torch.device("meta"):
                trusts = self._pin["trust_remote_code"]
                self.skeleton: Any = self._auto_class.from_config(self.config, trust_remote_code=trusts)
            self.room = self._room_beside(self.skeleton.num_parameters())
            has_own = self._adapter is not None and (self._adapter / "tokenizer_config.json").is_file()
            self.tokenizer: Any = AutoTokenizer.from_pretrained(self._adapter if has_own else self._source, **self._pin)
        except (OSError, ValueError, HFValidationError) as error:
            raise self._unloadable(error) from error
        # For a folder without a tokenizer, transformers makes one that knows only its special tokens.
        if not self.tokenizer.encode("a", add_special_tokens=False) or len(self.tokenizer) < _FEWEST_TOKENS:
            raise BenchError(f"{self.name} holds no tokenizer. Save its own there, with tokenizer.save_pretrained.")
        parts = [*filter(None, [self._pin.get("revision")]), *self._fingerprints]
        self.revision: str = (f"peft-{digest(parts)[:16]}" if self._adapter else parts[0]) + self._options_mark()
        self.is_plain = self._adapter is None and "+" not in self.revision
        """This says whether another program can load the very same model from its name."""

    def has_changed(self) -> bool:
        return self._fingerprint() != self._fingerprints

    def load(self) -> Any:
        if self.device.type == "meta":
            raise BenchError("The device meta holds no weights. Leave `device` out to use what this machine has.")
        if self.has_changed():
            raise BenchError(f"The files of {self.name} have changed since it was opened. Open the subject again.")
        if threading.current_thread() is not threading.main_thread():
            # Inspect's display owns the terminal then.
            transformers.logging.disable_progress_bar()
        spread = self.device.type == "cuda" and self.device.index is None
        options = {"device_map": "auto" if spread else self.device} | self._options | self._pin
        try:
            model, report = self._auto_class.from_pretrained(
                self._source, dtype=self.dtype, output_loading_info=True, **options
            )
        except (OSError, SafetensorError, ImportError, TypeError, ValueError) as error:
            raise self._unloadable(error) from error
        except torch.OutOfMemoryError as error:
            raise self._crowded() from error
        if missing := sorted(report["missing_keys"]):
            raise BenchError(f"{self.name} lacks {len(missing)} weights, such as {missing[0]}. Download it again.")
        if any(parameter.is_meta for parameter in model.parameters()):
            raise self._crowded()
        return (self._merged(model) if self._adapter else model).eval().requires_grad_(False)

    def frozen(self) -> AbstractContextManager[None]:
        return nullcontext()

    def generation_config(self) -> Any:
        with suppress(OSError):
            return GenerationConfig.from_pretrained(self._source, **self._download_options)
        return self.skeleton.generation_config

    def rows(self, name: str, rows: Sequence[int]) -> torch.Tensor | None:
        return stored_rows(self._source, self._download_options, name, rows) if self.is_plain else None

    @property
    def _auto_class(self) -> Any:
        """Some language models, such as Mistral 3, come only inside a wrapper that also takes images."""
        kind = type(self.config)
        is_wrapped = kind not in MODEL_FOR_CAUSAL_LM_MAPPING and kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        return AutoModelForImageTextToText if is_wrapped else AutoModelForCausalLM

    @property
    def _download_options(self) -> dict[str, Any]:
        return {name: value for name, value in self._pin.items() if name != "trust_remote_code"}

    def _find_commit(self, requested: str | None) -> str:
        # The hub's cache names each snapshot folder after its commit.
        return Path(
            str(cached_file(self._source, "config.json", revision=requested, **self._download_options))
        ).parent.name

    def _fingerprint(self) -> list[str]:
        """A folder's hash stands in for a commit. It is of the content, so it survives a copy."""
        suffixes = (*_MODEL_FILES, *[".py"] * bool(self._pin["trust_remote_code"]))
        files = ([path for path in sorted(each.glob("*")) if path.suffix in suffixes] for each in self._folders)
        return [f"local-{digest([file_hash(path) for path in each])[:16]}" for each in files]

    def _options_mark(self) -> str:
        """Options such as quantisation change the activations, so results under them are kept apart."""
        decisive = sorted(pair for pair in self._options.items() if pair[0] not in _HUB_OPTIONS | _PLACING_OPTIONS)
        return f"+{_hash_or_unique(self.name, decisive)[:8]}" if decisive else ""

    def _room_beside(self, parameters: int) -> int:
        if self._options.keys() & {"quantization_config", *_PLACING_OPTIONS}:
            # The user has taken charge of the weights' size or place, so their need is not known.
            return capacity(self.device) // _SPARE_SHARE
        return require_room(self.name, parameters, self.dtype, self.device)

    def _merged(self, model: Any) -> Any:
        import peft

        try:
            adapted = peft.PeftModel.from_pretrained(model, str(self._adapter))
            _require_no_virtual_tokens(adapted, self.name)
            return adapted.merge_and_unload()
        except (OSError, SafetensorError, RuntimeError, ValueError) as error:
            raise self._unloadable(error) from error

    def _crowded(self) -> BenchError:
        return BenchError(f"{self.name} does not fit the GPU memory that is free now. Stop other jobs on the GPUs.")

    def _unloadable(self, error: Exception) -> BenchError:
        if "trust_remote_code" in str(error):
            return BenchError(
                f"{self.name} needs to run code of its own. If you trust it, pass trust_remote_code=True to Subject, "
                "or -M 'load_options={trust_remote_code: true}'."
            )
        options = f" Check the options {', '.join(self._options)} too." if self._options else ""
        return BenchError(
            f"Cannot load the subject {self.name!r}: {str(error).strip().splitlines()[0][:300]}\n"
            "Give the hub id or the folder of a causal language model, or the folder of a PEFT adapter. Check the "
            f"connection, and `hf auth login` for a gated one. If a file is damaged, download it again.{options}"
        )


class LoadedModel:
    """The model stays its owner's, who may go on training it between two calls."""

    is_plain = False

    def __init__(self, model: Any, tokenizer: Any, name: str | None) -> None:
        if hasattr(model, "get_base_model"):
            _require_no_virtual_tokens(model, "The model")
            model = model.get_base_model()
        if not isinstance(model, PreTrainedModel) or model.get_output_embeddings() is None:
            raise BenchError(
                f"A {type(model).__name__} is not a transformers model with an output head. "
                "Give one from AutoModelForCausalLM, with or without PEFT around it."
            )
        if not getattr(tokenizer, "is_fast", False):
            raise BenchError(f"A {type(tokenizer).__name__} is not a fast tokenizer. Give one from AutoTokenizer.")
        table = model.get_input_embeddings().weight
        if len(tokenizer) > len(table):
            raise BenchError(
                f"The tokenizer has {len(tokenizer):,} tokens, and the model only {len(table):,}. Give its own."
            )
        self.name: str = name or model.name_or_path or type(model).__name__
        self.skeleton, self.tokenizer, self.config = model, tokenizer, model.config
        held = sum(each.nbytes for each in model.parameters() if each.device == self.device)
        self.room = max(capacity(self.device) - held, capacity(self.device) // _SPARE_SHARE)

    @property
    def device(self) -> torch.device:
        device: torch.device = self.skeleton.get_input_embeddings().weight.device
        return device

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.skeleton.get_input_embeddings().weight.dtype
        return dtype

    @cached_property
    def revision(self) -> str:
        """A probe's logits show what the weights do not, such as a hook or an adapter that is switched off."""
        model = self.skeleton
        with TURN, self.frozen(), torch.no_grad():
            ids = torch.tensor([self.tokenizer.encode("A short test")], device=self.device)
            logits = model(input_ids=ids, use_cache=False).logits.half()
        weights = sorted(model.state_dict().items())
        rendering = (len(self.tokenizer), self.tokenizer.chat_template)
        return IN_MEMORY + _hash_or_unique(self.name, [weights, logits, rendering])[:16]

    def load(self) -> Any:
        return self.skeleton

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Turn dropout and the weights' gradients off, and put both back afterwards."""
        training = [module for module in self.skeleton.modules() if module.training]
        learning = [parameter for parameter in self.skeleton.parameters() if parameter.requires_grad]
        try:
            self.skeleton.eval().requires_grad_(False)
            yield
        finally:
            for module in training:
                module.training = True
            for parameter in learning:
                parameter.requires_grad_()

    def generation_config(self) -> Any:
        return self.skeleton.generation_config

    def rows(self, name: str, rows: Sequence[int]) -> None:
        """There are no files to read."""


def _base_of(adapter: Path) -> str:
    config = read_json(adapter / _ADAPTER_CONFIG)
    if not (base := isinstance(config, dict) and config.get("base_model_name_or_path")):
        raise BenchError(f"{adapter / _ADAPTER_CONFIG} names no model. Set its `base_model_name_or_path`.")
    return str(base)


def _require_no_virtual_tokens(adapted: Any, name: str) -> None:
    if adapted.active_peft_config.is_prompt_learning:
        raise BenchError(
            f"{name} adds virtual tokens, which would shift every read site. Use an adapter such as a LoRA."
        )


def _hash_or_unique(name: str, value: object) -> str:
    try:
        return content_hash(value)
    except Unhashable as error:
        say(f"{name} holds {error}, which cannot be hashed, so no earlier result on it is reused.")
        return uuid.uuid4().hex
