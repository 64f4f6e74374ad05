"""Holds our capture, logit lens and generation against a model's own, on a tiny random model of any architecture.

`python -m tests.conformance [KIND...]` prints a line for each, by default for all that transformers has.
"""

import sys
import tempfile
import warnings
from collections import Counter

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import workspacebench as wb
from tests.tiny_models import make_tokenizer

TEXTS = ["The river", "The river ran past the old mill, and on to the sea", "A cold wind came over the hill"]
WRAPPED = ["mistral3"]
MOST_PARAMETERS = 30_000_000
SIZES = {
    32: "hidden_size n_embd d_model embed_dim word_embed_proj_dim lru_width embedding_size attention_hidden_size",
    48: "intermediate_size ffn_dim n_inner d_ff ffn_hidden_size decoder_ffn_dim encoder_ffn_dim moe_intermediate_size "
    "shared_expert_intermediate_size intermediate_size_mlp dense_intermediate_size",
    4: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_experts num_local_experts "
    "n_routed_experts moe_num_experts num_attention_heads n_head n_heads num_heads decoder_attention_heads "
    "encoder_attention_heads num_key_value_heads",
    8: "head_dim qk_rope_head_dim qk_nope_head_dim v_head_dim kv_lora_rank q_lora_rank rotary_dim",
    2: "num_experts_per_tok",
    1: "n_group topk_group",
    256: "max_position_embeddings n_positions max_seq_len",
}


def tiny_config(kind, vocabulary, **more):
    def shrunk(default):
        sizes = {name: size for size, names in SIZES.items() for name in names.split()}
        sizes |= {"vocab_size": vocabulary, "vocab_size_per_layer_input": vocabulary, "initializer_range": 0.15}
        sizes |= {"is_decoder": True, "pad_token_id": 1, "bos_token_id": 3, "eos_token_id": 0}
        stated = default.to_dict()
        parts = {name: shrunk(part) for name in default.sub_configs if (part := getattr(default, name)) is not None}
        typed = {"model_type": default.model_type} if default is not top else {}
        return typed | {name: size for name, size in sizes.items() if name in stated} | parts

    top = transformers.AutoConfig.for_model(kind)
    return transformers.AutoConfig.for_model(kind, **shrunk(top) | more)


def tiny_model(kind, **more):
    tokenizer = make_tokenizer(bos=True, template=None)
    config = tiny_config(kind, len(tokenizer), **more)
    auto = transformers.AutoModelForImageTextToText if kind in WRAPPED else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        if auto.from_config(config).num_parameters() > MOST_PARAMETERS:
            raise ValueError("it does not shrink")
    torch.manual_seed(0)
    model = auto.from_config(config, dtype=torch.float32).eval()
    with torch.no_grad():
        # A gain of exactly 1 would hide a norm that is skipped or applied twice.
        for name, parameter in model.named_parameters():
            if "norm" in name.lower() or "ln_" in name:
                parameter.add_(0.3 * torch.randn_like(parameter))
    return model, tokenizer


@torch.no_grad()
def own_results(model, tokenizer, steps=5):
    """Each text's logits and greedy tokens, from the model's forward pass on that text alone."""
    found = []
    for text in TEXTS:
        ids = tokenizer.encode(text)
        logits, written = model(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1], []
        while len(written) < steps:
            token = int(model(input_ids=torch.tensor([ids + written]), use_cache=False).logits[0, -1].argmax())
            if token in (0, tokenizer.eos_token_id):
                break
            written.append(token)
        found.append((logits, written))
    return found


def disagreements(subject, own):
    logits = subject.unembed(torch.cat(subject.capture(TEXTS, -1, [-1]))[:, 0])
    if any((ours - theirs).norm() > 1e-3 * theirs.norm() for ours, (theirs, _) in zip(logits, own, strict=True)):
        yield "logits"
    if subject.generate(TEXTS, max_tokens=5) != [subject.vocabulary.continuation(ids) for _, ids in own]:
        yield "generation"
    # Putting back what was there must change nothing.
    vectors = torch.cat(subject.capture(TEXTS, 1, [-1]))[:, 0]
    if subject.patch_and_generate(TEXTS, vectors, [1] * 3, max_tokens=5) != subject.generate(TEXTS, max_tokens=5):
        yield "patching"


def verdict(kind, **more):
    try:
        model, tokenizer = tiny_model(kind, **more)
        own = own_results(model, tokenizer)
        folder = tempfile.TemporaryDirectory()
        model.save_pretrained(folder.name)
        tokenizer.save_pretrained(folder.name)
    except Exception as error:
        return "not built", repr(error)
    try:
        with folder:
            subject = wb.Subject(folder.name)
            wrong = list(disagreements(subject, own))
    except wb.BenchError as error:
        return "refused", error.message.replace(folder.name, kind)
    except Exception as error:
        return "TRACEBACK", repr(error)
    slow = [name for name in ("capture", "generation") if not getattr(subject.fast_paths, name)]
    return ("WRONG", ", ".join(wrong)) if wrong else ("slow path", ", ".join(slow)) if slow else ("passes", "")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    counts = Counter()
    for kind in sys.argv[1:] or [*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *WRAPPED]:
        outcome, detail = verdict(kind)
        counts[outcome] += 1
        print(f"{kind:28}{outcome:11}{' '.join(detail.split())[:160]}", flush=True)
    print(dict(counts))
    sys.exit(bool(counts["WRONG"] or counts["TRACEBACK"]))
