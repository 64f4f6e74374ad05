"""This module has a model describe the SAE features that occur in an item's readouts.

The verdict cache keeps each label.
"""

from collections.abc import Mapping, Sequence

from workspacebench._util.concurrency import each_of
from workspacebench.core.logs import Reading
from workspacebench.core.readouts import Cell, TokenReadout, pieces
from workspacebench.scorers.judging.judge import Judge
from workspacebench.scorers.judging.prompts import LABEL_FEATURE


async def labelled(cells: Sequence[Cell], examples: Mapping[str, list[str]], labeller: Judge) -> Reading:
    """A cell with a feature that could not be labelled is missing, so its item cannot fail."""
    features = sorted({token for cell in cells for token in pieces(cell.readout) if token in examples})
    replies = await each_of(
        features,
        lambda feature: labeller.ask(LABEL_FEATURE, {"examples": examples[feature]}, lambda it: bool(it.label.strip())),
    )
    labels = {feature: reply.label.strip() for feature, reply in zip(features, replies, strict=True) if reply}
    kept = [
        cell._replace(readout=TokenReadout([labels.get(each, each) for each in readout.tokens], readout.scores))
        for cell in cells
        if isinstance(readout := cell.readout, TokenReadout)
        and all(each in labels or each not in examples for each in readout.tokens)
    ]
    return Reading(kept, len(cells) - len(kept), labeller.calls)
