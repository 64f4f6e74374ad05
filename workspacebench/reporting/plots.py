"""This module draws the report's figures, for one subject and bank. Each is None where the logs lack what it needs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from workspacebench.reporting.overall import Overall, by_rank
from workspacebench.reporting.plain import WARNED, number
from workspacebench.reporting.rows import Row
from workspacebench.reporting.tables import beside_the_score
from workspacebench.scorers.metrics import Interval

STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,
    "svg.hashsalt": "workspacebench",
    "text.parse_math": False,
}
SHADES = "Blues"
# Mostly Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#8c6d31", "#a6b91a")
_CONTROL = "#8a8f98"
_MARKERS = "os^Dv<>PX"
_PANELS_PER_ROW = 4


class Plot(NamedTuple):
    name: str
    caption: str
    figure: Figure | None
    needs: str


class _Point(NamedTuple):
    reader: str
    x: float
    y: float
    x_ci: Interval | None
    y_ci: Interval | None
    remark: str = ""


def headline(row: Row) -> tuple[float | None, str]:
    """Return the figure that stands for a result in a grid, and the few words that must stand beside it."""
    if row.lower_is_better:
        return row.score, beside_the_score(row)
    return row.net, "" if row.net is not None or row.score is None else "no null"


class Plotter:
    def __init__(self, rows: Sequence[Row], overall: Sequence[Overall]) -> None:
        self._overall = {each.reader: each for each in by_rank(overall)}
        self.readers = list(self._overall)
        self.titles = {row.family: row.family + " (lower is better)" * row.lower_is_better for row in rows}
        self.families = list(self.titles)
        self._rows = rows
        self._rank = {reader: rank for rank, reader in enumerate(sorted(self.readers, key=self._is_control_then_name))}

    def row(self, family: str, reader: str) -> Row | None:
        return self._overall[reader].row_for(family, self._rows)

    def plots(self) -> Iterator[Plot]:
        yield Plot(
            "overall",
            "Overall net score by reader, with its 95% interval. The ring is the score before its null is taken off. "
            "A reader marked (!) has a warning.",
            self._bars(),
            "a family with a null that every reader ran",
        )
        yield Plot("families", "Net score by family and reader.", self._map(), "a score")
        yield Plot(
            "hallucination",
            "Overall net score against the share of specific readouts that make a wrong claim. A reader that is "
            "seldom on topic is seldom wrong, so each point carries its on-topic rate.",
            self._scatter(list(self._accuracy_points()), "hallucination rate", "overall net score"),
            "the family hallucination",
        )
        yield Plot(
            "precision-recall",
            "Precision against recall at 10, on the J-lens's concepts.",
            self._scatter(list(self._precision_points()), "recall at 10", "precision"),
            "the family jlens_concept_pr",
        )
        yield Plot(
            "layers",
            "The pass rate of each layer alone, with its 95% interval.",
            self._curves(),
            "a family read at several layers",
        )

    def _is_control_then_name(self, reader: str) -> tuple[bool, str]:
        return self._overall[reader].is_control, reader

    def _colour(self, reader: str) -> str:
        return _CONTROL if self._overall[reader].is_control else _COLOURS[self._rank[reader] % len(_COLOURS)]

    def _marker(self, reader: str) -> str:
        return _MARKERS[self._rank[reader] % len(_MARKERS)]

    def _bars(self) -> Figure | None:
        if not (scored := [each for each in self._overall.values() if each.net is not None]):
            return None
        figure = Figure((7, 1.1 + 0.32 * len(scored)))
        axes = figure.subplots()
        for place, each in enumerate(scored):
            net, (low, high) = each.net or 0, each.net_ci or (0, 0)
            axes.barh(place, net, 0.62, color=self._colour(each.reader), alpha=0.85)
            axes.plot([low, high], [place, place], color="#222", linewidth=1)
            axes.plot(net + (each.null or 0), place, "o", color="black", markerfacecolor="none")
            axes.annotate(number(net), (1, place), (5, 0), ("axes fraction", "data"), "offset points", va="center")
        axes.axvline(0, color="#222", linewidth=0.6)
        axes.set_yticks(range(len(scored)), [each.reader + WARNED * bool(each.warnings) for each in scored])
        keys = {
            "95% interval of the net": Line2D([], [], color="#222", linewidth=1),
            "score, before its null is taken off": Line2D([], [], color="black", marker="o", mfc="none", ls=""),
        }
        figure.legend(keys.values(), keys, loc="outside upper center", ncols=2, frameon=False)
        count = len(scored[0].net_families)
        axes.set(xlabel=f"mean net score over {count} {'family' if count == 1 else 'families'}")
        axes.set(ylim=(len(scored) - 0.5, -0.5))
        return figure

    def _map(self) -> Figure:
        figure = Figure((3 + 0.9 * len(self.readers), 1.3 + 0.3 * len(self.families)))
        axes = figure.subplots()
        shades = np.full((len(self.families), len(self.readers)), np.nan)
        for y, x in np.ndindex(shades.shape):
            row = self.row(self.families[y], self.readers[x])
            value, remark = headline(row) if row else (None, "")
            shades[y, x] = np.nan if value is None else value
            text = f"{number(value)}{WARNED * bool(row and row.warnings)}\n{remark}".strip()
            colour = "white" if shades[y, x] > 0.55 else "black"
            axes.text(x, y, text, ha="center", va="center", color=colour, fontsize="x-small" if remark else None)
        axes.imshow(shades, colormaps[SHADES], vmin=0, vmax=1, aspect="auto")
        axes.set_xticks(range(len(self.readers)), self.readers, rotation=35, ha="right")
        axes.set_yticks(range(len(self.families)), list(self.titles.values()))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        return figure

    def _accuracy_points(self) -> Iterator[_Point]:
        for reader, overall in self._overall.items():
            if (row := self.row("hallucination", reader)) and row.score is not None and overall.net is not None:
                yield _Point(reader, row.score, overall.net, row.ci, overall.net_ci, beside_the_score(row))

    def _precision_points(self) -> Iterator[_Point]:
        for reader in self.readers:
            if (row := self.row("jlens_concept_pr", reader)) and row.score is not None:
                yield _Point(reader, row.extras["recall_at_10"], row.score, None, row.ci)

    def _scatter(self, points: list[_Point], x_label: str, y_label: str) -> Figure | None:
        if not points:
            return None
        figure = Figure((5.2, 3.4))
        axes = figure.subplots()
        for each in points:
            colour = self._colour(each.reader)
            axes.plot(
                each.x_ci or [each.x] * 2, [each.y] * 2, [each.x] * 2, each.y_ci or [each.y] * 2, c=colour, lw=0.8
            )
            axes.plot(each.x, each.y, self._marker(each.reader), color=colour, clip_on=False)
            axes.annotate(each.remark, (each.x, each.y), (5, 5), textcoords="offset points", fontsize="small")
        axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, 1), ylim=(min(0, *(each.y for each in points)), 1))
        self._legend(figure, [each.reader for each in points], "outside right upper", 1)
        return figure

    def _curves(self) -> Figure | None:
        curves = {
            family: {reader: row for reader in self.readers if (row := self.row(family, reader)) and row.layers}
            for family in self.families
        }
        curves = {name: each for name, each in curves.items() if any(len(row.layers) > 1 for row in each.values())}
        if not curves:
            return None
        columns = min(_PANELS_PER_ROW, len(curves))
        lines = -(-len(curves) // columns)
        figure = Figure((1.5 + 2.1 * columns, 0.9 + 1.7 * lines))
        for index, (family, by_reader) in enumerate(curves.items()):
            self._draw_curves(figure.add_subplot(lines, columns, index + 1), family, by_reader)
        figure.supylabel("pass rate", fontsize="medium")
        drawn = [reader for reader in self.readers if any(reader in each for each in curves.values())]
        self._legend(figure, drawn, "outside upper center", columns + 1)
        return figure

    def _draw_curves(self, axes: Axes, family: str, by_reader: dict[str, Row]) -> None:
        for reader, row in by_reader.items():
            layers, colour = list(row.layers), self._colour(reader)
            lows, highs = zip(*row.layers_ci.values(), strict=True)
            axes.fill_between(layers, lows, highs, color=colour, alpha=0.12, lw=0)
            axes.plot(layers, list(row.layers.values()), marker=self._marker(reader), ms=3, lw=1.2, color=colour)
        top = max(0.1, *(high for row in by_reader.values() for _, high in row.layers_ci.values()))
        axes.set(ylim=(-0.04 * top, 1.08 * top), xlabel="layer")
        axes.set_title(family, fontsize="medium")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))

    def _legend(self, figure: Figure, readers: list[str], place: Any, columns: int) -> None:
        handles = [Line2D([], [], color=self._colour(each), marker=self._marker(each), ms=4) for each in readers]
        figure.legend(handles, readers, loc=place, ncols=columns, frameon=False)
