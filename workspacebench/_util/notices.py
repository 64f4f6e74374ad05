"""This module holds what is printed for the user beside the results."""

from functools import cache

import click
from rich.console import Console


@cache
def say(finding: str) -> None:
    """Tell the user once, however many tasks find the same."""
    click.echo(finding, err=True)


def console(*, stderr: bool = False) -> Console:
    """A pipe has no width, and rich would squeeze tables into 80 columns. A notebook is treated as a pipe."""
    width = None if Console(stderr=stderr, force_jupyter=False).is_terminal else 200
    return Console(stderr=stderr, highlight=False, markup=False, emoji=False, force_jupyter=False, width=width)
