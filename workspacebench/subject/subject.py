"""The model under study. Its configuration and tokenizer load at once, and its weights at first use."""

import threading
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import HFValidationError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase
from transformers.utils.hub import cached_file

from workspacebench.errors import BenchError
from workspacebench.seeding import digest
from workspacebench.storage import file_hash
from workspacebench.subject.memory import Budget, choose_device, require_room
from workspacebench.subject.rendering import Renderer
from workspacebench.subject.spec import DEFAULT_PARAMETERS, DEFAULT_REVISION, DEFAULT_SUBJECT, SubjectSpec
from workspacebench.subject.unembedding import Unembedding
from workspacebench.subject.vocabulary import Vocabulary

MAX_PROMPT_TOKENS = 131_072
_CACHE_SHARE = 0.4  # of the memory that the weights leave
_MOST_CACHED_TOKENS = 131_072
_MODEL_FILES = (".json", ".jinja", ".safetensors", ".bin", ".model")


class Subject:
    """A Hugging Face causal language model.

    Readers may rely on `name`, `n_layers`, `width`, `tokenizer` and `model`.
    """

    def __init__(self, spec: SubjectSpec) -> None:
        self.name = spec.name
        self.device = choose_device(spec.device)
        self.dtype_name = spec.dtype or ("float32" if self.device.type == "cpu" else "bfloat16")
        self.dtype: torch.dtype = getattr(torch, self.dtype_name)
        self._source = str(Path(spec.name).expanduser()) if spec.name.startswith("~") else spec.name
        self._requested_revision = spec.revision or (DEFAULT_REVISION if spec.name == DEFAULT_SUBJECT else None)

        if spec.name == DEFAULT_SUBJECT:
            require_room(self.name, DEFAULT_PARAMETERS, self.dtype, self.device)
        try:
            self.revision = self._find_revision()
            self._config = AutoConfig.from_pretrained(self._source, **self._pin)
            with torch.device("meta"):
                skeleton = AutoModelForCausalLM.from_config(self._config)
            room = require_room(self.name, skeleton.num_parameters(), self.dtype, self.device)
            self.tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(self._source, **self._pin)
        except (OSError, ValueError, HFValidationError) as error:
            raise self._unloadable(error) from error

        text_config = self._config.get_text_config()
        self.n_layers: int = text_config.num_hidden_layers
        self.width: int = text_config.hidden_size
        self.max_tokens = min(MAX_PROMPT_TOKENS, getattr(text_config, "max_position_embeddings", MAX_PROMPT_TOKENS))
        self.blocks_path = _blocks_path(skeleton.get_decoder(), self.n_layers, self.name)
        self.vocabulary = Vocabulary(self.tokenizer)
        self.renderer = Renderer(self.name, self.tokenizer, self.vocabulary, self.max_tokens)

        self.capture_budget = Budget(2_048 if self.device.type == "cpu" else 16_384, "tokens")
        cache_bytes = 2 * self.n_layers * _key_width(text_config) * self.dtype.itemsize
        self.generation_budget = Budget(min(_MOST_CACHED_TOKENS, int(_CACHE_SHARE * room / cache_bytes)), "tokens")

    @property
    def identity(self) -> tuple[str, str]:
        """What a cached result depends on."""
        return self.revision, self.dtype_name

    @cached_property
    def model(self) -> Any:
        if threading.current_thread() is not threading.main_thread():
            # Inspect's display owns the terminal then.
            transformers.logging.disable_progress_bar()
        spread = self.device.type == "cuda" and self.device.index is None
        try:
            model, report = AutoModelForCausalLM.from_pretrained(
                self._source,
                dtype=self.dtype,
                device_map="auto" if spread else self.device,
                output_loading_info=True,
                **self._pin,
            )
        except OSError as error:
            raise self._unloadable(error) from error
        except torch.OutOfMemoryError as error:
            raise self._crowded() from error
        if missing := sorted(report["missing_keys"]):
            raise BenchError(f"{self.name} lacks {len(missing)} weights, such as {missing[0]}. Download it again.")
        if any(parameter.is_meta for parameter in model.parameters()):
            raise self._crowded()
        return model.eval().requires_grad_(False)

    @property
    def blocks(self) -> torch.nn.ModuleList:
        blocks: torch.nn.ModuleList = self.model.get_decoder().get_submodule(self.blocks_path)
        return blocks

    @property
    def input_device(self) -> torch.device:
        device: torch.device = self.model.get_input_embeddings().weight.device
        return device

    @cached_property
    def unembedding(self) -> Unembedding:
        return Unembedding.of(self)

    def require_layers(self, layers: list[int]) -> None:
        if outside := [layer for layer in layers if layer >= self.n_layers]:
            raise BenchError(f"{self.name} has layers 0 to {self.n_layers - 1}, so it has no layer {outside[0]}.")

    @property
    def _pin(self) -> dict[str, Any]:
        return {} if Path(self._source).is_dir() else {"revision": self.revision}

    def _find_revision(self) -> str:
        if Path(self._source).is_dir():
            return _fingerprint(Path(self._source))
        # The hub's cache names each snapshot folder after its commit.
        return Path(str(cached_file(self._source, "config.json", revision=self._requested_revision))).parent.name

    def _crowded(self) -> BenchError:
        return BenchError(f"{self.name} does not fit the GPU memory that is free now. Stop other jobs on the GPUs.")

    def _unloadable(self, error: Exception) -> BenchError:
        cause = str(error).strip().splitlines()[0][:300]
        return BenchError(
            f"Cannot load the subject {self.name!r}: {cause}\n"
            "Give the hub id or the folder of a causal language model; a gated one needs `hf auth login`."
        )


@cache
def open_subject(spec: SubjectSpec) -> Subject:
    """One copy a process, whichever tasks and readers ask for it."""
    return Subject(spec)


def _key_width(config: Any) -> int:
    heads = getattr(config, "num_attention_heads", 1)
    head_width = getattr(config, "head_dim", None) or config.hidden_size // heads
    return int((getattr(config, "num_key_value_heads", None) or heads) * head_width)


def _blocks_path(decoder: torch.nn.Module, n_layers: int, name: str) -> str:
    for path, module in decoder.named_modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == n_layers:
            return str(path)
    raise BenchError(f"{name} has no list of {n_layers} blocks, so it has no residual stream that can be read.")


def _fingerprint(folder: Path) -> str:
    """Stands in for a commit. It is of the content, so it survives a copy."""
    files = [path for path in sorted(folder.iterdir()) if path.suffix in _MODEL_FILES]
    return f"local-{digest([file_hash(path) for path in files])[:16]}"
