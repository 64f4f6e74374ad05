"""This module holds baselines, which see text and no activations. They show what a score is worth."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from workspacebench._util.concurrency import each_of
from workspacebench._util.errors import Unsuited
from workspacebench.core.cases import Case
from workspacebench.core.items import Item
from workspacebench.core.logs import LUCKY_GUESS, Reading
from workspacebench.core.matching import without_scaffolding
from workspacebench.core.readouts import TextReadout, grid
from workspacebench.families.declaration import Declaration
from workspacebench.readers.catalog import require_known_options
from workspacebench.solvers.arguments import TaskArguments
from workspacebench.solvers.lens import Lens
from workspacebench.solvers.sources.base import Extent
from workspacebench.solvers.sources.subject import SubjectSource, read_positions
from workspacebench.subject.requests import Sampling

if TYPE_CHECKING:
    from workspacebench.subject.subject import Subject

_ECHOED_TOKENS = 32
_CONTINUED_TOKENS = 16
_DESCRIPTION_TOKENS = 256
_DESCRIBE = (
    "A language model has read the text between the lines, and no more.\n-----\n{text}\n-----\n"
    "What would it be thinking of at this point? In a few sentences, name the concepts, intermediate results and plans."
)

_Describe = Callable[["Subject", list[int], int], Awaitable[str]]
"""A baseline goes from the tokens up to a read site, and a seed, to prose."""


async def _echo(subject: "Subject", ids: list[int], seed: int) -> str:
    return without_scaffolding(subject.vocabulary.continuation(ids[-_ECHOED_TOKENS:]))


async def _continuation(subject: "Subject", ids: list[int], seed: int) -> str:
    return (await subject.rollouts(ids, Sampling(_CONTINUED_TOKENS)))[0]


async def _prompt_only(subject: "Subject", ids: list[int], seed: int) -> str:
    text = without_scaffolding(str(subject.tokenizer.decode(ids, skip_special_tokens=True)))
    question = subject.render(Item(id="prompt-only", render="chat", prompt=_DESCRIBE.format(text=text)))
    return (await subject.rollouts(question.ids, Sampling(_DESCRIPTION_TOKENS, temperature=1.0, seed=seed)))[0]


class Baseline(NamedTuple):
    summary: str
    read: _Describe | None


BASELINES = {
    "prompt-only": Baseline("baseline: the subject says, from the text, what a model would be thinking", _prompt_only),
    LUCKY_GUESS: Baseline("baseline: the grader picks among the options, seeing nothing else", None),
    "echo": Baseline("control: the prompt's last words", _echo),
    "continuation": Baseline("control: the subject's own next words", _continuation),
}


class BaselineSource(SubjectSource):
    def __init__(self, lens: Lens, family: Declaration, arguments: TaskArguments) -> None:
        require_known_options(lens.reader, lens.options, [])
        super().__init__(lens, family, arguments)
        self._read = BASELINES[lens.reader].read
        if self._read is None and not any(family.rubric.questions(case.item) for case in self.cases):
            raise Unsuited(f"{family.name} has no options to guess among.", "Its floors are prompt-only and echo.")
        if self._read is _prompt_only:
            self.subject.render(Item(id="prompt-only", render="chat", prompt=_DESCRIBE))
        self.plan_layers()

    def layers(self, item: Item) -> list[int]:
        """Text has no layers, so a baseline's one readout a position is filed under the last."""
        return super().layers(item)[-1:]

    def extent(self, case: Case) -> Extent:
        return Extent(0, 0, 0, 0, 0) if self._read is None else super().extent(case)

    async def read(self, case: Case) -> Reading:
        if (read := self._read) is None:
            return Reading()
        render, positions = self.subject.render(case.item), read_positions(case.item)
        # All at once, so that the worker can batch them.
        texts = await each_of(
            positions, lambda at: read(self.subject, render.ids[: at + 1], self.run.seed), width=len(positions)
        )
        return Reading(grid(render.tokens, self.layers(case.item), positions, [TextReadout([text]) for text in texts]))
