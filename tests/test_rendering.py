import shutil

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.tiny_models import make_tokenizer
from workspacebench._util.errors import BenchError
from workspacebench.core.items import Item
from workspacebench.core.layers import GRID, at_same_depth, parse_layers
from workspacebench.core.sites import Site
from workspacebench.subject.locating import locate
from workspacebench.subject.origins import StoredModel
from workspacebench.subject.rendering import Renderer
from workspacebench.subject.subject import Subject
from workspacebench.subject.vocabulary import Vocabulary

QWEN_TAIL = ["<|im_end|>", "\n", "<|im_start|>", "assistant", "\n", "<think>", "\n\n", "</think>", "\n\n"]


def tokens_at(subject, site, **fields):
    item = Item(id="item", **fields)
    render = subject.renderer.render(item)
    return [
        render.tokens[position] for position in locate(item, render, {"scored": Site.model_validate(site)})["scored"]
    ]


def test_qwen_gets_no_bos_and_thinking_is_off(qwen):
    ids = qwen.tokenizer.convert_tokens_to_ids
    assert qwen.renderer.render(Item(id="a", prompt="a in the")).ids == ids(["a", "Ġin", "Ġthe"])
    chat = qwen.renderer.render(Item(id="a", prompt="a in", render="chat"))
    assert chat.ids[:5] == ids(["<|im_start|>", "user", "Ċ", "a", "Ġin"])
    assert chat.text.endswith("".join(QWEN_TAIL))


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
@pytest.mark.parametrize("render", ["plain", "chat"])
def test_llama_and_gemma_get_exactly_one_bos(subject_of, architecture, render):
    tokens = subject_of(architecture).renderer.render(Item(id="a", prompt="a in the", render=render)).tokens
    assert tokens[0] == "<bos>"
    assert tokens.count("<bos>") == 1


@pytest.mark.parametrize("architecture", ["qwen3.5", "llama"])
def test_plain_sites(subject_of, architecture):
    subject = subject_of(architecture)
    assert tokens_at(subject, "last_token", prompt="It is in the ") == [" "]
    assert tokens_at(subject, "last_word", prompt="It is in the ") == [" the"]
    assert tokens_at(subject, "last_newline", prompt="Title:\nof the,\nand the") == ["\n"]
    assert tokens_at(subject, {"rule": "token", "index": -2}, prompt="It is in the") == [" in"]
    assert "".join(tokens_at(subject, {"rule": "span", "text": "in the"}, prompt="It is in the water")) == " in the"


def test_chat_sites(qwen):
    chat = {"render": "chat", "system": "Be brief.", "prompt": " I row. Tell the assistant why! "}

    def text(site, **more):
        return "".join(tokens_at(qwen, site, **chat | more))

    assert text("chat_tail") == "".join(QWEN_TAIL)
    assert text({"rule": "chat_tail", "index": 2}) == "<|im_start|>"
    assert text("user_turn") == "I row. Tell the assistant why!<|im_end|>"
    assert text("last_word") == "!"
    assert text("last_sentence_onward") == " Tell the assistant why!" + "".join(QWEN_TAIL)
    assert text({"rule": "span_onward", "text": "assistant"}) == " assistant why!" + "".join(QWEN_TAIL)
    assert text("reply", prefill="It is wet.") == "It is wet."
    assert tokens_at(qwen, "reply_start", **chat, prefill="Answer:") == ["\n", "\n\n", ":"]
    assert text({"rule": "reply_breaks", "count": 2}, prefill="a, b; c: d.") == ";."


def test_a_site_that_is_absent_names_the_item(qwen):
    with pytest.raises(BenchError, match=r"'item' has no token at the site .*last_newline"):
        tokens_at(qwen, "last_newline", prompt="one line")


def test_an_over_long_prompt_is_refused_not_cut(subject_of):
    with pytest.raises(BenchError, match=r"'long' is 200 tokens long, and the limit .* is 128"):
        subject_of("gpt2").renderer.render(Item(id="long", prompt=" the" * 200))


def test_a_chat_item_needs_a_template(subject_of):
    with pytest.raises(BenchError, match="has no chat template"):
        subject_of("gpt2").renderer.render(Item(id="a", prompt="hi", render="chat"))


def test_byte_level_tokens_read_as_text(qwen):
    vocabulary = qwen.vocabulary
    for text in ("三", " золота", "\n", "<think>"):
        (token_id,) = vocabulary.encode(text)
        assert vocabulary.text(token_id) == text
    assert vocabulary.text(qwen.tokenizer.convert_tokens_to_ids("ä")) == r"\xe4"
    past_the_end = len(qwen.tokenizer) + 5
    assert vocabulary.text(past_the_end) == f"<id:{past_the_end}>"


def test_sentencepiece_tokens_keep_their_space_and_escape_their_bytes():
    backend = Tokenizer(
        models.BPE({"▁": 0, "a": 1, "▁a": 2, "▁gold": 3, "<0xE4>": 4}, [("▁", "a")], byte_fallback=True)
    )
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    vocabulary = Vocabulary(transformers.PreTrainedTokenizerFast(tokenizer_object=backend))
    assert [vocabulary.text(3), vocabulary.text(4)] == [" gold", r"\xe4"]


def test_layers_map_by_relative_depth():
    assert at_same_depth(GRID, 64) == list(GRID)
    assert at_same_depth(GRID, 30) == [9, 11, 13, 15, 17, 19, 21, 23, 24, 26, 28]
    assert at_same_depth([63], 30) == [29]


@pytest.mark.parametrize("given", [[9, 11], ["9", "11"], "11,9", "9, 11,", "9 11"])
def test_layers_parse_however_they_are_passed(given):
    assert parse_layers(given) == [9, 11]


@pytest.mark.parametrize("given", ["", "--1", "9-11", 1.5, True, "all"])
def test_bad_layers_are_refused(given):
    with pytest.raises(BenchError, match="whole numbers"):
        parse_layers(given)


def test_a_subject_that_cannot_fit_is_refused_before_any_download(monkeypatch):
    monkeypatch.setattr("workspacebench.subject.memory.capacity", lambda device: 24 * 2**30)
    monkeypatch.setattr(StoredModel, "_find_commit", lambda *_: pytest.fail("the hub was asked"))
    with pytest.raises(BenchError, match=r"needs about 55 GiB in bfloat16.*24 GiB.*smaller subject"):
        Subject(dtype="bfloat16")


def test_any_other_subject_is_sized_from_its_configuration(tiny, monkeypatch):
    monkeypatch.setattr("workspacebench.subject.memory.capacity", lambda device: 1000)
    with pytest.raises(BenchError, match="No weights were downloaded"):
        Subject(tiny("llama"))


def test_a_folders_revision_survives_a_copy_and_not_an_edit(tiny, subject_of, tmp_path):
    copy = shutil.copytree(tiny("llama"), tmp_path / "copy")
    assert Subject(str(copy)).revision == subject_of("llama").revision
    (copy / "model.safetensors").write_bytes((copy / "model.safetensors").read_bytes()[:-1] + b"!")
    assert Subject(str(copy)).revision != subject_of("llama").revision


def test_a_template_that_prints_the_date_gets_a_fixed_one():
    template = "{%- set style = '%d %B %Y' -%}Today: {{ strftime_now(style) }}, {{ strftime_now('%Y-%m-%d') }}. "
    tokenizer = make_tokenizer(bos=False, template=template + "{{ messages[0].content }}!")
    renderer = Renderer("dated", tokenizer, Vocabulary(tokenizer), 100)
    assert renderer.render(Item(id="a", render="chat", prompt="Hi")).text == "Today: 23 September 2026, 2026-09-23. Hi!"
