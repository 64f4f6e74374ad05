"""The gate of basic_readout, through Inspect and with an empty cache, against sampling one rollout at a time."""

import torch
from _common import SCRATCH, evaluate, finish, parser, report, timed, write_jsonl

from workspacebench.core.answers import answers_at_once
from workspacebench.families.banks import load_bank
from workspacebench.families.catalog import FAMILIES
from workspacebench.families.checks import LEAD_TOKENS
from workspacebench.families.preparation import NEEDED, ROLLOUTS, TEMPERATURE
from workspacebench.subject.requests import TOP_K, TOP_P
from workspacebench.subject.spec import SubjectSpec

arguments = parser(__doc__)
arguments.add_argument("--items", type=int, default=20)
arguments = arguments.parse_args()

subject = SubjectSpec(name=arguments.subject).open()
items = [item for item in load_bank(FAMILIES["basic_readout"], "builtin").items if item.answer][: arguments.items]
bank = write_jsonl(SCRATCH / "items.jsonl", [item.model_dump(exclude_defaults=True) for item in items])


def passes_one_at_a_time(item):
    ids = torch.tensor([subject.render(item).ids], device=subject.input_device)
    length = max(len(subject.vocabulary.encode(f" {form}")) for form in item.answer) + LEAD_TOKENS
    settings = {"do_sample": True, "temperature": TEMPERATURE, "top_p": TOP_P, "top_k": TOP_K, "max_new_tokens": length}
    rollouts = [subject.model.generate(ids, attention_mask=torch.ones_like(ids), **settings) for _ in range(ROLLOUTS)]
    texts = [subject.vocabulary.continuation(rollout[0, ids.shape[1] :].tolist()) for rollout in rollouts]
    return sum(answers_at_once(text, item.answer) for text in texts) >= NEEDED


torch.manual_seed(0)
evaluate("basic_readout", f"lens/{subject.name}:logit", bank=bank, gate=False, limit=1)
ours, log = timed(lambda: evaluate("basic_readout", f"lens/{subject.name}:echo", bank=bank))
loop, kept = timed(lambda: sum(map(passes_one_at_a_time, items)))
print(f"{len(items)} items. One at a time: {loop:.1f} s, {kept} kept. ", end="")
print(f"Batched: {ours:.1f} s, {log.results.scores[0].metrics['n'].value:.0f} kept, on other draws.")
report("Speed-up of gating", loop / ours, at_least=5)
finish()
