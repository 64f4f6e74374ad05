"""This module holds families that users declare."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from workspacebench._util.errors import BenchError, explain, unknown
from workspacebench._util.user_files import load_from_file, names_a_file
from workspacebench.core.facts import OWN
from workspacebench.core.items import Item
from workspacebench.core.measurements import BENCHMARKS
from workspacebench.core.sites import SCORED, Site
from workspacebench.datasets.bank import read_items, tidy, validated
from workspacebench.datasets.options import Spares, distractors_for_each_target
from workspacebench.families.basic import BRIDGE_CHECKS
from workspacebench.families.catalog import FAMILIES
from workspacebench.families.checks import answers_right_if_asked, target_not_in_prompt
from workspacebench.families.declaration import Declaration
from workspacebench.scorers.rubric import Rubric
from workspacebench.scorers.rubrics.choice import Choice
from workspacebench.scorers.rubrics.matcher import Matcher


class Family(Declaration):
    """This is a family with items and a rubric of your own. Its logs can be reported on without this object.

    Args:
        name: Lower-case letters, digits and underscores.
        items: `Item` objects or dictionaries, or the path of a bank file. docs/banks.md describes the fields.
        rubric: What `workspacebench.rubric` returned. By default a cell passes if it states every target.
        site: Where to read: the name of a rule, or a dictionary such as {"rule": "last_tokens", "count": 3}.
        hidden: The targets are steps that the subject never writes, so the gate is that of `multihop`.
        summary: What a reader should show, in a few words.
        version: Raise it when scores stop being comparable for a reason that the items and the rubric do not show.
    """

    def __init__(
        self,
        name: str,
        items: Iterable[Item | Mapping[str, Any]] | str | Path,
        *,
        rubric: Rubric | None = None,
        site: str | Mapping[str, Any] = "last_token",
        hidden: bool = False,
        summary: str = "the target",
        version: int = 1,
    ) -> None:
        if not re.fullmatch("[a-z][a-z0-9_]{0,63}", name):
            raise BenchError(f"{name!r} cannot name a family. Use lower-case letters, digits and underscores.")
        if name in (*FAMILIES, *BENCHMARKS):
            raise BenchError(f"{name} is a built-in task. Choose another name, or give it your items with `bank`.")
        if not isinstance(rubric, Rubric | None):
            raise BenchError(f"The rubric of {name} is a {type(rubric).__name__}. Wrap it in workspacebench.rubric.")
        try:
            sites = {SCORED: Site.model_validate(site)}
        except ValidationError as error:
            raise BenchError(f"Bad site of the family {name}: {explain(error)}.") from error
        super().__init__(
            name,
            OWN,
            summary,
            rubric or Matcher(),
            sites=sites,
            needs=("targets", "answer") if hidden else ("targets",),
            validate=_require_no_control,
            generate=lambda seed: listed,
            complete=(_options,) if isinstance(rubric, Choice) else (),
            checks=BRIDGE_CHECKS if hidden else (target_not_in_prompt, answers_right_if_asked),
            version=version,
        )
        if isinstance(items, str | Path):
            if not Path(items).expanduser().is_file():
                raise BenchError(f"The items of {name} should be in {items}, which is not a file.")
            listed = read_items(Path(items).expanduser(), self.require)
        else:
            records = ((f"{name}, item {number}", _record(each)) for number, each in enumerate(items, start=1))
            listed = validated(records, f"The family {name}", self.require)

    def __repr__(self) -> str:
        return f"<Family {self.name}>"


def find_family(family: str | Declaration) -> Declaration:
    """Return a family that is given as itself, by its name, or as `path/to/file.py@name`."""
    if isinstance(family, str) and not names_a_file(family):
        name = family.strip().removeprefix("workspacebench/")
        if name in BENCHMARKS:
            raise BenchError(f"{name} is a feature benchmark. Run it with: inspect eval workspacebench/{name}")
        if name not in FAMILIES:
            raise unknown("family", name, FAMILIES)
        return FAMILIES[name]
    found = load_from_file(family, "family") if isinstance(family, str) else family
    if not isinstance(found, Declaration):
        raise BenchError(f"A {type(found).__name__} is not a family. Give a family's name, or a workspacebench.Family.")
    return found


def _record(item: Any) -> Any:
    return tidy(dict(item)) if isinstance(item, Mapping) else item


def _require_no_control(item: Item) -> None:
    if item.control:
        raise ValueError("`control` is for the built-in families that count false alarms")


def _options(items: list[Item], spares: Spares) -> list[Item]:
    items = distractors_for_each_target(items, spares)
    if bare := [item for item in items if item.targets.keys() - item.distractors.keys()]:
        raise BenchError(
            f"Item {bare[0].id!r} has no wrong option, so any pick would pass. Give it `distractors`, or add items "
            "with other targets."
        )
    return items
