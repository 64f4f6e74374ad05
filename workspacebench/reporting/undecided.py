"""This module says how many items are undecided, why, and how to settle them."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from workspacebench._util.errors import BenchError
from workspacebench.core.facts import OWN
from workspacebench.reporting.rows import Scoring
from workspacebench.scorers.judging.offline import WAITING
from workspacebench.scorers.metrics import MOST_UNDECIDED

_CAUSES_SHOWN = 3


def undecided_notes(scorings: Sequence[Scoring]) -> Iterator[str]:
    for scoring in scorings:
        if (row := scoring.row).undecided:
            causes = Counter(row.undecided_because).most_common(_CAUSES_SHOWN)
            why = "; ".join(f"{count} because {cause.rstrip('.')}" for cause, count in causes)
            counted = f"{row.reader} on {row.family} has {row.undecided} of {row.n} items undecided: {why}."
            yield f"{counted} {_way_out(scoring)}".strip()


def _way_out(scoring: Scoring) -> str:
    if any(WAITING in cause for cause in scoring.row.undecided_because):
        return "To settle them, rerun the command with --replies FILE."
    if not any(result.judge_failed for result in scoring.results):
        return ""
    command = ["inspect", "score", scoring.row.log, "--scorer", "workspacebench/rubric", "--action", "overwrite"]
    command += ["--overwrite", *["-S", "family=path/to/file.py@NAME"] * (scoring.family.group == OWN)]
    return (
        f"A judge that refuses again needs another, by --model-role grader=MODEL. To ask again: {shlex.join(command)}"
    )


def require_decided(scorings: Sequence[Scoring]) -> None:
    """A script must not take a sweep for finished when its judge gave no verdict on much of it."""
    failed = [
        f"{each.row.reader} on {each.row.family}"
        for each in scorings
        if sum(result.judge_failed for result in each.results) > MOST_UNDECIDED * each.row.n
    ]
    if failed:
        raise BenchError(
            f"The judge left over {MOST_UNDECIDED:.0%} of the items undecided for {', '.join(failed)}, so settle them "
            "as the notes above say."
        )
