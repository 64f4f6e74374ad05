from functools import cache

import click


@cache
def say(finding: str) -> None:
    """Tell the user once, however many tasks find the same."""
    click.echo(finding, err=True)
