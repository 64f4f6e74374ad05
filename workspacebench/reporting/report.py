"""Scores of a folder of logs, by family and overall."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from workspacebench.reporting.runs import LoggedRun, find_runs, newest
from workspacebench.reporting.statistics import Estimate, mean_of
from workspacebench.scorers.metrics import Figures, Interval, figures
from workspacebench.tasks.families import FAMILIES


class Row(Figures):
    family: str
    reader: str
    subject: str
    bank: str
    bank_sha256: str
    bank_items: int
    judge: str
    summarizer: str | None
    comparable: bool
    """False under the lexical judge."""
    lower_is_better: bool
    gate: bool
    single_token: bool
    dtype: str | None
    seed: int
    requested_layers: list[int] | None
    unserved_layers: list[int]
    log: str

    @property
    def is_partial(self) -> bool:
        return self.n + self.gated_out < self.bank_items


class Overall(BaseModel):
    reader: str
    subject: str
    bank: str
    families: list[str]
    score: float | None
    ci: Interval | None
    null: float | None


class Report(BaseModel):
    results: list[Row]
    overall: list[Overall]
    notes: list[str]


def build_report(folder: Path) -> Report:
    notes: list[str] = []
    found = [row for logged in find_runs(folder, notes) for row in _rows(logged, notes)]
    # A trial on a few items does not supersede a whole run.
    found.sort(key=lambda row: not row.is_partial)
    rows = newest(found, lambda row: (row.reader, *_conditions(row)), lambda row: row.log, notes)
    order = list(FAMILIES)
    rows.sort(key=lambda row: (row.subject, row.bank, order.index(row.family), row.reader))
    return Report(results=rows, overall=list(_overall(rows, notes)), notes=notes)


def _conditions(row: Row) -> tuple[object, ...]:
    where = (row.family, row.subject, row.dtype, row.bank, row.seed, str(row.requested_layers))
    return (*where, row.judge, row.gate, row.single_token)


def _rows(logged: LoggedRun, notes: list[str]) -> Iterator[Row]:
    run, scorings = logged.run, logged.results()
    if not scorings:
        notes.append(f"{Path(logged.log).name} has no scores. Run: inspect score LOG --scorer workspacebench/rubric")
    for results in scorings:
        yield Row(
            **dict(figures(FAMILIES[run.family], results)),
            **run.model_dump(
                include={
                    "family",
                    "subject",
                    "bank",
                    "bank_sha256",
                    "single_token",
                    "dtype",
                    "seed",
                    "requested_layers",
                    "unserved_layers",
                }
            ),
            reader=run.label,
            gate=run.gate or run.pregated,
            summarizer=next((result.summarizer for result in results if result.summarizer), None),
            comparable=not results[0].judge.startswith("lexical"),
            lower_is_better=FAMILIES[run.family].lower_is_better,
            bank_items=logged.bank_items,
            judge=results[0].judge,
            log=logged.log,
        )


def _overall(rows: list[Row], notes: list[str]) -> Iterator[Overall]:
    """Every reader of a subject and bank is averaged over the same families, run under the same conditions."""
    for subject, bank in dict.fromkeys((row.subject, row.bank) for row in rows):
        group = [row for row in rows if (row.subject, row.bank) == (subject, bank)]
        readers = sorted({row.reader for row in group})
        shared = []
        for family in dict.fromkeys(row.family for row in group if FAMILIES[row.family].in_overall):
            runs = [row for row in group if row.family == family and row.score is not None]
            alike = {(*_conditions(row), row.bank_sha256, row.n + row.gated_out) for row in runs}
            if len(runs) == len(readers) and len(alike) == 1:
                shared.append(family)
            else:
                notes.append(
                    f"{family} is not in the overall score: not every reader has one score under the same conditions."
                )
        for reader in readers:
            own = [row for row in group if row.reader == reader and row.family in shared and row.score is not None]
            score = mean_of([Estimate(row.score or 0.0, *row.ci) for row in own if row.ci]) if own else None
            nulls = [row.null for row in own if row.null is not None]
            yield Overall(
                reader=reader,
                subject=subject,
                bank=bank,
                families=shared,
                score=score.value if score else None,
                ci=(score.low, score.high) if score else None,
                null=sum(nulls) / len(nulls) if own and len(nulls) == len(own) else None,
            )
