"""This module loads an object of the user's that is named as `path/to/file.py@name`."""

import importlib.util
import sys
from contextlib import suppress
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from workspacebench._util.errors import BenchError, blaming, unknown
from workspacebench._util.seeding import digest
from workspacebench._util.storage import file_hash

_imported: dict[Path, str] = {}
"""This holds the hash that each helper module had when it was imported for a user's file."""


def names_a_file(name: str) -> bool:
    return name.endswith(".py") or ".py@" in name


def load_from_file(name: str, what: str) -> Any:
    """The file is run afresh each time, so that an edit, or weights that it loads, are never missed."""
    file, _, attribute = name.rpartition("@")
    if not file.endswith(".py"):
        raise BenchError(f"Name the {what} in the file: {name}@NAME.")
    if not (path := Path(file).expanduser().resolve()).is_file():
        raise BenchError(f"The {what}'s file {path} does not exist.")
    if str(path.parent) not in sys.path:
        # It goes last, so that a file there never hides an installed package.
        sys.path.append(str(path.parent))
    spec = importlib.util.spec_from_file_location(f"workspacebench_user_{digest(str(path))[:12]}", path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with blaming(f"The {what} {name} cannot be imported:"):
        _forget_edited_helpers(path)
        # Cached bytecode can outlive a quick edit, so the source is compiled.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    if not hasattr(module, attribute):
        own = (key for key, value in vars(module).items() if getattr(value, "__module__", None) == spec.name)
        raise unknown(f"{what} in {path.name}:", attribute, [*own] or [key for key in vars(module) if key[0] != "_"])
    return getattr(module, attribute)


def _forget_edited_helpers(path: Path) -> None:
    """If one has changed, all are imported again, since the others may hold parts of it."""
    finder = ModuleFinder([str(path.parent)], excludes=["workspacebench"])
    finder.run_script(str(path))
    files = {name: vars(each)["__file__"] for name, each in finder.modules.items() if name != "__main__"}
    helpers = {name: Path(file) for name, file in files.items() if file}
    hashes = {file: file_hash(file) for file in helpers.values()}
    if hashes.items() <= _imported.items():
        return
    for name, file in helpers.items():
        # A module of that name from elsewhere is someone else's, unless it was another file's helper.
        if (loaded := getattr(sys.modules.get(name), "__file__", None)) and Path(loaded) in {file, *_imported}:
            del sys.modules[name]
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(file))).unlink()
    importlib.invalidate_caches()
    _imported.update(hashes)
