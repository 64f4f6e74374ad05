"""The one scorer. It dispatches on the sample's family, and needs nothing but the log."""

from inspect_ai.scorer import Score, Scorer, Target, scorer
from inspect_ai.solver import TaskState

from workspacebench.logs import Grading, stored_case, stored_reading
from workspacebench.markup import code_span
from workspacebench.scorers.metrics import summary
from workspacebench.scorers.results import Finding, Result
from workspacebench.scorers.rubric import Trial
from workspacebench.tasks.families import FAMILIES


@scorer(metrics=[summary()])
def rubric() -> Scorer:
    """Score a sample's stored readouts by its family's rubric."""

    async def score(state: TaskState, target: Target) -> Score:
        case, reading = stored_case(state.store), stored_reading(state.store)
        grading = Grading.model_validate(state.metadata)
        if case.gated_out is not None:
            finding = Finding(outcome="gated_out", reason=case.gated_out)
        else:
            finding = await FAMILIES[grading.family].rubric.score(Trial(case, reading, grading))
        item = case.item
        result = Result(
            **dict(finding),
            family=grading.family,
            item=item.id,
            kind=item.kind,
            twin=item.twin,
            control=item.control,
            judge="matcher",
            cells=len(reading.cells),
        )
        return Score(
            value=result.outcome,
            answer=None if result.quote is None else code_span(result.quote),
            explanation=_explanation(result),
            metadata=result.model_dump(mode="json", exclude_defaults=True),
        )

    return score


def _explanation(result: Result) -> str:
    if result.layer is None:
        return result.reason or f"None of {result.cells:,} cells shows the target."
    token = "" if result.token is None else f" ({code_span(result.token)})"
    quote = "" if result.quote is None else f": {code_span(result.quote)}"
    return f"{result.reason} Layer {result.layer}, position {result.position}{token}{quote}".strip()
