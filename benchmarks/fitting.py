"""One passage's Jacobians, against the plain estimator: eight copies of the passage, and eight rows a backward pass."""

import torch
from _common import finish, parser, report, timed

from workspacebench.core.layers import GRID, at_same_depth
from workspacebench.fitting.jacobian import passage_jacobians
from workspacebench.subject.corpus import load_passages
from workspacebench.subject.spec import SubjectSpec
from workspacebench.subject.subject import open_subject

COPIES = 8

arguments = parser(__doc__)
arguments.add_argument("--tokens", type=int, default=32)
arguments = arguments.parse_args()

subject = open_subject(SubjectSpec(name=arguments.subject))
layers, skip = at_same_depth(GRID, subject.n_layers), min(16, arguments.tokens // 4)
(ids,) = load_passages(subject, None, 1, longest=arguments.tokens, shortest=arguments.tokens).ids


def plain():
    streams = {}
    hooks = [
        subject.blocks[layer].register_forward_hook(
            lambda _, __, output, layer=layer: streams.update({layer: output.requires_grad_()})
        )
        for layer in (*layers, subject.n_layers - 1)
    ]
    subject.model.get_decoder()(input_ids=torch.tensor([ids] * COPIES, device=subject.input_device), use_cache=False)
    for hook in hooks:
        hook.remove()
    target, rows = streams[subject.n_layers - 1], []
    for start in range(0, subject.width, COPIES):
        cotangent = torch.zeros_like(target)
        for copy in range(COPIES):
            cotangent[copy, skip:-1, start + copy] = 1
        gradients = torch.autograd.grad(target, [streams[layer] for layer in layers], cotangent, retain_graph=True)
        rows.append(torch.stack([each[:, skip:-1].float().mean(dim=1).cpu() for each in gradients]))
    return torch.cat(rows, dim=1)


subject.unembedding  # noqa: B018  (loads the weights)
ours, found = timed(lambda: torch.stack(list(passage_jacobians(subject, ids, layers, skip).values())))
theirs, expected = timed(plain)
print(f"ours {ours:.1f} s, plain {theirs:.1f} s")
error = float((found - expected).norm() / expected.norm())
report("Relative difference, in millionths", error * 1e6, at_most=100 if subject.dtype == torch.float32 else 50_000)
report("Speed-up", theirs / ours, at_least=1)
finish()
