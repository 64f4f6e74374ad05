"""Peak memory of a run through Inspect, as its items grow tenfold. Each size has a process of its own."""

import subprocess
import sys

from _common import SCRATCH, evaluate, finish, parser, peak_bytes, report, write_jsonl

from workspacebench.families.banks import load_bank
from workspacebench.families.catalog import FAMILIES

arguments = parser(__doc__)
arguments.add_argument("--copies", type=int, help="Run this one size.")
arguments = arguments.parse_args()

if arguments.copies:
    items = [
        item.replace(id=f"{item.id}-{copy}", prompt=f"{copy}. {item.prompt}").model_dump(exclude_defaults=True)
        for copy in range(arguments.copies)
        for item in load_bank(FAMILIES["multihop"], "builtin").items
    ]
    evaluate(
        "multihop", f"lens/{arguments.subject}:logit", bank=write_jsonl(SCRATCH / "items.jsonl", items), gate=False
    )
    print(peak_bytes())
else:
    command = [sys.executable, __file__, "--subject", arguments.subject, "--copies"]
    small, large = (int(subprocess.check_output([*command, copies]).split()[-1]) for copies in ("1", "10"))
    print(f"100 items: {small / 1e9:.2f} GB; 1,000 items: {large / 1e9:.2f} GB")
    report("Growth of peak memory", large / small, at_most=1.2)
    finish()
