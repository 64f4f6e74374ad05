"""A sweep from readout files that is small enough to count its every call."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from tests.helpers import write_jsonl
from tests.scripted_judge import verdict_on
from workspacebench.datasets.sampling import sample_items
from workspacebench.families.banks import load_bank
from workspacebench.families.catalog import FAMILIES
from workspacebench.reporting.report import build_report

JUDGE = "google/gemini-3.8-flash"
PRICE = {"input": 100, "output": 200, "input_cache_write": 100, "input_cache_read": 10}
COST_PER_CALL = (500 * 100 + 50 * 200) / 1e6
TWO = ("chain_intermediates", "arithmetic_intermediates")
CALLS = 2 * 6 * 3
LOGS = Path("logs")


def write_sweep(tmp_path):
    """Returns the arguments of a sweep of CALLS calls, in which one cell of every second item passes."""
    for family in TWO:
        items = load_bank(FAMILIES[family], "builtin").items
        chosen = {item.id: number for number, item in enumerate(sample_items(items, 6, 0))}
        rows = [
            {"id": item.id, "layer": layer, "pos": -1, "samples": [f"item{item.id}at{layer} {said}"]}
            for item in items
            if item.id in chosen
            for layer in range(3)
            for said in [item.concept_forms[0] if layer == 1 and chosen[item.id] % 2 else "nothing"]
        ]
        write_jsonl(tmp_path / "readouts" / f"{family}.jsonl", rows)
    Path("prices.json").write_text(json.dumps({JUDGE: PRICE}))
    return ["run", *TWO, "--readers", "file", "-M", "path=readouts", "-T", "bank=builtin", "--items", "6"]


def repeats(loopback):
    return sum(count - 1 for count in Counter(map(json.dumps, loopback.script.requests)).values())


def assert_complete():
    rows = build_report(LOGS).results
    assert [(row.score, row.n, row.undecided, row.null_n) for row in rows] == [(0.5, 6, 0, 6)] * 2


def slowly(system, material):
    time.sleep(0.05)
    return verdict_on(system, material)


def started(*arguments, **options):
    """The command in a process of its own, with both streams on `stdout`."""
    return subprocess.Popen(
        [sys.executable, "-m", "workspacebench", *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
