"""This module holds the runs in a folder of logs."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar
from zipfile import BadZipFile

from inspect_ai.log import (
    EvalLog,
    EvalSample,
    EvalSampleSummary,
    list_eval_logs,
    read_eval_log,
    read_eval_log_sample_summaries,
    read_eval_log_samples,
)

from workspacebench._util.errors import BenchError
from workspacebench.core.cases import Case
from workspacebench.core.facts import OWN, FamilyFacts
from workspacebench.core.logs import (
    RUN_KEY,
    Reading,
    Run,
    require_known_format,
    stored_case,
    stored_facts,
    stored_reading,
)
from workspacebench.core.measurements import FEATURES_KEY
from workspacebench.families.catalog import FAMILIES
from workspacebench.scorers.results import Result

Entry = TypeVar("Entry")
_LISTS = ("layers", "extras", "ranks", "overlaps")
_BULK = {"events", "attachments", "store", "messages", "output"}


@dataclass(frozen=True)
class LoggedRun:
    log: Path
    run: Run
    family: FamilyFacts | None
    """This is None for a family that neither this release nor the log describes."""

    @classmethod
    def of(cls, log: Path, header: EvalLog) -> "LoggedRun":
        stored = (header.eval.metadata or {})[RUN_KEY]
        require_known_format(stored["format"], log)
        logged = stored_facts(header.eval.metadata or {})
        # Our own declaration is newer than the log's, and so knows of later versions.
        family = logged if logged and logged.group == OWN else FAMILIES.get(stored["family"], logged)
        return cls(log, Run(**stored), family)

    @cached_property
    def samples(self) -> list[EvalSampleSummary] | list[EvalSample]:
        """The samples come from the summaries, unless Inspect has put a note there in place of a long list of
        layers.
        """
        summaries = read_eval_log_sample_summaries(self.log)
        scores = (score for sample in summaries for score in (sample.scores or {}).values())
        if any(isinstance((score.metadata or {}).get(name), str) for score in scores for name in _LISTS):
            return list(read_eval_log_samples(self.log, all_samples_required=False, exclude_fields=_BULK))
        return summaries

    def readings(self) -> Iterator[tuple[Case, Reading]]:
        unread = _BULK - {"store"}
        for sample in read_eval_log_samples(self.log, all_samples_required=False, exclude_fields=unread):
            if sample.epoch == 1 and not sample.error:
                yield stored_case(sample.store), stored_reading(sample.store)

    def scorings(self) -> list[list[Result]]:
        """Return one list for each time that the log was scored.

        Further epochs repeat the first, and are not more items.
        """
        by_scorer: dict[str, list[Result]] = {}
        for sample in self.samples:
            for name, score in (sample.scores or {}).items():
                if sample.epoch == 1 and name.rpartition("/")[2].startswith("rubric"):
                    by_scorer.setdefault(name, []).append(Result.model_validate(score.metadata))
        return list(by_scorer.values())


def local_path(location: str) -> Path:
    return Path(location.removeprefix("file://"))


def _logs_at(place: Path) -> list[Path]:
    return [place] if place.is_file() else sorted(local_path(each.name) for each in list_eval_logs(str(place)))


def headers(*places: Path) -> Iterator[tuple[Path, EvalLog | Exception]]:
    """Yield each log with its header, or with the reason why it cannot be read."""
    for path in sorted({path.resolve(): path for place in reversed(places) for path in _logs_at(place)}.values()):
        try:
            yield path, read_eval_log(path, header_only=True)
        except (ValueError, KeyError, OSError, EOFError, BadZipFile) as error:
            yield path, error


def finished_logs(places: Sequence[Path], notes: list[str]) -> list[tuple[Path, EvalLog]]:
    """Return the logs with their headers, oldest first. A log that is named by itself counts as the newest."""
    for folder in (place for place in places if not place.exists()):
        raise BenchError(f"{folder} does not exist. Give the folder that --log-dir named; Inspect's default is ./logs.")
    finished: list[tuple[Path, EvalLog]] = []
    unfinished: list[tuple[Path, EvalLog]] = []
    for path, header in headers(*places):
        if isinstance(header, Exception):
            notes.append(f"{path.name} is left out: it cannot be read ({str(header)[:100]}).")
        elif not {RUN_KEY, FEATURES_KEY} & (header.eval.metadata or {}).keys():
            notes.append(f"{path.name} is left out: it is not the log of a family or a feature benchmark.")
        else:
            (finished if header.status == "success" else unfinished).append((path, header))
    resumed = {header.eval.task_id for _, header in finished}
    notes += [
        f"{path.name} is left out: its status is {header.status}. Running it again resumes it."
        for path, header in unfinished
        if header.eval.task_id not in resumed
    ]
    if not finished:
        raise BenchError(" ".join([f"{', '.join(map(str, places))} holds no finished workspacebench log.", *notes]))
    named = {place.resolve() for place in places}
    # Inspect's times are whole seconds.
    return sorted(
        finished, key=lambda pair: (pair[0].resolve() in named, pair[1].stats.completed_at, pair[0].stat().st_mtime_ns)
    )


def family_runs(logs: list[tuple[Path, EvalLog]], notes: list[str]) -> list[LoggedRun]:
    runs = [LoggedRun.of(path, header) for path, header in logs if RUN_KEY in (header.eval.metadata or {})]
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
    entries: Iterable[Entry], key: Callable[[Entry], Hashable], log: Callable[[Entry], Path], notes: list[str]
) -> list[Entry]:
    """Return the last entry of each key. Runs are never merged, and those that are superseded are named."""
    kept: dict[Hashable, Entry] = {}
    listed = list(entries)
    for entry in listed:
        kept.pop(key(entry), None)
        kept[key(entry)] = entry
    notes += [
        f"{log(entry).name} is superseded by {log(kept[key(entry)]).name}. -M label= keeps runs apart."
        for entry in listed
        if kept[key(entry)] is not entry
    ]
    return list(kept.values())
