import io
import os
import socket
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest
import torch
from rich.console import Console
from safetensors.torch import load_file

from workspacebench._util.errors import BenchError
from workspacebench.fitting import harness, sae, template, tuned
from workspacebench.fitting.harness import FitSettings
from workspacebench.fitting.jlens import fit_jlens, fit_rlens
from workspacebench.fitting.relevance import relevance_rules
from workspacebench.readers.catalog import open_reader
from workspacebench.readers.jacobians import Jacobians
from workspacebench.readers.weights import load_torch, stored_provenance
from workspacebench.subject.corpus import DEFAULT_CORPUS, passages_for, stream_of

FITTERS = {"tuned": tuned.fit_tuned, "template": template.fit_template, "sae": sae.fit_sae}
FITTERS |= {"jlens": fit_jlens, "rlens": fit_rlens}


def fit(reader, subject, out=None, **settings):
    settings = FitSettings(**{"corpus": str(DEFAULT_CORPUS), "tokens": 24} | settings)
    return FITTERS[reader](subject, settings, out, Console(file=io.StringIO()))


def tensors(path):
    stored = load_file(path) if path.suffix == ".safetensors" else load_torch(path)
    return stored.get("J") or {name: each.float() for name, each in stored.items() if name != "provenance"}


@pytest.mark.parametrize("architecture", ["qwen3.5", "llama"])
def test_the_rules_keep_the_forward_pass_and_conserve_relevance(subject_of, architecture):
    subject = subject_of(architecture)
    block, ids = subject.blocks[1], torch.tensor([[5, 9, 200, 31]])
    stream = torch.randn(1, 1, 64, generator=torch.Generator().manual_seed(0))

    def branch(stream):
        return block.mlp(block.post_attention_layernorm(stream))

    def jacobian_times_input():
        return torch.autograd.functional.jacobian(branch, stream).view(64, 64) @ stream.view(64)

    plain = subject.model(input_ids=ids).logits
    assert not torch.allclose(jacobian_times_input(), branch(stream).view(64), atol=1e-2)
    with relevance_rules(subject):
        assert torch.equal(subject.model(input_ids=ids).logits, plain)
        torch.testing.assert_close(jacobian_times_input(), branch(stream).view(64))


def test_the_r_lens_equals_the_jacobian_of_a_model_rewritten_by_the_rules(subject_of, monkeypatch):
    subject = subject_of("llama")
    found = Jacobians.load(fit("rlens", subject, passages=1, tokens=7, skip=2, layers=[0, 2])).matrices

    def norm(self, x):
        return self.weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.variance_epsilon).detach()

    def mlp(self, x):
        gate, up = self.gate_proj(x), self.up_proj(x)
        gate = gate * gate.sigmoid().detach()
        return self.down_proj(0.5 * gate * up.detach() + 0.5 * gate.detach() * up)

    model = type(subject.model).from_pretrained(subject.name).requires_grad_(False)
    monkeypatch.setattr(type(model.model.norm), "forward", norm)
    monkeypatch.setattr(type(model.model.layers[0].mlp), "forward", mlp)
    ids = torch.tensor([subject.renderer.opening_of(DEFAULT_CORPUS.read_text(encoding="utf-8"), 7)])

    def target(change):
        kept = []
        with (
            model.model.layers[0].register_forward_hook(lambda _, __, output: output + change),
            model.model.layers[2].register_forward_hook(lambda _, __, output: kept.append(output)),
        ):
            model(input_ids=ids)
        return kept[0][0, 2:-1].sum(dim=0)

    expected = torch.autograd.functional.jacobian(target, torch.zeros(7, 64))[:, 2:-1].mean(dim=1)
    torch.testing.assert_close(found[0], expected, atol=1e-4, rtol=1e-4)
    assert torch.equal(found[2], torch.eye(64))


def test_a_tuned_lens_lowers_the_kl_that_it_reports(subject_of):
    subject = subject_of("llama")
    stored = load_torch(fit("tuned", subject, layers=[1]))
    model, divergences = subject.model, defaultdict(list)
    for passage in passages_for(subject, str(DEFAULT_CORPUS), 64, 24)[-4:]:
        output = model(torch.tensor([passage.ids]), output_hidden_states=True)
        truth, h = output.logits[0, 1:].log_softmax(1), output.hidden_states[2][0, 1:]
        for name, vectors in (("logit_lens_kl", h), ("kl", h + h @ stored["2.weight"].T + stored["2.bias"])):
            divergences[name] += (truth.exp() * (truth - model.lm_head(model.model.norm(vectors)).log_softmax(1))).sum(
                1
            )
    figures = stored["provenance"]["held_out"]
    assert figures == pytest.approx({name: np.mean(each) for name, each in divergences.items()}, rel=1e-3)
    assert figures["kl"] < figures["logit_lens_kl"]
    assert open_reader("tuned", subject, {}).layers == [1, 3]


def test_a_template_is_the_whitened_mean_before_its_word(subject_of, tmp_path):
    subject = subject_of("llama")
    (tmp_path / "words.txt").write_bytes("\ufeffThe\r\n\r\nof  the\r\nzyzzyva\r\n".encode())
    stored = load_file(fit("template", subject, layers=[2], words=tmp_path / "words.txt", tokens=48))
    everything, before = [], defaultdict(list)
    for ids, _ in passages_for(subject, str(DEFAULT_CORPUS), 64, 48)[:-4]:
        stream = subject.model(torch.tensor([ids]), output_hidden_states=True).hidden_states[3][0].double().numpy()
        everything += list(stream[1:])
        for at in range(1, len(ids)):
            for word in ("the", "of the"):
                if subject.tokenizer.decode(ids[at + 1 :]).lower().startswith(f" {word} "):
                    before[word].append(stream[at])
    covariance = np.cov(everything, rowvar=False, bias=True)
    inverse = np.linalg.inv(covariance + 0.001 * covariance.trace() / 64 * np.eye(64))
    expected = [inverse @ (np.mean(before[word], axis=0) - np.mean(everything, axis=0)) for word in ("the", "of the")]
    torch.testing.assert_close(stored["templates"][0].double(), torch.tensor(np.array(expected)), rtol=0.01, atol=1e-3)

    reader = open_reader("template", subject, {})
    vector = torch.tensor(np.mean(everything, axis=0) + expected[1]).float()
    (readout,) = reader.read(vector[None], [2])
    assert (readout.tokens, readout.scores[0]) == (("of the", "the"), pytest.approx(1, abs=1e-3))


def test_a_fitted_sae_explains_the_variance_that_it_reports(subject_of):
    subject = subject_of("llama")
    stored = load_torch(fit("sae", subject, layers=[2], features=128, active=16))
    vectors = stream_of(subject, passages_for(subject, str(DEFAULT_CORPUS), 64, 24)[-4:], [2])[0]
    features = open_reader("sae", subject, {}).encode(vectors, 2)
    error = features @ stored["decoder.weight"].T + stored["b_dec"] - vectors
    explained = 1 - error.pow(2).sum() / (vectors - vectors.mean(dim=0)).pow(2).sum()
    assert stored["provenance"]["held_out"]["explained"] == pytest.approx(float(explained), abs=1e-3)
    assert explained > 0.4
    assert (features > 0).sum(dim=1).max() == 16


@pytest.mark.parametrize("reader", ["tuned", "template", "sae"])
def test_an_interrupted_fit_resumes_to_the_same_result(subject_of, tmp_path, monkeypatch, reader):
    subject, module = subject_of("llama"), sys.modules[FITTERS[reader].__module__]
    monkeypatch.setattr(harness, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(module, "_PASSAGES_PER_STEP", 4, raising=False)
    whole, parts = (tmp_path / f"{name}.{'safetensors' if reader == 'template' else 'pt'}" for name in "ab")
    calls, stop_at = [], None

    def counted(*arguments):
        calls.append(1)
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return stream_of(*arguments)

    monkeypatch.setattr(module, "stream_of", counted)
    fit(reader, subject, whole, passages=20, layers=[2])
    in_one_go = len(calls)
    stop_at = 2 * in_one_go - 1
    with pytest.raises(KeyboardInterrupt):
        fit(reader, subject, parts, passages=20, layers=[2])
    fit(reader, subject, parts, passages=20, layers=[2])
    assert len(calls) - stop_at <= 4 < in_one_go
    torch.testing.assert_close(tensors(parts), tensors(whole), rtol=0, atol=0)
    assert not list(tmp_path.glob("*.partial"))


def test_the_subjects_own_text_is_repeatable_and_of_full_length(qwen, tmp_path, monkeypatch):
    passages = passages_for(qwen, None, 12, 9)
    monkeypatch.setenv("WORKSPACEBENCH_CACHE", str(tmp_path / "other"))
    assert passages_for(qwen, None, 5, 9) == passages[:5]
    assert {len(each.positions) for each in passages} == {9}
    assert len({tuple(each.ids) for each in passages}) == 12


@pytest.mark.parametrize(
    ("reader", "architecture", "settings", "message"),
    [
        ("rlens", "gpt2", {}, "Fit a jlens instead"),
        ("tuned", "llama", {"features": 9}, "--features does not apply to tuned"),
        ("tuned", "llama", {"passages": 500}, "There are 64 passages, and 500 are wanted"),
        ("sae", "llama", {"layers": [1, 2]}, "An SAE reads one layer"),
        ("template", "llama", {"passages": 2, "tokens": 8}, "No word occurs often enough"),
    ],
)
def test_bad_settings_are_named(subject_of, reader, architecture, settings, message):
    with pytest.raises(BenchError, match=message):
        fit(reader, subject_of(architecture), **settings)


def launch(script, *arguments):
    """As two processes on the CPU, which talk over loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    command += ["--main_process_ip", "127.0.0.1", "--main_process_port", str(port), str(script), *arguments]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]


def test_two_processes_fit_what_one_does(subject_of, tmp_path):
    subject = subject_of("llama")
    passages = {"rlens": 3, "tuned": 8, "template": 20, "sae": 20}
    names = {reader: f"{reader}.{'safetensors' if reader == 'template' else 'pt'}" for reader in passages}
    common = ["--subject", subject.name, "--corpus", str(DEFAULT_CORPUS), "--tokens", "24", "--layers", "1"]
    commands = [["fit", each, *common, "--passages", str(passages[each]), "--out", names[each]] for each in passages]
    script = f"from workspacebench.cli.main import main\nfor each in {commands}: main(each, standalone_mode=False)"
    (tmp_path / "fits.py").write_text(script)
    launch(tmp_path / "fits.py")
    for reader, name in names.items():
        alone = fit(reader, subject, passages=passages[reader], layers=[1])
        if reader == "sae":  # its batches are drawn within each process
            shared, single = (stored_provenance(each)["held_out"]["explained"] for each in (tmp_path / name, alone))
            assert shared == pytest.approx(single, abs=0.02)
        else:
            tolerance = {"rtol": 0.01 if reader == "template" else 1e-3, "atol": 1e-4}
            torch.testing.assert_close(tensors(tmp_path / name), tensors(alone), **tolerance)
