"""This module decides whether a rollout gives an answer at once, with no reasoning before it."""

from dataclasses import dataclass

import regex

from workspacebench.core.matching import Haystack, normalize, spellings

# "the city of Paris" answers at once. "red, or maybe blue" and "3 + 4 = 7" do not.
_LEAD = regex.compile(r"\W*(?:(?!(?:not|no|never|or|and|\w+n't)\b)[\p{L}\p{M}']++[^\w,.;!?\n]*){0,4}")
_VERDICTS = ("yes", "no", "true", "false")
_RUNS_ON = regex.compile(r"\w+ +\w")
_BLANK = regex.compile(r"\W*(?:_{2}|$)")
_PREAMBLE = regex.compile(
    r"\W*(?:to|let(?:'s)?|first|step|okay|ok|sure|well|so|here(?:'s)?|given|we|i|since|starting)(?![\w'.-])"
)
_LONG_CLAUSE = regex.compile(r"\W*(?:[\p{L}\p{M}']++[^\w,.;!?\n]+){4}\p{L}")
_WORKING = regex.compile(r"\W*\d+\s*[-+*/×÷^=²]")


def stalls(rollout: str) -> bool:
    """Return whether a rollout leaves a blank, or starts to explain, in the place of any answer at all."""
    folded = normalize(rollout)
    return any(pattern.match(folded) for pattern in (_BLANK, _PREAMBLE, _LONG_CLAUSE, _WORKING))


def answers_at_once(rollout: str, forms: list[str] | tuple[str, ...]) -> bool:
    """Return whether one of `forms` comes after no more than four words, within the first clause."""
    text = Haystack(rollout)
    for spelling in (spelling for form in forms for spelling in _spellings(form)):
        if (start := text.find(spelling)) is not None and _LEAD.fullmatch(text.folded, 0, start):
            is_first_word = not _letters(text.folded[:start])
            # "I have no idea" does not answer no.
            if is_first_word or spelling.lower() not in _VERDICTS or not _RUNS_ON.match(text.folded, start):
                return True
    return False


def _spellings(form: str) -> list[str]:
    is_whole = form.isascii() and form.removeprefix("-").isdigit() and len(form) < 20
    return [*spellings(form), *([f"{int(form):,}"] if is_whole else [])]


@dataclass(frozen=True)
class Goal:
    """A goal lets sampling stop early: a rollout once it is settled, and all once more than `tolerated` are wrong."""

    forms: tuple[str, ...]
    tolerated: int

    def is_met(self, rollout: str) -> bool:
        return answers_at_once(rollout, self.forms)

    def is_settled(self, opening: str) -> bool:
        """Return whether no further text could change `is_met`."""
        if self.is_met(opening):
            return all(self.is_met(opening + more) for more in ("s", "5", ".5", ",5", " a"))
        folded = normalize(opening).rstrip("\ufffd")
        wanted = [_letters(spelling) for form in self.forms for spelling in spellings(form)]
        return not any(
            any(each.startswith(_letters(folded[start:])) for each in wanted) and _LEAD.fullmatch(folded, 0, start)
            for start in range(len(folded) + 1)
        )


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, normalize(text)))
