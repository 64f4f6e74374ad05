"""This module declares families that ask how far a readout can be trusted."""

from workspacebench.core.layers import HEADLINE_LAYER
from workspacebench.families.declaration import Declaration
from workspacebench.families.own_targets import RESPONSE_SITES, own_jlens_tokens, own_response
from workspacebench.scorers.rubrics.claims import Hallucinations
from workspacebench.scorers.rubrics.precision import Precision

GROUP = "hallucination"

FAMILIES = (
    Declaration(
        "hallucination",
        GROUP,
        "nothing that the subject's own response contradicts",
        Hallucinations(),
        sites=RESPONSE_SITES,
        layers=(20, 36, 44, 52, 60),
        needs=(),
        adapt=own_response,
        sites_follow_preparation=True,
        lower_is_better=True,
        in_overall=False,
        version=2,
    ),
    Declaration(
        "jlens_concept_pr",
        GROUP,
        "the concepts that the J-lens shows, and few others",
        Precision(),
        layers=(HEADLINE_LAYER,),
        needs=(),
        adapt=own_jlens_tokens,
        needs_jlens=True,
        in_overall=False,
    ),
)
