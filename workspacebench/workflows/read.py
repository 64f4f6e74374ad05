"""This module opens a reader, and reads a few texts with it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any, overload

from workspacebench.core.items import require_text
from workspacebench.core.layers import parse_layers
from workspacebench.core.readouts import grid
from workspacebench.readers.catalog import ReaderLike, open_reader, require_activation_reader, subject_for
from workspacebench.reporting.cells import Cells, Grids
from workspacebench.subject.requests import CaptureRequest
from workspacebench.subject.spec import take_subject

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject


def load_reader(reader: ReaderLike, subject: "str | Path | Subject | None" = None, **options: Any) -> Any:
    """Build a reader for a subject, so that it can be inspected, or used many times without opening its files again.

    Args:
        reader: A reader's name, such as "jlens" or "path/to/file.py@name".
        subject: A `Subject`, a hub id or a folder. The default is Qwen3.6-27B.
        **options: `revision`, `dtype`, `device`, and the reader's own, such as `checkpoint`.
    """
    require_activation_reader(reader)
    return open_reader(reader, take_subject(subject_for(reader, subject), options).open(), options)


@overload
def read(text: str, reader: ReaderLike, **options: Any) -> Cells: ...
@overload
def read(text: Sequence[str], reader: ReaderLike, **options: Any) -> Grids: ...
def read(
    text: str | Sequence[str],
    reader: ReaderLike,
    *,
    subject: "str | Path | Subject | None" = None,
    layers: Sequence[int] | int | None = None,
    positions: Sequence[int] | int | EllipsisType | None = ...,
    chat: bool = False,
    **options: Any,
) -> Cells | Grids:
    """Read a subject's activations. One text gives a list of cells, and a list of texts gives one such list for each.

    Args:
        text: What the subject reads.
        reader: A reader, or its name, such as "logit".
        subject: A `Subject`, a hub id or a folder. The default is the reader's own, or else Qwen3.6-27B.
        layers: The default is the benchmark's eleven, at the same relative depth. For a reader of your own that serves
            only some layers, it is those. Negative layers count from the end.
        positions: Token indices, of which negative ones count from the end. None reads every token. The default is the
            last token of one text, and every token of a list of texts.
        chat: Send each text as a user's turn, not as plain text.
        **options: `revision`, `dtype`, `device`, and the reader's own, such as `checkpoint`.
    """
    require_activation_reader(reader)
    named = None if layers is None else parse_layers(layers)
    texts = [text] if isinstance(text, str) or not isinstance(text, Iterable) else list(text)
    for each in texts:
        require_text(each)
    if isinstance(positions, EllipsisType):
        positions = [-1] if isinstance(text, str) else None
    elif isinstance(positions, int):
        positions = [positions]
    opened = take_subject(subject_for(reader, subject), options).open()

    from workspacebench.readers.reading import read_job

    job = read_job(opened, reader, options)
    job.require_no_labeller()
    is_own = not isinstance(reader, str) and not hasattr(job.reader, "loaded_as")
    served = job.layers(named, job.served if is_own and len(job.served) < opened.n_layers else None)
    renders = opened.render_texts(texts, chat=chat)
    requests = [CaptureRequest(each.ids, served, sorted(set(each.positions(positions)))) for each in renders]
    # The cache's key would need a hash of all the weights, which takes longer than reading a few texts.
    found = job.run(requests, cached=not opened.is_in_memory)
    grids = Grids(
        Cells(grid(render.tokens, served, request.positions, readouts), each)
        for each, render, request, readouts in zip(texts, renders, requests, found, strict=True)
    )
    return grids[0] if isinstance(text, str) else grids
