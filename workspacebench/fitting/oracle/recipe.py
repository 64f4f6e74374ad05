"""This module holds the settings of an Oracle lens's training, stage by stage. docs/oracle.md describes each."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError

from workspacebench._util.errors import BenchError, explain, unknown
from workspacebench.core.layers import GRID, at_same_depth
from workspacebench.readers.carriers import CONCEPTS_PROMPT

MAX_BULLETS = 4


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Data(_Settings):
    layers: list[int]
    passages: int = Field(ge=32)
    tokens: int = Field(ge=8)
    span_tokens: PositiveInt
    validation: int = Field(ge=2)
    """This counts the held-out activations."""


class Stage(_Settings):
    steps: PositiveInt
    batch: PositiveInt
    rate: PositiveFloat


class Reconstructing(Stage):
    rank: PositiveInt = 16
    depth: float = Field(gt=0, le=1)
    """This is the share of the subject's blocks that it runs."""
    head_rate: PositiveFloat


class Inverting(Stage):
    rank: PositiveInt = 16
    prompt: str
    chat: bool
    alpha: PositiveFloat
    transform: Literal["unit", "centred"] = "unit"


class WarmStart(Stage):
    samples: PositiveInt


class Reinforcing(Stage):
    samples: int = Field(ge=2)
    kl_weight: NonNegativeFloat


class Recipe(_Settings):
    data: Data
    reconstructor: Reconstructing
    inverter: Inverting
    warm_start: WarmStart
    rl: Reinforcing

    @property
    def readout_tokens(self) -> int:
        """A bullet's dash and line end take a token each."""
        return MAX_BULLETS * (self.data.span_tokens + 2)


# Layers are those of a 64-block model.
PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "paper": {
        "data": {"layers": GRID, "passages": 320_000, "tokens": 256, "span_tokens": 32, "validation": 1_024},
        "reconstructor": {"steps": 27_778, "batch": 576, "rate": 1e-4, "head_rate": 1e-4, "depth": 1},
        "inverter": {"steps": 105_000, "batch": 576, "rate": 3e-4}
        | {"prompt": CONCEPTS_PROMPT, "chat": True, "alpha": 16_000},
        "warm_start": {"steps": 250, "batch": 96, "rate": 1e-4, "samples": 64},
        "rl": {"steps": 600, "batch": 14, "rate": 5e-5, "samples": 64, "kl_weight": 0.02},
    },
    "small": {
        "data": {"layers": (52, 56, 60), "passages": 1_024, "tokens": 64, "span_tokens": 3, "validation": 384},
        "reconstructor": {"steps": 120, "batch": 192, "rate": 1e-4, "head_rate": 4e-4, "depth": 0.05},
        "inverter": {"steps": 240, "batch": 24, "rate": 2e-3}
        | {"prompt": "{layer}{char}", "chat": False, "alpha": 1_000, "transform": "centred"},
        "warm_start": {"steps": 120, "batch": 12, "rate": 1e-3, "samples": 12},
        "rl": {"steps": 40, "batch": 6, "rate": 2e-4, "samples": 6, "kl_weight": 0.02},
    },
}


def recipe_for(preset: str, n_layers: int, changes: dict[str, Any]) -> Recipe:
    """`changes` has names such as `rl.steps`."""
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    settings = {stage: dict(values) for stage, values in PRESETS[preset].items()}
    settings["data"]["layers"] = at_same_depth(settings["data"]["layers"], n_layers)
    known = [f"{stage}.{name}" for stage, part in Recipe.__annotations__.items() for name in part.model_fields]
    for name, value in changes.items():
        if name not in known:
            raise unknown("setting", name, known)
        stage, _, field = name.partition(".")
        settings[stage][field] = value
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        raise BenchError(f"Bad setting {explain(error)}.") from error
