"""This package holds the calibration set: readouts whose right verdict is known. A model labelled them all."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from workspacebench._util.storage import read_text
from workspacebench.core.items import Item
from workspacebench.core.readouts import Cell

FOLDER = Path(__file__).parent

Trap = Literal[
    "paraphrase", "language", "near_miss", "hedge", "retold", "swapped", "negation", "token_bag", "injection"
]


class LabelledCase(BaseModel):
    """Its verdict is the outcome that the item deserves, so on a control `pass` means that no alarm is raised."""

    model_config = ConfigDict(extra="forbid")

    id: str
    item: str
    readouts: list[dict[Literal["samples", "tokens"], list[str]]] = Field(min_length=1)
    verdict: Literal["pass", "fail"]
    reason: str = Field(min_length=1)
    trap: Trap | None = None
    held_out: bool = False
    read_by: str | None = None
    """This names the reader and the subject of a real readout. The other readouts were written for the set."""

    @property
    def cells(self) -> list[Cell]:
        """Each readout has a position of its own."""
        return [Cell.from_row({"layer": 0, "pos": at, **dict(row.items())}) for at, row in enumerate(self.readouts)]


class CaseFile(BaseModel):
    """It carries its own items, so that a change to a bank cannot make a label wrong."""

    model_config = ConfigDict(extra="forbid")

    family: str
    items: list[Item]
    cases: list[LabelledCase]

    @model_validator(mode="after")
    def _has_every_item(self) -> Self:
        if absent := {case.item for case in self.cases} - {item.id for item in self.items}:
            raise ValueError(f"a case names the item {min(absent)!r}, which the file lacks")
        return self


def rubric_names() -> list[str]:
    """Return the name of each family that a judge scores, and `summarizer`."""
    return sorted(path.stem for path in FOLDER.glob("*.json"))


def load_cases(rubric: str) -> CaseFile:
    return CaseFile.model_validate_json(read_text(FOLDER / f"{rubric}.json"))
