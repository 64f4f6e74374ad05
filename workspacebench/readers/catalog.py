"""This module holds readers by name. Their modules, and so torch, load only when one is opened."""

import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from workspacebench._util.assignments import rejoined
from workspacebench._util.errors import BenchError, blaming, unknown
from workspacebench._util.user_files import names_a_file
from workspacebench.readers import plugins
from workspacebench.readers.protocol import Reader

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject

Factory = TypeVar("Factory", bound=Callable[..., Any])
ReaderLike = str | Reader | Callable[..., Any]
"""This is a name, a reader, a function of `(vectors, layers)`, or whatever builds a reader from a subject."""

_WHAT_A_READER_IS = (
    "A reader should be a function of (vectors, layers), or an object or a class that has `layers` and `read`. "
    "docs/python.md has an example of each."
)
_TEXT_TYPE = re.compile(r"\b(str|Path)\b")
_LIST_TYPE = re.compile(r"(?i)\b(list|tuple|set|sequence|iterable|collection|any)\b")


@dataclass(frozen=True)
class ReaderEntry:
    summary: str
    factory: str | Callable[..., Any]
    ranks_tokens: bool | None = None
    has_one_layer: bool = False


def _built_in(summary: str, where: str, *, ranks_tokens: bool) -> ReaderEntry:
    has_one_layer = where.partition(":")[0] in ("sae", "nla")
    return ReaderEntry(summary, f"workspacebench.readers.{where}", ranks_tokens, has_one_layer)


READERS: dict[str, ReaderEntry] = {
    "logit": _built_in("the subject's own final norm and head", "linear:LogitLens", ranks_tokens=True),
    "jlens": _built_in("the mean Jacobian to the last block, then the head", "jlens:JLens", ranks_tokens=True),
    "rlens": _built_in("the same under relevance propagation's rules", "jlens:RLens", ranks_tokens=True),
    "jpp": _built_in("a fitted sum of clusters' Jacobians, then the head", "jlens:JppLens", ranks_tokens=True),
    "jlens-phrase": _built_in("the J-lens's tokens, finished into phrases", "phrase:PhraseLens", ranks_tokens=True),
    "jlens-phrase-control": _built_in(
        "the same, finished with no activation", "phrase:UnaidedPhraseLens", ranks_tokens=True
    ),
    "tuned": _built_in("a trained affine map, then the head", "tuned:TunedLens", ranks_tokens=True),
    "template": _built_in("the words whose mean activations are nearest", "template:TemplateLens", ranks_tokens=True),
    "sae": _built_in("the labels of the most active features", "sae:SparseAutoencoder", ranks_tokens=True),
    "patchscopes": _built_in(
        "the subject's description of a patched token", "patchscopes:Patchscopes", ranks_tokens=False
    ),
    "nla": _built_in("a natural language autoencoder's explanation", "nla:NLA", ranks_tokens=False),
    "nla-sft": _built_in("the same, before its RL", "nla:SupervisedNLA", ranks_tokens=False),
    "oracle": _built_in("the Oracle lens's bullets of concepts", "oracle:OracleLens", ranks_tokens=False),
    "oracle-sft": _built_in("the same, before its RL", "oracle:SupervisedOracleLens", ranks_tokens=False),
}


def register_reader(name: str) -> Callable[[Factory], Factory]:
    """Make a `Reader` class, or a function of `(vectors, layers)`, available under `name`."""

    def register(factory: Factory) -> Factory:
        if is_built_in(name):
            raise BenchError(f"{name!r} is the name of a built-in reader. Choose another.")
        READERS[name] = ReaderEntry((inspect.getdoc(factory) or "").partition("\n")[0], factory)
        return factory

    return register


def is_built_in(name: str) -> bool:
    return name in READERS and isinstance(READERS[name].factory, str)


def activation_readers() -> dict[str, str]:
    """Return each name with its summary."""
    installed = {name: f"a plug-in, from {entry.value}" for name, entry in plugins.installed().items()}
    return installed | {name: entry.summary for name, entry in READERS.items()}


def is_activation_reader(name: str) -> bool:
    return name in READERS or names_a_file(name) or name in plugins.installed()


def require_activation_reader(reader: object) -> None:
    if isinstance(reader, str) and not is_activation_reader(reader):
        raise unknown("activation reader", reader, activation_readers())
    if not (isinstance(reader, str) or callable(reader) or hasattr(reader, "read")):
        raise BenchError(f"A {type(reader).__name__} is not a reader. {_WHAT_A_READER_IS}")


def open_reader(reader: ReaderLike, subject: "Subject", options: Mapping[str, Any]) -> Any:
    """Return the reader, built for `subject`. A built-in one remembers how it was asked for, as `loaded_as`."""
    require_activation_reader(reader)
    found: Any
    name, found = (reader, _find(reader)) if isinstance(reader, str) else (plugins.name_of(reader), reader)
    with blaming(f"The reader {name} cannot be built:"):
        if inspect.isclass(found) or not hasattr(found, "read"):
            found, options = _build(name, found, subject, options)
        elif options:
            raise BenchError(f"The reader {name} is already built, so it cannot take `{next(iter(options))}`.")
        if (own := subject_of(found)) is None:
            found = found.bind(subject) if hasattr(found, "bind") else found
        elif own is not subject:
            raise BenchError(f"The reader {name} was built for another subject, {own.name}. Leave `subject` out.")
    if not callable(getattr(found, "read", None)) or not getattr(found, "layers", None):
        raise BenchError(f"{name} is not a reader. {_WHAT_A_READER_IS}")
    subject.resolve_layers(found.layers, f"The reader {name}")
    if isinstance(reader, str) and is_built_in(reader):
        found.loaded_as = (reader, dict(options))
    return found


def subject_of(reader: object) -> "Subject | None":
    """Return the subject that a reader is already built for."""
    found: Any = getattr(reader, "subject", None)
    return found if hasattr(found, "in_use") else None


def subject_for(reader: object, subject: Any) -> Any:
    """A reader that is already built for a subject needs none to be named."""
    own = subject_of(reader)
    return own if own is not None and (subject is None or str(subject) == own.name) else subject


def _find(name: str) -> Any:
    factory = READERS[name].factory if name in READERS else plugins.load(name)
    return pkgutil.resolve_name(str(factory)) if is_built_in(name) else factory


def _build(name: str, factory: Any, subject: "Subject", options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    # A torch module can be called, but with vectors and not with a subject.
    if not callable(factory) or (hasattr(factory, "state_dict") and not inspect.isclass(factory)):
        raise BenchError(f"{name} is not a reader. {_WHAT_A_READER_IS}")
    is_function = plugins.is_function_of_vectors(factory)
    parameters = list(inspect.signature(factory).parameters.values())[2 if is_function else 1 :]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        require_known_options(name, options, [each.name for each in parameters if each.name != "subject"])
    texts = {each.name for each in parameters if _takes_text(each)}
    given = {key: rejoined(value) if key in texts else value for key, value in options.items()}
    return plugins.FunctionReader(factory, subject, **given) if is_function else factory(subject, **given), given


def _takes_text(parameter: inspect.Parameter) -> bool:
    """`-M` splits a value at its commas, which a prompt or a path must not suffer."""
    if parameter.annotation is parameter.empty:
        return isinstance(parameter.default, str)
    return bool(_TEXT_TYPE.search(declared := str(parameter.annotation))) and not _LIST_TYPE.search(declared)


def require_known_options(reader: str, options: Mapping[str, Any], known: list[str]) -> None:
    if extra := [option for option in options if option not in known]:
        takes = f"Its own options are: {', '.join(known)}." if known else "It has no options of its own."
        raise BenchError(f"The reader {reader} does not know the option {extra[0]!r}. {takes}")
