"""The text readers: batched across cells, against transformers' own generation for one cell at a time."""

import torch
from _common import SCRATCH, finish, parser, report, timed

from workspacebench.core.layers import GRID, at_same_depth
from workspacebench.families.banks import load_bank
from workspacebench.families.catalog import FAMILIES
from workspacebench.readers.adapter_files import save_adapter
from workspacebench.readers.catalog import open_reader
from workspacebench.subject.capture import capture
from workspacebench.subject.injection import injecting
from workspacebench.subject.requests import CaptureRequest
from workspacebench.subject.spec import SubjectSpec
from workspacebench.subject.subject import open_subject
from workspacebench.subject.tracing import traced

arguments = parser(__doc__)
arguments.add_argument("--items", type=int, default=30)
arguments.add_argument("--alone", type=int, default=8, help="How many of the cells are also written one at a time.")
arguments = arguments.parse_args()

subject = open_subject(SubjectSpec(name=arguments.subject))
grid = at_same_depth(GRID, subject.n_layers)
renders = [
    subject.renderer.render(item) for item in load_bank(FAMILIES["multihop"], "builtin").items[: arguments.items]
]
requests = [CaptureRequest(render.ids, grid, [len(render.ids) - 1]) for render in renders]
vectors = torch.cat([each[:, 0] for _, found in capture(subject, requests) for each in found])
layers = grid * len(requests)

# Speed does not depend on an adapter's values, so this one has the published rank and targets, and random weights.
torch.manual_seed(0)
linear = {name: each for name, each in subject.skeleton.named_modules() if name.endswith("_proj") or "_proj_" in name}
tensors = {(name, "A"): torch.randn(16, each.in_features) / each.in_features for name, each in linear.items()}
tensors |= {(name, "B"): torch.randn(each.out_features, 16) / 16 for name, each in linear.items()}
save_adapter(SCRATCH / "oracle", tensors, 2.0, subject)


@torch.inference_mode()
def alone(reader, row):
    ids, injection = reader.carrier(vectors[row], layers[row])
    model, given = subject.model, torch.tensor([ids], device=subject.input_device)
    with reader.engine._adapters.on():
        opening = given[:, :-1] if injection.block is None else given
        cache = traced(subject, injecting([injection], [0]), head=True, input_ids=opening, logits_to_keep=1)
        if injection.block is not None:
            # The patched token is the last, so its prediction opens the text.
            given = torch.cat([given, cache.logits[:, -1].argmax(dim=1, keepdim=True)], dim=1)
        written = model.generate(
            given,
            attention_mask=torch.ones_like(given),
            past_key_values=cache.past_key_values,
            max_length=len(ids) + reader.sampling.max_tokens,
            do_sample=False,
            eos_token_id=sorted(subject.stop_ids),
            pad_token_id=0,
        )
    new = [each for each in written[0, len(ids) :].tolist() if each not in subject.stop_ids]
    return reader.parse(subject.vocabulary.continuation(new))


for name, options in (
    ("patchscopes", {}),
    ("oracle", {"checkpoint": SCRATCH / "oracle", "scale": 10, "max_tokens": 48}),
):
    reader = open_reader(name, subject, options | {"temperature": 0})
    reader.read(vectors[:1], layers[:1])
    rows = range(0, len(layers), len(layers) // arguments.alone + 1)
    batched, readouts = timed(lambda reader=reader: reader.read(vectors, layers))
    loop, expected = timed(lambda reader=reader, rows=rows: [alone(reader, row) for row in rows])
    print(f"{name}: {len(layers) / batched:.1f} cells a second batched, and {len(rows) / loop:.2f} alone")
    same = sum(readouts[row].samples[0] == text for row, text in zip(rows, expected, strict=True)) / len(rows)
    report(f"{name}: share of cells with the same text", same, at_least=0.85 if subject.dtype == torch.float32 else 0)
    report(f"{name}: speed-up", (loop / len(rows)) / (batched / len(layers)), at_least=8)
finish()
