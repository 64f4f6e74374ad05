"""This module sets each item's prompt and readouts beside its outcome."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from workspacebench._util.errors import BenchError, unknown
from workspacebench._util.markup import visible
from workspacebench.core.cases import Case
from workspacebench.core.readouts import Cell, pieces
from workspacebench.core.sites import SCORED
from workspacebench.reporting.causes import Cause, Miss, cause_of, nearest_miss
from workspacebench.reporting.plain import Table
from workspacebench.reporting.rows import Scoring
from workspacebench.reporting.sheets import item_row
from workspacebench.scorers.results import Result


@dataclass(frozen=True)
class Explained:
    scoring: Scoring
    result: Result
    case: Case
    cells: list[Cell]
    """These are the cells that decide the item."""

    @property
    def target(self) -> str:
        return "; ".join(forms[0] for forms in self.case.item.targets.values())

    @cached_property
    def cause(self) -> Cause | None:
        is_matched = self.scoring.row.judge == "matcher" or bool(self.result.ranks or self.result.overlaps)
        return cause_of(self.case.item, self.result, self.cells, is_matched=is_matched)

    @cached_property
    def miss(self) -> Miss | None:
        return nearest_miss(self.case.item, self.cells) if self.result.outcome == "fail" else None

    def as_row(self) -> dict[str, Any]:
        layer, position, text = self.miss or (None, None, None)
        return item_row(self.scoring, self.result) | {
            "split": self.case.split,
            "prompt": self.case.item.text,
            "target": self.target,
            "cause": self.cause,
            "nearest_miss": text,
            "miss_layer": layer,
            "miss_position": position,
            "readouts": "\n".join(map(_as_line, self.cells)),
        }


def _as_line(cell: Cell) -> str:
    return f"layer {cell.layer}, position {cell.position}: {' | '.join(map(visible, pieces(cell.readout)))}"


def explained(scoring: Scoring) -> Iterator[Explained]:
    """Yield the items one at a time, since a log's readouts can be large."""
    for case, reading in scoring.logged.readings():
        if (result := scoring.by_item.get(case.item.id)) is not None:
            regions = case.item.positions
            unscored = {at for each in regions.values() for at in each} - set(regions.get(SCORED, ()))
            yield Explained(scoring, result, case, [cell for cell in reading.cells if cell.position not in unscored])


def selected(scorings: Sequence[Scoring], passes: str | None, fails: str | None) -> Iterator[Explained]:
    """Yield the named readers' items, on which one passes and the other fails. With neither, yield every item."""
    wanted = {label: outcome for label, outcome in ((passes, "pass"), (fails, "fail")) if label is not None}
    labels = sorted({each.row.reader for each in scorings})
    for label in wanted.keys() - set(labels):
        raise unknown("reader's label", label, labels)
    if passes is not None and passes == fails:
        raise BenchError(f"{passes} cannot both pass and fail an item. Name two readers.")
    for scoring in scorings:
        if wanted and scoring.row.reader not in wanted:
            continue
        alike = [each for each in scorings if each.row.reader in wanted and not each.differences(scoring)]
        items = set(scoring.by_item)
        for label, outcome in wanted.items():
            results = (result for each in alike if each.row.reader == label for result in each.results)
            items &= {result.item for result in results if result.outcome == outcome}
        yield from (each for each in (explained(scoring) if items else ()) if each.result.item in items)


def causes_table(failures: Iterable[tuple[Scoring, Cause]]) -> Table:
    counts: dict[Scoring, Counter[Cause]] = {}
    for scoring, cause in failures:
        counts.setdefault(scoring, Counter())[cause] += 1
    causes = [cause for cause in get_args(Cause) if any(cause in each for each in counts.values())]
    lines = [
        (it.row.family, it.row.reader, it.row.bank, str(found.total()), *(str(found[cause]) for cause in causes))
        for it, found in counts.items()
    ]
    return Table("Failures by cause", ("family", "reader", "bank", "failed", *causes), lines)
