from typing import Any

import yaml

from workspacebench._util.errors import BenchError


def parse_assignments(assignments: tuple[str, ...]) -> dict[str, Any]:
    """`name=value` pairs, with YAML values as in Inspect."""
    parsed = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise BenchError(f"{assignment!r} should have the form name=value.")
        try:
            parsed[name.replace("-", "_")] = yaml.safe_load(value)
        except yaml.YAMLError as error:
            raise BenchError(f"The value in {assignment!r} is not valid YAML. Put it in quotes.") from error
    return parsed
