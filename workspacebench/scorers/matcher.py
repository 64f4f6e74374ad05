"""The rubric of the basic families: a cell passes if it states every target."""

from collections.abc import Sequence
from dataclasses import dataclass

from workspacebench.datasets.items import Targets
from workspacebench.matching import Haystack
from workspacebench.readouts import Cell, pieces
from workspacebench.scorers.results import Finding, decide
from workspacebench.scorers.rubric import Rubric, Trial
from workspacebench.sites import SCORED


class _Searchable:
    def __init__(self, cell: Cell, texts: Sequence[str]) -> None:
        self.cell = cell
        self._texts = [Haystack(text) for text in texts]
        self._all = Haystack("\n".join(texts))

    def evidence(self, targets: Targets) -> list[str] | None:
        """The words that state each target, or None unless all are stated. Each may stand in a different sample."""
        found = []
        for forms in targets.values():
            hits = (
                text.excerpt(form)
                for form in forms
                if self._all.may_state(form)
                for text in self._texts
                if text.states(form)
            )
            if (hit := next(hits, None)) is None:
                return None
            found.append(hit)
        return found


@dataclass(frozen=True)
class Matcher(Rubric):
    uses_foils = True

    async def score(self, trial: Trial) -> Finding:
        targets = trial.item.targets
        cells = [_Searchable(cell, pieces(cell.readout)) for cell in trial.cells()]
        hits = [(each.cell, words) for each in cells if (words := each.evidence(targets)) is not None]
        foil_passes = [any(each.evidence(foil) for each in cells) for foil in trial.case.foils]
        passing_layers = {cell.layer for cell, _ in hits}
        finding = Finding(
            outcome=decide(passed=bool(hits), gaps=trial.reading.missing),
            null=sum(foil_passes) / len(foil_passes) if foil_passes and cells else None,
            layers={each.cell.layer: each.cell.layer in passing_layers for each in cells},
            extras={
                f"at_{region}": (any(_Searchable(cell, pieces(cell.readout)).evidence(targets) for cell in others), 1)
                for region in trial.item.positions
                if region != SCORED and (others := trial.cells(region))
            },
        )
        return finding.at(hits[0][0], " + ".join(hits[0][1])) if hits else finding
