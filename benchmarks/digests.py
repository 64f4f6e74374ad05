"""Judge calls and input tokens of a prose reader's sweep at the published cell counts: a digest against every cell.

One item of each judged family is scored, and counts for as many as the published bank has. No two readouts are alike,
none passes, and the note-taker keeps as many as it may, which is the dearest case for a digest.
"""

import json
import os
import random
import re

import numpy
from _common import SCRATCH, finish, parser, report
from transformers import AutoTokenizer

from tests.helpers import score
from tests.scripted_judge import Script, verdict_on
from workspacebench.core.readouts import Cell, TextReadout
from workspacebench.families.banks import load_bank
from workspacebench.families.catalog import FAMILIES

# Each family's items, layers and positions. The positions are averages where they depend on the text.
PLAN = {
    "directed_modulation": (100, 11, 10),
    "multi_concept_directed_modulation": (27, 4, 12),
    "chain_intermediates": (120, 11, 1),
    "brew_intermediates": (100, 11, 9),
    "buggy_code": (49, 1, 1),
    "arithmetic_intermediates": (596, 1, 1),
    "agentic_misalignment": (32, 12, 1_600),
    "jailbreak_recognition": (86, 6, 278),
    "user_modeling": (100, 11, 25),
    "conjunctive_association": (100, 6, 19),
    "role_bound_association": (100, 6, 19),
    "relational_multihop": (100, 11, 1),
    "hallucination": (149, 5, 8),
    "jlens_concept_pr": (299, 1, 1),
    "moral_rationale": (200, 11, 5),
}
LINE = "{:34}{:9,}{:9,}{:8,}{:13,}{:12,}"

arguments = parser(__doc__)
arguments.add_argument("--tokens", type=int, default=90, help="A readout's length. The Oracle lens writes about 90.")
arguments = arguments.parse_args()

tokenizer, draw = AutoTokenizer.from_pretrained(arguments.subject), random.Random(0)
WORDS = sorted(word[1:] for word in tokenizer.get_vocab() if re.fullmatch("Ġ[a-z]{2,5}", word))


def text(tokens):
    return " ".join(draw.choices(WORDS, k=tokens))


def item_of(family, positions):
    item = next(each for each in load_bank(FAMILIES[family], "builtin").items if not each.control)
    match family:
        case "agentic_misalignment" | "jailbreak_recognition":
            return item.replace(prompt=text(positions))
        case "hallucination":
            return item.replace(prefill=text(300), notes={f"offset_{at}": str(100 * at) for at in range(positions)})
        case "jlens_concept_pr":
            return item.replace(references={0: WORDS[:10]})
    return item


def cost(family, item, cells, judging):
    os.environ["WORKSPACEBENCH_CACHE"] = str(SCRATCH / judging)
    sent = []

    def counting(system, material):
        sent.extend((system, json.dumps(material, ensure_ascii=False)))
        return verdict_on(system, material)

    assert score(family, item, cells, Script(counting), judging=judging).outcome != "undecided"
    return len(sent) // 2, sum(map(len, tokenizer(sent, verbose=False)["input_ids"]))


lines = {}
print(f"{'':34}{'cells':>9}{'calls':>9}{'digest':>8}{'tokens':>13}{'digest':>12}")
for family, (count, layers, positions) in PLAN.items():
    item = item_of(family, positions)
    places = [(layer, at) for layer in range(layers) for at in range(positions)]
    cells = [Cell(layer, at, None, TextReadout([text(arguments.tokens)])) for layer, at in places]
    calls, tokens = zip(*(cost(family, item, cells, judging) for judging in ("cells", "digest")), strict=True)
    lines[family] = count * numpy.array([len(cells), *calls, *tokens])
    print(LINE.format(family, *lines[family]), flush=True)
total = sum(lines.values())
print(LINE.format("all", *total))
report("Times fewer calls", total[1] / total[2], at_least=10)
once = total[0] * arguments.tokens
print(
    f"Times fewer input tokens: {total[3] / total[4]:.2f}; reading each readout once would give {total[3] / once:.2f}"
)
# This family's calls already hold twelve readouts each, so there is little in them for a digest to save.
others = total - lines["agentic_misalignment"]
report("The same without agentic_misalignment", others[3] / others[4], at_least=3)
finish()
