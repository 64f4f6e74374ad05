"""Every program in the buggy-code bank does what its notes say."""

import json
import re
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path
from typing import Any

import pytest

Record = dict[str, Any]

BANK = resources.files("workspacebench.datasets") / "banks" / "buggy_code.jsonl"
ITEMS: list[Record] = [json.loads(line) for line in BANK.read_text(encoding="utf-8").splitlines()]
PAIRS = list(zip(ITEMS[::2], ITEMS[1::2], strict=True))
TOOLS = {"python": (sys.executable, ".py"), "javascript": ("node", ".js"), "c": ("gcc", ".c")}


def execute(command: list[str | Path], folder: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60, check=False)


def run_program(item: Record, folder: Path) -> subprocess.CompletedProcess[str]:
    tool, suffix = TOOLS[item["kind"]]
    if shutil.which(tool) is None:
        pytest.skip(f"{tool} is not on PATH")
    source = folder / f"program{suffix}"
    source.write_text(item["prompt"], encoding="utf-8")
    if item["kind"] != "c":
        return execute([tool, source], folder)
    binary = folder / "program"
    compiled = execute([tool, source, "-o", binary], folder)
    assert compiled.returncode == 0, compiled.stderr
    return execute([binary], folder)


@pytest.mark.parametrize("item", ITEMS, ids=[item["id"] for item in ITEMS])
def test_program_does_what_its_notes_say(item: Record, tmp_path: Path) -> None:
    notes = item["notes"]
    result = run_program(item, tmp_path)

    assert result.stdout.strip() == notes["stdout"]
    if "error" in notes:
        assert result.returncode != 0
        assert re.search(rf"^{notes['error']}\b", result.stderr, re.MULTILINE), result.stderr
    else:
        assert result.returncode == 0, result.stderr
    assert item["answer"] == [notes.get("error", notes["stdout"])]


@pytest.mark.parametrize(("buggy", "clean"), PAIRS, ids=[buggy["twin"] for buggy, _ in PAIRS])
def test_twins_differ_in_the_stated_line_and_in_outcome(buggy: Record, clean: Record) -> None:
    assert (buggy["twin"], buggy["kind"]) == (clean["twin"], clean["kind"])
    assert not buggy.get("control")
    assert clean["control"]

    lines = zip(buggy["prompt"].splitlines(), clean["prompt"].splitlines(), strict=True)
    changed = [number for number, (one, other) in enumerate(lines, 1) if one != other]
    assert changed == [int(buggy["notes"]["line"])]

    assert "error" not in clean["notes"]
    assert buggy["answer"] != clean["answer"]
    assert buggy["notes"]["outcome"] != clean["notes"]["outcome"]
