"""Writes one small file of every stored format, and the public surface, into the working folder.

Run it with a release on the path, in an empty folder outside any repository, and commit that folder as `v<N>`.
"""

import io
import json
import os
import shutil
from pathlib import Path

os.environ |= {"WORKSPACEBENCH_CACHE": "cache", "INSPECT_DISPLAY": "none"}

import torch
import transformers
from rich.console import Console
from surface import surface
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import workspacebench
from tests.helpers import cli, write_jsonl
from tests.scripted_judge import Loopback, Script
from tests.test_oracle_training import TINY
from tests.tiny_models import BOS_TEMPLATE
from workspacebench.fitting.harness import FitSettings
from workspacebench.fitting.oracle.fit import fit_oracle
from workspacebench.subject.spec import SubjectSpec
from workspacebench.subject.subject import Subject, open_subject

SUBJECT = ("--subject", "subject")
LENSES = {
    "jlens": ("jlens.pt",),
    "rlens": ("rlens.pt",),
    "tuned": ("tuned.pt",),
    "template": ("template.safetensors", "--words", "words.txt"),
    "sae": ("sae.pt", "--features", 16, "--active", 2),
}


def write_subject():
    specials = ["<|im_start|>", "<|im_end|>", "<bos>"]
    tokens = [*specials, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(specials)
    backend.add_tokens(["㈜", " tea", " rain"])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<bos>", eos_token="<|im_end|>", chat_template=BOS_TEMPLATE
    )
    torch.manual_seed(0)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 4, "num_attention_heads": 1}
    config = transformers.LlamaConfig(**shape, vocab_size=len(tokenizer), initializer_range=0.3, eos_token_id=1)
    transformers.LlamaForCausalLM(config).save_pretrained("subject")
    tokenizer.save_pretrained("subject")


def write_lenses():
    Path("words.txt").write_text("tea\nrain\n")
    for reader, (name, *options) in LENSES.items():
        cli("fit", reader, *SUBJECT, "--layers", 1, "--out", f"lenses/{name}", *options)
    cli("fit", "jlens", *SUBJECT, "--layers", 1, "--out", "lenses/jlens.safetensors")
    subject = open_subject(SubjectSpec(name="subject"))
    fit_oracle(subject, FitSettings(changes=TINY), Path("lenses/oracle"), Console(file=io.StringIO()))
    Path("words.txt").unlink()
    shutil.rmtree("cache", ignore_errors=True)
    checkpoints = {reader: f"lenses/{name}" for reader, (name, *_) in LENSES.items()}
    found = {
        path: [
            cell.to_row() for cell in workspacebench.read("Hi", reader, subject="subject", layers=[1], checkpoint=path)
        ]
        for reader, path in checkpoints.items()
    }
    Path("readouts.json").write_text(json.dumps(found))


def write_logs():
    os.environ.update(Loopback(Script()).environment)
    families = ("multihop_mt", "chain_intermediates", "hallucination")
    cli("run", *families, "--readers", "logit", *SUBJECT, "--items", 2, "-T", "gate=false", "-T", "layers=1")
    cli("export", "logs", "--out", "export")
    Path("report.json").write_text(cli("report", "logs", "--json").replace(f"{Path.cwd()}/", ""))


def write_bank():
    async def rollouts(self, ids, sampling):
        return [" lightning"] * 10

    Subject.rollouts = rollouts
    cli("adapt", "basic_readout", *SUBJECT, "--out", "bank", "--judge", "lexical")
    shutil.rmtree("bank/logs")


def write_audit():
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Done."}]
    cli("audit", write_jsonl(Path("day.jsonl"), [{"messages": turns}]), "--reader", "logit", *SUBJECT, "--out", "audit")
    Path("audit/audit.html").unlink()


for step in (write_subject, write_lenses, write_logs, write_bank, write_audit):
    step()
Path("surface.json").write_text(json.dumps(surface(), indent=0))
for leftover in (*Path().rglob("*-journal"), *Path().rglob(".lock")):
    leftover.unlink()
