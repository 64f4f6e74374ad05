"""This module holds how well a judge did on cases whose right verdict is known, and whether that makes it fit."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, TypeAdapter

from workspacebench._util.storage import cache_folder, memo
from workspacebench.core.statistics import wilson

SUMMARIZER = "summarizer"
LEAST_ACCURACY = 0.95
LEAST_RUBRIC_ACCURACY = 0.85
MOST_FALSE_PASSES = 0.02

Split = Literal["all", "dev", "held-out"]

_PART = "calibrations"


class Count(BaseModel):
    """`rate` and `ci` are None if it is out of nothing."""

    count: int
    of: int
    rate: float | None
    ci: tuple[float, float] | None

    @classmethod
    def out_of(cls, count: int, of: int) -> "Count":
        found = wilson(count / of, of) if of else None
        return cls(count=count, of=of, rate=count / of if of else None, ci=(found.low, found.high) if found else None)


class Tally(BaseModel):
    """False passes are out of the cases that should fail, and misses out of those that should pass.

    An undecided case is neither, and lowers the accuracy.
    """

    accuracy: Count
    false_passes: Count
    misses: Count

    @classmethod
    def of(cls, verdicts: Sequence[tuple[str, str]]) -> "Tally":
        """Each pair is the right verdict and the judge's."""
        should_pass = sum(right == "pass" for right, _ in verdicts)
        return cls(
            accuracy=Count.out_of(sum(right == given for right, given in verdicts), len(verdicts)),
            false_passes=Count.out_of(verdicts.count(("fail", "pass")), len(verdicts) - should_pass),
            misses=Count.out_of(verdicts.count(("pass", "fail")), should_pass),
        )


class Calibration(Tally):
    rubric: str
    judge: str
    split: Split
    prompt_versions: dict[str, int]


class Assessment(Tally):
    """This pools some rubrics. `shortfalls` says why the judge is not fit."""

    fit: bool
    shortfalls: list[str]

    @classmethod
    def pooling(cls, calibrations: Sequence[Calibration]) -> "Assessment":
        pooled = {}
        for name in Tally.model_fields:
            counts: list[Count] = [getattr(each, name) for each in calibrations]
            pooled[name] = Count.out_of(sum(each.count for each in counts), sum(each.of for each in counts))
        shortfalls = []
        if (pooled["accuracy"].rate or 0) < LEAST_ACCURACY:
            shortfalls.append(f"its accuracy is under {LEAST_ACCURACY:.0%}")
        if (pooled["false_passes"].rate or 0) > MOST_FALSE_PASSES:
            shortfalls.append(f"its false passes are over {MOST_FALSE_PASSES:.0%}")
        if weak := [each.rubric for each in calibrations if (each.accuracy.rate or 0) < LEAST_RUBRIC_ACCURACY]:
            shortfalls.append(f"it is under {LEAST_RUBRIC_ACCURACY:.0%} on {', '.join(weak)}")
        return cls(**pooled, fit=not shortfalls, shortfalls=shortfalls)

    def sentence(self, judge: str) -> str:
        return f"{judge} is fit." if self.fit else f"{judge} is not fit: {'; '.join(self.shortfalls)}."


_CALIBRATION = TypeAdapter(Calibration)


def store(calibration: Calibration) -> None:
    memo(_PART).put((calibration.judge, calibration.rubric), _CALIBRATION, calibration)


def stored(judge: str, rubric: str, prompt_versions: Mapping[str, int]) -> Calibration | None:
    """Return the judge's last calibration, unless it was asked in other words. A report needs no writable cache."""
    if not any(cache_folder().glob(f"{_PART}-*")):
        return None
    found = memo(_PART).get((judge, rubric), _CALIBRATION)
    if found is None or any(prompt_versions.get(name, it) != it for name, it in found.prompt_versions.items()):
        return None
    return found
