"""This module holds other people's readers: named by an entry point, or as `path/to/file.py@name`."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any

from workspacebench._util.errors import blaming
from workspacebench._util.user_files import load_from_file, names_a_file
from workspacebench.core.readouts import Readout

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject

GROUP = "workspacebench.readers"


def installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}


def load(name: str) -> Any:
    if not names_a_file(name):
        with blaming(f"The reader {name} cannot be imported:"):
            return installed()[name].load()
    return load_from_file(name, "reader")


def is_function_of_vectors(plugin: Callable[..., Any]) -> bool:
    return next(iter(inspect.signature(plugin).parameters), None) == "vectors"


class FunctionReader:
    """This reader serves every layer with `function(vectors, layers, **options)`, which gets `subject` if it asks for
    it.
    """

    def __init__(self, function: Callable[..., Sequence[Readout]], subject: "Subject", /, **options: Any) -> None:
        wants_subject = "subject" in inspect.signature(function).parameters
        self.read = partial(function, **options, **({"subject": subject} if wants_subject else {}))
        self.subject = subject
        self.name = name_of(function)
        self.layers = range(subject.n_layers)
        self.cached = getattr(function, "cached", False)
        self.on_device = getattr(function, "on_device", False)


def name_of(reader: Any) -> str:
    reader = getattr(reader, "func", reader)
    named = (getattr(reader, each, None) for each in ("name", "__name__"))
    return next((name for name in named if isinstance(name, str)), type(reader).__name__).strip("<>")
