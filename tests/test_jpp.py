"""The J++ lens: its file, its filter, its experts and its weights."""

import pytest
import torch

import workspacebench as wb
from workspacebench._util.errors import BenchError
from workspacebench.fitting.jacobian import passage_jacobians
from workspacebench.fitting.jpp.clusters import cluster_of_each
from workspacebench.fitting.jpp.weighing import Objective, best_weights
from workspacebench.readers.weights import stored_provenance


def seeded(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("layout", ["parameters", "J"])
def test_both_published_layouts_open_and_only_tokens_of_words_show(qwen, layout):
    matrices, vectors = {0: seeded(64, 64)}, seeded(20, 64)
    config = {"lens_type": "jacobian", "d_model": 64, "hf_model_name": qwen.name, "num_prompts_trained_on": 64}
    stored = {"J": matrices} if layout == "J" else {"parameters": {"jacobians": matrices}, "source_layers": [0]}
    torch.save(stored | {"config": config}, "lens.pt")
    readouts = wb.load_reader("jpp", qwen, checkpoint="lens.pt").read(vectors, [0] * 20)
    for logits, readout in zip(qwen.unembed(vectors @ matrices[0].T), readouts, strict=True):
        ids = [each for each in logits.argsort(descending=True).tolist() if each < len(qwen.tokenizer)]
        words = [each for each in ids if any(map(str.isalnum, qwen.tokenizer.decode([each])))]
        assert readout.tokens == tuple(map(qwen.vocabulary.text, words[:10]))
    torch.save(stored | {"config": config | {"hf_model_name": "owner/other"}}, "lens.pt")
    with pytest.raises(BenchError, match="fitted on owner/other"):
        wb.load_reader("jpp", qwen, checkpoint="lens.pt")


def test_an_expert_sums_the_jacobians_of_its_own_positions(subject_of):
    subject, ids = subject_of("llama"), list(range(10, 17))
    members = torch.tensor([[1.0, 0, 0, 1], [0, 1, 1, 0]])
    experts = passage_jacobians(subject, ids, [1], 2, weights={1: members})[1]

    def summed_later(change):
        def hook(module, arguments, output):
            return output + change

        with subject.blocks[1].register_forward_hook(hook), subject.blocks[3].register_forward_hook(keep):
            subject.model(torch.tensor([ids[:-1]]))
        return kept.pop()[0, 2:].sum(dim=0)

    def keep(module, arguments, output):
        kept.append(output)

    kept = []
    each_position = torch.autograd.functional.jacobian(summed_later, torch.zeros(6, 64))[:, 2:]
    torch.testing.assert_close(experts, torch.einsum("ep,opi->eoi", members, each_position), atol=1e-4, rtol=1e-3)


def test_clusters_follow_direction_and_not_length():
    directions = seeded(8, 100).repeat_interleave(20, dim=0)
    labels = cluster_of_each((directions + 0.01 * seeded(160, 100)) * torch.arange(1, 161)[:, None]).view(8, 20)
    assert ((labels == labels[:, :1]).all(), len(labels.unique())) == (True, 8)


def test_the_weights_find_a_difference_of_experts_that_no_expert_shows_alone():
    scores, accepted = 5 * seeded(40, 4, 500), torch.arange(40)[:, None]
    scores[:, 1] = scores[:, 0]
    scores[range(40), 0, range(40)] += 3
    objective = Objective(scores, accepted, torch.zeros(500, dtype=torch.bool), torch.full((40,), 1 / 40))
    assert max(objective.check(each)[0] for each in torch.eye(4)) < 0.3
    weights, recall = best_weights(objective, 4, torch.device("cpu"))
    assert (recall > 0.9, weights[0] > 0.6, weights[1] < -0.6) == (True, True, True)
    exact = ((weights @ scores).topk(10).indices == accepted).any(dim=1).float().mean()
    assert recall == pytest.approx(float(exact))


def test_a_fit_uses_dev_items_alone_and_a_score_on_them_is_flagged(tiny):
    subject = tiny("llama")
    provenance = stored_provenance(wb.fit("jpp", subject, passages=2, tokens=16, layers=[2]))
    fitted = provenance["fitted_items"]
    results = wb.evaluate("jpp", list(fitted), subject=subject, gate=False)
    items = results.items()
    used = items[[item in fitted[family] for family, item in zip(items.family, items.item, strict=True)]]
    assert (len(used), set(used.split)) == (sum(map(len, fitted.values())), {"dev"})
    for row in results.to_pandas().itertuples():
        assert f"fitted on {len(fitted[row.family])} of these" in row.warnings
    held_out = wb.evaluate("jpp", next(iter(fitted)), subject=subject, gate=False, split="test")
    assert "fitted on" not in held_out.to_pandas().warnings[0]
