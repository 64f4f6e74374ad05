"""Readers by name. Their modules, and so torch, load only when one is opened."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError

from workspacebench._util.errors import BenchError, explain, located, unknown
from workspacebench.readers import plugins
from workspacebench.readers.protocol import Reader

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject

Factory = TypeVar("Factory", bound=Callable[..., Any])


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
    "logit": _built_in("the subject's own final norm and head", "logit:LogitLens", ranks_tokens=True),
    "jlens": _built_in("the mean Jacobian to the last block, then the head", "jlens:JLens", ranks_tokens=True),
    "rlens": _built_in("the same under relevance propagation's rules", "jlens:RLens", ranks_tokens=True),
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
        if isinstance(getattr(READERS.get(name), "factory", None), str):
            raise BenchError(f"{name!r} is the name of a built-in reader. Choose another.")
        READERS[name] = ReaderEntry((inspect.getdoc(factory) or "").partition("\n")[0], factory)
        return factory

    return register


def activation_readers() -> dict[str, str]:
    """Each name with its summary."""
    installed = {name: f"a plug-in, from {entry.value}" for name, entry in plugins.installed().items()}
    return installed | {name: entry.summary for name, entry in READERS.items()}


def is_activation_reader(name: str) -> bool:
    return name in READERS or plugins.names_a_file(name) or name in plugins.installed()


def require_activation_reader(name: str) -> None:
    if not is_activation_reader(name):
        raise unknown("activation reader", name, activation_readers())


def open_reader(name: str, subject: "Subject", options: Mapping[str, Any]) -> tuple[Reader, dict[str, Any]]:
    """The reader, and what identifies its code and weights."""
    require_activation_reader(name)
    factory, version = (READERS[name].factory, None) if name in READERS else plugins.load(name)
    build: Callable[..., Any] = pkgutil.resolve_name(factory) if isinstance(factory, str) else factory
    is_function = plugins.is_function_of_vectors(build)
    parameters = list(inspect.signature(build).parameters.values())[2 if is_function else 1 :]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        require_known_options(name, options, [each.name for each in parameters if each.name != "subject"])
    try:
        reader = plugins.FunctionReader(build, subject, **options) if is_function else build(subject, **options)
    except BenchError:
        raise
    except ValidationError as error:
        raise BenchError(f"Bad option of the reader {name}: {explain(error)}.") from error
    except Exception as error:
        raise BenchError(f"The reader {name} cannot be built: {located(error)}") from error
    if not callable(getattr(reader, "read", None)) or not getattr(reader, "layers", None):
        raise BenchError(
            f"The reader {name} should be a function of (vectors, layers), or a class that is built from the subject "
            "and has `layers` and `read`. docs/readers.md has an example of each."
        )
    return reader, getattr(reader, "identity", {}) | ({} if version is None else {"plugin_version": version})


def require_known_options(reader: str, options: Mapping[str, Any], known: list[str]) -> None:
    if extra := [option for option in options if option not in known]:
        takes = f"Its own options are: {', '.join(known)}." if known else "It has no options of its own."
        raise BenchError(f"The reader {reader} does not know the option {extra[0]!r}. {takes}")
