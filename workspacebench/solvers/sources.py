"""Where a task's cases and readouts come from."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from workspacebench.datasets.bank import default_bank, load_bank
from workspacebench.datasets.cases import Case, Strangers, concepts, draw_cases
from workspacebench.datasets.items import LANGUAGE_ROLE, Item
from workspacebench.errors import BenchError
from workspacebench.layers import at_same_depth
from workspacebench.logs import Reading, Run
from workspacebench.matching import normalize
from workspacebench.readers.catalog import READERS
from workspacebench.readouts import grid
from workspacebench.solvers.preparation import GatedOut, Preparation
from workspacebench.solvers.provider import Lens

if TYPE_CHECKING:
    from workspacebench.tasks.arguments import TaskArguments
    from workspacebench.tasks.family import Family


class Source(ABC):
    """Built with the task, where it checks all that can be checked without weights."""

    run: Run
    cases: list[Case]
    ranks_tokens: bool | None
    """Whether its readouts are token lists; None if that is not known beforehand."""

    @abstractmethod
    async def prepare(self, case: Case) -> Case: ...

    @abstractmethod
    async def read(self, case: Case) -> Reading: ...


class SubjectSource(Source):
    """Prepares items on a subject."""

    def __init__(self, lens: Lens, family: "Family", arguments: "TaskArguments") -> None:
        named_bank = None if arguments.bank is None else load_bank(family, arguments.bank, arguments.seed)
        # The first import of torch, after the mistakes that can be caught without it.
        from workspacebench.solvers.session import session_for

        self.session = session_for(lens.subject)
        subject = self.session.subject
        subject.require_layers(arguments.layers or [])
        bank = named_bank or load_bank(family, default_bank(subject.name), arguments.seed)

        self.family = family
        self._explicit_layers = arguments.layers
        self._is_native = bank.made_for in (subject.name, subject.revision)
        items = bank.items if self._is_native else [_ported(item, bank.name, subject.name) for item in bank.items]
        for item in items:
            if family.sites_follow_preparation:
                self.session.render(item)
            else:
                self.session.locate(item, family.sites)

        self.cases = draw_cases(items, arguments.seed, with_foils=family.rubric.uses_foils)
        self.run = Run(
            family=family.name,
            family_version=family.version,
            label=lens.run_label,
            reader=lens.reader,
            shuffled=lens.shuffle,
            subject=subject.name,
            revision=subject.revision,
            dtype=subject.dtype_name,
            bank=bank.name,
            bank_sha256=bank.sha256,
            gate=not self._is_native if arguments.gate is None else arguments.gate,
            single_token=arguments.single_token,
            seed=arguments.seed,
        )

    def wanted_layers(self, item: Item) -> list[int]:
        return self._explicit_layers or at_same_depth(item.layers or self.family.layers, self.session.subject.n_layers)

    async def prepare(self, case: Case) -> Case:
        preparation = Preparation(self.session, self.run.gate, self.run.seed)
        try:
            item = await self._adapted(case.item, preparation)
            if self.run.single_token:
                self._require_single_tokens(item)
            for check in self.family.checks if self.run.gate else ():
                await check(item, preparation)
        except GatedOut as failure:
            record = [*preparation.record, f"{failure.reason}: {failure.detail}".removesuffix(": ")]
            return case.model_copy(update={"gated_out": failure.reason, "preparation": record})
        own = concepts(item)
        foils = [foil for foil in case.foils if not own & {normalize(form) for each in foil.values() for form in each}]
        return case.model_copy(update={"item": self._located(item), "foils": foils, "preparation": preparation.record})

    async def _adapted(self, item: Item, preparation: Preparation) -> Item:
        adapt = self.family.adapt
        return item if adapt is None or self._is_native else await adapt(item, preparation)

    def _located(self, item: Item) -> Item:
        return item.replace(positions=self.session.locate(item, self.family.sites))

    def _require_single_tokens(self, item: Item) -> None:
        is_single_token = self.session.subject.vocabulary.is_single_token
        for role, forms in item.targets.items():
            if role != LANGUAGE_ROLE and not is_single_token(forms[0]):
                raise GatedOut("the target is not a single token", repr(forms[0]))


class ActivationSource(SubjectSource):
    """Captures the subject's activations and hands them to a reader."""

    def __init__(self, lens: Lens, family: "Family", arguments: "TaskArguments") -> None:
        super().__init__(lens, family, arguments)
        self._job = self.session.reader(lens.reader, lens.options)
        self._strangers = Strangers([case.item for case in self.cases], arguments.seed)
        self.ranks_tokens = READERS[lens.reader].ranks_tokens or None

        wanted = {layer for case in self.cases for layer in self.wanted_layers(case.item)}
        served = {layer for case in self.cases for layer in self._layers(case.item)}
        settings: dict[str, Any] = {"layers": sorted(served), "unserved_layers": sorted(wanted - served)}
        self.run = self.run.model_copy(update=settings | {"reader_settings": self._job.identity})
        for case in self.cases if lens.shuffle else ():
            self._donor(case.item)

    async def read(self, case: Case) -> Reading:
        render, layers, positions = self.session.render(case.item), self._layers(case.item), read_positions(case.item)
        ids, captured = render.ids, positions
        if self.run.shuffled:
            donor = await self._prepared_donor(case.item)
            ids, theirs = self.session.render(donor).ids, read_positions(donor)
            # Aligned at the end, where most sites lie, and repeated if the donor has fewer.
            captured = [theirs[(index - len(positions)) % len(theirs)] for index in range(len(positions))]
        readouts = await self.session.read(self._job, ids, layers, captured)
        return Reading(grid(render.tokens, layers, positions, readouts))

    def _layers(self, item: Item) -> list[int]:
        return self._job.layers(self.wanted_layers(item), explicit=self._explicit_layers is not None)

    def _donor(self, item: Item) -> Item:
        if donor := next(self._strangers.of(item, "donor", same_kind=False), None):
            return donor
        raise BenchError(f"No other item can lend its activations to {item.id!r}. shuffle=true needs a larger bank.")

    async def _prepared_donor(self, item: Item) -> Item:
        donor = self._donor(item)
        if self.family.sites_follow_preparation:
            donor = await self._adapted(donor, Preparation(self.session, gate=False, seed=self.run.seed))
        return self._located(donor)


def read_positions(item: Item) -> list[int]:
    return sorted({position for region in item.positions.values() for position in region})


def _ported(item: Item, bank: str, subject: str) -> Item:
    if not item.prompt and item.token_ids:
        raise BenchError(
            f"Item {item.id!r} of {bank} is stored as another model's tokens, so it cannot port to {subject}."
        )
    return item.replace(token_ids=[], positions={}, single_token_forms=[])
