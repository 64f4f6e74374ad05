"""This module holds what a feature benchmark finds, as it is stored in a log."""

from typing import Any

from pydantic import BaseModel

FEATURES_KEY = "workspacebench:features"
BENCHMARKS = {
    "concept_detection": ("direction",),
    "failure_prediction": (),
    "causal_localization": (),
    "format_control": (),
    "contrastive_selectivity": (),
    "dictionary_quality": ("direction", "decode"),
    "bridge_swap": ("direction", "feature_named"),
}
"""Each benchmark is listed with the methods that it needs of a reader, besides `encode`."""


class Figure(BaseModel):
    """`null` is the same figure with the labels shuffled. A threshold is met `above` or `below` that value."""

    value: float | None
    ci: tuple[float, float] | None
    null: float | None
    above: float | None = None
    below: float | None = None
    must_beat_null: bool = False

    @property
    def passes(self) -> bool | None:
        """Return None for a figure that is only for comparison."""
        if self.above is None and self.below is None:
            return None
        if self.value is None or self.ci is None:
            return False
        if self.above is not None:
            return self.value > self.above and not (self.must_beat_null and self.ci[0] <= (self.null or 0))
        return self.value < (self.below or 0) and not (self.must_beat_null and self.ci[1] >= (self.null or 0))

    def needing(self, *, above: float | None = None, below: float | None = None, beats_null: bool = True) -> "Figure":
        return self.model_copy(update={"above": above, "below": below, "must_beat_null": beats_null})


class Measurement(BaseModel):
    """The first figure is the headline. `n` counts what was held out."""

    figures: dict[str, Figure]
    n: int

    @property
    def passes(self) -> bool:
        return all(figure.passes is not False for figure in self.figures.values())


class FeatureRun(BaseModel):
    """This holds what decides a feature benchmark's result."""

    format: int
    task: str
    label: str
    reader: str
    reader_options: dict[str, Any]
    reader_identity: dict[str, Any]
    subject: str
    revision: str
    dtype: str
    layers: list[int]
    seed: int
    data_sha256: str
