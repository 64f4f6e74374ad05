"""This module holds everything that this package needs from Inspect and for which Inspect has no public way.

`tests/test_inspect_internals.py` checks each of these, and `pyproject.toml` bounds Inspect's version.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
import yaml
from inspect_ai.model import GenerateConfig, Model
from inspect_ai.util import resource

from workspacebench._util.assignments import parse_assignments
from workspacebench._util.errors import BenchError
from workspacebench._util.markup import visible_lines

Generate = Callable[..., Awaitable[Any]]


def _inspect_command() -> click.Context | None:
    context = click.get_current_context(silent=True)
    return context if context and context.command.callback.__module__.startswith("inspect_ai.") else None


def command_line_model_args() -> dict[str, Any]:
    """Return the values of `-M` and `--model-config`, which Inspect discards unless `--model` is given too."""
    given = context.params if (context := _inspect_command()) else {}
    from_file = yaml.safe_load(resource(given["model_config"], type="file")) if given.get("model_config") else {}
    return {**(from_file or {}), **parse_assignments(given.get("m") or ())}


def will_score() -> bool:
    """A task is not told of `--no-score`, under which it needs no judge's key."""
    return not ((context := _inspect_command()) and context.params.get("no_score"))


@contextmanager
def plain_errors(command: str | None = None) -> Iterator[None]:
    """Inspect's commands print a traceback for any exception but click's. `command` limits this to one of them."""
    try:
        yield
    except BenchError as error:
        if (context := _inspect_command()) and command in (None, context.command.name):
            raise click.ClickException(visible_lines(error.message)) from error
        raise


def wrap_attempts(model: Model, wrapper: Callable[[Generate], Generate]) -> None:
    """Wrap each attempt at a call, beneath Inspect's retries and its queue for a connection.

    A cap must settle every attempt that it allowed, and Inspect's hooks do not report one that raised.
    """
    if "generate" not in vars(model.api):
        vars(model.api)["generate"] = wrapper(model.api.generate)


def send_once(model: Model) -> None:
    """Stop the provider's SDK from repeating a failed request unseen. Inspect's own retries remain.

    The SDKs of Anthropic and OpenAI repeat by default, and Inspect makes a new client when it renews a key.
    """
    if hasattr(client := getattr(model.api, "client", None), "max_retries"):
        setattr(client, "max_retries", 0)  # noqa: B010


def use_output_config(model: Model) -> None:
    """Send Anthropic a reply's schema where its SDK does. Inspect still uses the deprecated `output_format`."""
    build = getattr(model.api, "completion_config", None)
    if build is None or "completion_config" in vars(model.api):
        return

    def moved(config: GenerateConfig) -> tuple[Any, ...]:
        parameters, extra_body, headers, betas = build(config)
        if (schema := extra_body.pop("output_format", None)) is not None:
            parameters["output_config"] = {**parameters.get("output_config", {}), "format": schema}
            betas = [each for each in betas if not each.startswith("structured-outputs")]
        return parameters, extra_body, headers, betas

    vars(model.api)["completion_config"] = moved


def forget(model: Model) -> None:
    """Inspect would hand this model out again for other tensors, which all look alike to its table of models.

    It drops from that table a model that has been used as a context.
    """
    with model:
        pass
