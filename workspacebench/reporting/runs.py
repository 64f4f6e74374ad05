"""The runs in a folder of logs."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from zipfile import BadZipFile

from inspect_ai.log import list_eval_logs, read_eval_log, read_eval_log_sample_summaries

from workspacebench.errors import BenchError
from workspacebench.logs import RUN_KEY, Run, require_known_format
from workspacebench.scorers.results import Result

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class LoggedRun:
    log: str
    run: Run
    bank_items: int

    def results(self) -> list[list[Result]]:
        """One list for each time that the log was scored."""
        by_scorer: dict[str, list[Result]] = {}
        for sample in read_eval_log_sample_summaries(self.log):
            for name, score in (sample.scores or {}).items():
                if name.rpartition("/")[2].startswith("rubric"):
                    by_scorer.setdefault(name, []).append(Result.model_validate(score.metadata))
        return list(by_scorer.values())


def find_runs(folder: Path, notes: list[str]) -> list[LoggedRun]:
    """Finished runs, oldest first. What is left out is named in `notes`."""
    if not folder.exists():
        raise BenchError(f"{folder} does not exist. Give the folder that --log-dir named; Inspect's default is ./logs.")
    dated = []
    for log in (
        [str(folder)] if folder.is_file() else [each.name for each in list_eval_logs(str(folder), descending=False)]
    ):
        try:
            header = read_eval_log(log, header_only=True)
        except (ValueError, KeyError, OSError, BadZipFile) as error:
            notes.append(f"{_name(log)} is left out: it cannot be read ({str(error)[:100]}).")
            continue
        if (stored := (header.eval.metadata or {}).get(RUN_KEY)) is None:
            notes.append(f"{_name(log)} is left out: it is not a workspacebench log.")
        elif header.status != "success":
            notes.append(f"{_name(log)} is left out: its status is {header.status}. `inspect eval-retry` resumes it.")
        else:
            require_known_format(stored["format"], log)
            dated.append((header.stats.completed_at, LoggedRun(log, Run(**stored), header.eval.dataset.samples or 0)))
    if not dated:
        raise BenchError(" ".join([f"{folder} holds no finished workspacebench log.", *notes]))
    runs = [run for _, run in sorted(dated, key=lambda pair: pair[0])]
    _separate_labels([logged.run for logged in runs], notes)
    return runs


def _separate_labels(runs: list[Run], notes: list[str]) -> None:
    """Readers that were set up differently never merge: the second under one label becomes `label-2`."""
    setups: dict[tuple[str, str], list[object]] = {}
    for run in runs:
        known = setups.setdefault((run.label, run.subject), [])
        if (setup := (run.reader, run.reader_options, run.shuffled)) not in known:
            known.append(setup)
            if len(known) > 1:
                notes.append(
                    f"{run.label}-{len(known)} is {run.reader} with {run.reader_options}. -M label= names a run."
                )
        if number := known.index(setup):
            run.label = f"{run.label}-{number + 1}"


def newest(
    entries: Iterable[Entry], key: Callable[[Entry], Hashable], log: Callable[[Entry], str], notes: list[str]
) -> list[Entry]:
    """The last entry of each key. Runs are never merged, and those that are superseded are named."""
    kept: dict[Hashable, Entry] = {}
    for entry in entries:
        if (older := kept.get(key(entry))) is not None:
            notes.append(f"{_name(log(older))} is superseded by {_name(log(entry))}. -M label= keeps runs apart.")
        kept[key(entry)] = entry
    return list(kept.values())


def _name(log: str) -> str:
    return Path(log).name
