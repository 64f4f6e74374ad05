"""This module holds what `read` returns: lists that a notebook shows as grids."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from workspacebench._util.markup import html_paragraph, html_table, visible
from workspacebench.core.readouts import Cell, TokenReadout, pieces
from workspacebench.reporting.plain import Table

if TYPE_CHECKING:
    import pandas

_TOKENS_SHOWN = 3
_POSITIONS_SHOWN = 64
_TEXTS_SHOWN = 20


class Cells(list[Cell]):
    """This holds one text's cells, layer by layer and within a layer by position."""

    def __init__(self, cells: Iterable[Cell], text: str) -> None:
        super().__init__(cells)
        self.text = text

    def to_pandas(self) -> "pandas.DataFrame":
        """Return one row a cell. `top` is its best token or its first sample."""
        return _frame(self._rows())

    def _rows(self) -> list[dict[str, Any]]:
        rows = []
        for layer, position, token, readout in self:
            whole = (
                {"tokens": readout.tokens, "scores": readout.scores}
                if isinstance(readout, TokenReadout)
                else {"samples": readout.samples}
            )
            place = {"text": self.text, "layer": layer, "position": position, "token": token}
            rows.append(place | {"top": next(iter(pieces(readout)), None)} | whole)
        return rows

    def as_table(self, positions: int, entries: int = _TOKENS_SHOWN, separator: str = "\n") -> Table:
        """Return the layer-by-position grid of the last `positions`, with the first `entries` of each list."""
        tokens = dict(sorted({cell.position: cell.token or "" for cell in self}.items()))
        shown = list(tokens)[-positions:]
        at = {cell[:2]: separator.join(_preview(cell, entries)) for cell in self if cell.position >= shown[0]}
        layers = sorted({cell.layer for cell in self}, reverse=True)
        rows = [[str(layer), *(at.get((layer, position), "") for position in shown)] for layer in layers]
        header = ["layer", *(f"{position}: {_token(tokens[position])}" for position in shown)]
        rest = f" (the last {len(shown)} of {len(tokens):,} positions)" if len(shown) < len(tokens) else ""
        return Table(textwrap.shorten(self.text, 200) + rest, header, rows)

    def _repr_html_(self) -> str:
        return html_table(*self.as_table(_POSITIONS_SHOWN)[:3])


class Grids(list[Cells]):
    """This holds the cells of each text, in the order of the texts."""

    def to_pandas(self) -> "pandas.DataFrame":
        """Return one row a cell. `index_of_text` tells apart texts that are alike."""
        return _frame([{"index_of_text": index} | row for index, cells in enumerate(self) for row in cells._rows()])

    def _repr_html_(self) -> str:
        rest = html_paragraph(f"These are the first {_TEXTS_SHOWN} of {len(self):,} texts.")
        return "".join(cells._repr_html_() for cells in self[:_TEXTS_SHOWN]) + rest * (len(self) > _TEXTS_SHOWN)


def _frame(rows: list[dict[str, Any]]) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame(rows)


def _token(text: str) -> str:
    return visible(text).replace(" ", "␣")


def _preview(cell: Cell, entries: int) -> Iterable[str]:
    if isinstance(cell.readout, TokenReadout):
        return map(_token, cell.readout.tokens[:entries])
    return map(visible, cell.readout.samples)
