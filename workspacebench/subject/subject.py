"""The model under study. Its configuration and tokenizer load at once, and its weights at first use."""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig, PreTrainedTokenizerBase
from transformers.utils.hub import cached_file

from workspacebench._util.errors import BenchError
from workspacebench._util.seeding import digest
from workspacebench._util.storage import file_hash
from workspacebench.subject.memory import Budget, choose_device, require_room
from workspacebench.subject.rendering import Renderer
from workspacebench.subject.shards import stored_rows
from workspacebench.subject.spec import DEFAULT_PARAMETERS, DEFAULT_REVISION, DEFAULT_SUBJECT, SubjectSpec
from workspacebench.subject.unembedding import Unembedding
from workspacebench.subject.vocabulary import Vocabulary

MAX_PROMPT_TOKENS = 131_072
_CACHE_SHARE = 0.4  # of the memory that the weights leave
_ROW_COST_IN_TOKENS = 128
_MOST_ROWS = 1_024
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
                self.skeleton: Any = AutoModelForCausalLM.from_config(self._config)
            room = require_room(self.name, self.skeleton.num_parameters(), self.dtype, self.device)
            self.tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(self._source, **self._pin)
        except (OSError, ValueError, HFValidationError) as error:
            raise self._unloadable(error) from error

        text_config = self._config.get_text_config()
        self.is_multimodal = hasattr(self._config, "vision_config")
        self.n_layers: int = text_config.num_hidden_layers
        self.width: int = text_config.hidden_size
        self.max_tokens = min(MAX_PROMPT_TOKENS, getattr(text_config, "max_position_embeddings", MAX_PROMPT_TOKENS))
        self.blocks_path = _blocks_path(self.skeleton.get_decoder(), self.n_layers, self.name)
        self.vocabulary = Vocabulary(self.tokenizer)
        self.renderer = Renderer(self.name, self.tokenizer, self.vocabulary, self.max_tokens)

        self.capture_budget = Budget(2_048 if self.device.type == "cpu" else 16_384, "tokens")
        token_bytes, state_bytes = _cache_bytes(text_config, self.dtype)
        self.row_cost = _ROW_COST_IN_TOKENS + state_bytes // token_bytes
        """What a row of generation costs whatever its length, in cached tokens: its logits, and its recurrent state."""
        cached_tokens = min(_MOST_ROWS * self.row_cost, int(_CACHE_SHARE * room / token_bytes))
        self.generation_budget = Budget(cached_tokens, "tokens")

    @property
    def identity(self) -> tuple[str, str]:
        """What a cached result depends on."""
        return self.revision, self.dtype_name

    @cached_property
    def model(self) -> Any:
        if self.device.type == "meta":
            raise BenchError("The device meta holds no weights. Leave `device` out to use what this machine has.")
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
        except (OSError, SafetensorError) as error:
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

    @cached_property
    def stop_ids(self) -> set[int]:
        """Qwen's configuration names only the end of text, and its tokenizer only the end of a turn."""
        configured = self.skeleton.generation_config.eos_token_id
        with suppress(OSError):
            configured = GenerationConfig.from_pretrained(self._source, **self._pin).eos_token_id
        stops = {*(configured if isinstance(configured, list) else [configured]), self.tokenizer.eos_token_id}
        return {stop for stop in stops if isinstance(stop, int)}

    def embeddings(self, ids: Sequence[int]) -> torch.Tensor:
        """Read from the weights' files if the model is not loaded: a vLLM server may hold the only GPU."""
        table = self.skeleton.get_input_embeddings()
        if "model" not in vars(self) and type(table) is torch.nn.Embedding:
            name = next(name for name, module in self.skeleton.named_modules() if module is table)
            if (rows := stored_rows(self._source, self._pin, f"{name}.weight", ids)) is not None:
                return rows.to(self.dtype)
        with torch.no_grad():
            found: torch.Tensor = self.model.get_input_embeddings()(torch.tensor(ids, device=self.input_device))
        return found.cpu()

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
            "Give the hub id or the folder of a causal language model. Check the connection, and `hf auth login` for a "
            "gated one. If a file is damaged, download it again."
        )


@cache
def open_subject(spec: SubjectSpec) -> Subject:
    """One copy a process, whichever tasks and readers ask for it."""
    return Subject(spec)


def _cache_bytes(config: Any, dtype: torch.dtype) -> tuple[int, int]:
    """The keys and values of one token, and the fp32 state that linear attention keeps for a whole sequence."""
    heads = getattr(config, "num_attention_heads", 1)
    head_width = getattr(config, "head_dim", None) or config.hidden_size // heads
    key_width = (getattr(config, "num_key_value_heads", None) or heads) * head_width
    linear = list(getattr(config, "layer_types", None) or ()).count("linear_attention")
    state = math.prod(
        getattr(config, f"linear_{name}", 0) for name in ("num_value_heads", "key_head_dim", "value_head_dim")
    )
    return 2 * max(1, config.num_hidden_layers - linear) * key_width * dtype.itemsize, linear * state * 4


def _blocks_path(decoder: torch.nn.Module, n_layers: int, name: str) -> str:
    for path, module in decoder.named_modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == n_layers:
            return str(path)
    raise BenchError(f"{name} has no list of {n_layers} blocks, so it has no residual stream that can be read.")


def _fingerprint(folder: Path) -> str:
    """Stands in for a commit. It is of the content, so it survives a copy."""
    files = [path for path in sorted(folder.iterdir()) if path.suffix in _MODEL_FILES]
    return f"local-{digest([file_hash(path) for path in files])[:16]}"
