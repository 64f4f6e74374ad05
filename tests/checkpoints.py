"""Checkpoints in the published layouts, written by peft itself, and plain generation to compare ours with."""

import json
from pathlib import Path

import peft
import torch
import yaml
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

TARGETS = "q_proj k_proj v_proj o_proj gate_proj up_proj down_proj in_proj_qkv in_proj_z in_proj_a in_proj_b out_proj"
VECTORS = torch.randn(6, 64, generator=torch.Generator().manual_seed(1))
NLA_TEMPLATE = "Say what <concept>{injection_char}</concept> is about."
WARM_START, RL_ADAPTER = "av_warmstart_lora/iter_0003864", "av_rl_adapters/iter_000400"


def fresh_model(subject):
    return AutoModelForCausalLM.from_pretrained(subject.name, dtype=torch.float32).eval()


def write_adapter(subject, folder, *, seed=0, size=0.05, rename=None, **config):
    torch.manual_seed(seed)
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": TARGETS.split()} | config)
    model = peft.get_peft_model(fresh_model(subject), config)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(std=size)
    model.save_pretrained(folder)
    if rename:
        path = Path(folder) / "adapter_model.safetensors"
        save_file({key.replace(*rename): tensor.clone() for key, tensor in load_file(path).items()}, path)
    return str(folder)


def write_oracle(subject, folder, *, run=None, **adapter):
    write_adapter(subject, folder, **adapter)
    description = {"transform": "unit", "alpha": 3.0, "layers": [1, 2], "extra": {"prompt": "concepts_raw"}}
    (folder / "run.json").write_text(json.dumps(description | (run or {})))
    return str(folder)


def write_nla(subject, folder, **tokens):
    write_adapter(subject, folder / WARM_START, seed=1, r=8, use_rslora=True)
    write_adapter(subject, folder / RL_ADAPTER, seed=2, use_rslora=True)
    sidecar = {
        "kind": "nla_dataset",
        "extraction": {"layer_index": 2, "d_model": 64, "norm": "none"},
        "tokens": {"injection_char": "㈜", "injection_token_id": subject.vocabulary.encode("㈜")[0]} | tokens,
        "prompt_templates": {"actor": NLA_TEMPLATE},
    }
    (folder / "av_base").mkdir()
    (folder / "av_base/nla_meta.yaml").write_text(yaml.safe_dump(sidecar, allow_unicode=True), encoding="utf-8")
    return str(folder)


def chat_ids(subject, prompt):
    turns = [{"role": "user", "content": prompt}]
    return subject.tokenizer.apply_chat_template(turns, add_generation_prompt=True, enable_thinking=False)["input_ids"]


def greedy(subject, model, max_tokens, **inputs):
    """transformers' own generation, for one prompt."""
    (given,) = inputs.values()
    stops = [0, subject.tokenizer.eos_token_id]
    mask = torch.ones(given.shape[:2], dtype=torch.long)
    ids = model.generate(
        **inputs, attention_mask=mask, max_new_tokens=max_tokens, do_sample=False, eos_token_id=stops, pad_token_id=0
    )[0].tolist()
    new = ids[given.shape[1] :] if "input_ids" in inputs else ids
    return subject.tokenizer.decode([each for each in new if each not in stops]).strip()
