"""This module says which subject to load, and how.

This is free of torch, so that a name can be handled without loading anything.
"""

from datetime import datetime
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from workspacebench._util.errors import BenchError, explain

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject

DEFAULT_SUBJECT = "Qwen/Qwen3.6-27B"
DEFAULT_REVISION = "6a9e13bd6fc8f0983b9b99948120bc37f49c13e9"
DEFAULT_PARAMETERS = 26_895_998_464
SMALL_SUBJECT = "HuggingFaceTB/SmolLM2-135M-Instruct"

TODAY = datetime(2026, 9, 23)
"""Some chat templates print the date. They get this one, so that a prompt is the same on every day."""

_OWN_ARGUMENTS = ("revision", "dtype", "device", "load_options")


class SubjectSpec(BaseModel):
    """`load_options` go to transformers' `from_pretrained`."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    name: str = DEFAULT_SUBJECT
    revision: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    device: str | None = None
    load_options: dict[str, Any] = {}

    @classmethod
    def of(cls, name: object, **arguments: Any) -> "SubjectSpec":
        """A path, a torch dtype and a torch device are taken as their names."""
        for key in ("dtype", "device"):
            if type(arguments.get(key)).__module__ == "torch":
                arguments[key] = str(arguments[key]).removeprefix("torch.")
        try:
            return cls(name=str(name), **arguments)
        except ValidationError as error:
            raise BenchError(f"Bad model argument {explain(error)}.") from error

    def open(self) -> "Subject":
        from workspacebench.subject.subject import open_subject

        return open_subject(self)


def take_subject(subject: Any, arguments: dict[str, Any]) -> "SubjectSpec | Subject":
    """Remove the subject's own arguments from `arguments`, and leave the rest for the reader."""
    own = {key: arguments.pop(key) for key in _OWN_ARGUMENTS if key in arguments}
    if subject is None or isinstance(subject, str | PurePath):
        return SubjectSpec.of(subject or DEFAULT_SUBJECT, **own)

    from workspacebench.subject.subject import Subject

    if not isinstance(subject, Subject):
        raise BenchError(
            f"The subject is a {type(subject).__name__}. Give a hub id, a folder, or "
            "Subject.from_model(model, tokenizer)."
        )
    if own:
        raise BenchError(
            f"The subject {subject.name} is already set up, so give `{next(iter(own))}` to Subject itself."
        )
    return subject
