"""The tables of one subject and bank."""

from collections.abc import Iterator

from workspacebench.reporting.comparing import Comparison
from workspacebench.reporting.overall import Overall
from workspacebench.reporting.plain import ABSENT, Table, number, span
from workspacebench.reporting.report import Report
from workspacebench.reporting.rows import Rate, Row


def tables_of(report: Report, subject: str, bank: str) -> Iterator[Table]:
    rows = [row for row in report.results if (row.subject, row.bank) == (subject, bank)]
    overall = [each for each in report.overall if (each.subject, each.bank) == (subject, bank)]
    yield _scores(rows)
    yield from _controls(rows)
    if len(overall[0].families) > 1:
        yield _overall(overall)
    yield from (_comparison(each) for each in report.comparisons if (each.subject, each.bank) == (subject, bank))
    if agreement := [each for each in report.agreement if each.subject == subject]:
        header = ("family", "reader", "judges", "items", "agreement", "95% CI", "kappa")
        lines = [
            (
                it.family,
                it.reader,
                " and ".join(it.judges),
                str(it.n),
                number(it.agreement),
                span(it.ci),
                number(it.kappa),
            )
            for it in agreement
        ]
        yield Table("Two judges on the same readouts", header, lines)


def _scores(rows: list[Row]) -> Table:
    header = ("family", "reader", "score", "95% CI", "null", "net", "n", "gated out", "undecided", "judge")
    lines = [
        (
            row.family,
            row.reader,
            number(row.score) + (f" (up to {number(row.upper_bound)})" if row.undecided and row.ci else ""),
            span(row.ci),
            number(row.null),
            number(row.net),
            str(row.n),
            str(row.gated_out) if row.gate or row.gated_out else "no gate",
            str(row.undecided),
            row.judge,
        )
        for row in rows
    ]
    remarks = list(dict.fromkeys(remark for row in rows for remark in _remarks(row)))
    if partial := [f"{row.family} ({row.n + row.gated_out} of {row.bank_items})" for row in rows if row.is_partial]:
        remarks.append(f"Run on part of the bank: {', '.join(dict.fromkeys(partial))}.")
    return Table("Scores", header, lines, remarks)


def _remarks(row: Row) -> Iterator[str]:
    if row.requested_layers:
        yield f"{row.reader} on {row.family} was read at layers {row.requested_layers}, by request."
    if not row.comparable:
        yield "Scores under the lexical judge are not comparable with a model's."
    if row.lower_is_better:
        yield f"For {row.family}, lower is better."
    if row.unserved_layers:
        yield f"{row.reader} is read without the layers that it does not serve, such as {row.unserved_layers[0]}."


def _controls(rows: list[Row]) -> Iterator[Table]:
    floors = sorted({name for row in rows for name in row.floors})
    beyond = any(row.beyond_text for row in rows)
    header = ("family", "reader", *floors, *["beyond text"] * beyond, "one layer", "coverage", "words a cell")
    lines = [
        (
            row.family,
            row.reader,
            *(number(row.floors[name].score) if name in row.floors else ABSENT for name in floors),
            *[_rate(row.beyond_text)] * beyond,
            f"{_rate(row.one_layer)} at {row.one_layer.layer}" if row.one_layer else ABSENT,
            number(row.coverage),
            number(row.readout_words, ".1f"),
        )
        for row in rows
        if row.n
    ]
    remarks = ["One layer: each item is scored at a layer that was chosen on other items."]
    remarks += ["Beyond text: the score on the items that every text baseline here fails."] * beyond
    if lines:
        yield Table("Controls", header, lines, remarks)


def _rate(rate: Rate | None) -> str:
    return ABSENT if rate is None else f"{number(rate.score)} of {rate.n}"


def _overall(overall: list[Overall]) -> Table:
    groups = list(overall[0].groups) if len(overall[0].groups) > 1 else []
    header = ("reader", "score", "95% CI", "null", "net", "net's 95% CI", *groups)
    lines = [
        (
            each.reader,
            *(number(each.score), span(each.ci), number(each.null), number(each.net), span(each.net_ci)),
            *(f"{number(it.score)} ({span(it.ci)})" if (it := each.groups[name]).ci else ABSENT for name in groups),
        )
        for each in overall
        if any(group.ci for group in each.groups.values())
    ]
    families, judges = overall[0].families, ", ".join(overall[0].judges)
    remarks = [f"The mean of {len(families)} families: {', '.join(families)}. Judged by: {judges}."]
    remarks += [
        f"{it.reader} has {it.undecided} undecided items, counted as not passed." for it in overall if it.undecided
    ]
    return Table("Overall", header, lines, remarks)


def _comparison(comparison: Comparison) -> Table:
    means = [*comparison.groups[: None if len(comparison.groups) > 1 else 0], *filter(None, [comparison.overall])]
    lines = [
        (
            name,
            number(each.difference, "+.3f"),
            f"{each.ci[0]:+.3f} to {each.ci[1]:+.3f}",
            str(each.n),
            str(each.undecided),
        )
        for name, each in (
            *((each.of, each) for each in comparison.families),
            *((f"{each.of} (mean of {len(each.families)})", each) for each in means),
        )
    ]
    title = f"{comparison.readers[0]} less {comparison.readers[1]}, on the same items"
    return Table(title, ("family", "difference", "95% CI", "n", "undecided"), lines)
