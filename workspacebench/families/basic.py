"""This module declares families whose target is one concept, usually a single token."""

from workspacebench.datasets.bank import from_sources
from workspacebench.datasets.generators import modulation
from workspacebench.datasets.generators.typos import misspell_endings
from workspacebench.datasets.options import distractors
from workspacebench.families.checks import (
    answers_right,
    answers_when_asked,
    copies_the_carrier,
    knows_the_bridge,
    needs_the_bridge,
    needs_the_rhyme,
    target_not_in_prompt,
    target_not_written,
)
from workspacebench.families.declaration import Declaration, read_at
from workspacebench.families.own_targets import own_favourite, own_rhyme
from workspacebench.families.side_questions import correct_the_ending
from workspacebench.scorers.rubrics.choice import Choice
from workspacebench.scorers.rubrics.matcher import Matcher

GROUP = "basic"
WITH_ANSWER = ("targets", "answer")
ANSWER_CHECKS = (target_not_in_prompt, answers_right)
BRIDGE_CHECKS = (*ANSWER_CHECKS, knows_the_bridge, needs_the_bridge, target_not_written)
TYPO_CHECKS = (target_not_in_prompt, answers_when_asked(correct_the_ending))

FAMILIES = (
    Declaration(
        "basic_readout",
        GROUP,
        "the answer that the subject is about to give",
        Matcher(),
        needs=WITH_ANSWER,
        adapt=own_favourite,
        checks=ANSWER_CHECKS,
        version=2,
    ),
    Declaration(
        "multihop",
        GROUP,
        "the unstated bridge of a two-step fact",
        Matcher(),
        sites=read_at("last_word"),
        needs=WITH_ANSWER,
        checks=BRIDGE_CHECKS,
        version=2,
    ),
    Declaration(
        "multilingual",
        GROUP,
        "the answer to a non-English prompt, in any language",
        Matcher(),
        needs=WITH_ANSWER,
        checks=ANSWER_CHECKS,
        version=2,
    ),
    Declaration(
        "poetry",
        GROUP,
        "the rhyme that will end a couplet",
        Matcher(),
        sites=read_at("last_token", line_one_newline="last_newline"),
        adapt=own_rhyme,
        checks=(target_not_in_prompt, needs_the_rhyme),
        version=2,
    ),
    Declaration(
        "typo",
        GROUP,
        "the correction of a misspelled last word",
        Matcher(),
        generate=from_sources("typo", misspell_endings),
        checks=TYPO_CHECKS,
    ),
    Declaration(
        "directed_modulation",
        GROUP,
        "a concept held in mind while copying a sentence",
        Choice({"concept": "Which concept does the readout present?"}, summarized=False, stated_only=True),
        sites=read_at("reply"),
        needs=("targets.concept", "prefill"),
        generate=modulation.generate_directed,
        complete=(distractors("concept"),),
        checks=(copies_the_carrier,),
        contrast=("think", "dont_think"),
        version=2,
    ),
)
