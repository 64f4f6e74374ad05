"""The readers of a sweep, each with its own options."""

from pathlib import Path
from typing import Any, NamedTuple

from workspacebench._util.errors import BenchError
from workspacebench.datasets.readout_files import exported_subject
from workspacebench.solvers.provider import LensAPI
from workspacebench.solvers.lens import Lens
from workspacebench.subject.spec import DEFAULT_SUBJECT

_SHUFFLED = "+shuffled"


class Entrant(NamedTuple):
    """A lens, with the model name and arguments that Inspect knows it by."""

    lens: Lens
    model: str
    model_args: dict[str, Any]


def entrants(readers: str | None, subject: str | None, model_args: dict[str, Any]) -> list[Entrant]:
    """`readers` lists `[LABEL=]READER[+shuffled]`. An option named `LABEL.option` goes to that one alone."""
    shared = {name: value for name, value in model_args.items() if "." not in name}
    readers, subject = _once("reader", readers, shared), _once("subject", subject, shared)
    entries = list(dict.fromkeys(entry.strip() for entry in (readers or "").split(",") if entry.strip()))
    if not entries:
        raise BenchError("No reader was given. Add --readers logit (`workspacebench list` shows the others).")

    parsed = [_parse(entry) for entry in entries]
    # A shuffled control takes the options of the reader that it controls, whether it is named by label or not.
    readers_by_label = {label: reader for label, reader, _ in parsed if label}
    found = []
    addressed: set[str] = set()
    for label, reader, shuffled in parsed:
        name = label or reader.rpartition("@")[2]
        prefix = f"{name.replace('-', '_')}."
        own = {key: value for key, value in model_args.items() if key.startswith(prefix)}
        addressed |= own.keys()
        arguments = shared | {key.removeprefix(prefix): value for key, value in own.items()}
        if not label and shuffled and reader in readers_by_label:
            label, reader = reader, readers_by_label[reader]
        arguments |= {"shuffle": True} if shuffled else {}
        arguments |= {"label": label + (_SHUFFLED if shuffled else "")} if label else {}
        model = f"{subject or _default_subject(reader, arguments)}:{reader}"
        found.append(Entrant(LensAPI(model, **arguments).lens, f"lens/{model}", arguments))

    labels = [each.lens.run_label for each in found]
    if unknown := [name for name in model_args if "." in name and name not in addressed]:
        raise BenchError(f"-M {unknown[0]} names no reader of this sweep. They are: {', '.join(labels)}.")
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise BenchError(f"Two readers are labelled {twice[0]}. Name each, as in --readers old=jlens,new=jlens.")
    return found


def _once(name: str, from_option: str | None, model_args: dict[str, Any]) -> str | None:
    from_model_args = model_args.pop(name, None)
    if from_option is not None and from_model_args is not None and str(from_model_args) != from_option:
        raise BenchError(f"The {name} is given twice, as {from_option} and as -M {name}={from_model_args}. Drop one.")
    return from_option or (None if from_model_args is None else str(from_model_args))


def _parse(entry: str) -> tuple[str, str, bool]:
    label, _, reader = entry.removesuffix(_SHUFFLED).rpartition("=")
    return label.strip(), reader.strip(), entry.endswith(_SHUFFLED)


def _default_subject(reader: str, arguments: dict[str, Any]) -> str:
    is_export = reader == "file" and "path" in arguments
    return (exported_subject(Path(str(arguments["path"])).expanduser()) if is_export else None) or DEFAULT_SUBJECT
