"""Building on a lens, and the phrase lens that is built that way."""

import pytest
import torch

import workspacebench as wb
from tests.test_jlens import published_layout
from workspacebench._util.errors import BenchError
from workspacebench.core.matching import Haystack
from workspacebench.families.banks import PAIRS, load_bank
from workspacebench.families.catalog import FAMILIES
from workspacebench.readers import phrase

both = pytest.mark.parametrize("architecture", ["qwen3.5", "llama"])
VECTORS = torch.randn(4, 64, generator=torch.Generator().manual_seed(0))
LAYERS = [0, 2, 2, 0]


def plainly(subject, ids, block, edit, steps, choose=lambda logits, step: logits):
    """Greedy decoding with a raw hook and no cache or batch."""

    def hook(module, arguments, output):
        stream = output[0] if isinstance(output, tuple) else output
        stream[0, len(ids) - 1] = edit(stream[0, len(ids) - 1])

    found = []
    with torch.no_grad(), subject.blocks[block].register_forward_hook(hook):
        for step in range(steps):
            token = int(choose(subject.model(torch.tensor([ids + found])).logits[0, -1], step).argmax())
            if token in subject.stop_ids:
                break
            found.append(token)
    return found


@pytest.mark.parametrize("formula", ["standard", "benchmark"])
def test_a_lenss_logits_and_transported_vectors_are_those_that_it_reads_by(qwen, formula):
    matrices = published_layout(path := "lens.pt")
    lens = wb.load_reader("jlens", qwen, checkpoint=path, formula=formula)
    moved = torch.stack([matrices[layer] @ vector for layer, vector in zip(LAYERS, VECTORS, strict=True)])
    torch.testing.assert_close(lens.transport(VECTORS, LAYERS), moved, atol=1e-4, rtol=1e-4)
    best = lens.logits(VECTORS, LAYERS).topk(30).indices.tolist()
    expected = [tuple(map(qwen.vocabulary.text, row)) for row in best]
    assert [each.tokens for each in lens.ranked(VECTORS, LAYERS, 30)] == expected
    assert [each.tokens for each in lens.read(VECTORS, LAYERS)] == [row[:10] for row in expected]
    with pytest.raises(BenchError, match="does not serve layer 1"):
        lens.logits(VECTORS[:1], [1])


@both
@pytest.mark.parametrize("texts", ["The word is x", ["One x", "A longer text x", "Two x", "And x"]])
def test_patch_and_generate_gives_what_a_plain_hook_gives(subject_of, architecture, texts):
    subject = subject_of(architecture)
    renders = subject.render_texts([texts] * 4 if isinstance(texts, str) else texts, chat=False)
    expected = [
        subject.vocabulary.continuation(plainly(subject, render.ids, layer, lambda _, it=vector: it, 5))
        for render, vector, layer in zip(renders, VECTORS, LAYERS, strict=True)
    ]
    assert subject.patch_and_generate(texts, VECTORS, LAYERS, max_tokens=5) == expected
    assert len(set(expected)) == 4
    with pytest.raises(BenchError, match="one layer for each vector"):
        subject.patch_and_generate(texts, VECTORS, [0])


@both
def test_the_first_phrase_is_what_the_method_gives_step_by_step(subject_of, architecture):
    subject = subject_of(architecture)
    published_layout("lens.pt")
    lens = wb.load_reader("jlens-phrase", subject, checkpoint="lens.pt")
    text, carrier = subject.vocabulary.text, subject.renderer.render_text(phrase.PROMPT).ids
    is_word = ~subject.unembedding.is_wordless
    rows = zip(VECTORS, LAYERS, lens.lens.logits(VECTORS, LAYERS), lens.read(VECTORS, LAYERS), strict=True)
    for vector, layer, logits, readout in rows:
        first = next(
            it for it in logits.argsort(descending=True).tolist() if text(it)[0] == " " and text(it)[1:2].isalpha()
        )
        pull = 1.5 * (logits - logits[is_word].mean()) / logits[is_word].std()
        pull[first] = 0

        def choose(own, step, pull=pull):
            return own if step else (own + pull).masked_fill(own < own.max() - 6, -torch.inf)

        def add(stream, vector=vector):
            return stream + 0.5 * stream.norm() * vector / vector.norm()

        whole = subject.vocabulary.continuation(
            [first, *plainly(subject, [*carrier, first], layer * 3 // 4, add, 4, choose)]
        )
        assert phrase._PHRASE.match(whole)[0].strip() in readout.tokens
        assert len(readout.tokens) == len(set(readout.tokens)) == 10
        assert lens.ranked(vector[None], [layer], 100)[0].tokens[:10] == readout.tokens


def test_the_control_finishes_a_first_token_alike_whatever_the_activation(qwen, monkeypatch):
    published_layout("lens.pt")
    lenses = [wb.load_reader(name, qwen, checkpoint="lens.pt") for name in ("jlens-phrase", "jlens-phrase-control")]
    logits = lenses[0].lens.logits(VECTORS[:1], [2]).expand(4, -1)
    for lens in lenses:
        monkeypatch.setattr(lens.lens, "logits", lambda vectors, layers: logits)
    assert [len(set(lens.read(VECTORS, [2] * 4))) > 1 for lens in lenses] == [True, False]


@pytest.mark.parametrize(
    ("written", "kept"),
    [(" New York, and", "New York"), (" St. Louis. It", "St. Louis"), (" J. K. Rowling", "J. K. Rowling")],
)
def test_a_phrase_ends_at_punctuation_but_not_at_an_initial(written, kept):
    assert phrase._PHRASE.match(written)[0].strip() == kept


def test_no_multi_token_target_is_among_the_carriers_examples():
    banks = [load_bank(it, "builtin") for it in FAMILIES.values() if it.multi_token]
    banks.append(load_bank(FAMILIES["basic_readout_mt"], PAIRS))
    examples = Haystack(phrase.PROMPT.partition(":")[2])
    assert {form for bank in banks for it in bank.items for form in it.concept_forms if examples.has(form)} == set()


def test_the_control_is_the_phrase_lenss_floor_and_no_others(tiny):
    subject = tiny("llama")
    wb.fit("jlens", subject, passages=1, tokens=8)
    readers = "jlens,jlens-phrase,other=jlens-phrase,jlens-phrase-control"
    options = {"subject": subject, "items": 2, "gate": False, "words": 20, "model_args": {"other.completed": 1}}
    rows = wb.evaluate(readers, "multihop_mt", **options).to_pandas()
    assert list(rows.reader[rows["floors.jlens-phrase-control.n"] == 2]) == ["jlens-phrase"]
