"""Other people's readers: named by an entry point, or as `path/to/file.py@name`."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from modulefinder import ModuleFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from workspacebench._util.errors import BenchError, located, unknown
from workspacebench._util.seeding import digest
from workspacebench._util.storage import file_hash
from workspacebench.core.readouts import Readout

if TYPE_CHECKING:
    import torch

    from workspacebench.subject.subject import Subject

GROUP = "workspacebench.readers"


def installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}


def names_a_file(name: str) -> bool:
    return name.endswith(".py") or ".py@" in name


def load(name: str) -> tuple[Callable[..., Any], str]:
    """The plug-in, and a version that changes with its code."""
    if not names_a_file(name):
        entry = installed()[name]
        return _guarded(name, entry.load), entry.dist.version if entry.dist else ""
    file, _, attribute = name.rpartition("@")
    if not file.endswith(".py"):
        raise BenchError(f"Name the function or class in the file: reader={name}@NAME.")
    if not (path := Path(file).expanduser().resolve()).is_file():
        raise BenchError(f"The reader's file {path} does not exist.")
    version = digest([file_hash(each) for each in _guarded(name, partial(_own_files, path))])
    module = _guarded(name, partial(_import, path, version))
    defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    if not callable(found := getattr(module, attribute, None)):
        raise unknown(f"function or class in {path.name}:", attribute, defined)
    return found, version


def is_function_of_vectors(plugin: Callable[..., Any]) -> bool:
    return next(iter(inspect.signature(plugin).parameters), None) == "vectors"


class FunctionReader:
    """`function(vectors, layers, **options)` as a reader of every layer. It gets `subject` if it asks for it."""

    def __init__(self, function: Callable[..., Sequence[Readout]], subject: "Subject", /, **options: Any) -> None:
        wants_subject = "subject" in inspect.signature(function).parameters
        self._function = partial(function, **options, **({"subject": subject} if wants_subject else {}))
        self.layers = range(subject.n_layers)

    def read(self, vectors: "torch.Tensor", layers: Sequence[int]) -> Sequence[Readout]:
        return self._function(vectors, layers)


def _own_files(path: Path) -> list[Path]:
    """The file, and those beside it that it imports."""
    finder = ModuleFinder([str(path.parent)], excludes=["workspacebench"])
    finder.run_script(str(path))
    return sorted({Path(file) for each in finder.modules.values() if (file := vars(each)["__file__"])})


@cache
def _import(path: Path, version: str) -> ModuleType:
    if str(path.parent) not in sys.path:
        # Last, so that a file there never hides an installed package.
        sys.path.append(str(path.parent))
    spec = importlib.util.spec_from_file_location(f"workspacebench_reader_{version[:12]}", path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # From the source, because cached bytecode can outlive a quick edit.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _guarded(name: str, load: Callable[[], Any]) -> Any:
    try:
        return load()
    except Exception as error:
        raise BenchError(f"The reader {name} cannot be imported: {located(error)}") from error
