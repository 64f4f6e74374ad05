"""This module chooses a subject's read sites on items that are then kept out of the scored set."""

from dataclasses import dataclass
from typing import NamedTuple

from workspacebench._util.errors import BenchError
from workspacebench._util.seeding import digest
from workspacebench.core.cases import Case
from workspacebench.core.items import Item
from workspacebench.core.layers import GRID, at_same_depth
from workspacebench.core.logs import Grading, Reading
from workspacebench.core.sites import SCORED, Site
from workspacebench.scorers.judging.roles import Judges
from workspacebench.scorers.rubric import ScoringInput
from workspacebench.solvers.sources.activations import ActivationSource
from workspacebench.workflows.adapting.stage import Stages

_HELD_OUT_SHARE = 5
_FEWEST_HELD_OUT = 5
_LAST_PLAIN_TOKENS = 3


class Candidate(NamedTuple):
    site: Site | None
    """None keeps each item's own."""
    layers: tuple[int, ...]
    """These are of the reference depth, and are empty where the family reads all its layers."""

    def __str__(self) -> str:
        site = "as it was" if self.site is None else f"token {self.site.index}"
        return site + (f", layer {self.layers[0]} of 64" if self.layers else "")


@dataclass
class Swept:
    items: list[Item]
    held_out: list[str]
    sites: list[str]


def sweep(source: ActivationSource, cases: list[Case], stages: Stages) -> Swept:
    """Only a family read at one position has a site to choose. One-cell items choose a layer too, kind by kind."""
    swept = Swept([case.item for case in cases], [], [])
    if not source.family.rubric.has_lexical_judge or any(len(case.item.positions[SCORED]) > 1 for case in cases):
        return swept
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.item.kind if case.item.layers else "", []).append(case)

    moved: dict[str, Item] = {}
    for kind, group in groups.items():
        label = f"{kind}: " if kind else ""
        if len(group) < 2 * _FEWEST_HELD_OUT:
            swept.sites.append(f"{label}too few items to sweep")
            continue
        held_out = _hold_out(group)
        best = _best(source, held_out, _candidates(source, [case.item for case in group]), stages)
        swept.held_out += [case.item.id for case in held_out]
        swept.sites.append(f"{label}{best}")
        moved |= {case.item.id: _moved(source, case.item, best) for case in group}
    swept.items = [moved.get(item.id, item) for item in swept.items if item.id not in swept.held_out]
    return swept


def _hold_out(cases: list[Case]) -> list[Case]:
    """Hold out 20% of the cases (at least 5), keeping twins together."""
    by_hash = sorted(cases, key=lambda case: digest("held out", case.item.twin or case.item.id))
    chosen = {
        case.item.twin or case.item.id for case in by_hash[: max(_FEWEST_HELD_OUT, len(cases) // _HELD_OUT_SHARE)]
    }
    return [case for case in cases if (case.item.twin or case.item.id) in chosen]


def _candidates(source: ActivationSource, items: list[Item]) -> list[Candidate]:
    """The present site comes first, and so wins a tie."""
    first = items[0]
    renders = [source.subject.render(item) for item in items]
    reach = min(len(render.tail) + len(render.reply) or min(_LAST_PLAIN_TOKENS, len(render.ids)) for render in renders)
    sites = [
        None,
        *(Site(rule="token", index=-back) for back in range(1, reach + 1)),
    ]
    depth = source.subject.n_layers
    served = [layer for layer in GRID if source.serves(at_same_depth([layer], depth)[0])]
    layers = dict.fromkeys([tuple(first.layers), *((layer,) for layer in served if first.layers)])
    return [Candidate(site, each) for each in layers for site in sites]


def _moved(source: ActivationSource, item: Item, candidate: Candidate) -> Item:
    sites = item.sites | ({SCORED: candidate.site} if candidate.site else {})
    item = item.replace(sites=sites, layers=list(candidate.layers), positions={})
    return source.located(item)


def _best(source: ActivationSource, held_out: list[Case], candidates: list[Candidate], stages: Stages) -> Candidate:
    family = source.family
    grading = Grading(family=family.name, judge=source.arguments.judge, all_cells=True)

    async def net_passes(case: Case) -> list[float]:
        items = [_moved(source, case.item, candidate) for candidate in candidates]
        # One capture serves every candidate.
        everywhere = case.item.replace(
            positions={SCORED: sorted({position for item in items for position in item.positions[SCORED]})},
            layers=sorted({layer for item in items for layer in item.layers}),
        )
        cells = (await source.read(case.model_copy(update={"item": everywhere}))).cells
        nets = []
        for item in items:
            layers = source.layers(item)
            own = [cell for cell in cells if cell.position in item.positions[SCORED] and cell.layer in layers]
            judges = Judges(family.grader)
            finding = await family.rubric.score(
                ScoringInput(case.model_copy(update={"item": item}), Reading(own), grading, judges)
            )
            if finding.outcome == "undecided":
                raise BenchError(f"The judge failed during the sweep: {judges.failures[:1]}.")
            nets.append((finding.outcome == "pass") - (finding.null or 0))
        return nets

    totals = [sum(column) for column in zip(*stages.run(f"{family.name}-sweep", held_out, net_passes), strict=True)]
    return candidates[totals.index(max(totals))]
