"""This module builds the command that starts a vLLM server for a text reader, with its adapter as vLLM needs it."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from workspacebench._util.errors import BenchError
from workspacebench._util.seeding import digest
from workspacebench._util.storage import cache_folder
from workspacebench.readers.adapter_files import AdapterFile, save_adapter
from workspacebench.readers.text import TextReader
from workspacebench.readers.vllm import require_servable, served_name, served_source
from workspacebench.subject.subject import Subject

_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
_SHORTEST_CONTEXT = 1_024


def serve_command(lens: object, port: int, more: Sequence[str]) -> list[str]:
    """`more` comes last, so that it overrides our settings."""
    for option in more:
        # vLLM accepts any unambiguous opening of an option's name.
        if len(name := option.partition("=")[0]) > 3 and "--host".startswith(name):
            raise BenchError(
                "The server binds 127.0.0.1 only, because it unpacks tensors that clients send. "
                "From another machine, use a tunnel: ssh -L 8000:127.0.0.1:8000 HOST."
            )
    if not isinstance(lens, TextReader) or lens.block is not None or lens.adds:
        raise BenchError("vLLM serves only a text reader that replaces an embedding, such as oracle.")
    require_servable(subject := lens.subject)
    needed = max(len(ids) for ids, _ in lens.prompts.values()) + lens.sampling.max_tokens
    source = served_source(subject)
    return [
        *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", source),
        *([] if Path(source).is_dir() else ["--revision", subject.revision]),
        *("--host", "127.0.0.1", "--port", str(port)),
        *("--max-model-len", str(min(subject.max_tokens, max(_SHORTEST_CONTEXT, needed)))),
        *("--generation-config", "vllm", "--enable-prompt-embeds"),
        *(["--language-model-only"] if subject.is_multimodal else []),
        *(option for adapter in lens.adapters for option in _adapter_options(adapter, subject)),
        *more,
    ]


def _adapter_options(adapter: AdapterFile, subject: Subject) -> list[str]:
    if adapter.rank > _RANKS[-1]:
        raise BenchError(f"vLLM serves ranks up to {_RANKS[-1]}, and {adapter.path} has {adapter.rank}.")
    return [
        *("--enable-lora", "--max-lora-rank", str(next(rank for rank in _RANKS if rank >= adapter.rank))),
        # vLLM would also wrap the embedding, and that fails on a batch that mixes embedded prompts with tokens.
        *("--lora-target-modules", *sorted({module.rpartition(".")[2] for module in adapter.modules})),
        *("--lora-modules", json.dumps({"name": served_name(adapter), "path": str(_prepared(adapter, subject))})),
    ]


def _prepared(adapter: AdapterFile, subject: Subject) -> Path:
    """vLLM ignores a tensor whose name it does not know, and loads a multimodal checkpoint under other names."""

    def served(module: str) -> str:
        return module.replace("model.", "model.language_model.", 1) if subject.is_multimodal else module

    folder = cache_folder() / "served" / digest(adapter.sha256, adapter.scale, subject.is_multimodal)[:16]
    tensors = {(served(module), side): tensor for (module, side), tensor in adapter.tensors().items()}
    save_adapter(folder, tensors, adapter.scale, subject)
    return folder
