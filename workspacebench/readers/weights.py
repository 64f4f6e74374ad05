"""This module opens and writes a reader's weights, and checks that they belong to the subject."""

import json
import logging
import pickle
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from workspacebench._util.errors import BenchError
from workspacebench._util.notices import say
from workspacebench._util.records import read_json
from workspacebench._util.storage import atomically
from workspacebench.readers.checkpoints import fit_command
from workspacebench.subject.origins import IN_MEMORY
from workspacebench.subject.subject import Subject

logger = logging.getLogger(__name__)

LENS_FORMAT = 1


def load_torch(path: Path) -> dict[str, Any]:
    """The file is mapped, not read, so tensors that are never used cost nothing."""
    try:
        # Given a path with that suffix, torch would take the file for safetensors.
        with path.open("rb") if path.suffix == ".safetensors" else nullcontext(path) as source:
            stored = torch.load(source, map_location="cpu", weights_only=True, mmap=source is path)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
        raise BenchError(
            f"{path} is damaged, or is not a torch file of plain tensors. Download or fit the lens again."
        ) from error
    if not isinstance(stored, dict):
        raise BenchError(f"{path} should hold named tensors, and holds a {type(stored).__name__}.")
    require_known_format(stored.get("provenance") or {}, path)
    return stored


def save_torch(stored: Mapping[str, Any], path: Path) -> None:
    with atomically(path) as temporary, temporary.open("wb") as file:
        try:
            torch.save(stored, file)
        except RuntimeError as error:
            # torch reports a full disk as a mismatch of positions in its archive.
            raise error.__context__ or error from None


@contextmanager
def open_safetensors(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="pt") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise BenchError(f"{path} is damaged, or is not a safetensors file. Download or fit the lens again.") from error


def read_config(path: Path | None) -> dict[str, Any]:
    config = {} if path is None else read_json(path)
    if not isinstance(config, dict):
        raise BenchError(f"{path} should hold a JSON object, and holds a {type(config).__name__}.")
    return config


def is_safetensors(path: Path) -> bool:
    """A fit writes a torch archive under whatever name `--out` gives, so the suffix alone does not tell."""
    return path.suffix == ".safetensors" and not zipfile.is_zipfile(path)


def stored_provenance(path: Path) -> dict[str, Any]:
    if not is_safetensors(path):
        return dict(load_torch(path).get("provenance") or {})
    with open_safetensors(path) as file:
        header = file.metadata() or {}
    provenance: dict[str, Any] = {"model_id": header.get("model_id")} | json.loads(header.get("provenance", "{}"))
    require_known_format(provenance, path)
    return provenance


def provenance_of(subject: Subject) -> dict[str, Any]:
    return {
        "workspacebench_format": LENS_FORMAT,
        "model_id": subject.name,
        "model_revision": subject.revision,
        "dtype": subject.dtype_name,
        "transformers": version("transformers"),
    }


def require_known_format(provenance: Mapping[str, Any], path: Path) -> None:
    if provenance.get("workspacebench_format", LENS_FORMAT) > LENS_FORMAT:
        raise BenchError(f"{path} was written by a later workspacebench. Upgrade to open it.")


def require_shape(reader: str, path: Path, subject: Subject, width: int, layers: Collection[int]) -> None:
    if width != subject.width or not layers or max(layers) >= subject.n_layers:
        raise BenchError(
            f"{path} is a lens for another model: it is {width} wide and reads up to layer "
            f"{max(layers, default=None)}, and {subject.name} is {subject.width} wide with {subject.n_layers} layers. "
            f"Fit one with:\n  {fit_command(reader, subject)}"
        )


def require_fitted_on(reader: str, path: Path, subject: Subject, provenance: Mapping[str, Any]) -> None:
    name, revision = provenance.get("model_id"), provenance.get("model_revision")
    # A hash of weights in memory cannot be held against a commit, and options of loading make no other model.
    revisions = {str(each).partition("+")[0] for each in (revision, subject.revision)}
    has_revision = revision is not None and revision.startswith(IN_MEMORY) == subject.is_in_memory
    if name is None:
        logger.warning("%s does not name its model. Its shape fits %s; nothing more is known.", path, subject.name)
    # Other people's files often name a model without its owner, or by a path on their own machine.
    elif len(revisions) > 1 if has_revision else _short(name) != _short(subject.name):
        raise BenchError(
            f"{path} is a lens for another model: it was fitted on {name} (revision {revision or 'unknown'}), not "
            f"on {subject.name} ({subject.revision}). Set other_subject=true if that is meant, or fit one with:\n"
            f"  {fit_command(reader, subject)}"
        )
    elif not has_revision and (revision is not None or subject.is_in_memory):
        say(f"{path} was fitted on {name}. Only the name shows that {subject.name} still has those weights.")


def _short(name: str) -> str:
    return Path(name).name.lower()


def announce(reader: str, path: Path, layers: Collection[int], found: str) -> None:
    listed = sorted(layers)
    span = f"{len(listed)} layers from {listed[0]} to {listed[-1]}" if len(listed) > 1 else f"layer {listed[0]}"
    say(f"{reader}: {found}; {span}; from {path}")
