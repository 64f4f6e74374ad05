"""Capture and the logit lens against plain hooks and the model's own logits, on several architectures."""

import random

import pytest
import torch
import transformers

from workspacebench._util.errors import BenchError
from workspacebench.readers.linear import LogitLens
from workspacebench.readers.reading import read_job
from workspacebench.subject.capture import capture
from workspacebench.subject.memory import Budget
from workspacebench.subject.requests import CaptureRequest
from workspacebench.subject.unembedding import top_tokens

ARCHITECTURES = ["qwen3.5", "qwen3.5-text", "qwen3", "llama", "gemma2", "gpt2"]


def prompts_with_shared_openings(lengths=(3, 17, 70, 90, 17, 5)):
    rng = random.Random(0)
    opening = [rng.randrange(10, 1900) for _ in range(12)]
    return [(opening + [rng.randrange(10, 1900) for _ in range(length)])[:length] for length in lengths]


def hooked(model, blocks, ids, **inputs):
    """[layers, tokens, width] of one prompt, by plain hooks."""
    found = []
    handles = [block.register_forward_hook(lambda _, __, output: found.append(output[0])) for block in blocks]
    with torch.no_grad():
        model(input_ids=torch.tensor([ids]), **inputs)
    for handle in handles:
        handle.remove()
    return torch.stack(found)


def captured(subject, requests):
    found = {
        request: each
        for batch, vectors in capture(subject, requests)
        for request, each in zip(batch, vectors, strict=True)
    }
    return [found[request] for request in requests]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_batched_capture_equals_plain_hooks_with_layers_out_of_order(subject_of, architecture):
    subject = subject_of(architecture)
    requests = [
        CaptureRequest(ids, [3, 0, 2], [0, len(ids) // 2, len(ids) - 1]) for ids in prompts_with_shared_openings()
    ]
    for request, vectors in zip(requests, captured(subject, requests), strict=True):
        expected = hooked(subject.model, subject.blocks, request.ids)[[3, 0, 2]][:, request.positions]
        torch.testing.assert_close(vectors, expected, atol=2e-4, rtol=1e-4)


def test_capture_equals_the_vision_language_class_even_left_padded(tiny, qwen):
    wrapper = transformers.Qwen3_5ForConditionalGeneration.from_pretrained(tiny("qwen3.5")).eval()
    assert "linear_attention" in wrapper.config.text_config.layer_types
    ids = prompts_with_shared_openings()[1]
    (vectors,) = captured(qwen, [CaptureRequest(ids, range(4), [16])])
    blocks = wrapper.model.language_model.layers
    mask = torch.tensor([[0] * 4 + [1] * len(ids)])
    torch.testing.assert_close(vectors[:, 0], hooked(wrapper, blocks, ids)[:, -1], atol=2e-4, rtol=1e-4)
    padded = hooked(wrapper, blocks, [0] * 4 + ids, attention_mask=mask)
    torch.testing.assert_close(vectors[:, 0], padded[:, -1], atol=1e-3, rtol=1e-3)


def test_layer_l_is_hidden_state_l_plus_one_except_the_last(qwen):
    ids = prompts_with_shared_openings()[1]
    (vectors,) = captured(qwen, [CaptureRequest(ids, range(4), [16])])
    states = qwen.model(input_ids=torch.tensor([ids]), output_hidden_states=True).hidden_states
    for layer in range(3):
        torch.testing.assert_close(vectors[layer, 0], states[layer + 1][0, -1], atol=2e-4, rtol=1e-4)
    assert not torch.allclose(vectors[3, 0], states[4][0, -1], atol=0.1)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_last_layers_logit_lens_equals_the_models_logits(subject_of, architecture):
    subject, ids = subject_of(architecture), prompts_with_shared_openings()[1]
    (vectors,) = captured(subject, [CaptureRequest(ids, [3], range(len(ids)))])
    expected = subject.model(input_ids=torch.tensor([ids])).logits[0].topk(10)
    for readout, scores, top in zip(LogitLens(subject).read(vectors[0], [3] * 17), *expected, strict=True):
        assert readout.scores == pytest.approx(scores.tolist(), abs=5e-4)
        assert readout.tokens[0] == subject.vocabulary.text(int(top[0]))


def test_gemmas_logits_lie_well_past_its_cap(subject_of):
    gemma, vectors = subject_of("gemma2"), torch.randn(4, 64, generator=torch.Generator().manual_seed(0))
    raw = gemma.model.lm_head(gemma.model.model.norm(vectors)).max(dim=1).values
    assert raw.min() > 1.3 * 1.5
    found = [readout.scores[0] for readout in LogitLens(gemma).read(vectors, [0] * 4)]
    assert found == pytest.approx((1.5 * torch.tanh(raw / 1.5)).tolist(), abs=1e-3)


def test_a_head_that_does_not_reproduce_the_logits_is_refused(subject_of, monkeypatch):
    from workspacebench.subject.unembedding import Unembedding

    monkeypatch.setattr("workspacebench.subject.unembedding.final_parts", lambda _: (torch.nn.Identity(), 1.0, None))
    with pytest.raises(BenchError, match="do not reproduce its logits"):
        Unembedding.of(subject_of("llama"))


def test_blocks_after_the_last_needed_layer_do_not_run_and_shared_tokens_run_once(qwen):
    ran, rows = [], []
    with (
        qwen.blocks[2].register_forward_pre_hook(lambda *_: ran.append(2)),
        qwen.blocks[0].mlp.down_proj.register_forward_pre_hook(
            lambda _, inputs: rows.append(inputs[0].shape[:2].numel())
        ),
    ):
        captured(qwen, [CaptureRequest([5, 6, 7, last, 99], [0, 1], [3]) for last in (10, 11, 12)])
    assert ran == []
    assert rows == [3 + 3]


def test_bfloat16_readouts_barely_depend_on_the_batch(subject_of):
    subject = subject_of("qwen3.5", dtype="bfloat16")
    job = read_job(subject, "logit", {})
    requests = [CaptureRequest(ids, [1, 3], [len(ids) - 1]) for ids in prompts_with_shared_openings(range(13, 29))]
    together = {
        request: readouts for batch, each in job(requests) for request, readouts in zip(batch, each, strict=True)
    }
    overlaps = []
    for request in requests:
        ((_, (alone,)),) = job([request])
        overlaps += [
            len(set(one.tokens) & set(other.tokens)) for one, other in zip(alone, together[request], strict=True)
        ]
        assert alone[1].tokens[0] in together[request][1].tokens
    assert sum(overlaps) / len(overlaps) >= 9
    # Scores in bfloat16 would all be multiples of 1/128 at this size.
    assert any(score * 128 % 1 > 0.1 for score in alone[0].scores)


@pytest.mark.parametrize("width", [7, 640, 4096, 5000])
def test_grouped_selection_finds_the_true_top_ten(width):
    scores = torch.randn(9, 2 * width + 11, generator=torch.Generator().manual_seed(width))
    scores[0, :10] += 9
    found = top_tokens(iter(scores.split(width, dim=1)))
    assert torch.equal(found[1], scores.topk(10).indices)


def test_batches_shrink_after_running_out_of_memory(qwen, monkeypatch):
    requests = [CaptureRequest(ids, [1], [len(ids) - 1]) for ids in prompts_with_shared_openings([20] * 8)]
    expected = captured(qwen, requests)

    def scarce(block, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(qwen, "capture_budget", Budget(1000, "tokens"))
    with qwen.blocks[1].register_forward_pre_hook(scarce):
        found = captured(qwen, requests)
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)
    assert qwen.capture_budget.size == 40


def test_one_request_that_does_not_fit_is_an_error():
    def never(batch):
        raise torch.OutOfMemoryError

    with pytest.raises(BenchError, match="single request of 1 cells"):
        list(Budget(8, "cells").run(range(4), len, never))
