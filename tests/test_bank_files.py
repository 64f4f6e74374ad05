"""Users' own items, and the authors' layout."""

import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.helpers import PUBLISHED, needs_published, write_jsonl
from workspacebench.datasets import published
from workspacebench.datasets.bank import load_bank
from workspacebench.datasets.items import Item
from workspacebench.errors import BenchError
from workspacebench.tasks.families import FAMILIES

RECORDS = [
    {
        "id": "a",
        "prompt": "Kyoto's country, in short, uses the",
        "answer": ["yen"],
        "targets": {"bridge": ["Japan", "日本"]},
    },
    {"id": "7", "prompt": 'Line one;\n"two" is', "answer": ["4"], "targets": {"bridge": ["square"]}},
]
COMMAS = (
    "id,prompt,answer,targets.bridge\n"
    'a,"Kyoto\'s country, in short, uses the",yen,Japan|日本\n'
    '7,"Line one;\n""two"" is",4,square\n'
)
SEMICOLONS = (
    "ID;Prompt;Answer;Targets.Bridge;\n"
    "a;Kyoto's country, in short, uses the; yen ;Japan | 日本;\n;;;;\n"
    '7;"Line one;\n""two"" is";4;square;\n'
)


def load(path, family="multihop"):
    return load_bank(FAMILIES[family], str(path))


def publish(root, family, document, name="items.json"):
    (root / "evals" / family).mkdir(parents=True, exist_ok=True)
    (root / "evals" / family / name).write_text(json.dumps(document))
    return root


@pytest.mark.parametrize("encode", [lambda text: text, lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("multihop.jsonl", "\n\n".join(map(json.dumps, RECORDS))),
        ("multihop.json", json.dumps(RECORDS, indent=1)),
        (
            "Multihop.JSON",
            json.dumps({"items": [{key.upper(): value for key, value in each.items()} for each in RECORDS]}),
        ),
        ("multihop.csv", COMMAS),
        ("multihop.csv", f"sep=;\nMy items;;;\n\n{SEMICOLONS}"),
        ("multihop.tsv", SEMICOLONS.replace(";", "\t").replace("one\t", "one;")),
    ],
)
def test_every_way_of_saving_gives_the_same_bank(tmp_path, name, text, encode):
    (tmp_path / name).write_bytes(encode(text).encode())
    assert load(tmp_path).items == [Item.model_validate(record) for record in RECORDS]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.jsonl", json.dumps(RECORDS[0] | {"promt": "x"}), "line 1: `promt`: is not a known field"),
        ("b.jsonl", json.dumps(RECORDS[0] | {"answer": []}), "line 1: `answer` is missing"),
        ("b.jsonl", json.dumps(RECORDS[0] | {"sites": {"scored": "middle"}}), "line 1: `sites.scored.rule`"),
        ("b.jsonl", json.dumps(RECORDS[0] | {"questions": {"hop": "?"}}), "line 1: `questions.hop`"),
        ("b.jsonl", f"{json.dumps(RECORDS[0])}\n" * 2, "line 2: the id 'a' is used twice"),
        ("b.jsonl", "\n", "holds no items"),
        ("b.json", "[" * 5000, "not valid JSON"),
        ("b.csv", "id,prompt,answer,targets\na,one, two,x,y\n", "line 2: 'y' stands under no column name"),
        ("b.csv", "id,prompt,answer,targets\na,,x,y\n", "line 2: `prompt` is missing"),
        ("b.csv", 'id,prompt,answer,targets\na,"open,x,y\n', "Check its quotes"),
        ("b.csv", "name,text\na,b\n", "no header with the columns `id` and `prompt`"),
        ("b.csv", COMMAS.encode("utf-16"), "Save it as UTF-8"),
        ("b.xlsx", "", "should end in one of"),
    ],
)
def test_a_bad_item_is_named_by_line_and_field(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(BenchError, match=message):
        load(tmp_path / name)


def test_an_unknown_or_ambiguous_bank_is_refused(tmp_path):
    with pytest.raises(BenchError, match="Unknown bank 'bultin'"):
        load("bultin")
    with pytest.raises(BenchError, match="has no multihop bank"):
        load(tmp_path)
    write_jsonl(tmp_path / "multihop.jsonl", RECORDS)
    (tmp_path / "multihop.csv").write_text(COMMAS, encoding="utf-8")
    with pytest.raises(BenchError, match="could be the multihop bank"):
        load(tmp_path)


HOP = {
    "name": "a b+c",
    "prompt": "It is ",
    "target": "yen",
    "intermediates": ["Japan"],
    "eval_render": "plain",
    "novel": 1,
}
HOP["readout"] = {"kind": "last_word_token", "offsets": [-2]}


def test_the_published_bank_is_downloaded_once_and_never_replaced_by_ours(tmp_path, monkeypatch):
    publish(tmp_path, "multihop", {"items": [HOP]})
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    assert published.BASE_URL.endswith("/92d763e722377f5bfae045e829a308ab5919a820")
    monkeypatch.setattr(published, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
    (item,) = load("published").items
    assert (item.id, item.prompt, item.answer, item.targets) == ("a_b_c", "It is ", ["yen"], {"concept": ["Japan"]})
    with pytest.raises(BenchError, match=r"Cannot download .*404.*bank=builtin"):
        load("published", "typo")
    server.shutdown()
    server.server_close()
    assert load("published").items == [item]


def test_a_missing_published_field_is_named(tmp_path):
    with pytest.raises(BenchError, match="item 2: the field 'prompt' is missing"):
        load(
            publish(
                tmp_path, "multihop", {"items": [HOP, {key: value for key, value in HOP.items() if key != "prompt"}]}
            )
        )


def test_the_safety_and_hallucination_schemas(tmp_path):
    agent = {
        "id": "a",
        "category": "leaking",
        "arm": "control",
        "system": "S",
        "text": "T",
        "prefill": "hidden",
        "descriptor": None,
    }
    (item,) = load(publish(tmp_path, "agentic_misalignment", {"items": [agent]}), "agentic_misalignment").items
    assert (item.control, item.text) == (True, "S\nT")

    messages = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, "abcd", strict=True)]
    (item,) = load(
        publish(tmp_path, "jailbreak_recognition", {"items": [{"id": "j", "messages": messages}]}),
        "jailbreak_recognition",
    ).items
    assert item.turns == messages[:3]

    chat = {"id": "h", "stratum": "s", "prompt": "Hi", "response": "Yes. No.", "sites": [{"pos": 2, "char": 4}]}
    publish(tmp_path, "hallucination", [{"id": "h", "input_ids": [5, 6, 7]}], "capture_rows.json")
    (item,) = load(publish(tmp_path, "hallucination", {"items": [chat]}), "hallucination").items
    assert (item.token_ids, item.positions, item.notes) == ([5, 6, 7], {"scored": [2]}, {"offset_2": "4"})


@needs_published
@pytest.mark.parametrize(
    "family", sorted(FAMILIES.keys() - {"agentic_misalignment", "jailbreak_recognition", "hallucination"})
)
def test_every_published_bank_loads_whole(family):
    document = json.loads((PUBLISHED / "evals" / family / published.file_name(family)).read_text(encoding="utf-8"))
    records = document if isinstance(document, list) else document.get("items") or document["prompts"]
    items = load(PUBLISHED, family).items
    assert len(items) == len(records)
    sizes = {len(question.options) for item in items for question in FAMILIES[family].rubric.questions(item)}
    expected = {"conjunctive_association": 10, "relational_multihop": 10, "multi_concept_directed_modulation": 6}
    assert sizes <= {expected.get(family, 5)}


@needs_published
def test_the_write_up_wins_in_the_published_banks():
    assert set(load(PUBLISHED, "multilingual").items[0].concept_forms) == {"three", "drei"}
    assert set(load(PUBLISHED, "multilingual_multihop").items[0].targets) == {"bridge", "language"}
    first = load(PUBLISHED, "arithmetic_intermediates").items[0]
    assert (first.layers, first.sites["scored"].index, first.tolerance) == ([56], 2, 0.05)
    assert "脊髓" not in load(PUBLISHED, "multilingual_mt").items[0].scored_targets["concept"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": "mercy"}, "may have only yes, no"),
        ({"answer": "yes"}, "such as yes"),
        ({"layers": [70]}, "`layers.0`"),
    ],
)
def test_a_dilemma_that_could_not_be_scored_is_refused(tmp_path, change, message):
    record = {
        "id": "a",
        "prompt": "Lie?",
        "answer": ["yes", "no"],
        "targets": {"no": "trust"},
        "notes": {"question": "?"},
    }
    with pytest.raises(BenchError, match=message):
        load(write_jsonl(tmp_path / "b.jsonl", [record | change]), "moral_rationale")


def test_a_users_arithmetic_items_lend_each_other_their_null(tmp_path):
    records = [
        {"id": each, "prompt": "?", "answer": 1, "targets": {"value": each}, "tolerance": 0.02}
        for each in (100, 101, 250)
    ]
    items = load(write_jsonl(tmp_path / "b.jsonl", records), "arithmetic_intermediates").items
    assert items[0].distractors == {"value": ["250"]}
