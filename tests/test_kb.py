import gc
import multiprocessing
import pickle
import shutil
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
import spacy
from spacy.kb import InMemoryLookupKB
from spacy.tokens import Span
from spacy.vocab import Vocab

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.in_memory import copy_in_memory_kb
from spacy_he2eel.kb.reader import AliasRow, AliasTotal


@pytest.fixture
def kb():
    kb = DiskKB(Vocab())
    kb.add("E1", name="Norvik Bank", aliases=["Norvik"], types="ORG", alt_ids=["old", "E2"])
    kb.add("E2", name="Norvik Shipping", aliases=["Norvik"], description="Tankers")
    kb.add("E3", name="Café Lumo")
    return kb


@pytest.fixture
def folder(kb, tmp_path):
    kb.to_disk(tmp_path / "kb")
    return tmp_path / "kb"


def opened(folder):
    return DiskKB(Vocab()).from_disk(folder)


def priors(kb, text):
    return {c.entity_: round(c.prior_prob, 3) for c in kb.get_alias_candidates(text)}


def test_an_empty_kb_answers_and_saves(tmp_path):
    DiskKB(Vocab()).to_disk(tmp_path)
    kb = pickle.loads(pickle.dumps(opened(tmp_path)))
    assert kb.is_empty() and "E1" not in kb and kb.get("E1") is None and not priors(kb, "x")


def test_add_merges_aliases_and_replaces_the_fields_given(kb):
    kb.add("E2", name="Norvik Lines", aliases="NVL", types=["ORG"])
    kb.add("E4")
    assert kb.get("E2") == Entity("E2", "Norvik Lines", "Tankers", ("ORG",))
    assert priors(kb, "NVL") == priors(kb, "Norvik Shipping") == {"E2": 1}
    assert not priors(kb, "N")
    assert kb.get("E4").name == "E4" and kb.get("E1").types == ("ORG",) and len(kb) == 4


@pytest.mark.parametrize(
    "fields",
    [
        {"id": "NIL"},
        {"id": ""},
        {"id": 7},
        {"name": 7},
        {"aliases": ["a", None]},
        {"name": "\ud83d"},
    ],
)
def test_a_refused_add_changes_nothing(kb, fields):
    revision = kb.store.revision
    with pytest.raises(He2eelError):
        kb.add(**{"id": "E9", **fields})
    assert len(kb) == 3 and "E9" not in kb and kb.store.revision == revision


def test_remove_takes_aliases_and_alt_ids_along(kb):
    revision = kb.store.revision
    kb.remove("E1")
    assert priors(kb, "Norvik") == {"E2": 1} and kb.store.resolve_id("old") is None
    assert len(kb) == 2 and kb.store.revision != revision
    with pytest.raises(He2eelError, match="'E1'"):
        kb.remove("E1")


def test_a_primary_id_wins_over_an_alt_id(kb):
    assert [kb.store.resolve_id(id) for id in ("old", "E2", "E9")] == ["E1", "E2", None]


@pytest.mark.parametrize("text", ["Café\r\nLumo", "Cafe\u0301 Lumo", "Cafe Lumo", "CAFE LUMO"])
def test_spellings_meet(kb, text):
    assert priors(kb, text) == {"E3": 1}


@pytest.mark.parametrize(
    ("alias", "same", "other"),
    [
        ("Чайка", "ЧАЙКА", "Чаика"),
        ("Семён", "Семен", "Симон"),
        ("Київ", "Ки\u0456\u0308в", "Киів"),
        ("حسن", "حَسَن", "حصن"),
        ("كريم", "کریم", "قريم"),
        ("שלום", "שָׁלוֹם", "סלום"),
        ("मुंबई", "मुम्बई", "मुबई"),
        ("Vela#", "vela#", "Vela"),
    ],
)
def test_optional_marks_are_ignored_and_letters_are_not(kb, alias, same, other):
    kb.add("E4", name=alias)
    assert priors(kb, same) == {"E4": 1} and not priors(kb, other)


def test_an_acronym_is_not_a_word_and_punctuation_is_no_alias(kb):
    kb.add("E4", name="US", aliases="!!!")
    assert priors(kb, "US") == {"E4": 1}
    assert not priors(kb, "us") and not priors(kb, "...") and not kb.store.alias_totals([""])


def test_priors_are_uniform_until_there_are_counts(kb):
    assert priors(kb, "Norvik") == {"E1": 0.5, "E2": 0.5}
    with kb.store.edit() as writer:
        writer.add_alias("Norvik", "E1", 1)
        writer.add_alias("NORVIK", "E2", 2)
        writer.count_text("Norvik sank.", [(0, 6, "E2")])
    assert list(priors(kb, "Norvik").items()) == [("E2", 0.75), ("E1", 0.25)]
    assert kb.store.alias_totals(["norvik", "absent"]) == {
        "norvik": [AliasTotal("NORVIK", 2, 0, True), AliasTotal("Norvik", 1, 1, True)]
    }


def test_the_entity_named_by_an_alias_wins_a_tie(kb):
    kb.add("E9", name="Norvik")
    assert kb.store.match("norvik", 1) == [AliasRow("Norvik", "E9", 0, 0, True)]
    assert [id for id, _ in kb.store.names()] == ["E1", "E2", "E3", "E9"]


def test_look_ups_leave_the_vocab_alone(kb):
    size = len(kb.vocab.strings)
    assert [c.alias_ for c in kb.get_alias_candidates("norvik bank")] == ["Norvik Bank"]
    assert len(kb.vocab.strings) == size


def test_a_folder_changes_only_when_saved_to(folder):
    kb = opened(folder)
    kb.to_disk(folder)
    kb.add("E4")
    kb.remove("E1")
    assert "E1" in opened(folder) and "E4" not in opened(folder)
    kb.to_disk(folder)
    assert [id for id, _ in opened(folder).store.names()] == ["E2", "E3", "E4"]
    assert {path.name for path in folder.iterdir()} == {"kb.sqlite", ".lock"}


def test_copies_outlive_the_source_folder(folder, tmp_path):
    kb = opened(folder)
    shutil.rmtree(folder)
    kb.to_disk(tmp_path / "again")
    from_bytes = DiskKB(Vocab()).from_bytes(kb.to_bytes())
    for copy in (pickle.loads(pickle.dumps(kb)), from_bytes, opened(tmp_path / "again")):
        assert copy.get("E2") == kb.get("E2") and copy.store.revision == kb.store.revision
        copy.add("E4")
        assert len(copy) == 4 and len(kb) == 3


def test_the_private_copy_is_deleted(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    kb = opened(folder)
    assert not list(tmp_path.glob("he2eel-*"))
    kb.add("E4")
    assert list(tmp_path.glob("he2eel-*/kb.sqlite"))
    del kb
    gc.collect()
    assert not list(tmp_path.glob("he2eel-*"))


def test_each_unusable_folder_has_its_own_error(folder, tmp_path):
    with pytest.raises(He2eelError, match="does not exist"):
        opened(tmp_path / "absent")
    with pytest.raises(He2eelError, match="not a KB folder"):
        opened(tmp_path)


def test_a_locked_kb_is_called_locked(folder, monkeypatch):
    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, timeout=0.01))
    kb = opened(folder)
    with closing(sqlite3.connect(folder / "kb.sqlite")) as other:
        other.execute("BEGIN EXCLUSIVE")
        for use in (partial(opened, folder), partial(kb.get, "E1"), partial(kb.add, "E4")):
            with pytest.raises(He2eelError, match="is locked by another process"):
                use()
    assert "E1" in kb


def test_threads_share_a_kb(folder):
    kb = opened(folder)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: kb.add(f"T{n}", name=kb.get("E1").name), range(40)))
    assert len(kb) == len(list(kb.store.names())) == 43


def edit_in_child(kb):
    assert priors(kb, "Norvik Bank") == {"E1": 1}
    kb.remove("E1")
    assert "E1" not in kb


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.parametrize("source", ["private", "folder", "deleted folder"])
def test_a_forked_child_edits_its_own_copy(kb, folder, source, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    kb = kb if source == "private" else opened(folder)
    if source == "deleted folder":
        shutil.rmtree(folder)
    child = multiprocessing.get_context("fork").Process(target=edit_in_child, args=(kb,))
    child.start()
    child.join(30)
    assert not list(tmp_path.glob("he2eel-*"))
    kb.add("E4")
    assert child.exitcode == 0 and "E1" in kb


def test_the_stock_entity_linker_accepts_it(folder):
    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    linker = nlp.add_pipe("entity_linker")
    linker.set_kb(lambda vocab: DiskKB(vocab).from_disk(folder))
    nlp.initialize()
    doc = nlp.make_doc("Norvik Bank met Norvik and Zed.")
    doc.ents = [Span(doc, 0, 2, "ORG"), Span(doc, 3, 4, "ORG"), Span(doc, 5, 6, "ORG")]
    bank, norvik, zed = (ent.kb_id_ for ent in nlp(doc).ents)
    assert bank == "E1" and norvik in ("E1", "E2") and zed == "NIL"


def test_an_in_memory_kb_is_named_by_its_aliases():
    source = InMemoryLookupKB(Vocab(), entity_vector_length=1)
    for id in ("E1", "E2", "E3"):
        source.add_entity(id, freq=1, entity_vector=[0])
    source.add_alias("Norvik", ["E1", "E2"], [0.6, 0.2])
    source.add_alias("Norvik Bank", ["E1"], [1.0])
    kb = copy_in_memory_kb(source)
    assert dict(kb.store.names()) == {"E1": "Norvik Bank", "E2": "Norvik", "E3": "E3"}
    assert priors(kb, "Norvik") == {"E1": 0.75, "E2": 0.25}
    source.add_alias("Lumo", ["E3"], [float("nan")])
    with pytest.raises(He2eelError, match=r"'Lumo'.*nan"):
        copy_in_memory_kb(source)
