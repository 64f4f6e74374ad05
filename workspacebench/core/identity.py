"""This module holds the one rule for whether a stored result may be reused: code, values, tensors and files all count
by their content.

An installed library counts by its name and version. What cannot be hashed raises `Unhashable`, and is never reused.
"""

import dis
import importlib
import importlib.util
import json
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import xxhash

from workspacebench._util.storage import file_hash

MAX_FOLDER_FILES = 10_000
_LONGEST_PATH = 4_096
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_OURS = __name__.partition(".")[0]


class Unhashable(Exception):
    """The message names the part that has no content to hash, such as an open connection."""


def content_hash(*values: object, ignoring: Iterable[object] = (), package: str | None = None) -> str:
    """Hash all that `values` hold and refer to, apart from `ignoring`.

    `package` names an installed package whose code counts as the user's own.
    """
    walk = _Walk(ignoring, package)
    try:
        walk.add(values)
    except RecursionError as error:
        raise Unhashable("a structure that is nested too deeply") from error
    return walk.hash.hexdigest()


def with_paths(options: Mapping[str, Any]) -> dict[str, Any]:
    """Pair each option that names a file or a folder with the hashes of what is there."""
    return {name: (value, _path_hashes(value)) for name, value in options.items()}


def described(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return options as JSON for a log. An object is shown by its type and its hash."""

    def describe(value: object) -> str:
        if isinstance(value, PurePath):
            return str(value)
        with suppress(Unhashable):
            return f"<{type(value).__name__} {content_hash(value)[:12]}>"
        return f"<{type(value).__name__}>"

    def plain(value: object) -> Any:
        with suppress(TypeError, ValueError):
            return json.loads(json.dumps(value, default=describe))
        return describe(value)

    return {name: plain(value) for name, value in options.items()}


def is_users_own(module: str | None) -> bool:
    """Return whether a module is a script, a notebook or a file outside the installed packages."""
    top = (module or "builtins").partition(".")[0]
    if top == "__main__" or top not in sys.modules:
        return True
    found = vars(sys.modules[top])
    return top != _OURS and _is_own_file(found.get("__file__") or next(iter(found.get("__path__", ())), None))


def _is_own_file(file: str | None) -> bool:
    return bool(file and os.path.isabs(file) and not file.startswith(_INSTALLED) and "-packages" not in file)


def _path_hashes(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_path_hashes(each) for each in value]
    # A separator such as "/" or "." is text, although a folder has that name.
    if not isinstance(value, str | PurePath) or not any(map(str.isalnum, str(value))):
        return None
    if not os.path.isdir(place := os.path.expanduser(value)):
        return _file_hash(place)
    inside = (path for path in Path(place).rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    if len(files := sorted(islice(inside, MAX_FOLDER_FILES + 1))) > MAX_FOLDER_FILES:
        raise Unhashable(f"the folder {place}, which has more than {MAX_FOLDER_FILES:,} files")
    return [(path.relative_to(place).as_posix(), file_hash(path)) for path in files]


def _file_hash(name: str) -> str | None:
    is_file = len(name) < _LONGEST_PATH and os.path.isfile(path := os.path.expanduser(name))
    return file_hash(Path(path)) if is_file else None


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


class _Walk:
    """Pickle would not do: it stores functions by name, and its bytes differ between equal objects."""

    def __init__(self, ignoring: Iterable[object], package: str | None) -> None:
        self.hash = xxhash.xxh3_128()
        self._package = package
        # Each object is held, so that no other can take its id.
        self._ignored = {id(each): each for each in ignoring}
        self._seen: dict[int, tuple[int, object]] = {}

    def add(self, value: Any) -> None:
        kind = type(value)
        if value is None or value is Ellipsis or kind in (bool, int, float, complex, range):
            self._put(repr(value))
        elif kind is str or isinstance(value, PurePath):
            text = str(value)
            self._put(ascii(text), _file_hash(text) if "." in text or "/" in text or kind is not str else None)
        elif kind is bytes:
            self._put("bytes", xxhash.xxh3_128_hexdigest(value))
        elif kind is tuple:
            self._add_all("tuple", value)
        elif kind in (set, frozenset):
            members = (content_hash(each, ignoring=self._ignored.values(), package=self._package) for each in value)
            self._put("set", *sorted(members))
        elif id(value) in self._ignored:
            self._put("ignored")
        elif id(value) in self._seen:
            self._put("seen", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = (len(self._seen), value)
            self._add_once(value)

    def _add_once(self, value: Any) -> None:
        torch = sys.modules.get("torch")
        if type(value) is list:
            self._add_all("list", value)
        elif type(value) in (dict, MappingProxyType):
            self._add_all("dict", value.items())
        elif isinstance(value, ModuleType):
            self._add_module(value, [])
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, CodeType):
            self._add_all("code", (value.co_code, value.co_consts, value.co_names, value.co_varnames))
        elif torch and isinstance(value, torch.Tensor):
            self._add_tensor(value, torch)
        elif isinstance(value, property):
            self.add(value.fget)
        elif isinstance(value, cached_property):
            self.add(value.func)
        elif hasattr(value, "__func__"):
            self.add((value.__func__, getattr(value, "__self__", None)))
        elif "__wrapped__" in getattr(value, "__dict__", ()):
            self.add((type(value), value.__wrapped__))
        else:
            self._add_object(value)

    def _put(self, *parts: object) -> None:
        self.hash.update(repr(parts).encode())

    def _add_all(self, label: str, values: Iterable[object]) -> None:
        self._put(label)
        for each in values:
            self.add(each)
        self._put("end")

    def _is_own(self, module: str | None) -> bool:
        return is_users_own(module) or str(module).partition(".")[0] == self._package

    def _put_installed(self, module: str | None, name: str) -> None:
        top = sys.modules.get(str(module).partition(".")[0])
        self._put(module, name, str(vars(top).get("__version__")) if top else None)

    def _add_tensor(self, tensor: Any, torch: Any) -> None:
        self._put(str(tensor.dtype), tuple(tensor.shape))
        try:
            dense = tensor.detach().to_dense().cpu().contiguous()
            self.hash.update(dense.reshape(-1).view(torch.uint8).numpy())
        except (RuntimeError, TypeError) as error:
            raise Unhashable(f"a {type(tensor).__name__} on the device {tensor.device}") from error

    def _add_module(self, module: ModuleType, names: list[str]) -> None:
        """A user's module counts by its file, and by those of its members that the code names."""
        if not self._is_own(module.__name__):
            self._put_installed(module.__name__, "")
            return
        self.add(_file_hash(vars(module).get("__file__") or ""))
        self._add_named(vars(module), names)

    def _add_named(self, scope: Mapping[str, Any], names: list[str]) -> None:
        for name in (name for name in names if name in scope and not name.startswith("__")):
            if isinstance(found := scope[name], ModuleType):
                # Without its own name, so that two modules that import each other are followed only once.
                self._add_module(found, [each for each in names if each != name])
            else:
                self.add(found)

    def _add_class(self, kind: type) -> None:
        if not self._is_own(kind.__module__):
            self._put_installed(kind.__module__, kind.__qualname__)
            return
        members = [
            (name, member)
            for name, member in vars(kind).items()
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        ]
        self.add((kind.__name__, kind.__bases__, members))

    def _add_function(self, function: FunctionType) -> None:
        if not self._is_own(module := function.__globals__.get("__name__")):
            self._put_installed(module, function.__qualname__)
            self.add(vars(function).get("__wrapped__"))
            return
        self.add((function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)))
        names = sorted({name for code in _codes(function.__code__) for name in code.co_names})
        if {"environ", "getenv"} & {*names}:
            constants = (each for code in _codes(function.__code__) for each in code.co_consts if isinstance(each, str))
            self.add([value for name in constants for key, value in os.environ.items() if key == name])
        enclosed = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                enclosed[name] = cell.cell_contents
        self._add_named(enclosed, [*enclosed, *names])
        steps = [step for code in _codes(function.__code__) for step in dis.get_instructions(code)]
        used = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        self._add_named({name: function.__globals__[name] for name in used & function.__globals__.keys()}, names)
        for name in (step.argval for step in steps if step.opname == "IMPORT_NAME"):
            if (imported := _own_import(name, function.__globals__.get("__package__"))) is not None:
                self._add_module(imported, names)

    def _add_object(self, value: Any) -> None:
        """An object counts by what it would pickle, less its cached properties and what it lists as `unhashed`."""
        try:
            reduced = value.__reduce_ex__(4)
        except Exception as error:
            raise Unhashable(f"a {type(value).__name__}") from error
        if isinstance(reduced, str):
            self._put_installed(getattr(value, "__module__", None), reduced)
            return
        build, arguments, state, members, pairs = (*reduced, None, None, None)[:5]
        if isinstance(state, dict):
            # nnsight leaves a `forward` and a state of its own on each module that it has traced.
            skipped = {*getattr(type(value), "unhashed", ()), *(("__nnsight__", "forward") * ("__nnsight__" in state))}
            state = {
                name: each
                for name, each in state.items()
                if name not in skipped and not isinstance(getattr(type(value), str(name), None), cached_property)
            }
        self.add((build, arguments, state, tuple(members or ()), tuple(pairs or ())))


def _own_import(name: str, package: str | None) -> ModuleType | None:
    """Return the user's module that an import inside a function would load."""
    with suppress(ImportError, ValueError):
        found = importlib.util.find_spec(name.partition(".")[0]) if name else None
        if found is None and package:
            return importlib.import_module(f".{name}", package)
        if found is not None and found.name != _OURS and _is_own_file(found.origin):
            return importlib.import_module(name)
    return None
