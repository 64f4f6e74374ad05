from pydantic import NonNegativeFloat, PositiveInt

from workspacebench._util.errors import BenchError
from workspacebench._util.notices import say
from workspacebench.readers.options import checked
from workspacebench.readers.text import TextReader
from workspacebench.subject.subject import Subject

PROMPT = (
    "Tuvalu: island country in the Pacific, sextant: instrument for measuring angles, "
    "Hedy Lamarr: Austrian-born actress and inventor, x"
)


class Patchscopes(TextReader):
    """This reader overwrites the last token of a few-shot description prompt with h, and lets the unchanged subject go
    on.

    Args:
        prompt: Plain text, whose last token is a placeholder.
        target_layer: The block whose output is overwritten. By default the one that h left.
    """

    name = "patchscopes"

    @checked
    def __init__(
        self,
        subject: Subject,
        *,
        prompt: str = PROMPT,
        target_layer: int | None = None,
        max_tokens: PositiveInt = 20,
        temperature: NonNegativeFloat = 1.0,
        seed: int = 0,
    ) -> None:
        if not prompt.strip():
            raise BenchError("The prompt of patchscopes is empty. It needs at least a placeholder token.")
        if target_layer is not None:
            (target_layer,) = subject.resolve_layers([target_layer])
        super().__init__(
            prompt,
            range(subject.n_layers),
            block="same" if target_layer is None else target_layer,
            max_tokens=max_tokens,
            temperature=temperature,
            seed=seed,
            name=self.name,
        )
        self.identity |= {"prompt": prompt, "target_layer": target_layer}
        render = subject.renderer.render_text(prompt)
        self._attach(subject, dict.fromkeys(self.layers, (render.ids, len(render.ids) - 1)))
        target = "the layer that is read" if target_layer is None else f"layer {target_layer}"
        say(f"patchscopes: h replaces {render.tokens[-1]!r}, the last of {len(render.ids)} tokens, at {target}")
