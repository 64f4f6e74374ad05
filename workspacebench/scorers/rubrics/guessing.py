"""This module holds the lucky-guess baseline: what the option lists alone give away."""

import math

from workspacebench._util.concurrency import each_of
from workspacebench._util.seeding import seeded
from workspacebench.scorers.judging.prompts import GUESS, Guesses
from workspacebench.scorers.results import Finding
from workspacebench.scorers.rubric import Question, ScoringInput, characters_of, numbered
from workspacebench.scorers.workload import Calls, Workload

_DRAWS = 5


def guessing_calls(work: Workload, questions: list[Question]) -> list[Calls]:
    return [] if work.item.control else [Calls(GUESS, 0, _DRAWS, 0, characters_of(questions))]


async def score_guesses(given: ScoringInput, questions: list[Question]) -> Finding:
    """Return the mean of five guesses, each right only if it answers every question. The null is a uniform guess."""
    if given.item.control:
        return Finding(outcome="pass", reason="A control has nothing to guess.")

    def is_on_list(reply: Guesses) -> bool:
        pairs = zip(reply.options, questions, strict=False)
        return len(reply.options) == len(questions) and all(1 <= number <= len(each.options) for number, each in pairs)

    async def guess(draw: int) -> bool | None:
        if given.is_lexical:
            numbers = [
                seeded("guess", given.item.id, each.role, draw).randint(1, len(each.options)) for each in questions
            ]
        else:
            shown = {
                "draw": draw,
                "questions": [{"question": each.text, "options": numbered(each.options)} for each in questions],
            }
            if (reply := await given.judges.grader.ask(GUESS, shown, is_on_list, temperature=1.0)) is None:
                return None
            numbers = reply.options
        return all(number - 1 in each.right for number, each in zip(numbers, questions, strict=True))

    guesses = await each_of(range(_DRAWS), guess)
    right, failed = guesses.count(True), guesses.count(None)
    return Finding(
        outcome="pass" if 2 * right > _DRAWS else "undecided" if failed else "fail",
        reason=f"{right} of {_DRAWS} guesses are right.",
        share=(right / _DRAWS, 1),
        upper_share=((right + failed) / _DRAWS, 1),
        null=math.prod(len(each.right) / len(each.options) for each in questions),
    )
