"""From each published schema to the fields of our item."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workspacebench.datasets.items import FAVOURITE
from workspacebench.sites import SCORED

Fields = dict[str, Any]

_RULES = {"final_prompt_token": "last_token", "last_word_token": "last_word", "line_one_newline": "last_newline"}


@dataclass(frozen=True)
class Source:
    path: Path
    header: Fields
    records: list[Fields]


def _id(record: Fields) -> str:
    """As the authors' readout files spell it."""
    return re.sub(r"[^A-Za-z0-9._-]", "_", record["name"])


def _prompt_and_site(record: Fields) -> Fields:
    rule = record["readout"]["kind"]
    if rule not in _RULES:
        raise ValueError(f"the read site {rule!r} is unknown")
    return {
        "id": _id(record),
        "kind": record.get("subfamily", ""),
        "render": record["eval_render"],
        "prompt": record["prompt"],
        "sites": {SCORED: _RULES[rule]},
    }


def _single_token(record: Fields, source: Source) -> Fields:
    units = record.get("units") or []
    headline = [unit for unit in units if unit.get("headline")] or units
    forms = [*record.get("intermediates", []), *(form for unit in headline for form in unit["match"])]
    return _prompt_and_site(record) | {
        "answer": [record["target"]] if record.get("target") else [],
        "targets": list(dict.fromkeys(forms or [record["target"]])),
    }


def _basic_readout(record: Fields, source: Source) -> Fields:
    fields = _single_token(record, source)
    if fields["kind"] == "implicit":
        return fields | {"kind": FAVOURITE, "answer": []}
    return fields | {"answer": list(dict.fromkeys(fields["answer"] + fields["targets"]))}


def _multilingual(record: Fields, source: Source) -> Fields:
    fields = _single_token(record, source)
    return fields | {"targets": fields["targets"] + fields["answer"]}


CONVERTERS: dict[str, Callable[[Fields, Source], Fields]] = {
    "association": _single_token,
    "basic_readout": _basic_readout,
    "multihop": _single_token,
    "multilingual": _multilingual,
    "poetry": _single_token,
    "typo": _single_token,
}
