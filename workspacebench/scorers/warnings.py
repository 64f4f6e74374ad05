"""This module holds reasons to distrust a score, which show in one reader's results alone."""

from collections.abc import Iterator, Sequence

from workspacebench.scorers.results import Result
from workspacebench.scorers.variety import mean_overlap

_HIGH_NULL = 0.4
_HIGH_OVERLAP = 0.75
_FEWEST_TO_COMPARE = 5
_LOW_ON_TOPIC = 0.5


def own_warnings(results: Sequence[Result], *, null: float | None, on_topic: float | None) -> Iterator[str]:
    """`null` is None where a high one would not flatter the score."""
    if null is not None and null >= _HIGH_NULL:
        yield f"The null is high: wrong answers pass at a rate of {null:.2f}, so the score says little without it."
    read = [result for result in results if result.cells]
    # Logs of the first release hold no sketch, and their hash shows exact repeats.
    overlap = mean_overlap([result.sketch or result.readouts_hash for result in read])
    if len(read) >= _FEWEST_TO_COMPARE and overlap is not None and overlap >= _HIGH_OVERLAP:
        yield f"The readouts hardly vary between items: two items share about {overlap:.0%} of their words."
    if strays := sum(result.stray_positions > 0 for result in read):
        yield f"The file has readouts at positions outside the family's sites, for {strays} of {len(read)} items."
    if edited := sum(result.edit is not None for result in results):
        yield f"{edited} of {len(results)} samples were edited or added, so this is not the bank's score."
    if on_topic is not None and on_topic < _LOW_ON_TOPIC:
        yield f"Only {on_topic:.0%} of the readouts are on topic, and a readout that is not can never be wrong."
