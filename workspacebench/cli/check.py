"""This module runs `workspacebench check`, and prints one line for each step."""

from typing import Any

import click

from workspacebench._util.errors import BenchError
from workspacebench._util.markup import visible
from workspacebench.readers.catalog import require_activation_reader
from workspacebench.scorers.judging.roles import given_models
from workspacebench.subject.spec import take_subject


def run_check(reader: str, subject: str, judges: bool, roles: dict[str, Any], model_args: dict[str, Any]) -> None:
    require_activation_reader(reader)
    grader = given_models(roles, ("grader",)).get("grader")
    spec = take_subject(subject, model_args)

    from workspacebench.workflows.check import Check, Finding

    statuses = []
    for name, step in Check(spec.open(), reader, model_args, grader).steps(judges=judges):
        try:
            finding = step()
        except BenchError as error:
            finding = Finding("FAILED", " ".join(error.message.split()))
        click.echo(f"{finding.status:8}{name:10}{visible(finding.text)}")
        statuses.append((name, finding.status))
        if statuses[-1] == ("weights", "FAILED"):
            break
    if failed := list(dict.fromkeys(name for name, status in statuses if status == "FAILED")):
        without = " If you will use no judge, add --no-judges." if "judge" in failed else ""
        raise BenchError(f"These checks failed: {', '.join(failed)}.{without}")
