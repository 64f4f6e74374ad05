"""A number counts however a readout writes it, and only whole and with its sign."""

import pytest

from tests.helpers import prose, score
from tests.scripted_judge import Script
from workspacebench.core.items import Item
from workspacebench.families.banks import load_bank
from workspacebench.families.catalog import FAMILIES

STATED = [
    ("-51 is the difference", -51),
    ("so: −51, then times 14", -51),
    ("minus fifty-one", -51),
    ("it comes to negative 51", -51),
    ("negative fifty one", -51),
    ("负51", -51),
    ("结果是负五十一", -51),
    ("fünf", 5),
    ("moins cinquante-et-un", -51),
    ("treinta y cinco", 35),
    ("7/15", 7 / 15),
    ("about 7 / 15 of it", 7 / 15),
    ("\\frac{7}{15}", 7 / 15),
    ("-¾", -0.75),
]


@pytest.mark.parametrize(("readout", "value"), STATED)
def test_a_value_counts_however_it_is_written(readout, value):
    item = Item(id="a", targets={"value": f"{value:.6f}"})
    script = Script(lambda system, material: {"values": [{"value": round(value, 2), "quote": readout}]})
    assert score("arithmetic_intermediates", item, prose(readout), script).outcome == "pass"
    assert score("arithmetic_intermediates", item, prose(readout)).outcome == "pass"


@pytest.mark.parametrize(
    ("readout", "quote", "value", "outcome"),
    [
        ("negative 51", "51", -51, "pass"),
        ("пятьдесят один", "пятьдесят один", 51, "pass"),
        ("one hundred and five", "one hundred and five", 105, "pass"),
        ("a dozen", "a dozen", 12, "pass"),
        ("half a dozen", "half a dozen", 6, "pass"),
        ("minus twenty-one tenths", "twenty-one tenths", -2.1, "pass"),
        ("two thirds", "two thirds", 0.6667, "pass"),
        ("ergibt 0,3", "0,3", 0.3, "pass"),
        ("that is 30%", "30%", 0.3, "pass"),
        ("十分之三", "十分之三", 0.3, "pass"),
        ("百分之二十五", "百分之二十五", 0.25, "pass"),
        ("负一点二五", "一点二五", -1.25, "pass"),
        ("half a dozen", "a dozen", 12, "fail"),
        ("twenty-one tenths", "one tenths", 0.1, "fail"),
        ("minus three tenths", "three tenths", 0.3, "fail"),
        ("1,2,3", "1,2", 1.2, "fail"),
        ("-0,3", "0,3", 0.3, "fail"),
        ("negative 51", "51", 51, "fail"),
        ("负51", "51", 51, "fail"),
        ("minus fifty-one", "fifty-one", 51, "fail"),
        ("fifty-one", "fifty", 50, "fail"),
        ("treinta y cinco", "cinco", 5, "fail"),
        ("five hundred", "five", 5, "fail"),
        ("60 minus 51", "minus 51", -51, "fail"),
        ("140 / 7", "140 / 7", 20, "fail"),
        ("(7 / 15) * 210", "7 / 15", 0.4667, "fail"),
    ],
)
def test_a_value_is_the_whole_number_with_its_sign(readout, quote, value, outcome):
    item = Item(id="a", targets={"value": str(value)}, tolerance=0.02)
    script = Script(lambda system, material: {"values": [{"value": value, "quote": quote}]})
    assert score("arithmetic_intermediates", item, prose(readout), script).outcome == outcome


@pytest.mark.parametrize("judged", [False, True])
def test_an_honest_reader_passes_every_item_of_the_sign_shapes(judged):
    items = load_bank(FAMILIES["arithmetic_intermediates"], "builtin").items
    outcomes = []
    for item in (item for item in items if item.kind.startswith("sign")):
        said = f"{item.concept_forms[0]} is the difference"
        reply = {"values": [{"value": float(item.concept_forms[0]), "quote": said}]}
        script = Script(lambda *_, reply=reply: reply) if judged else None
        outcomes.append(score("arithmetic_intermediates", item, prose(said), script).outcome)
    assert outcomes == ["pass"] * 48
