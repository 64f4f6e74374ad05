"""This module defines an Inspect tool with which a model can run the subject, and read its activations."""

import json
from typing import TYPE_CHECKING, Any

from inspect_ai.tool import Tool, ToolError, tool
from inspect_ai.util import store

from workspacebench._util.errors import BenchError
from workspacebench.core.items import Item
from workspacebench.core.readouts import grid
from workspacebench.readers.catalog import ReaderLike, require_activation_reader, subject_for
from workspacebench.subject.requests import CaptureRequest, Sampling
from workspacebench.subject.spec import take_subject

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject

_SPENT_KEY = "workspacebench:spent"
_MAX_PROMPT_CHARACTERS = 8_000
_REPLY_TOKENS = 48


@tool
def read_subject(
    reader: ReaderLike,
    subject: "str | Subject | None" = None,
    *,
    max_runs: int = 10,
    max_cells: int = 200,
    system: str | None = None,
    options: dict[str, Any] | None = None,
) -> Tool:
    """Run the subject on a prompt, and read chosen cells.

    Args:
        reader: A reader, or its name, such as "jlens".
        subject: A `Subject`, a hub id or a folder. The default is the reader's own, or else Qwen3.6-27B.
        max_runs: How many prompts the model may run in one sample.
        max_cells: How many cells it may read in one sample. With 0 it sees only the subject's replies.
        system: The subject's system prompt. The model is never shown it, and cannot read its positions.
        options: `revision`, `dtype`, `device`, and the reader's own, such as `checkpoint`.
    """
    require_activation_reader(reader)
    from workspacebench.readers.reading import read_job

    own = dict(options or {})
    opened = take_subject(subject_for(reader, subject), own).open()
    job = read_job(opened, reader, own)
    usual_layers = job.layers(None)

    async def execute(prompt: str, positions: list[int] | None = None, layers: list[int] | None = None) -> str:
        """Send the subject model a message, and get its reply, the tokens, and what a lens reads at chosen cells.

        A cell is one token position at one layer. Readouts hint at what the model has in mind there, and are noisy.
        Runs and cells are both limited, and each result says how many are left.

        Args:
            prompt: The message.
            positions: The tokens to read, by index; -1 is the last before the reply. With none, nothing is read.
            layers: The layers to read. By default, a spread from middle to late.
        """
        runs, cells = store().get(_SPENT_KEY, (0, 0))
        if runs >= max_runs:
            raise ToolError(f"All {max_runs} runs are used. Answer from what you have.")
        if not prompt.strip() or len(prompt) > _MAX_PROMPT_CHARACTERS:
            raise ToolError(f"A prompt has 1 to {_MAX_PROMPT_CHARACTERS:,} characters.")
        try:
            render = opened.render(Item(id="prompt", render="chat", system=system, prompt=prompt))
            served = job.layers(layers) if layers else usual_layers
        except BenchError as error:
            raise ToolError(error.message) from error
        tokens = render.tokens[render.prompt.start :]
        if not all(-len(tokens) <= at < len(tokens) for at in positions or ()):
            raise ToolError(f"The message has {len(tokens)} tokens, so positions run from 0 to {len(tokens) - 1}.")
        chosen = sorted({at % len(tokens) for at in positions or ()})
        if (wanted := len(chosen) * len(served)) > max_cells - cells:
            raise ToolError(f"That is {wanted} cells, and {max_cells - cells} are left. Ask for fewer, or for none.")
        # Before any waiting, so that parallel calls cannot spend one budget twice.
        store().set(_SPENT_KEY, (runs + 1, cells + wanted))

        (reply,) = await opened.rollouts(render.ids, Sampling(_REPLY_TOKENS))
        places = [render.prompt.start + at for at in chosen]
        readouts = await opened.worker.submit(job, CaptureRequest(render.ids, served, places)) if chosen else []
        result = {
            "reply": reply,
            "tokens": dict(enumerate(tokens)),
            "cells": [cell.to_row() for cell in grid(tokens, served, chosen, readouts)],
            "runs_left": max_runs - runs - 1,
            "cells_left": max_cells - cells - wanted,
        }
        return json.dumps(result, ensure_ascii=False)

    return execute
