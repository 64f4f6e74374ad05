"""`workspacebench demo`: a J-lens against the logit lens, with no key and no GPU."""

import shlex
import sys
from pathlib import Path

import inspect_ai

from workspacebench.cli.tables import console, print_report
from workspacebench.errors import BenchError
from workspacebench.fitting.harness import FitSettings
from workspacebench.fitting.jlens import fit_jlens
from workspacebench.readers.checkpoints import fitted_path
from workspacebench.reporting.report import build_report
from workspacebench.subject.spec import SubjectSpec
from workspacebench.subject.subject import open_subject

FAMILIES = ("multihop", "typo", "association")
READERS = ("logit", "jlens")


def run_demo(subject: str, out: Path) -> None:
    terminal = console()
    if (lens := fitted_path("jlens", subject)).is_file():
        terminal.print(f"Using the J-lens fitted earlier: {lens}")
    else:
        fit_jlens(open_subject(SubjectSpec(name=subject)), FitSettings(passages=2, tokens=32), None, terminal)

    for family in FAMILIES:
        terminal.print(f"Reading {family} with {' and '.join(READERS)}...")
        logs = inspect_ai.eval(
            f"workspacebench/{family}",
            model=[f"lens/{subject}:{reader}" for reader in READERS],
            task_args={"gate": False},
            log_dir=str(out),
            display="none",
        )
        for log in logs:
            if log.status != "success":
                raise BenchError(
                    f"The run stopped: {log.error.message if log.error else log.status}. See {log.location}"
                )

    print_report(build_report(out))
    inspect = Path(sys.executable).with_name("inspect")
    terminal.print(
        "\nThe score is the share of items whose hidden word is in the top 10 at some layer. The null is the same for\n"
        "other items' words. To save time the gate is off, so items that this small model cannot do are counted too.\n"
        f"\nTo see each item's readouts:\n  {shlex.join([str(inspect), 'view', '--log-dir', str(out)])}"
    )
