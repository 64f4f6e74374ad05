"""Making a folder of logs ready for eval-set to go on in."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from inspect_ai.log import ProvenanceData, invalidate_samples, read_eval_log, write_eval_log

from workspacebench.errors import BenchError
from workspacebench.logs import RUN_KEY, Run
from workspacebench.notices import say
from workspacebench.reporting.runs import LoggedRun, headers
from workspacebench.storage import atomically


@contextmanager
def holding(log_dir: Path) -> Iterator[None]:
    """Two sweeps in one folder would each spend the whole cap. The lock dies with its process."""
    lock = FileLock(log_dir / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise BenchError(f"Another sweep is running in {log_dir}. Wait for it, or use another --log-dir.") from error
    except OSError as error:
        raise BenchError(f"Cannot write in {log_dir}: {error.strerror}. Choose another --log-dir.") from error
    try:
        yield
    finally:
        lock.release()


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
