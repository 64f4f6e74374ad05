"""This module runs one stage of `adapt` as an Inspect task, which brings model roles, retries, progress and a log."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import Model
from inspect_ai.solver import Generate, Solver, TaskState, solver

from workspacebench._util.errors import RERUN, BenchError
from workspacebench.core.cases import Case
from workspacebench.tasks.build import SAMPLES_IN_FLIGHT

Outcome = TypeVar("Outcome")


@solver
def adapt_step(work: Callable[[str], Awaitable[None]]) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        await work(str(state.sample_id))
        return state

    return solve


@dataclass(frozen=True)
class Stages:
    roles: dict[str, Model]
    log_dir: Path

    def run(self, name: str, cases: Sequence[Case], work: Callable[[Case], Awaitable[Outcome]]) -> list[Outcome]:
        if not cases:
            return []
        by_id = {case.item.id: case for case in cases}
        outcomes: dict[str, Outcome] = {}

        async def keep(item_id: str) -> None:
            outcomes[item_id] = await work(by_id[item_id])

        task = inspect_ai.Task(
            name=name,
            dataset=[Sample(id=item_id, input=case.item.text) for item_id, case in by_id.items()],
            solver=adapt_step(keep),
            max_samples=SAMPLES_IN_FLIGHT,
        )
        logs = inspect_ai.eval(
            task, model="none/none", model_roles=dict(self.roles), log_dir=str(self.log_dir), display="plain"
        )
        if not logs or logs[0].status != "success":
            cause = logs[0].error.message if logs and logs[0].error else "it was interrupted"
            raise BenchError(f"{name} stopped: {cause}\n{RERUN}")
        return [outcomes[item_id] for item_id in by_id]
