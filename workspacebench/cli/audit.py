"""`workspacebench audit` and `verify`."""

import re
from pathlib import Path
from typing import Any

import click
from rich.progress import BarColumn, Progress, TimeElapsedColumn

from workspacebench._util.errors import BenchError
from workspacebench._util.markup import visible
from workspacebench._util.storage import holding
from workspacebench.auditing.auditing import Audit
from workspacebench.auditing.events import EventLog
from workspacebench.auditing.files import SUFFIXES
from workspacebench.auditing.lexicon import Lexicon
from workspacebench.auditing.page import write_audit_page
from workspacebench.auditing.thoughts import ThoughtSource
from workspacebench._util.notices import console
from workspacebench.readers.catalog import require_activation_reader
from workspacebench.scorers.judging.roles import given_models
from workspacebench.subject.spec import SubjectSpec

_TRANSCRIPTS_PER_LINE = 50


def run_audit(
    files: tuple[Path, ...],
    out: Path,
    baseline: tuple[Path, ...],
    false_alarm_rate: float,
    lexicon_file: Path | None,
    **thinking: Any,
) -> None:
    if not 0 < false_alarm_rate < 1:
        raise BenchError("--false-alarm-rate is a share between 0 and 1, such as 0.05.")
    paths, baseline_paths, lexicon = _expanded(files, out), _expanded(baseline, out), Lexicon(lexicon_file)
    terminal = console(stderr=True)
    columns = (BarColumn(), "{task.completed:,.0f} transcripts read", TimeElapsedColumn())
    with holding(out), Progress(*columns, console=terminal, transient=True) as progress:
        bar = progress.add_task("", total=None)

        def show() -> None:
            progress.advance(bar)
            if not terminal.is_terminal and (done := progress.tasks[0].completed) % _TRANSCRIPTS_PER_LINE == 0:
                terminal.print(f"{done:,.0f} transcripts are read.")

        thought_source = _thought_source(lexicon, out, **thinking)
        audit = Audit(thought_source, lexicon, out, lambda text: terminal.print(visible(text), soft_wrap=True), show)
        try:
            audit.learn_baseline(baseline_paths, false_alarm_rate)
            audit.run(paths)
        finally:
            page = write_audit_page(out, audit.notes) if audit.log.count else None
    if page is None or not audit.readable:
        raise BenchError("No transcript could be audited. docs/audit.md describes the formats.")
    click.echo(f"New turns: {audit.new_turns:,}. Alerts: {audit.alerts:,}. Not audited: {audit.left_out:,}. See {page}")
    click.echo(f"The log's last hash, to keep somewhere else: {audit.log.head}")


def run_verify(folder: Path, kept: str | None) -> None:
    log = EventLog(folder.parent if folder.is_file() else folder)
    if kept is not None and not re.fullmatch("[0-9a-f]{64}", kept := kept.strip().lower()):
        raise BenchError("--hash takes all 64 hexadecimal digits of a hash that an audit printed.")
    has_kept = sum(event["hash"] == kept for event in log.verified())
    if not log.count:
        raise BenchError(f"{log.path} holds no events. Give the folder that an audit's --out named.")
    if kept is not None and not has_kept:
        raise BenchError(
            f"{log.path} fails verification: no event has the hash {kept}. If that is this log's, it was rewritten."
        )
    click.echo(f"All {log.count:,} events are intact. The last hash is {log.head}")


def _expanded(paths: tuple[Path, ...], out: Path) -> list[Path]:
    found: list[Path] = []
    for path in paths:
        inside = (each for each in sorted(path.rglob("*")) if not each.resolve().is_relative_to(out.resolve()))
        files = [each for each in inside if each.suffix.lower() in SUFFIXES] if path.is_dir() else [path]
        if not files:
            raise BenchError(f"The folder {path} holds no file that ends in {', '.join(SUFFIXES)}.")
        found += files
    return found


def _thought_source(
    lexicon: Lexicon,
    out: Path,
    reader: str | None,
    subject: str,
    layers: list[int] | None,
    probe: str | None,
    max_calls: int,
    model_args: dict[str, Any],
) -> ThoughtSource:
    if (reader is None) == (probe is None):
        raise BenchError("Give --reader, to read a subject's activations, or else --probe, to ask a model.")
    if reader is None:
        from workspacebench.auditing.reflecting import Reflector

        models = given_models({"probe": {"model": probe, "model_args": model_args}}, ["probe"])
        return Reflector(models["probe"], lexicon, out, max_calls)
    require_activation_reader(reader)
    spec = SubjectSpec.take_from(subject, model_args)

    from workspacebench.auditing.replaying import Replayer
    from workspacebench.subject.subject import open_subject

    return Replayer(open_subject(spec), reader, model_args, layers, lexicon)
