"""`-T judging=digest`: who sees what, and that it changes the cost and not the rules."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import bag, cli, prose, score
from tests.scripted_judge import Fault, Script, verdict_on
from tests.small_sweep import CALLS, LOGS, TWO, assert_complete
from tests.test_rubrics import HELD
from workspacebench.families.banks import load_bank
from workspacebench.families.catalog import FAMILIES
from workspacebench.reporting.report import build_report
from workspacebench.scorers.judging.batches import batches
from workspacebench.scorers.judging.digest import MOST_KEPT, wording

FAMILY, RIGHT = "directed_modulation", "concept: otter;"
DIGEST = ("-T", "judging=digest")


def noise(count):
    return [f"filler {number}" for number in range(count)]


def digest(texts, policy=verdict_on, item=HELD, family=FAMILY, **more):
    script = Script(policy)
    return score(family, item, prose(*texts), script, judging="digest", **more), script.requests


def shown_to_the_judge(requests):
    cases = (case for it in requests if "interest" not in it for case in it.get("cases", {1: it}).values())
    return [text for case in cases for text in case["readout"]]


def test_one_cell_in_two_thousand_passes_in_a_dozen_calls():
    texts = noise(2_000)
    texts[1_234] = RIGHT
    finding, requests = digest(texts)
    assert (finding.outcome, finding.layer, len(requests) <= 12) == ("pass", 1_234, True)
    assert len(shown_to_the_judge(requests)) <= MOST_KEPT
    # Layers that the note-taker passed over would look as if they showed nothing.
    assert finding.layers == {}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_note_taker_is_told_the_same_whatever_the_item(family):
    items = [each for each in load_bank(FAMILIES[family], "builtin").items if not each.control]
    alike = [each for each in items if each.targets.keys() == items[0].targets.keys()]
    first, second = (
        [each for each in digest(noise(30), item=item, family=family, scoring="choice")[1] if "interest" in each]
        for item in (alike[0], alike[-1])
    )
    assert all(each.keys() == {"interest", "most", "readouts"} for each in first)
    # The cache answers only the very same request.
    assert second == []


def test_the_judge_sees_whole_original_samples_and_none_of_the_note_takers_words():
    def inventing(system, material):
        return {"kept": [{"key": RIGHT, "readout": 3}]} if "interest" in material else verdict_on(system, material)

    finding, requests = digest(noise(40), inventing)
    assert (finding.outcome, shown_to_the_judge(requests)) == ("fail", ["filler 2"])


def test_a_misread_number_is_mended_by_the_key():
    def miscounting(system, material):
        return {"kept": [{"key": "otter", "readout": 39}]} if "interest" in material else verdict_on(system, material)

    assert digest([*noise(40), RIGHT], miscounting)[0].outcome == "pass"


@pytest.mark.parametrize("failing", ["interest", "cases"])
def test_a_failed_call_is_undecided_and_never_a_miss(failing):
    def policy(system, material):
        return Fault(stop="content_filter") if failing in material else verdict_on(system, material)

    assert digest([*noise(40), RIGHT], policy)[0].outcome == "undecided"


def test_the_null_comes_from_the_same_digest():
    wrong = [f"concept: {option};" for option in HELD.distractors["concept"]]
    by_cells = score(FAMILY, HELD, prose(*noise(60), *wrong[:1]), Script())
    assert digest([*noise(60), *wrong[:1]], in_full=False)[0].null == by_cells.null == 1 / len(wrong)


def test_a_packed_quote_must_stand_in_its_own_case():
    def misplacing(system, material):
        return {"verdicts": [verdict_on(system, material)["verdicts"][1] | {"case": 1}]}

    assert digest(["filler", RIGHT], misplacing)[0].outcome == "fail"


@pytest.mark.parametrize("numbers", [(1, 1), (0,), (3,)])
def test_a_packed_reply_with_a_repeated_or_unknown_case_is_invalid(numbers):
    def policy(system, material):
        return {"verdicts": [verdict_on(system, material)["verdicts"][1] | {"case": number} for number in numbers]}

    assert digest(["filler", RIGHT], policy)[0].outcome == "undecided"


def test_what_all_cases_share_is_sent_once_and_first():
    _, (request,) = digest(noise(20))
    assert (list(request)[-1], json.dumps(request).count("otter")) == ("cases", 1)


def test_near_duplicates_are_judged_once():
    _, requests = digest(["An otter, swimming.", "an  OTTER swimming", "An otter, swimming!"])
    assert shown_to_the_judge(requests) == ["An otter, swimming."]
    assert wording(bag("sea", " Otter")) == wording(bag("otter", ",", "Sea"))


@pytest.mark.parametrize(
    "pair",
    [("-5", "5"), ("1.5", "1 5"), ("3+4", "3*4"), ("Ann hit Bob", "Bob hit Ann"), ("a cat", "not a cat"), ("🦦", "🐈")],
)
def test_readouts_that_say_different_things_are_not_duplicates(pair):
    assert len({wording(cell) for cell in prose(*pair)}) == 2


@given(st.lists(st.text(max_size=9), max_size=30), st.integers(1, 20), st.integers(1, 5))
def test_batches_keep_every_text_whole_and_in_order(texts, characters, count):
    found = list(batches(texts, len, characters, count))
    assert [text for batch in found for text in batch] == texts
    assert all(len(batch) == 1 or (0 < len(batch) <= count and sum(map(len, batch)) <= characters) for batch in found)


def test_a_sweep_gives_the_same_scores_in_fewer_calls(sweep, loopback):
    cli(*sweep, *DIGEST)
    assert_complete()
    assert (len(loopback.bodies), {row.judging for row in build_report(LOGS).results}) == (CALLS / 3, {"digest"})


def test_modes_never_mix_in_a_mean_or_a_comparison(sweep):
    options = [*sweep[5:], "--readers", "a=file,b=file"]
    cli("run", TWO[0], *options)
    cli("run", TWO[1], *options, *DIGEST)
    report = build_report(LOGS, ("a", "b"))
    assert [each.families for each in (*report.overall, report.comparisons[0].overall)] == [[TWO[1]]] * 3
    assert any("both modes, which never mix" in note for note in report.notes)

    cli("run", TWO[0], *sweep[5:], "--readers", "b=file", *DIGEST, "--log-dir", other := Path("other"))
    cli("run", TWO[0], *sweep[5:], "--readers", "a=file", "--log-dir", other)
    assert "cannot be compared" in cli("report", other, "--compare", "a", "b", succeeds=False)
