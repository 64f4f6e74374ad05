"""This module writes the report's tables for a paper. They need the packages booktabs and graphicx."""

from pathlib import Path

from workspacebench._util.markup import visible
from workspacebench._util.storage import write_text
from workspacebench.reporting.features import feature_tables
from workspacebench.reporting.overall import by_rank
from workspacebench.reporting.plain import ABSENT, WARNED, Table, number, span
from workspacebench.reporting.report import Report
from workspacebench.reporting.rows import Row
from workspacebench.reporting.tables import beside_the_score, conditions, tables_of

_ESCAPES = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}"}
    | {"\N{EN DASH}": "--"}
)


def write_latex(report: Report, path: Path) -> list[Path]:
    parts = [r"% These tables need \usepackage{booktabs,graphicx}."]
    for subject, bank in report.places:
        tables = (_net_scores(report, subject, bank), *tables_of(report, subject, bank))
        parts += (_latex(table, conditions(report.rows_of(subject, bank))) for table in tables)
    parts += map(_latex, feature_tables(report.features))
    write_text(path, "\n\n".join(parts) + "\n")
    return [path]


def _net_scores(report: Report, subject: str, bank: str) -> Table:
    rows = report.rows_of(subject, bank)
    readers = by_rank(each for each in report.overall if (each.subject, each.bank) == (subject, bank))

    def cell(row: Row | None) -> str:
        if row is None or row.score is None:
            return ABSENT
        found = f"{number(row.net)} ({span(row.net_ci)})" if row.net_ci else f"{number(row.score)}, no null"
        if row.lower_is_better:
            found = f"{number(row.score)}, {beside_the_score(row)}"
        return found + WARNED * bool(row.warnings)

    lines = [
        (family, *(cell(reader.row_for(family, rows)) for reader in readers))
        for family in dict.fromkeys(row.family for row in rows)
    ]
    if len(readers[0].net_families) > 1:
        means = (f"{number(each.net)} ({span(each.net_ci)})" if each.net_ci else ABSENT for each in readers)
        lines.append((f"mean of {len(readers[0].net_families)}", *means))
    remarks = ["A cell holds the score less its null, with its 95% interval."]
    lower = dict.fromkeys(row.family for row in rows if row.lower_is_better)
    remarks += [f"For {family}, it holds the score, and lower is better." for family in lower]
    remarks += ["A result marked (!) has a warning."] * any(row.warnings for row in rows)
    return Table("Net scores", ("family", *(each.reader for each in readers)), lines, remarks)


def _latex(table: Table, caption: str = "") -> str:
    def escaped(text: str) -> str:
        return visible(text).translate(_ESCAPES)

    header, *rows = (" & ".join(map(escaped, line)) + r" \\" for line in (table.header, *table.rows))
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            f"\\caption{{{escaped(' '.join([f'{table.title}.', *table.remarks, caption]).strip())}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            f"\\begin{{tabular}}{{{'l' * len(table.header)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
    )
