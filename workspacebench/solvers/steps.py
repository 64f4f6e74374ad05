"""This module holds the two solvers of every task."""

from dataclasses import replace

from inspect_ai.log import transcript
from inspect_ai.model import ModelOutput
from inspect_ai.solver import Generate, Solver, TaskState, solver

from workspacebench.core.cases import Case
from workspacebench.core.logs import case_entry, reading_entry, stored_case
from workspacebench.core.words import within_budget
from workspacebench.scorers.judging.meter import current_meter
from workspacebench.solvers.display import describe_case, describe_reading
from workspacebench.solvers.samples import ITEM_KEY, item_of
from workspacebench.solvers.sources.base import Source


@solver
def prepare(source: Source) -> Solver:
    """Gate the sample's item, and make the targets and positions that are the subject's own."""
    cases: dict[str, Case] = {case.item.id: case for case in source.cases}
    begun: set[object] = set()

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        if (meter := current_meter()) is not None:
            await meter.require_running()
        # A sample that comes a second time belongs to a new run of the task.
        if (key := (state.sample_id, state.epoch)) in begun or not begun:
            begun.clear()
            source.require_unchanged()
        begun.add(key)

        state.metadata = source.grading.model_dump() | state.metadata | {"family": source.family.name}
        case = cases.get(state.metadata.get(ITEM_KEY, ""))
        item = item_of(state, case.item if case else None, source.family)
        if case is None or item != case.item:
            case = source.edited(item, in_full=case is None or case.in_full)
        case = await source.prepare(case)
        state.store.set(*case_entry(case))
        transcript().info(describe_case(case), source="item")
        state.completed = case.gated_out is not None or case.unprepared is not None
        return state

    return solve


@solver
def read(source: Source) -> Solver:
    """Store a readout for each of the item's cells."""

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        case = stored_case(state.store)
        reading = await source.read(case)
        cells = reading.cells
        if (words := source.run.words) is not None:
            cells = [cell._replace(readout=within_budget(cell.readout, words)) for cell in cells]
        reading = replace(reading, cells=cells, overlaps=source.overlaps(case, cells))
        state.store.set(*reading_entry(reading))
        table = describe_reading(case, reading)
        transcript().info(table, source="readouts")
        state.output = ModelOutput.from_content(str(state.model), table)
        state.messages.append(state.output.message)
        return state

    return solve
