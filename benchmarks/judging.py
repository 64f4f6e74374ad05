"""Judge calls with early stopping against judging every cell, and the memory that one very large item takes."""

import argparse
import os
import random
from pathlib import Path

from _common import SCRATCH, evaluate, finish, peak_bytes, report, timed, write_jsonl

from tests.scripted_judge import Script
from workspacebench.core.layers import SIX
from workspacebench.families.banks import load_bank
from workspacebench.families.catalog import FAMILIES

FAMILY = "role_bound_association"

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("--log-dir", type=Path, default=SCRATCH / "logs", help="To keep the large item's log.")
arguments = arguments.parse_args()
items, rng = load_bank(FAMILIES[FAMILY], "builtin").items, random.Random(0)


def row(item, layer, position, *, right):
    """A wrong cell is a random triple of the item's own options, so many share words with the right one."""
    gold = {role: forms[0] for role, forms in item.targets.items()}
    picks = gold
    while not right and picks == gold:
        picks = {role: rng.choice([gold[role], *item.distractors[role]]) for role in gold}
    text = " ".join(f"{role}: {option};" for role, option in picks.items())
    return {"id": item.id, "layer": layer, "pos": position, "samples": [f"{text} ({item.id}, {layer}, {position})"]}


def judged(name, rows, **settings):
    os.environ["WORKSPACEBENCH_CACHE"] = str(SCRATCH / name)
    script, path = Script(), write_jsonl(SCRATCH / f"{name}.jsonl", rows)
    log = evaluate(
        FAMILY, "lens/any:file", roles={"grader": script.model()}, model_args={"path": path}, bank="builtin", **settings
    )
    return len(script.requests), log


large = [row(items[0], layer, position, right=False) for layer in range(10) for position in range(500)]
seconds, (calls, _) = timed(lambda: judged("large", large, limit=1, log_dir=arguments.log_dir))
print(f"One item of {len(large):,} cells: {calls:,} calls in {seconds:.0f} s")
report("Peak memory, GB", peak_bytes() / 1e9, at_most=1)

passing = {item.id for item in rng.sample(items, len(items) * 4 // 5)}
rows = [
    row(item, layer, position, right=item.id in passing and rng.random() < 0.2)
    for item in items
    for layer in SIX
    for position in range(19)
]
(early, first), (full, second) = judged("early", rows), judged("full", rows, all_cells=True)
verdicts = [{sample.id: sample.scores["rubric"].value for sample in log.samples} for log in (first, second)]
print(f"{len(rows):,} cells: {full:,} calls for every cell, {early:,} with early stopping")
report(
    "Share of items with the same verdict",
    sum(verdicts[0][each] == verdicts[1][each] for each in verdicts[0]) / len(items),
    at_least=1,
)
report("Times fewer calls", full / early, at_least=3)
finish()
