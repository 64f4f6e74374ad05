"""This module holds an activation reader as far as it is known without its checkpoint, which may be large or not yet
fitted.
"""

from workspacebench.core.items import Item
from workspacebench.families.declaration import Declaration
from workspacebench.readers.catalog import READERS
from workspacebench.solvers.arguments import TaskArguments
from workspacebench.solvers.lens import Lens
from workspacebench.solvers.sources.subject import SubjectSource

_TOKEN_LIST_TOKENS = 60


class OutlineSource(SubjectSource):
    def __init__(self, lens: Lens, family: Declaration, arguments: TaskArguments) -> None:
        super().__init__(lens, family, arguments)
        entry = READERS.get(lens.reader)
        self.ranks_tokens = entry.ranks_tokens if entry else None
        self.needs_labeller = lens.reader == "sae" and lens.options.get("labels") == "model"
        self._has_one_layer = entry is not None and entry.has_one_layer
        if isinstance(given := lens.options.get("max_tokens"), int):
            self.readout_tokens = given
        elif self.ranks_tokens:
            self.readout_tokens = _TOKEN_LIST_TOKENS

    def layers(self, item: Item) -> list[int]:
        return super().layers(item)[: 1 if self._has_one_layer else None]
