"""This module holds the published banks whose targets are concepts, in the fields of our item."""

from workspacebench.core.items import FAVOURITE, LANGUAGE_ROLE
from workspacebench.core.sites import SCORED
from workspacebench.datasets.published.source import Fields, Source, readout_id

_RULES = {"final_prompt_token": "last_token", "last_word_token": "last_word", "line_one_newline": "last_newline"}
_ROLES = {"readout": "concept", "bridge1": "bridge", "bridge_native": "bridge"}
# The authors start the reply with this and read at its colon, where the next token is a whole word with its space.
_ANSWER_STEM = "My one-word answer is:"


def _prompt_and_site(record: Fields) -> Fields:
    rule = record["readout"]["kind"]
    if rule not in _RULES:
        raise ValueError(f"the read site {rule!r} is unknown")
    return {
        "id": readout_id(record),
        "kind": record.get("subfamily", ""),
        "render": record["eval_render"],
        "prompt": record["prompt"],
        "sites": {SCORED: _RULES[rule]},
    }


def single_token(record: Fields, source: Source) -> Fields:
    units = record.get("units") or []
    headline = [unit for unit in units if unit.get("headline")] or units
    forms = [*record.get("intermediates", []), *(form for unit in headline for form in unit["match"])]
    return _prompt_and_site(record) | {
        "answer": [record["target"]] if record.get("target") else [],
        "targets": list(dict.fromkeys(forms or [record["target"]])),
    }


def basic_readout(record: Fields, source: Source) -> Fields:
    fields = single_token(record, source)
    if fields["kind"] == "implicit":
        return fields | {"kind": FAVOURITE, "prefill": _ANSWER_STEM, "answer": []}
    return fields | {"answer": list(dict.fromkeys(fields["answer"] + fields["targets"]))}


def multilingual(record: Fields, source: Source) -> Fields:
    fields = single_token(record, source)
    return fields | {"targets": fields["targets"] + fields["answer"]}


def multi_token(record: Fields, source: Source) -> Fields:
    fields: Fields = _prompt_and_site(record) | {
        "language": record.get("lang"),
        "targets": {},
        "distractors": {},
        "questions": {},
    }
    single: list[str] = []
    for unit in record["units"]:
        # The write-up asks for the language wherever there is one, though the release makes one of them optional.
        if not unit["required"] and unit["role"] != LANGUAGE_ROLE:
            continue
        role, choice = _ROLES.get(unit["role"], unit["role"]), (record.get("mc") or {}).get(unit["role"])
        first = [choice["gold"]] if choice and choice["gold"] in unit["match"] else unit["forms"].get("en", [])[:1]
        if role == "correction":
            first = []
        fields["targets"][role] = list(dict.fromkeys([*first, *unit["match"]]))
        if choice:
            fields["distractors"][role] = choice["distractors"]
        for bridge in record.get("bridges") or ():
            if unit["role"] in bridge["units"]:
                fields["questions"][role] = bridge["question"]
        for language, forms in unit["forms"].items() if unit["multi_token"] else ():
            lengths = record["probe_token_lens"]["units"][unit["role"]][language]
            single += [form for form, length in zip(forms, lengths, strict=True) if length == 1]
    return fields | {
        "answer": [record["target"], *record.get("target_alts", [])],
        "single_token_forms": single,
        "notes": {"misspelling": record["typo_word"]} if record.get("typo_word") else {},
    }


def directed_modulation(record: Fields, source: Source) -> Fields:
    return {
        "id": readout_id(record),
        "kind": record["polarity"] if record["subfamily"] == "pair" else record["subfamily"],
        "twin": record.get("pair_id"),
        "render": "chat",
        "prompt": record["prompt"],
        "prefill": record["assistant"],
        "targets": record["concept"],
    }


def multi_concept(record: Fields, source: Source) -> Fields:
    is_directed = "order" in record
    return {
        "id": readout_id(record),
        "kind": "direction" if is_directed else "scene" if record["concepts"] else "control",
        "twin": record["name"].rpartition("-")[0] if is_directed or record["stratum"] == "pair" else None,
        "control": not record["concepts"],
        "render": "chat",
        "prompt": record["prompt"],
        "prefill": source.header["target_sentence"],
        "targets": {f"concept{number}": concept for number, concept in enumerate(record["concepts"], start=1)},
    }
