"""Readers by name. Their modules, and so torch, load only when one is opened."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from workspacebench.errors import BenchError, unknown
from workspacebench.readers.protocol import Reader

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject

Factory = TypeVar("Factory", bound=Callable[..., Reader])


@dataclass(frozen=True)
class ReaderEntry:
    summary: str
    factory: str | Callable[..., Reader]
    ranks_tokens: bool | None = None


READERS: dict[str, ReaderEntry] = {
    "logit": ReaderEntry("the subject's own final norm and head", "workspacebench.readers.logit:LogitLens", True),
    "jlens": ReaderEntry(
        "the mean Jacobian to the last block, then the head", "workspacebench.readers.jlens:JLens", True
    ),
}


def register_reader(name: str) -> Callable[[Factory], Factory]:
    """Make a `Reader` class or factory, called as `factory(subject, **options)`, available under `name`."""

    def register(factory: Factory) -> Factory:
        if isinstance(getattr(READERS.get(name), "factory", None), str):
            raise BenchError(f"{name!r} is the name of a built-in reader. Choose another.")
        READERS[name] = ReaderEntry((inspect.getdoc(factory) or "").partition("\n")[0], factory)
        return factory

    return register


def open_reader(name: str, subject: "Subject", options: Mapping[str, Any]) -> Reader:
    if name not in READERS:
        raise unknown("activation reader", name, READERS)
    factory = READERS[name].factory
    build: Callable[..., Reader] = pkgutil.resolve_name(factory) if isinstance(factory, str) else factory
    parameters = list(inspect.signature(build).parameters.values())[1:]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        require_known_options(name, options, [parameter.name for parameter in parameters])
    return build(subject, **options)


def require_known_options(reader: str, options: Mapping[str, Any], known: list[str]) -> None:
    if strangers := [option for option in options if option not in known]:
        takes = f"Its own options are: {', '.join(known)}." if known else "It has no options of its own."
        raise BenchError(f"The reader {reader} does not know the option {strangers[0]!r}. {takes}")
