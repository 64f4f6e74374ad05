"""This module writes the report as one page, and its figures as files for a paper."""

import base64
import io
import re
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.colors import to_hex

from workspacebench._util.storage import atomically, write_text
from workspacebench.reporting.features import feature_tables
from workspacebench.reporting.html import write_html
from workspacebench.reporting.page_items import page_data, summary
from workspacebench.reporting.plain import WARNED, number
from workspacebench.reporting.plots import SHADES, STYLE, Plot, Plotter, headline
from workspacebench.reporting.report import Report
from workspacebench.reporting.rows import Row
from workspacebench.reporting.tables import conditions, tables_of

_SAVED_AS = ("pdf", "png")
_DOTS_PER_INCH = 200


def write_page(report: Report, path: Path) -> list[Path]:
    folder = path.with_name(f"{path.stem}-figures")
    index_of = {id(row): index for index, row in enumerate(report.results)}
    sections = []
    for count, (subject, bank) in enumerate(report.places, start=1):
        rows = report.rows_of(subject, bank)
        plotter = Plotter(rows, [each for each in report.overall if (each.subject, each.bank) == (subject, bank)])
        prefix = "" if len(report.places) == 1 else f"{count}-{re.sub(r'[^A-Za-z0-9.]+', '-', Path(subject).name)}-"
        with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
            captioned = (plot._replace(caption=f"{plot.caption} {conditions(rows)}") for plot in plotter.plots())
            plots = {plot.name: _saved(plot, folder / f"{prefix}{plot.name}") for plot in captioned}
        grid = {
            plotter.titles[family]: [_cell(plotter.row(family, reader), index_of) for reader in plotter.readers]
            for family in plotter.families
        }
        scores, *others = tables_of(report, subject, bank)
        sections.append(
            {
                "subject": subject,
                "bank": bank,
                "gate": any(row.gate for row in rows),
                "plots": plots,
                "readers": plotter.readers,
                "grid": grid,
                "scores": scores,
                "indices": [index_of[id(row)] for row in rows],
                "tables": others[::-1],
            }
        )
    write_html(
        path,
        "report",
        title="WorkspaceBench report",
        sections=sections,
        features=list(feature_tables(report.features)),
        notes=report.notes,
        data=page_data(report),
    )
    return [path, folder] if sections else [path]


def _saved(plot: Plot, stem: Path) -> dict[str, str | None]:
    files = [Path(f"{stem}.{suffix}") for suffix in _SAVED_AS]
    caption = Path(f"{stem}.txt")
    if plot.figure is None:
        # One from an earlier report would pass for this one's.
        for file in (*files, caption):
            file.unlink(missing_ok=True)
        return {"source": None, "caption": plot.caption, "needs": plot.needs}
    for file in files:
        # In memory first: matplotlib's PDF writer breaks down on a full disk.
        plot.figure.savefig(drawn := io.BytesIO(), format=file.suffix[1:], dpi=_DOTS_PER_INCH)
        with atomically(file) as temporary:
            temporary.write_bytes(drawn.getvalue())
    write_text(caption, f"{plot.caption}\n")
    plot.figure.savefig(drawn := io.BytesIO(), format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
    return {"source": source, "caption": plot.caption}


def _cell(row: Row | None, index_of: dict[int, int]) -> dict[str, Any] | None:
    if row is None:
        return None
    value, remark = headline(row)
    shade = max(0.0, value or 0.0)
    detail = remark if row.lower_is_better else f"score {number(row.score)}, {remark or f'null {number(row.null)}'}"
    return {
        "index": index_of[id(row)],
        "score": number(value) + WARNED * bool(row.warnings),
        "detail": detail if row.n else "all gated out",
        "hint": summary(row),
        "background": to_hex(matplotlib.colormaps[SHADES](shade)),
        "is_dark": shade > 0.55,
    }
