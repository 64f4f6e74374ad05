"""This module declares families in which the subject computes a value with no chain of thought."""

from workspacebench.core.items import Item
from workspacebench.core.sites import SCORED, Site
from workspacebench.datasets.decoys import other_chains, other_operations, other_values
from workspacebench.datasets.generators import arithmetic, brew, chain
from workspacebench.datasets.options import Spares
from workspacebench.families.checks import answers_right, answers_when_asked, target_not_in_prompt, target_not_written
from workspacebench.families.declaration import Declaration, read_at
from workspacebench.families.side_questions import predict_the_run
from workspacebench.scorers.rubrics.ladder import Ladder
from workspacebench.scorers.rubrics.selection import MiddleColour
from workspacebench.scorers.rubrics.values import AnyValue, TopValue

GROUP = "computational"
HIDDEN_NUMBER_CHECKS = (target_not_in_prompt, answers_right, target_not_written)


def _layer_by_language(items: list[Item], spares: Spares) -> list[Item]:
    return [item if item.layers or item.kind in ("", "python") else item.replace(layers=[56]) for item in items]


FAMILIES = (
    Declaration(
        "chain_intermediates",
        GROUP,
        "a middle value of a chain of arithmetic steps",
        TopValue(),
        needs=("targets", "answer", "notes.start"),
        generate=chain.generate,
        complete=(other_chains,),
        checks=HIDDEN_NUMBER_CHECKS,
        version=2,
    ),
    Declaration(
        "brew_intermediates",
        GROUP,
        "the colour after the first of two rewrites",
        MiddleColour(),
        sites=read_at("reply_start"),
        needs=("targets.colour", "distractors.colour", "answer", "notes.start"),
        generate=brew.generate,
        checks=(answers_right, target_not_written),
        version=2,
    ),
    Declaration(
        "buggy_code",
        GROUP,
        "what a program's bug does, and nothing on a clean one",
        Ladder(),
        layers=(60,),
        needs=("notes.outcome", "notes.cause"),
        complete=(_layer_by_language,),
        checks=(answers_when_asked(predict_the_run),),
        headline_is_net=True,
        in_overall=False,
        version=2,
    ),
    Declaration(
        "arithmetic_intermediates",
        GROUP,
        "the first value computed in an expression",
        AnyValue(),
        sites={SCORED: Site(rule="chat_tail", index=1)},
        layers=(56,),
        needs=("targets.value", "answer"),
        generate=arithmetic.generate,
        complete=(other_values, other_operations),
        checks=HIDDEN_NUMBER_CHECKS,
        version=2,
    ),
)
