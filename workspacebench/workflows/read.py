from collections.abc import Sequence
from typing import Any

from workspacebench._util.errors import BenchError
from workspacebench.core.items import MAX_PROMPT_CHARACTERS, Item
from workspacebench.core.layers import GRID, at_same_depth, parse_layers
from workspacebench.core.readouts import Cell, grid
from workspacebench.readers.catalog import require_activation_reader
from workspacebench.subject.spec import DEFAULT_SUBJECT, SubjectSpec


def read(
    text: str,
    reader: str,
    *,
    subject: str = DEFAULT_SUBJECT,
    layers: Sequence[int] | None = None,
    positions: Sequence[int] | None = (-1,),
    chat: bool = False,
    **options: Any,
) -> list[Cell]:
    """Read a subject's activations on `text`.

    Args:
        text: What the subject reads.
        reader: A reader's name, such as "logit".
        subject: A hub id or a folder.
        layers: By default the benchmark's eleven, at the same relative depth.
        positions: Token indices; negative ones count from the end. None reads every token.
        chat: Send `text` as a user's turn, not as plain text.
        **options: `revision`, `dtype`, `device`, and the reader's own, such as `checkpoint`.
    """
    require_activation_reader(reader)
    if not 0 < len(text) <= MAX_PROMPT_CHARACTERS:
        raise BenchError(f"The text has {len(text):,} characters. Give 1 to {MAX_PROMPT_CHARACTERS:,}.")
    spec = SubjectSpec.take_from(subject, options)
    wanted = None if layers is None else parse_layers(list(layers))

    from workspacebench.readers.reading import read_job
    from workspacebench.subject.requests import CaptureRequest
    from workspacebench.subject.subject import open_subject
    from workspacebench.subject.worker import worker

    opened = open_subject(spec)
    job = read_job(opened, reader, options)
    if getattr(job.reader, "needs_labeller", False):
        raise BenchError("labels=model needs a task's labeller role. Here, give a labels file or leave `labels` out.")
    served = job.layers(wanted or at_same_depth(GRID, opened.n_layers), explicit=wanted is not None)
    render = opened.renderer.render(Item(id="text", prompt=text, render="chat" if chat else "plain"))
    length = len(render.ids)
    if positions is not None and not (positions and all(-length <= position < length for position in positions)):
        raise BenchError(f"The text has {length} tokens, so positions run from {-length} to {length - 1}.")
    chosen = range(length) if positions is None else sorted({position % length for position in positions})
    return grid(
        render.tokens, served, chosen, worker().submit(job, CaptureRequest(render.ids, served, chosen)).result()
    )
