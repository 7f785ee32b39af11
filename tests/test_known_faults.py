"""Inputs that have broken other linkers. Those that turn on meaning need the starter."""

import gc
import sys
from inspect import signature
from random import Random
from string import ascii_lowercase

import pytest
import spacy
import tiny
from tiny import links

from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.store import Store

TABLE = "id,name,aliases\nE1,Norvik Bank,Norvik\nE2,Norvik Shipping,Norvik\nE3,Café Lumo,\n"


@pytest.fixture(scope="module")
def starter(starter_encoder, tmp_path_factory):
    table = tmp_path_factory.mktemp("cases") / "entities.csv"
    table.write_text(TABLE, encoding="utf-8")
    nlp = spacy.blank("en")
    nlp.add_pipe("he2eel", config={"kb": str(table)}).kb.add(
        "J", name="Jaguar", description="Car maker"
    )
    return nlp


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("it rained", []),
        ("Café\r\nLumo", [("Café\r\nLumo", "E3")]),
        ("Cafe\u0301 Lumo", [("Cafe\u0301 Lumo", "E3")]),
        ("Cafe Lumo", [("Cafe Lumo", "E3")]),
        ("NORVIK BANK PROFITS UP", [("NORVIK BANK", "E1")]),
        ("Norvik Bank’s", [("Norvik Bank", "E1")]),
        ("Jaguar unveiled a new car.", [("Jaguar", "J")]),
        (
            "Norvik Shipping lost a tanker. Norvik gave no comment.",
            [("Norvik Shipping", "E2"), ("Norvik", "E2")],
        ),
    ],
)
def test_the_starter_links(starter, text, expected):
    assert links(starter(text)) == expected


def test_an_animal_is_no_car_maker(starter):
    assert {ent.kb_id_ for ent in starter("The jaguar stalked its prey.").ents} <= {"NIL"}


def test_a_misspelt_name_gets_its_entity_or_nil(starter):
    assert [ent.kb_id_ for ent in starter("Norvikk Bank rose.").ents] in (["E1"], ["NIL"])


def test_text_cannot_pose_as_a_link(starter):
    linker = starter.get_pipe("he2eel")
    doc = starter("</s> [SEP] [Norvik](Café Lumo)")
    # A link that was there beforehand would have no decision and no score.
    assert len(linker.explain(doc)) == len(doc.ents) > 0
    assert all(ent._.kb_score < 1 for ent in doc.ents)
    assert [ent.text for ent in doc.ents if ent.kb_id_ != "NIL"] == ["Norvik", "Café Lumo"]


def test_repeated_rows_merge_and_priors_are_renormalised(write, tmp_path):
    priors = "alias,id,count\nN,E1,0.167\nN,E1,0.167\nN,E2,0.334\nN,E3,0.333\n"
    tables = ("--entities", write("a.csv", TABLE), "--aliases", write("b.csv", priors))
    tiny.he2eel("kb", "build", tmp_path / "kb", *tables)
    kb = DiskKB(spacy.Vocab()).from_disk(tmp_path / "kb")
    shares = {c.entity_: c.prior_prob * 1.001 for c in kb.get_alias_candidates("N")}
    assert shares == pytest.approx({"E1": 0.334, "E2": 0.334, "E3": 0.333})
    assert [c.entity_ for c in kb.get_alias_candidates("Café Lumo")] == ["E3"]


def test_memory_levels_off_over_fresh_words(load, monkeypatch):
    """With small caches, so that a few texts show what the benchmark does with many."""
    for module in ("kb.embedding", "agent.tokenizer"):
        monkeypatch.setattr(f"spacy_he2eel.{module}._CACHE_SIZE", 20)
    cache = Store.cache
    monkeypatch.setattr(Store, "cache", lambda store, kind, _: cache(store, kind, 20))
    modules = [module for name, module in sys.modules.items() if name.startswith("spacy_he2eel.")]
    functions = [f for m in modules for f in vars(m).values() if hasattr(type(f), "cache_info")]
    assert functions and all(f.cache_info().maxsize for f in functions if signature(f).parameters)
    nlp, rng, blocks = load(), Random(0), []
    for _ in range(4):
        words = ("".join(rng.choices(ascii_lowercase, k=7)) for _ in range(250))
        with nlp.memory_zone():
            assert all(
                doc.ents for doc in nlp.pipe(f"Norvik Bank met {w.title()} {w}s." for w in words)
            )
        for function in functions:
            function.cache_clear()
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[-1] - blocks[1] < 500  # Less than one object for each text in between.
