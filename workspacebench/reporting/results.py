"""This module holds the report, for Python."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pandas

from workspacebench._util.markup import html_paragraph, html_table
from workspacebench._util.notices import say
from workspacebench.readers.plugins import name_of
from workspacebench.reporting.comparing import compare
from workspacebench.reporting.explaining import selected
from workspacebench.reporting.features import feature_tables
from workspacebench.reporting.report import Report, build_report
from workspacebench.reporting.sheets import flattened, result_rows
from workspacebench.reporting.tables import tables_of


class Results:
    """This holds the scores in some logs.

    `evaluate` and `load_results` return one, and docs/scores.md defines the columns.
    """

    def __init__(self, logs: Sequence[Path], pending_requests: int = 0) -> None:
        self.logs = [path.resolve() for path in logs]
        self.pending_requests = pending_requests

    @cached_property
    def _report(self) -> Report:
        return build_report(self.logs)

    @property
    def notes(self) -> list[str]:
        """These say which logs were left out or superseded, and why."""
        return self._report.notes

    def to_pandas(self) -> pandas.DataFrame:
        """Return one row for each reader and family, as `report --csv` writes them."""
        return pandas.DataFrame(result_rows(self._report))

    def items(self, *, passes: str | None = None, fails: str | None = None) -> pandas.DataFrame:
        """Return one row for each reader and item: its prompt, outcome, cause of failure, nearest miss and readouts.

        Given readers' labels, it keeps their rows on the items that one `passes` and the other `fails`.
        """
        labels = (each if each is None or isinstance(each, str) else name_of(each) for each in (passes, fails))
        return pandas.DataFrame([each.as_row() for each in selected(self._report.scorings, *labels)])

    def compare(self, first: str, second: str) -> pandas.DataFrame:
        """Return the first reader less the second on the same items, for each family, each group, and overall."""
        notes: list[str] = []
        labels = (
            first if isinstance(first, str) else name_of(first),
            second if isinstance(second, str) else name_of(second),
        )
        rows = [
            {"subject": each.subject, "bank": each.bank} | dict(flattened(difference.model_dump()))
            for each in compare(self._report.scorings, labels, notes)
            for difference in (*each.families, *each.groups, *filter(None, [each.overall]))
        ]
        for note in notes:
            say(note)
        return pandas.DataFrame(rows)

    def __repr__(self) -> str:
        shown = self.to_pandas().reindex(columns=["family", "reader", "net", "score", "null", "n"])
        return str(shown.to_string(index=False))

    def _repr_html_(self) -> str:
        report, parts = self._report, []
        titled = [
            table._replace(title=f"{table.title}: {subject}, bank {bank}")
            for subject, bank in report.places
            for table in tables_of(report, subject, bank)
        ]
        for table in (*titled, *feature_tables(report.features)):
            parts += [html_table(table.title, table.header, table.rows), *map(html_paragraph, table.remarks)]
        return "".join([*parts, *map(html_paragraph, report.notes)])


def load_results(log_dir: str | Path) -> Results:
    """Open a folder of logs, or one log. It needs neither the subject nor the code of any reader or family."""
    results = Results([Path(log_dir).expanduser()])
    _ = results.notes  # A folder without logs is refused now, and not at the first question.
    return results
