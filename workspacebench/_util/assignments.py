"""This module holds the `name=value` pairs of a command line."""

from typing import Any

import yaml

from workspacebench._util.errors import BenchError


def parse_assignments(assignments: tuple[str, ...], *, splits: bool = True) -> dict[str, Any]:
    """Read each value as Inspect does: as YAML, and then, if it `splits`, text with commas as a list."""
    parsed = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise BenchError(f"{assignment!r} should have the form name=value.")
        value = parse_value(text)
        is_list = splits and isinstance(value, str) and "," in value
        parsed[name.replace("-", "_")] = value.split(",") if is_list else value
    return parsed


def parse_value(text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise BenchError(f"The value {text!r} is not valid YAML. Put it in quotes.") from error


def rejoined(value: Any) -> Any:
    """Undo the split at commas, for an argument that is known to be text."""
    is_split = isinstance(value, list) and len(value) > 1 and all(isinstance(part, str) for part in value)
    return ",".join(value) if is_split else value
