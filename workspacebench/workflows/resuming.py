"""This module makes a folder of logs ready for eval-set to go on in."""

from collections.abc import Sequence
from pathlib import Path

from inspect_ai.log import ProvenanceData, invalidate_samples, read_eval_log, write_eval_log

from workspacebench._util.notices import say
from workspacebench._util.storage import atomically
from workspacebench.core.logs import RUN_KEY, Run
from workspacebench.reporting.runs import LoggedRun, headers


def reopen(log_dir: Path, planned: Sequence[Run]) -> None:
    """Eval-set fails on a log that is cut off, and takes one for finished even if a judge failed in it."""
    wanted = [run.model_dump(mode="json") for run in planned]
    for path, header in headers(log_dir):
        if isinstance(header, Exception):
            say(f"{path.name} cannot be read, so it is now {path.name}.damaged, and its run is done again.")
            path.rename(f"{path}.damaged")
        elif (header.eval.metadata or {}).get(RUN_KEY) in wanted:
            _invalidate(path, unfinished_items(LoggedRun.of(path, header)))


def unfinished_items(logged: LoggedRun) -> set[str]:
    return {result.item for scoring in logged.scorings()[:1] for result in scoring if result.unfinished}


def _invalidate(path: Path, items: set[str]) -> None:
    if not items:
        return
    log = read_eval_log(path)
    samples = [each.uuid for each in log.samples or () if each.uuid and str(each.id) in items and not each.invalidation]
    if samples:
        log = invalidate_samples(log, samples, ProvenanceData(author="workspacebench", reason="A judge call failed."))
        with atomically(path) as temporary:
            write_eval_log(log, temporary, format="eval" if path.suffix == ".eval" else "json")
