import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from workspacebench._util.errors import BenchError
from workspacebench._util.notices import say
from workspacebench.core.items import Item
from workspacebench.readers.options import checked
from workspacebench.readers.verbalizer import LocalEngine, Verbalizer
from workspacebench.subject.sampling import Injection, Sampling
from workspacebench.subject.subject import Subject

PROMPT = (
    "Tuvalu: island country in the Pacific, sextant: instrument for measuring angles, "
    "Hedy Lamarr: Austrian-born actress and inventor, x"
)


class Patchscopes(Verbalizer):
    """Overwrites the last token of a few-shot description prompt with h, and lets the unchanged subject go on.

    Args:
        prompt: Plain text, whose last token is a placeholder.
        target_layer: The block whose output is overwritten. By default the one that h left.
    """

    @checked
    def __init__(
        self,
        subject: Subject,
        *,
        prompt: str = PROMPT,
        target_layer: NonNegativeInt | None = None,
        max_tokens: PositiveInt = 20,
        temperature: NonNegativeFloat = 1.0,
        seed: int = 0,
    ) -> None:
        if not prompt.strip():
            raise BenchError("The prompt of patchscopes is empty. It needs at least a placeholder token.")
        subject.require_layers([target_layer or 0])
        sampling = Sampling(max_tokens, temperature=temperature, seed=seed)
        super().__init__(subject, LocalEngine(subject), sampling, {"prompt": prompt, "target_layer": target_layer})
        render = subject.renderer.render(Item(id="carrier", prompt=prompt, render="plain"))
        self.require_room(render.ids)
        self._ids = render.ids
        self._target_layer = target_layer
        self.layers = range(subject.n_layers)
        target = "the layer that is read" if target_layer is None else f"layer {target_layer}"
        say(f"patchscopes: h replaces {render.tokens[-1]!r}, the last of {len(render.ids)} tokens, at {target}")

    def carrier(self, vector: torch.Tensor, layer: int) -> tuple[list[int], Injection]:
        block = layer if self._target_layer is None else self._target_layer
        return self._ids, Injection(len(self._ids) - 1, vector, block)
