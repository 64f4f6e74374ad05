"""This module writes readouts from logs, in the authors' JSONL contract."""

import json
from pathlib import Path

from workspacebench._util.errors import BenchError
from workspacebench._util.storage import atomically, write_text
from workspacebench.datasets.readout_files import ExportedRun, run_file_path
from workspacebench.reporting.runs import LoggedRun, family_runs, finished_logs, newest

# The authors' loader splits lines at these too.
_ESCAPED_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def export(folder: Path, out: Path, notes: list[str]) -> list[Path]:
    runs = family_runs(finished_logs([folder], notes), notes)
    origins: dict[str, tuple[str, str]] = {}
    for run in (logged.run for logged in runs):
        if origins.setdefault(run.label, (run.subject, run.split_bank)) != (run.subject, run.split_bank):
            raise BenchError(
                f"The label {run.label!r} names runs on different subjects, banks or splits, which would share a "
                "folder. Export one log at a time, or give each run its own -M label=."
            )
    latest = newest(runs, lambda logged: (logged.run.label, logged.run.family), lambda logged: logged.log, notes)
    return [_export_run(logged, out / logged.run.label / f"{logged.run.family}.jsonl") for logged in latest]


def _export_run(logged: LoggedRun, path: Path) -> Path:
    exported = ExportedRun(run=logged.run, cases=[])
    with atomically(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as file:
        for case, reading in logged.readings():
            exported.cases.append(case)
            if reading.missing:
                exported.missing[case.item.id] = reading.missing
            for cell in reading.cells:
                line = json.dumps({"id": case.item.id} | cell.to_row(), ensure_ascii=False)
                file.write(line.translate(_ESCAPED_BREAKS) + "\n")
    write_text(run_file_path(path), exported.model_dump_json())
    return path
