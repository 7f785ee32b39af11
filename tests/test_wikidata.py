"""`he2eel kb wikidata`."""

import json

import pytest
from dumps import contents, counts, entity, ids, write, write_wiki
from tiny import he2eel

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb.store import Store


def item(qid, title=None, *, classes=(), badges=(), aliases=(), description=None, **labels):
    snaks = [{"datavalue": {"value": {"id": id}}} for id in classes] + [{"snaktype": "novalue"}]
    return {
        "type": "item",
        "id": qid,
        "labels": {code: {"value": label} for code, label in labels.items()} or [],
        "aliases": {"en": [{"value": alias} for alias in aliases]},
        "descriptions": {"en": {"value": description}} if description else [],
        "claims": {"P31": [{"mainsnak": snak, "rank": "normal"} for snak in snaks]},
        "sitelinks": {"enwiki": {"title": title, "badges": badges}} if title else [],
    }


ITEMS = [
    item("Q7", "Tarn Docks", en="docks", badges=["Q70893996"]),
    item("Q1", "Tarn", classes=["Q3", "Q99"], aliases=["TRN"], description="town", en="Tarn"),
    item("Q2", "Ada Lumo", description="pilot", mul="Ada Lumo", ru="Ада Лумо"),
    item("Q3", en="port", de="Hafen"),
    item("Q4", "Norvik", classes=["Q4167410"], en="Norvik"),
    {"type": "property", "id": "P31", "labels": {"en": {"value": "instance of"}}},
]


def write_items(path, items=ITEMS):
    return write(path, "[\n" + ",\n".join(map(json.dumps, items)) + "\n]\n")


def wikipedia_kb(folder, pages):
    he2eel("kb", "wikipedia", write_wiki(folder / "wiki.xml", pages), folder / "wiki")
    return folder / "wiki"


@pytest.mark.parametrize("name", ["dump.json", "dump.json.bz2", "dump.json.gz"])
def test_items_become_entities(tmp_path, name):
    he2eel("kb", "wikidata", write_items(tmp_path / name), kb := tmp_path / "kb")
    assert ids(kb) == {"Q1", "Q2", "Q3", "Q7"}
    assert entity(kb, "Q1")[:4] == ("Q1", "Tarn", "town", ("port",))
    assert counts(kb, "TRN") == {"Q1": (0, 0)}
    assert Store.open(kb).resolve_id("Ada_Lumo") == "Q2"
    assert Store.open(kb).url_template == "https://www.wikidata.org/wiki/{id}"


def test_another_language_falls_back_to_mul_only(tmp_path):
    dump, kb = write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, ITEMS))), tmp_path / "kb"
    he2eel("kb", "wikidata", dump, kb, "--lang", "de")
    assert dict(Store.open(kb).names()) == {"Q2": "Ada Lumo", "Q3": "Hafen"}
    he2eel("kb", "wikidata", dump, kb, "--lang", "ru")
    assert entity(kb, "Q2").name == "Ада Лумо"
    assert set(counts(kb, "Ada Lumo")) == {"Q2"}


def test_a_wikipedia_kb_gets_qids_and_keeps_its_counts(tmp_path):
    pages = {"Tarn": "Home of [[Ada Lumo|Ada]].\n* [[Ada Lumo|Ada]]", "Tarn Docks": "-> Tarn"}
    wiki, kb = wikipedia_kb(tmp_path, {**pages, "Ora": "A hill."}), tmp_path / "kb"
    before, dump = contents(wiki), write_items(tmp_path / "dump.json")
    for source in (wiki, kb):  # The second run, in place, changes nothing.
        printed = he2eel("kb", "wikidata", dump, kb, "--wikipedia-kb", source).stdout
        assert "3 entities, 2 with a QID" in printed
        assert ids(kb) == {"Q1", "Q2", "Ora"}
        assert counts(kb, "Ada") == {"Q2": (1, 1)}
        assert entity(kb, "Q1")[:4] == ("Q1", "Tarn", "Home of Ada.", ("port",))
        assert entity(kb, "Q2").description == "pilot"
        assert {Store.open(kb).resolve_id(id) for id in ("Tarn", "Tarn_Docks")} == {"Q1"}
    assert contents(wiki) == before


def test_moved_pages_and_titles_that_look_like_qids(tmp_path):
    pages = {
        "Q1": "A tram.",
        "Q2": "A bus.",
        "Ora": "A hill.",
        "Mount Ora": "-> Ora",
        "Vik": "A bay.",
    }
    items = [item("Q1", "Mount Ora"), item("Q2", "Vik"), item("Q3", "Q1")]
    wiki, kb = wikipedia_kb(tmp_path, pages), tmp_path / "kb"
    he2eel("kb", "wikidata", write_items(tmp_path / "a.json", items), kb, "--wikipedia-kb", wiki)
    assert dict(Store.open(kb).names()) == {"Q1": "Ora", "Q2": "Vik", "Q3": "Q1", "Q2_": "Q2"}


@pytest.mark.parametrize(("name", "cut"), [("a.json", 2), ("a.json", 30), ("a.json.bz2", 30)])
def test_a_truncated_dump_leaves_the_earlier_kb(tmp_path, name, cut):
    he2eel("kb", "wikidata", dump := write_items(tmp_path / name), kb := tmp_path / "kb")
    before = contents(kb)
    dump.write_bytes(dump.read_bytes()[:-cut])
    with pytest.raises(He2eelError, match="truncated or corrupt"):
        he2eel("kb", "wikidata", dump, kb)
    assert contents(kb) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no item with a name"),
        ("<xml/>", "Give a Wikidata"),
        ('{"a": 1}', "not a Wikidata"),
        pytest.param("9" * 5000, "too many digits", id="long number"),
    ],
)
def test_other_files_are_refused(tmp_path, text, message):
    with pytest.raises(He2eelError, match=message):
        he2eel("kb", "wikidata", write(tmp_path / "a.json", text), tmp_path / "kb")
