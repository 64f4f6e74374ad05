"""This module holds `-T keep=N`: items are gated in seeded order until N of them are kept."""

from collections.abc import Callable, Sequence

from inspect_ai import SampleSource
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSample

from workspacebench.core.cases import Case
from workspacebench.core.logs import stored_case
from workspacebench.datasets.drawing import fully_judged_count
from workspacebench.datasets.sampling import in_seeded_order


class Quota(SampleSource):
    """This hands out as many items as are still missing, so no item is gated in vain and exactly `count` are kept."""

    def __init__(self, cases: Sequence[Case], count: int, seed: int, sample_of: Callable[[Case], Sample]) -> None:
        by_id = {case.item.id: case for case in cases}
        groups = in_seeded_order([case.item for case in cases], seed)
        self._cases = [by_id[item.id] for twins in groups for item in twins]
        self._count = count
        self._sample_of = sample_of
        self._handed_out = 0
        self._kept: dict[str, Case] = {}

    def initial_samples(self) -> list[Sample]:
        self._handed_out, self._kept = 0, {}
        return self._wave()

    async def next_samples(self) -> list[Sample] | None:
        return self._wave() or None

    async def sample_complete(self, sample: EvalSample) -> None:
        if sample.error is None and (case := stored_case(sample.store)).gated_out is None:
            self._kept[case.item.id] = case

    def _wave(self) -> list[Sample]:
        wave = self._cases[self._handed_out : self._handed_out + self._count - len(self._kept)]
        self._handed_out += len(wave)
        # The share that is judged in full is counted among the kept items, so the gate cannot empty it.
        still_wanted = fully_judged_count(self._count) - sum(case.in_full for case in self._kept.values())
        for case in wave[max(0, still_wanted) :]:
            case.in_full, case.unrelated = False, None
        return [self._sample_of(case) for case in wave]
