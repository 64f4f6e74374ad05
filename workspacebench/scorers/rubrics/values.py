"""This module holds rubrics in which the judge lists the numbers that a readout puts forward."""

from abc import abstractmethod
from itertools import zip_longest

from workspacebench.core.items import Item
from workspacebench.core.logs import Grading
from workspacebench.core.matching import is_number, normalize
from workspacebench.core.number_words import stated_value
from workspacebench.core.statistics import chance_of_a_hit
from workspacebench.scorers.judging.material import Material
from workspacebench.scorers.judging.prompts import LIST_VALUES, StatedValue, Values
from workspacebench.scorers.results import Finding, decide
from workspacebench.scorers.rubric import Inquiry, Rubric, ScoringInput
from workspacebench.scorers.rubrics import lexical
from workspacebench.scorers.workload import Calls, Workload

_DECOY_REACH = 3


def _verified(stated: StatedValue, material: Material) -> StatedValue | None:
    """Return the value exactly as it is written, if the quote is in the readout and both state it."""
    quote = normalize(stated.quote)
    for text in material.searchable:
        value = stated_value(text.folded, stated.value) if text.has(stated.quote) else None
        # The quote may leave the sign out, as "51" does in "negative 51".
        if value is not None and any(stated_value(quote, each) is not None for each in (value, abs(value))):
            return StatedValue(quote=stated.quote, value=value)
    return None


def _is_within(value: float, target: float, tolerance: float) -> bool:
    return abs(value - target) <= tolerance * abs(target) + 1e-6


class _StatedValues(Rubric):
    counted: int
    """This is how many of a cell's values count, from the top."""

    def roles(self, grading: Grading) -> tuple[str, ...]:
        return super().roles(grading)[: None if grading.is_digest else 1]

    def require(self, item: Item) -> None:
        for form in (*item.concept_forms, *(each for forms in item.distractors.values() for each in forms)):
            if not is_number(form):
                raise ValueError(f"{form!r} in `targets` or `distractors` is not a number such as -12.5")

    @abstractmethod
    def _null(self, item: Item, values: list[float]) -> float | None: ...

    def calls(self, work: Workload) -> list[Calls]:
        return work.scan(LIST_VALUES)

    async def score(self, given: ScoringInput) -> Finding:
        item, cells = given.item, given.cells()
        targets = [float(forms[0]) for forms in item.targets.values()]

        def verify(reply: Values, material: Material) -> list[StatedValue]:
            top = reply.values[: self.counted]
            return top if given.is_lexical else [value for each in top if (value := _verified(each, material))]

        inquiry = Inquiry(
            LIST_VALUES,
            lambda material: {},
            verify,
            lambda reply, material: len(reply.values) <= 3,
            lambda material: Values(values=lexical.list_values(material)),
            interest="Which numbers does the readout put forward as results?",
        )

        def right(stated: list[StatedValue]) -> list[StatedValue]:
            return [
                each for each in stated if any(_is_within(each.value, target, item.tolerance) for target in targets)
            ]

        def passes(verdicts: list[list[StatedValue]]) -> bool:
            return any(map(right, verdicts))

        found = await given.scan(cells, inquiry, summarized=False, passes=passes, hints=item.concept_forms)
        hit = found.first(lambda stated: bool(right(stated)))
        finding = Finding(outcome=decide(passed=hit is not None, gaps=found.unjudged + given.reading.missing))
        if given.in_full and cells and not found.unjudged:
            finding.null = self._null(item, [each.value for _, stated in found.verdicts for each in stated])
            finding.layers = found.by_layer(cells, passes)
        return finding.at(hit[0], right(hit[1])[0].quote) if hit else finding


class TopValue(_StatedValues):
    """A cell passes if its top value is one of the intermediates. The null puts a rival chain's in their place."""

    counted = 1

    def _null(self, item: Item, values: list[float]) -> float | None:
        if not item.distractors:
            return _nearby_null(item, values)
        rivals = list(zip_longest(*item.distractors.values()))
        return sum(any(form and float(form) in values for form in rival) for rival in rivals) / len(rivals)


def _nearby_null(item: Item, values: list[float]) -> float | None:
    """Nearby numbers serve as decoys where there are no rivals, as in logs of the family's first version."""
    intermediates = {round(float(forms[0])) for forms in item.targets.values()}
    near = {each + step for each in intermediates for step in range(-_DECOY_REACH, _DECOY_REACH + 1)}
    known = {float(form) for form in (*item.answer, item.notes["start"]) if is_number(form)}
    decoys = {each for each in near - intermediates if each >= 1 and each not in known}
    return chance_of_a_hit(sum(decoy in values for decoy in decoys), len(decoys), len(intermediates))


class AnyValue(_StatedValues):
    """A cell passes if any of its values is within tolerance.

    Each list of decoys catches one way of guessing, and the null is the hit rate of the list that is hit most.
    """

    counted = 3

    def _null(self, item: Item, values: list[float]) -> float | None:
        def is_hit(decoy: str) -> bool:
            return any(_is_within(value, float(decoy), item.tolerance) for value in values)

        return max((sum(map(is_hit, decoys)) / len(decoys) for decoys in item.distractors.values()), default=None)
