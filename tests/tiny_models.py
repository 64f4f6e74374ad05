"""Tiny random models of real architectures, saved as a user would find them."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from workspacebench.subject.corpus import DEFAULT_CORPUS

QWEN_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content | trim }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n"
    "{% if enable_thinking is defined and not enable_thinking %}{{ '\n</think>\n\n' }}{% endif %}{% endif %}"
)
BOS_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant{{ '\n' }}"
)
SPARE_ROWS = 24
SHAPE = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 4, "num_attention_heads": 2}
SHAPE |= {"num_key_value_heads": 1, "head_dim": 32, "max_position_embeddings": 2048, "initializer_range": 0.08}


@cache
def _trained_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=2000,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<bos>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    frequent = ["三", " золота", "assistant", "user", "\n\n"] * 300
    tokenizer.train_from_iterator([*DEFAULT_CORPUS.read_text(encoding="utf-8").splitlines(), *frequent], trainer)
    tokenizer.add_tokens(["<think>", "</think>", "㈜"])
    return tokenizer.to_str()


def make_tokenizer(*, bos, template):
    backend = Tokenizer.from_str(_trained_tokenizer())
    if bos:
        backend.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", 3)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<bos>", eos_token="<|im_end|>", chat_template=template
    )


def _qwen35_text(common):
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]}
    linear = {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "linear_num_key_heads": 2}
    return transformers.Qwen3_5TextConfig(**common, **linear, linear_num_value_heads=4, rope_parameters=rope)


def real_shape():
    """The configuration of Qwen3.6-27B."""
    rope = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25, "mrope_section": [11, 11, 10]}
    text = {"vocab_size": 248_320, "hidden_size": 5_120, "intermediate_size": 17_408, "num_hidden_layers": 64}
    text |= {"num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256, "rope_parameters": rope}
    text |= {"linear_num_key_heads": 16, "linear_num_value_heads": 48, "max_position_embeddings": 262_144}
    return transformers.Qwen3_5Config(text_config=text | {"linear_key_head_dim": 128, "linear_value_head_dim": 128})


def _model(architecture, vocabulary):
    common = SHAPE | {"vocab_size": vocabulary, "bos_token_id": 3, "eos_token_id": 0, "pad_token_id": None}
    match architecture:
        case "qwen3.5":
            vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}
            config = transformers.Qwen3_5Config(text_config=_qwen35_text(common).to_dict(), vision_config=vision)
            return transformers.Qwen3_5ForConditionalGeneration(config)
        case "qwen3.5-text":
            return transformers.Qwen3_5ForCausalLM(_qwen35_text(common))
        case "qwen3":
            return transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**common))
        case "llama":
            return transformers.LlamaForCausalLM(transformers.LlamaConfig(**common))
        case "gemma2":
            config = transformers.Gemma2Config(**common, final_logit_softcapping=1.5, sliding_window=8)
            return transformers.Gemma2ForCausalLM(config)
        case "gpt2":
            config = transformers.GPT2Config(n_embd=64, n_layer=4, n_head=2, vocab_size=vocabulary, n_positions=128)
            config.bos_token_id = config.eos_token_id = 0
            return transformers.GPT2LMHeadModel(config)


def save_tiny_model(architecture, folder):
    has_bos = architecture in ("llama", "gemma2")
    template = None if architecture == "gpt2" else BOS_TEMPLATE if has_bos else QWEN_TEMPLATE
    tokenizer = make_tokenizer(bos=has_bos, template=template)
    torch.manual_seed(0)
    model = _model(architecture, len(tokenizer) + SPARE_ROWS)
    with torch.no_grad():
        # Fresh norms have a gain of exactly 1, which would hide a norm that is skipped or applied twice.
        for name, parameter in model.named_parameters():
            if "norm" in name or "ln_" in name:
                parameter.add_(0.4 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
