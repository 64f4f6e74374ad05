from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from workspacebench.datasets.items import FAVOURITE, Item
from workspacebench.layers import GRID
from workspacebench.scorers.rubric import Rubric
from workspacebench.sites import SCORED, Site
from workspacebench.solvers.preparation import Adaptation, Check


def read_at(rule: str, **regions: str) -> dict[str, Site]:
    return {region: Site.model_validate(name) for region, name in ({SCORED: rule} | regions).items()}


@dataclass(frozen=True)
class Family:
    """A family's declaration. Its built-in bank is `generate`, or else datasets/banks/<name>.jsonl."""

    name: str
    group: str
    summary: str
    rubric: Rubric
    sites: Mapping[str, Site] = field(default_factory=lambda: read_at("last_token"))
    layers: tuple[int, ...] = GRID
    needs: tuple[str, ...] = ("targets",)
    """Fields that every item but a control must have, such as `answer` or `notes.cause`."""
    generate: Callable[[int], list[Item]] | None = None
    complete: Callable[[list[Item]], list[Item]] = lambda items: items
    """Fills in what is drawn from the whole bank, such as options."""
    adapt: Adaptation | None = None
    sites_follow_preparation: bool = False
    checks: tuple[Check, ...] = ()
    headline_is_net: bool = False
    in_overall: bool = True
    """Whether its score is a pass rate, and so part of the overall mean."""
    contrast: tuple[str, str] | None = None
    version: int = 1
    """Rises when scores stop being comparable."""

    def require(self, item: Item) -> None:
        if not item.prompt.strip() and not item.token_ids:
            raise ValueError("`prompt` is missing or empty")
        if strangers := item.questions.keys() - item.targets.keys():
            raise ValueError(f"`questions.{min(strangers)}` names a role that `targets` lacks")
        for path in () if item.control else self.needs:
            name, _, key = path.partition(".")
            present = getattr(item, name).get(key) if key else getattr(item, name)
            if not present and not (name == "answer" and item.kind == FAVOURITE):
                raise ValueError(f"`{path}` is missing, and {self.name} items need it")
