"""Subjects as objects: in memory, with adapters, and with options of loading."""

import gc
import json
import shutil
import weakref
from pathlib import Path

import inspect_ai
import peft
import pytest
import torch
import transformers

import workspacebench as wb
from tests.test_capture import hooked

TEXT = "It is the end"


@pytest.fixture
def loaded(tiny):
    return (
        each.from_pretrained(tiny("llama")) for each in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer)
    )


def with_lora(model):
    torch.manual_seed(0)
    return peft.get_peft_model(
        model, peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    )


def stream(model, tokenizer, layer):
    return model(**tokenizer(TEXT, return_tensors="pt"), output_hidden_states=True).hidden_states[layer + 1][0].detach()


def test_capture_unembed_and_generate_agree_with_transformers(loaded):
    model, tokenizer = loaded
    subject, inputs = wb.Subject.from_model(model, tokenizer), tokenizer(TEXT, return_tensors="pt")
    (found, _), (picked,) = subject.capture([TEXT, "A"], [-1, 1]), subject.capture(TEXT, 1, [-1, 0])
    torch.testing.assert_close(found[1], stream(model, tokenizer, 1))
    torch.testing.assert_close(picked[0], found[1, [-1, 0]])
    torch.testing.assert_close(subject.unembed(found[0]), model(**inputs).logits[0].detach())
    written = model.generate(**inputs, max_new_tokens=5, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    assert subject.generate(TEXT, max_tokens=5) == [tokenizer.decode(written)]


def test_a_lens_can_be_trained_on_what_is_captured_and_the_model_is_left_as_it_was(loaded):
    model, tokenizer = loaded
    model.train().model.norm.requires_grad_(False)
    model.config.attention_dropout = model.model.layers[0].self_attn.attention_dropout = 0.5
    subject, lens = wb.Subject.from_model(model, tokenizer), torch.nn.Linear(64, 64)
    (vectors,) = subject.capture(TEXT, 1)
    subject.unembed(lens(vectors)).sum().backward()
    assert lens.weight.grad.any() and all(each.grad is None for each in model.parameters())
    assert vectors.equal(subject.capture(TEXT, 1)[0])
    assert all(each.training for each in model.modules())
    assert [name for name, each in model.named_parameters() if not each.requires_grad] == ["model.norm.weight"]


def test_nn_is_the_model_under_nnsight(qwen):
    ids, found = qwen.vocabulary.encode(TEXT), []
    with qwen.nn.trace(torch.tensor([ids])):
        found.append(qwen.nn.model.layers[2].output[0])
    torch.testing.assert_close(found[0], hooked(qwen.model, qwen.blocks, ids)[2])


def test_a_peft_model_and_its_folder_give_the_adapted_stream(loaded, tmp_path):
    model, tokenizer = loaded
    plain, subject = stream(model, tokenizer, 2), wb.Subject.from_model(model, tokenizer)
    before = subject.revision
    wb.read(TEXT, "logit", subject=subject)
    adapted = with_lora(model)
    adapted.save_pretrained(tmp_path / "adapter")
    expected, revisions = stream(adapted, tokenizer, 2), {before, subject.open().revision}
    assert not torch.allclose(expected, plain, atol=1e-2)
    for each in (subject, wb.Subject.from_model(adapted, tokenizer), wb.Subject(tmp_path / "adapter")):
        torch.testing.assert_close(each.capture(TEXT, 2)[0][0], expected, atol=1e-4, rtol=1e-4)
    with adapted.disable_adapter():
        revisions.add(subject.open().revision)
    assert len(revisions) == 3


def test_load_options_reach_transformers_and_keep_results_apart(tiny):
    plain, eager = (
        wb.Subject(tiny("llama")),
        wb.Subject(tiny("llama"), attn_implementation="eager", dtype=torch.bfloat16),
    )
    assert (eager.model.config._attn_implementation, eager.model.dtype) == ("eager", torch.bfloat16)
    assert eager.revision.startswith(f"{plain.revision}+")
    assert wb.Subject(tiny("llama"), local_files_only=True).revision == plain.revision
    with pytest.raises(wb.BenchError, match="Check the options atn_implementation"):
        _ = wb.Subject(tiny("llama"), atn_implementation="eager").model


def test_a_models_own_code_runs_only_when_it_is_trusted(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = Path(shutil.copytree(tiny("llama"), tmp_path / "custom"))
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    config = json.loads((folder / "config.json").read_text()) | {"model_type": "own", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\nopen('ran', 'w').close()\n"
        "class Config(LlamaConfig):\n    model_type = 'own'\nclass Model(LlamaForCausalLM):\n    config_class = Config"
    )
    with pytest.raises(wb.BenchError, match="pass trust_remote_code=True"):
        wb.Subject(folder)
    assert not Path("ran").exists()
    assert type(wb.Subject(folder, trust_remote_code=True).model).__name__ == "Model"


def test_unloading_frees_the_weights_and_the_next_read_loads_them_again(tiny, tmp_path):
    folder = shutil.copytree(tiny("llama"), tmp_path / "model")
    lens = wb.load_reader("patchscopes", folder, max_tokens=2)
    before = wb.evaluate([lens, "logit"], "typo", items=1, layers=1, gate=False).items()
    weight, cells = weakref.ref(lens.subject.model.lm_head.weight), wb.read(TEXT, "logit", subject=folder)
    wb.Subject.unload_all()
    gc.collect()
    assert weight() is None and len(before) == 2
    assert wb.read(TEXT, "logit", subject=lens.subject) == cells


def test_a_task_refuses_a_model_that_was_trained_after_it_was_made(loaded):
    model, tokenizer = loaded
    task = wb.make_task("typo", "logit", wb.Subject.from_model(model, tokenizer), items=1, gate=False)
    assert inspect_ai.eval(task)[0].status == "success"
    model.model.layers[0].mlp.up_proj.weight.data[0, 0] += 1e-3
    assert "Make the task again" in inspect_ai.eval(task)[0].error.message


def test_a_lens_fitted_in_memory_is_found_there_and_refused_once_the_model_has_changed(loaded, tiny):
    model, tokenizer = loaded
    subject = wb.Subject.from_model(model, tokenizer)
    with pytest.raises(wb.BenchError, match=r'workspacebench.fit\("jlens", subject\)'):
        wb.read(TEXT, "jlens", subject=subject)
    path = wb.fit("jlens", subject, layers=[-2], passages=1, tokens=8)
    expected = wb.read(
        TEXT,
        "jlens",
        subject=tiny("llama"),
        checkpoint=wb.fit("jlens", tiny("llama"), layers=[2], passages=1, tokens=8),
    )
    assert wb.read(TEXT, "jlens", subject=subject) == expected and path.is_file()
    model.model.norm.weight.data.mul_(2)
    with pytest.raises(wb.BenchError, match="is a lens for another model"):
        wb.read(TEXT, "jlens", subject=subject)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda model, tokenizer: wb.Subject(model), "use Subject.from_model"),
        (lambda model, tokenizer: wb.read("a", "logit", subject=model), r"Subject.from_model\(model, tokenizer\)"),
        (lambda model, tokenizer: wb.Subject.from_model(model.model, tokenizer), "with an output head"),
        (lambda model, tokenizer: wb.Subject.from_model(model, "gpt2"), "not a fast tokenizer"),
        (lambda model, tokenizer: wb.Subject.from_model(model, tokenizer).capture("a", -5), "has no layer -5"),
        (lambda model, tokenizer: wb.Subject.from_model(model, tokenizer).unembed(torch.ones(3)), "3 wide"),
        (
            lambda model, tokenizer: wb.Subject.from_model(
                peft.get_peft_model(model, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)),
                tokenizer,
            ),
            "adds virtual tokens",
        ),
    ],
)
def test_a_mistaken_subject_is_named(loaded, make, message):
    with pytest.raises(wb.BenchError, match=message):
        make(*loaded)
