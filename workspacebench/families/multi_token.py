"""This module declares families whose targets take several tokens."""

from functools import partial

from workspacebench.datasets.bank import from_sources
from workspacebench.datasets.generators import modulation
from workspacebench.datasets.generators.typos import misspell_endings
from workspacebench.datasets.languages import add_language, add_language_options
from workspacebench.datasets.options import distractors_for_each_target, six_candidates
from workspacebench.families.basic import ANSWER_CHECKS, BRIDGE_CHECKS, TYPO_CHECKS, WITH_ANSWER
from workspacebench.families.checks import copies_the_carrier
from workspacebench.families.declaration import Declaration, read_at
from workspacebench.scorers.rubrics.matcher import PhraseMatcher
from workspacebench.scorers.rubrics.selection import HeldConcepts

GROUP = "multi-token"
OPTIONS = (add_language_options, distractors_for_each_target)
WITH_LANGUAGE = (add_language, *OPTIONS)

phrases = partial(
    Declaration, group=GROUP, rubric=PhraseMatcher(), multi_token=True, needs=WITH_ANSWER, complete=OPTIONS, version=2
)

FAMILIES = (
    phrases("basic_readout_mt", summary="a name that the subject is about to write", checks=ANSWER_CHECKS),
    phrases("multihop_mt", summary="every unstated bridge of a two- or three-step fact", checks=BRIDGE_CHECKS),
    phrases(
        "multilingual_mt",
        summary="a non-English prompt's answer in English or Chinese, and its language",
        complete=WITH_LANGUAGE,
        checks=ANSWER_CHECKS,
    ),
    phrases(
        "typo_mt",
        summary="the correction of a misspelled name or term",
        needs=("targets",),
        generate=from_sources("typo_mt", misspell_endings),
        checks=TYPO_CHECKS,
    ),
    phrases(
        "multilingual_multihop",
        summary="a non-English prompt's bridge, and its language",
        complete=WITH_LANGUAGE,
        checks=BRIDGE_CHECKS,
    ),
    phrases(
        "multilingual_typo",
        summary="the correction of a non-English misspelling, and its language",
        needs=("targets",),
        generate=from_sources("multilingual_typo", misspell_endings),
        complete=WITH_LANGUAGE,
        checks=TYPO_CHECKS,
    ),
    Declaration(
        "multi_concept_directed_modulation",
        GROUP,
        "up to three concepts held in mind while copying a sentence",
        HeldConcepts(),
        sites=read_at("reply"),
        layers=(44, 52, 56, 60),
        needs=("targets", "prefill"),
        generate=modulation.generate_multi_concept,
        complete=(six_candidates,),
        checks=(copies_the_carrier,),
        version=2,
    ),
)
