"""The processor time of `jlens-phrase` against that of `patchscopes`, on the same activations."""

import time

import torch
from _common import SCRATCH, finish, parser, report

import workspacebench as wb
from workspacebench.families.banks import load_bank
from workspacebench.families.catalog import FAMILIES
from workspacebench.readers.jacobians import Jacobians

arguments = parser(__doc__)
arguments.add_argument("--items", type=int, default=12)
arguments.add_argument("--dtype", default="float32")
arguments.add_argument("--checkpoint", help="A fitted J-lens. The default is the identity, at the later layers.")
arguments = arguments.parse_args()

subject = wb.Subject(arguments.subject, dtype=arguments.dtype)
if (checkpoint := arguments.checkpoint) is None:
    matrices = dict.fromkeys(range(subject.n_layers // 2, subject.n_layers - 1, 2), torch.eye(subject.width))
    Jacobians(matrices, 1, {"model_id": subject.name}).save(checkpoint := SCRATCH / "identity.pt")
readers = [wb.load_reader("jlens-phrase", subject, checkpoint=checkpoint), wb.load_reader("patchscopes", subject)]
prompts = [item.prompt for item in load_bank(FAMILIES["basic_readout_mt"], "builtin").items[: arguments.items]]
vectors = torch.cat(subject.capture(prompts, readers[0].layers, [-1]))[:, 0]
layers = readers[0].layers * len(prompts)

seconds = []
for reader in readers:
    reader.read(vectors[:1], layers[:1])
    start = time.process_time()
    reader.read(vectors, layers)
    seconds.append(time.process_time() - start)
print("{} cells: {:.1f} s for jlens-phrase, and {:.1f} s for patchscopes".format(len(layers), *seconds))
report("Its cost as a share of patchscopes'", seconds[0] / seconds[1], at_most=1)
finish()
