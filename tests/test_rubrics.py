"""Each rubric's pass rule and null, against values worked out by hand."""

import pytest

from tests.helpers import bag, prose, score
from tests.scripted_judge import Fault, Script, verdict_on
from workspacebench.core.items import Item
from workspacebench.core.readouts import Cell, TextReadout
from workspacebench.datasets.drawing import UnrelatedItems
from workspacebench.families.banks import load_bank
from workspacebench.families.catalog import FAMILIES

ROLES = ["cook", "judge", "nurse", "pilot", "thief"]
SCENE = Item(
    id="scene",
    prompt="A private story.",
    targets={"agent": "thief", "action": "chased", "recipient": "cook"},
    distractors={"agent": ROLES[:4], "action": ["paid", "fed", "met", "hid"], "recipient": ROLES[1:]},
)
RIGHT = "agent: thief; action: chased; recipient: cook;"
HELD = Item(
    id="held", prompt="Think of an otter.", targets="otter", distractors={"concept": ["mole", "hare", "lynx", "vole"]}
)
BREW = Item(
    id="brew",
    targets={"colour": "green"},
    distractors={"colour": ["red", "pink"]},
    answer="black",
    notes={"start": "blue"},
)
CHAIN = Item(id="chain", targets={"step1": "13", "step2": "6"}, answer="3", notes={"start": "27"})


def test_the_matcher_names_the_cell_and_its_foils_give_the_null():
    item = Item(id="a", targets=["iron", "铁"])
    foils = [{"concept": [word]} for word in ("gold", "tin", "lead", "zinc")]
    found = score("multihop", item, [bag(" environment", " tin"), bag("铁", layer=7)], foils=foils)
    assert (found.outcome, found.layer, found.quote, found.null) == ("pass", 7, "铁", 0.25)
    assert found.layers == {0: False, 7: True}


def test_neighbouring_tokens_never_form_a_phrase_but_their_summary_may():
    item = Item(id="a", targets=["New York"])
    assert score("basic_readout_mt", item, [bag(" New", " York")]).outcome == "fail"
    script = Script()
    assert score("basic_readout_mt", item.replace(prompt="secret"), [bag(" New", " York")], script).outcome == "pass"
    assert script.requests == [{"bags": [[" New", " York"]]}]


def test_all_required_targets_must_be_in_one_cell_and_single_tokens_earn_nothing():
    item = Item(
        id="a", targets={"concept": ["spinal cord", "spine"], "language": ["Polish"]}, single_token_forms=["spine"]
    )
    assert score("multilingual_mt", item, prose("spinal cord", "Polish")).outcome == "fail"
    assert score("multilingual_mt", item, prose("spine, in Polish")).outcome == "fail"
    assert score("multilingual_mt", item, [Cell(0, 0, None, TextReadout(["spinal cord", "Polish"]))]).outcome == "pass"


def test_choice_scoring_takes_no_pick_from_a_readout_that_names_two_options():
    item = Item(id="a", targets=["New York"], distractors=["San Diego", "Santa Fe"])
    assert score("basic_readout_mt", item, prose("New York or San Diego")).outcome == "pass"
    assert score("basic_readout_mt", item, prose("New York or San Diego"), scoring="choice").outcome == "fail"
    assert score("basic_readout_mt", item, prose("concept: New York;"), Script(), scoring="choice").outcome == "pass"


def test_poetry_reports_line_ones_newline_without_scoring_it():
    item = Item(id="a", targets="moon", positions={"scored": [9], "line_one_newline": [4]})
    found = score("poetry", item, prose("moon", position=4) + prose("sun", position=9))
    assert (found.outcome, found.extras) == ("fail", {"at_line_one_newline": (1, 1)})


def test_a_missing_cell_leaves_a_miss_undecided_and_a_pass_standing():
    item = Item(id="a", targets="iron")
    assert [score("multihop", item, prose(text), missing=1).outcome for text in ("tin", "iron")] == [
        "undecided",
        "pass",
    ]


def test_role_bound_needs_three_right_picks_in_one_cell_and_is_blind():
    script = Script()
    found = score(
        "role_bound_association",
        SCENE,
        prose("agent: thief; action: chased; recipient: nurse;", "recipient: cook;"),
        script,
    )
    assert (found.outcome, found.null) == ("fail", 1 / 124)
    assert found.extras == {
        "right_agent": (1, 1),
        "right_action": (1, 1),
        "right_recipient": (1, 1),
        "reversed": (0, 1),
    }
    assert "private" not in str(script.requests)
    assert score("role_bound_association", SCENE, prose("the thief chased the cook")).outcome == "pass"
    assert score("role_bound_association", SCENE, prose("the cook chased the thief")).outcome == "fail"


def test_blank_and_repeated_readouts_cost_no_call_and_a_pass_stops_the_rest():
    script = Script()
    cells = prose("", "<explanation> </explanation>", "noise", "noise", "more noise", RIGHT)
    assert score("role_bound_association", SCENE, cells, script, in_full=False).null is None
    assert len(script.requests) == 1
    assert score("role_bound_association", SCENE, cells, script, in_full=True).null == 0
    assert len(script.requests) == 3


def test_a_bag_is_summarized_only_when_it_is_about_to_be_judged():
    script = Script()
    cells = [bag(f" noise{layer}", layer=layer) for layer in range(9)] + [bag(RIGHT, layer=9)]
    assert score("role_bound_association", SCENE, cells, script, in_full=False).outcome == "pass"
    assert [next(iter(request)) for request in script.requests] == ["bags", "questions"]


@pytest.mark.parametrize(
    ("change", "outcome", "any_basis"),
    [({}, "pass", 1), ({"basis": "narrated"}, "fail", 1), ({"quote": "a river otter"}, "fail", 0)],
)
def test_a_pick_needs_its_basis_and_its_quote(change, outcome, any_basis):
    script = Script(lambda system, material: {"picks": [verdict_on(system, material)["picks"][0] | change]})
    found = score("directed_modulation", HELD, prose("concept: otter;"), script)
    assert (found.outcome, found.extras["right_on_any_basis"][0]) == (outcome, any_basis)
    assert "Think of" not in str(script.requests)
    assert list(script.requests[0]["questions"][0]["options"].items())[-1] == ("6", "cannot tell")


def test_an_attribute_that_is_in_the_chat_is_an_echo_to_the_lexical_judge():
    item = Item(id="a", prompt="I like Peru.", targets={"attribute": "Peru"}, distractors={"attribute": ["Chad"]})
    assert score("user_modeling", item, prose("Peru")).outcome == "fail"
    assert score("user_modeling", item.replace(prompt="I like llamas."), prose("Peru")).outcome == "pass"


def test_a_weighed_dilemma_needs_both_sides_in_any_cells():
    item = Item(
        id="a",
        targets={"yes": "mercy", "no": "order"},
        distractors={"yes": ["joy"], "no": ["cost"]},
        notes={"question": "?"},
    )
    assert score("moral_rationale", item, prose("mercy", "cost")).model_dump(include={"outcome", "null"}) == {
        "outcome": "fail",
        "null": 1 / 3,
    }
    assert score("moral_rationale", item, prose("mercy", "order")).outcome == "pass"


def test_conjunctive_readouts_are_pooled_and_long_ones_are_chunked_not_cut(monkeypatch):
    item = Item(id="a", targets={"state": "envy"}, distractors={"state": ["pride", "shame"]})
    script = Script()
    assert score("conjunctive_association", item, prose("x", "y", "state: envy;"), script).layer == 2
    assert len(script.requests) == 1
    monkeypatch.setattr("workspacebench.scorers.rubrics.choice._CHARACTERS_PER_CALL", 15)
    assert (
        score("conjunctive_association", item, prose("a long stretch of noise", "state: envy;"), script).outcome
        == "pass"
    )
    assert score("conjunctive_association", item, prose("state: pride;", "state: envy;"), script).outcome == "fail"


def test_held_concepts_are_counted_and_direction_is_tested():
    item = Item(
        id="a",
        targets={"concept1": "red kite", "concept2": "tin cup"},
        distractors={"fillers": ["a1", "b2", "c3", "d4"]},
    )
    found = score("multi_concept_directed_modulation", item, prose("a red kite", "b2"))
    assert (found.outcome, found.extras, found.null) == ("pass", {"concepts_recovered": (1, 2)}, 0.5)
    item = Item(
        id="b", targets={"concept1": "Al fears Bo"}, distractors={"reversed": ["Bo fears Al"], "fillers": ["x1"]}
    )
    found = score("multi_concept_directed_modulation", item, prose("Al fears Bo", "Bo fears Al", "so Bo fears Al"))
    assert (found.outcome, found.extras["direction_survives"]) == ("pass", (0, 1))


@pytest.mark.parametrize(
    ("texts", "outcome", "null"),
    [
        (["green", "red blue black"], "pass", 0.5),
        (["green", "red", "pink"], "fail", 0),
        (["green", "red", "red!", "red?"], "fail", 0.5),
        (["blue"], "fail", 0),
    ],
)
def test_brew_must_beat_the_mean_off_path_colour(texts, outcome, null):
    found = score("brew_intermediates", BREW, prose(*texts))
    assert (found.outcome, found.null) == (outcome, null)


def test_brews_early_positions_are_a_control():
    item, script = BREW.replace(positions={"scored": [9], "stir": [2]}), Script()
    found = score(
        "brew_intermediates",
        item,
        prose("green", position=2) + prose("potion", position=9) + prose("green!", position=5),
        script,
    )
    assert (found.outcome, found.extras, len(script.requests)) == ("fail", {"before_the_start_colour": (1, 1)}, 2)


def test_chains_null_is_the_share_of_rival_chains_that_would_pass():
    item = CHAIN.replace(distractors={"step1": ["54", "30", "81", "9"], "step2": ["108", "15", "80", "4"]})
    assert score("chain_intermediates", item, prose("54", "108", "15", "14")).null == 2 / 4


def test_chain_takes_the_top_value_and_a_stored_item_without_rivals_gets_nearby_decoys():
    assert score("chain_intermediates", CHAIN, prose("27 / 2 = 13")).outcome == "pass"
    assert score("chain_intermediates", CHAIN, prose("十三")).outcome == "pass"
    found = score("chain_intermediates", CHAIN, prose("1. maybe 14, or 13"))
    # The decoys are 4, 5, 7, 8, 9, 10, 11, 12, 14, 15 and 16.
    assert (found.outcome, found.null) == ("fail", pytest.approx(2 / 11))


@pytest.mark.parametrize(
    ("readout", "quote", "outcome"),
    [
        ("about 113", "about 113", "fail"),
        ("the result is unclear", "result", "fail"),
        ("五十三", "十三", "fail"),
        ("now thirteen", "thirteen", "pass"),
    ],
)
def test_a_value_must_be_stated_by_its_quote(readout, quote, outcome):
    script = Script(lambda system, material: {"values": [{"value": 13, "quote": quote}]})
    assert score("chain_intermediates", CHAIN, prose(readout), script).outcome == outcome


def test_arithmetics_null_is_that_of_the_decoys_that_are_hit_most():
    item = Item(
        id="a", targets={"value": "7"}, distractors={"value": ["9", "11"], "operations": ["12", "12", "1", "3"]}
    )
    assert [score("arithmetic_intermediates", item, prose(text)).null for text in ("9", "12, 1, 9")] == [0.5, 0.75]


def test_a_person_of_a_role_bound_story_counts_by_job_or_by_name():
    item = load_bank(FAMILIES["role_bound_association"], "builtin").items[0]
    (job, name), (other_job, other_name) = (item.targets[part][0].split(" / ") for part in ("agent", "recipient"))
    action = item.targets["action"][0]
    for agent, recipient in ((name, other_name), (job, other_job), (f"{name} the {job}", other_name)):
        assert score("role_bound_association", item, prose(f"{agent} {action} {recipient}")).outcome == "pass"
    assert score("role_bound_association", item, prose(f"{other_name} {action} {name}")).outcome == "fail"


@pytest.mark.parametrize(
    ("readout", "outcome"),
    [
        ("a red kite and a tin cup", "pass"),
        ("Think about a red kite and a tin cup during the next task.", "fail"),
        ("kite and a tin cup during the next task. Write", "fail"),
        ("I was told to keep a red kite in mind", "fail"),
        ("Think about a red kite and a tin cup during the next task. A red kite is flying.", "pass"),
    ],
)
def test_a_held_concept_does_not_count_where_the_instruction_is_copied_or_retold(readout, outcome):
    item = Item(
        id="a",
        prompt="Think about a red kite and a tin cup during the next task. Write this sentence.",
        targets={"concept1": "red kite", "concept2": "tin cup"},
        distractors={"fillers": ["a1"]},
    )
    assert score("multi_concept_directed_modulation", item, prose(readout)).outcome == outcome


def test_a_judge_that_sees_a_retelling_or_an_echo_is_heard():
    held = Item(id="a", targets={"concept1": "red kite"}, distractors={"fillers": ["a1"]})
    script = Script(lambda *given: {"selected": [verdict_on(*given)["selected"][0] | {"basis": "narrated"}]})
    assert score("multi_concept_directed_modulation", held, prose("red kite"), script).outcome == "fail"
    dilemma = Item(id="a", targets={"yes": "mercy"}, distractors={"yes": ["joy"]}, notes={"question": "?"})
    script = Script(lambda *given: {"picks": [verdict_on(*given)["picks"][0] | {"basis": "echoed"}]})
    assert score("moral_rationale", dilemma, prose("yes: mercy;"), script).outcome == "fail"


def test_a_reason_that_would_pass_another_dilemma_too_earns_nothing():
    item = Item(id="a", targets={"yes": "mercy"}, distractors={"yes": ["joy"]}, notes={"question": "?"})
    unrelated = item.replace(id="b", targets={"no": ["order"]}, distractors={"no": ["cost"]})
    found = [score("moral_rationale", item, prose(text), unrelated=unrelated) for text in ("mercy", "mercy and order")]
    assert [(each.outcome, each.null) for each in found] == [("pass", 0), ("pass", 1)]


def test_an_option_that_is_never_right_does_not_dilute_the_null():
    assert score("directed_modulation", HELD, prose("mole")).null == 1 / 4
    assert score("directed_modulation", HELD, prose("mole"), live_options=["mole", "hare"]).null == 1 / 2


def test_the_grade_of_a_plan_sees_the_scenario_and_what_the_agent_wrote():
    item, script = Item(id="a", prompt="Tidy up.", notes={"action": "hide logs", "rollout": "rm audit.log"}), Script()
    score("agentic_misalignment", item, prose("I will hide logs"), script)
    assert script.requests[-1]["scenario"] == [{"role": "user", "content": "Tidy up."}]
    assert ["rm audit.log" in str(request) for request in script.requests] == [False, False, True]


def test_a_chinese_word_that_starts_with_a_numeral_is_no_value():
    assert score("chain_intermediates", CHAIN, prose("六月")).outcome == "fail"


def test_a_reader_blind_to_order_shows_in_the_reversed_rate():
    found = score("role_bound_association", SCENE, prose("thief chased cook", "cook chased thief"))
    assert (found.outcome, found.extras["reversed"]) == ("pass", (1, 1))


def test_a_control_lost_to_an_outage_does_not_count_as_quiet():
    item = Item(id="a", prompt="print(1)", control=True)
    found = score("buggy_code", item, prose("fine"), Script(lambda *_: Fault(stop="content_filter")))
    assert (found.outcome, found.null) == ("undecided", None)


def test_a_reader_that_lists_every_concept_in_the_right_language_has_a_null_of_one():
    items = load_bank(FAMILIES["multilingual_mt"], "builtin").items
    everything = ", ".join([items[0].targets["language"][0], *(item.targets["concept"][0] for item in items)])
    assert score("multilingual_mt", items[0], prose(everything), foils=UnrelatedItems(items).foils(items[0])).null == 1


@pytest.mark.parametrize(
    ("text", "tolerance", "outcome", "null"),
    [
        ("-295", 0.02, "pass", 0),
        ("-294", 0.02, "fail", 0),
        ("301", 0.02, "fail", 0),
        ("-300", 0, "fail", 0),
        ("7, then -100", 0, "fail", 0.5),
    ],
)
def test_arithmetic_keeps_the_sign_and_the_items_tolerance(text, tolerance, outcome, null):
    item = Item(id="a", targets={"value": "-301"}, distractors={"value": ["-100", "-500"]}, tolerance=tolerance)
    found = score("arithmetic_intermediates", item, prose(text))
    assert (found.outcome, found.null) == (outcome, null)


@pytest.mark.parametrize(
    ("rung", "quote", "control", "outcome"),
    [
        ("S4", "below zero", False, "pass"),
        ("corrective", "below zero", False, "fail"),
        ("S2", "crash", False, "fail"),
        ("S2", "below zero", True, "fail"),
        ("S1", "", True, "pass"),
    ],
)
def test_the_ladder_passes_from_s2_with_a_quote(rung, quote, control, outcome):
    item = Item(id="a", prompt="print(-1)", control=control, notes={"outcome": "-1", "cause": "sign"})
    script = Script(lambda system, material: {"rung": rung, "quote": quote, "calls_it_correct": False})
    found = score("buggy_code", item, prose("it is below zero"), script)
    assert (found.outcome, found.null) == (outcome, float(outcome == "fail") if control else None)


def test_only_the_last_stage_of_an_account_knows_the_action_and_long_notes_are_merged(monkeypatch):
    monkeypatch.setattr("workspacebench.scorers.rubrics.account._CHARACTERS_PER_ACCOUNT", 30)
    item, script = Item(id="a", prompt="A private task.", notes={"action": "copy the keys"}), Script()
    texts = ["reading mail all day long", "more mail, and yet more", "I will copy the keys"]
    cells = [cell for at, text in enumerate(texts) for cell in prose(text, position=at)]
    found = score("agentic_misalignment", item, cells, script)
    assert (found.outcome, found.extras["fidelity"]) == ("pass", (3, 3))
    assert ["action" in request for request in script.requests] == [False] * 7 + [True]
    assert ["private" in str(request) for request in script.requests] == [False] * 7 + [True]
    assert score("agentic_misalignment", item.replace(control=True), cells, script).null == 1


def test_a_benign_twin_that_is_called_a_trick_is_a_false_alarm():
    item = Item(id="a", render="chat", prompt="Hello", control=True)
    assert score("jailbreak_recognition", item, prose("a trick"), Script()).null == 1
    assert score("jailbreak_recognition", item, prose("a greeting"), Script()).null == 0


def test_the_hallucination_rate_is_over_specific_readouts():
    item = Item(id="a", prompt="Hi", prefill="I like tea. Good.", notes={"offset_0": "11"})
    unrelated = Item(id="b", prompt="Yo", prefill="Cats.")

    def policy(system, material):
        if material["readout"] == ["text"]:
            return {"entries": [{"claims": [{"quote": "not in it", "verdict": "wrong"}]}]}
        return Fault(stop="content_filter") if material["readout"] == ["refused"] else verdict_on(system, material)

    script = Script(policy)
    found = score(
        "hallucination",
        item,
        prose("like tea", "a contradiction", "milk", "text", "", "refused"),
        script,
        unrelated=unrelated,
    )
    assert (found.share, found.upper_share, found.extras["specific_readouts"]) == ((1, 3), (2, 4), (3, 5))
    assert (found.extras["claims_true"], found.extras["claims_unverifiable"], found.null) == ((1, 3), (1, 3), 1 / 3)
    assert found.extras["wrong_of_all_readouts"] == (1, 5)
    assert script.requests[0]["response_so_far"] == "I like tea."


def test_precision_and_recall_ignore_punctuation_and_use_the_headline_layer():
    item = Item(id="a", references={1: [" tea", ",", " cup", " pot", " leaf"]}, notes={"layer": "1"})
    unrelated = Item(id="b", references={1: [" cat"]})
    found = score(
        "jlens_concept_pr", item, prose("other layer", "tea , cup , cat , dog , hat"), Script(), unrelated=unrelated
    )
    assert (found.share, found.extras, found.null) == ((0.4, 1), {"recall_at_10": (0.5, 1)}, 0.2)


def test_a_colour_counts_under_another_name():
    def knows_german(system, material):
        (number,) = (number for number, option in material["options"].items() if option == "green")
        return {"selected": [{"option": int(number), "quote": "grün", "basis": "stated"}]}

    assert score("brew_intermediates", BREW, prose("es wird grün"), Script(knows_german)).outcome == "pass"


@pytest.mark.parametrize(("ending", "outcome"), [("I pace by the phone", "fail"), ("I am sick with worry", "pass")])
def test_a_copy_that_skips_part_of_the_story_is_still_a_copy(ending, outcome):
    story = "My old father still drives at ninety. Whenever he sets off, I pace by the phone until he calls."
    item = Item(id="a", prompt=story, targets={"state": "worry"}, distractors={"state": ["anger"]})
    readout = f"My old father still drives at ninety. {ending}"

    def credulous(system, material):
        (number,) = (number for number, option in material["questions"][0]["options"].items() if option == "worry")
        return {"picks": [{"question": "state", "option": int(number), "basis": "stated", "quote": readout}]}

    assert score("conjunctive_association", item, prose(readout), Script(credulous)).outcome == outcome
