"""This module holds the rubrics that users declare. Each comes with a null, as ours do."""

import inspect
import uuid
from collections.abc import Callable, Iterator, Sequence

from workspacebench._util.errors import BenchError, blaming
from workspacebench._util.notices import say
from workspacebench.core.identity import Unhashable, content_hash
from workspacebench.core.items import Targets
from workspacebench.core.logs import Grading
from workspacebench.core.readouts import Cell, pieces
from workspacebench.scorers.judging.roles import Judges
from workspacebench.scorers.results import Finding
from workspacebench.scorers.rubric import Rubric, ScoringInput
from workspacebench.scorers.rubrics.choice import Choice
from workspacebench.scorers.rubrics.matcher import Matcher, Searchable

Rule = Callable[[list[str], list[str]], object]


def rubric(rule: Rule | str, /) -> Rubric:
    """Make a family's rubric from a function, or from a question for a judge.

    A function `rule(texts, forms)` says whether one cell's tokens or samples show a target that has these forms. An
    item passes if one cell shows all its targets, and the null is the same rule on other items' targets.

    A question is put to the grader about each cell, with the target and four other items' targets as its options.
    """
    if isinstance(rule, str) and rule.strip():
        return Choice({}, otherwise=rule)
    try:
        inspect.signature(rule).bind([], [])  # type: ignore[arg-type]
    except TypeError as error:
        raise BenchError("A rubric is made from a question, or from a function of (texts, forms).") from error
    if inspect.iscoroutinefunction(rule):
        raise BenchError("A rubric's function cannot be async. To ask a model, give rubric a question instead.")
    assert callable(rule)
    return _FunctionRubric(rule)


def rubric_hash(own: Rubric, family: str) -> str:
    try:
        return content_hash(own)[:12]
    except Unhashable as error:
        say(f"The rubric of {family} holds {error}, which cannot be hashed, so none of its scores is reused.")
        return uuid.uuid4().hex[:12]


class _FunctionRubric(Matcher):
    def __init__(self, rule: Rule) -> None:
        self._rule = rule

    def judge_name(self, grading: Grading, judges: Judges) -> str:
        return "function"

    def _grade(self, finding: Finding, given: ScoringInput) -> None:
        """The graded signals go by the matcher's rule, which is not this rubric's."""

    def _search(self, cell: Cell) -> Searchable:
        return _AskedCell(cell, self._rule)


class _AskedCell(Searchable):
    def __init__(self, cell: Cell, rule: Rule) -> None:
        self.cell = cell
        self._rule = rule

    def evidence(self, targets: Targets) -> list[str] | None:
        """The evidence is the first text that passes alone, or else all of them."""
        texts = list(pieces(self.cell.readout))
        if not all(self._holds(texts, forms) for forms in targets.values()):
            return None
        return [
            next((text for text in texts if self._holds([text], forms)), " | ".join(texts))
            for forms in targets.values()
        ]

    def _holds(self, texts: Sequence[str], forms: Sequence[str]) -> bool:
        with blaming("The family's rubric raised"):
            verdict = self._rule(list(texts), list(forms))
            # A list of False, or a generator, is itself true, and so would pass every item.
            if isinstance(verdict, list | tuple | Iterator):
                raise BenchError(
                    f"The family's rubric returned a {type(verdict).__name__}. Return True or False, as any(...) does."
                )
            return bool(verdict)
