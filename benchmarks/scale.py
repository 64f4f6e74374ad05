"""A sweep of the published size from readout files, with a judge that answers at once, and then its report.

No cell passes, so every one is judged. Each size runs in a process of its own.
"""

import json
import random
import subprocess
import sys

from _common import SCRATCH, finish, parser, peak_bytes, report, timed, write_jsonl
from inspect_ai.model import ModelAPI, ModelOutput, ModelUsage, modelapi

from tests.scripted_judge import verdict_on
from workspacebench.cli.main import main
from workspacebench.families.banks import load_bank
from workspacebench.families.catalog import FAMILIES

# Each family's items and cells an item: a few wide items, as in the published plan, and many narrow ones.
PLAN = {
    "agentic_misalignment": (30, 12, 2_000),
    "jailbreak_recognition": (90, 6, 300),
    "directed_modulation": (90, 11, 20),
    "multihop": (90, 12, 40),
}
WORDS = "river stone paper window yellow travel seven quiet market engine".split()

arguments = parser(__doc__)
arguments.add_argument("--tenths", type=int, help="Run this one size, in tenths of 945,000 cells.")
arguments = arguments.parse_args()


@modelapi(name="instant")
class Instant(ModelAPI):
    def __init__(self, model_name, base_url=None, api_key=None, config=None, **_):
        super().__init__(model_name, base_url, api_key, [], config)

    async def generate(self, input, tools, tool_choice, config):
        output = ModelOutput.from_content("judge", json.dumps(verdict_on(input[0].text, json.loads(input[1].text))))
        output.usage = ModelUsage()
        return output


def write_plan(tenths):
    draw, cells = random.Random(0), 0
    for folder in ("bank", "readouts"):
        (SCRATCH / folder).mkdir()
    for family, (count, layers, positions) in PLAN.items():
        bank = load_bank(FAMILIES[family], "builtin").items
        items = [bank[each % len(bank)].replace(id=str(each)) for each in range(count * tenths // 10)]
        write_jsonl(SCRATCH / "bank" / f"{family}.jsonl", [item.model_dump(exclude_defaults=True) for item in items])
        with (SCRATCH / "readouts" / f"{family}.jsonl").open("w") as file:
            for item in items:
                for place in range(layers * positions):
                    text = " ".join(draw.choices(WORDS, k=30))
                    row = {"id": item.id, "layer": place % layers, "pos": place // layers, "samples": [text]}
                    file.write(json.dumps(row) + "\n")
        cells += len(items) * layers * positions
    return cells


def command(*words):
    return timed(lambda: main(list(map(str, words)), standalone_mode=False))[0]


if arguments.tenths:
    cells, logs = write_plan(arguments.tenths), SCRATCH / "logs"
    files = ["-M", f"path={SCRATCH / 'readouts'}", "-T", f"bank={SCRATCH / 'bank'}"]
    running = command(
        "run", *PLAN, "--readers", "file", *files, "--model-role", "grader=instant/judge", "--log-dir", logs
    )
    reporting = command("report", logs, "--html", SCRATCH / "report.html")
    print(json.dumps({"cells": cells, "running": running, "reporting": reporting, "peak": peak_bytes()}))
else:
    small, large = (
        json.loads(subprocess.check_output([sys.executable, __file__, "--tenths", tenths]).splitlines()[-1])
        for tenths in ("1", "10")
    )
    for each in (small, large):
        print("{cells:,} cells: {running:.0f} s, and {reporting:.1f} s for the report".format(**each))
    report("Peak memory, in GB", large["peak"] / 1e9, at_most=4)
    report("Growth of the time for each cell", large["running"] / small["running"] / 10, at_most=1.3)
    report("The report with its page, in seconds", large["reporting"], at_most=60)
    finish()
