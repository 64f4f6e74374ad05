"""This module says what is under test: a reader on a subject."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from workspacebench._util.assignments import rejoined
from workspacebench._util.errors import BenchError
from workspacebench.core.logs import TEXT_BASELINES
from workspacebench.datasets.readout_files import exported_subject
from workspacebench.readers.catalog import ReaderLike, is_built_in, require_activation_reader, subject_for
from workspacebench.readers.plugins import name_of
from workspacebench.subject.spec import SubjectSpec, take_subject

if TYPE_CHECKING:
    from workspacebench.readers.reading import ReadJob
    from workspacebench.subject.subject import Subject

SHUFFLED = "+shuffled"
_LABEL = re.compile(r"\w[\w .+=@-]{0,99}")
_FLAG = TypeAdapter(bool)


@dataclass(frozen=True, eq=False)
class Lens:
    """`reader` is the name in the log, and `options` are the reader's own. Nothing is opened until it is needed."""

    subject: "SubjectSpec | Subject"
    reader: str
    shuffle: bool = False
    label: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    instance: Any = None
    """This is the reader itself, if it was not given by name."""
    may_be_kept: bool = False
    """Its task goes to the user, who may train the subject before running it."""

    @classmethod
    def of(cls, reader: ReaderLike, subject: Any, arguments: dict[str, Any]) -> "Lens":
        """`arguments` are those of `-M`: the subject's, the reader's, `shuffle` and `label`."""
        options = dict(arguments)
        label = None if (given := options.pop("label", None)) is None else str(rejoined(given))
        try:
            shuffle = _FLAG.validate_python(options.pop("shuffle", False))
        except ValidationError as error:
            raise BenchError("Bad model argument `shuffle`: it should be true or false.") from error
        name, instance = (reader, None) if isinstance(reader, str) else (_logged_name(reader, label), reader)
        if label is not None and not _LABEL.fullmatch(label):
            raise BenchError(
                f"Bad model argument `label`: {label!r} should be up to 100 letters, digits and . + = @ -."
            )
        if name == "file" and "path" in options:
            options["path"] = str(rejoined(options["path"]))
            subject = subject or exported_subject(Path(options["path"]).expanduser())
        subject = take_subject(subject_for(reader, rejoined(subject)), options)
        return cls(subject, name, shuffle, label, options, instance)

    @property
    def run_label(self) -> str:
        return self.label or self.reader.rpartition("@")[2] + SHUFFLED * self.shuffle

    @cached_property
    def opened_subject(self) -> "Subject":
        return self.subject.open()

    @cached_property
    def job(self) -> "ReadJob":
        from workspacebench.readers.reading import read_job

        return read_job(self.opened_subject, self.reader if self.instance is None else self.instance, self.options)


def _logged_name(reader: Any, label: str | None) -> str:
    require_activation_reader(reader)
    if hasattr(reader, "loaded_as"):
        return str(reader.loaded_as[0])
    name = label.removesuffix(SHUFFLED) if label else name_of(reader)
    if is_built_in(name) or name in (*TEXT_BASELINES, "file") or not _LABEL.fullmatch(name):
        raise BenchError(f"Your own reader cannot be called {name!r}. Give it another `name`, or a label.")
    return name
