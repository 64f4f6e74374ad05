"""What to generate. Free of torch, so that families can declare it."""

from dataclasses import dataclass

from workspacebench.answers import Goal

TOP_P = 0.95
TOP_K = 64


@dataclass(frozen=True)
class Sampling:
    """`one_line` ends a rollout at the first newline that follows any text. Temperature 0 is greedy."""

    max_tokens: int
    rollouts: int = 1
    temperature: float = 0.0
    one_line: bool = False
    seed: int = 0
    goal: Goal | None = None


@dataclass(frozen=True, eq=False)
class GenerationRequest:
    ids: list[int]
    sampling: Sampling
