"""`he2eel kb add` and `he2eel kb remove`."""

import pytest
import spacy
from dumps import contents, counts, entity, ids, write
from tiny import he2eel

from spacy_he2eel.errors import He2eelError

TABLE = "id,name,description,alt_ids\nE1,Norvik Bank,Retail bank,B1\nE2,Café Lumo,,\n"


@pytest.fixture
def kb(tmp_path):
    he2eel("kb", "build", tmp_path / "kb", "--entities", write(tmp_path / "first.csv", TABLE))
    return tmp_path / "kb"


def test_add_merges_known_ids(kb, tmp_path):
    table = write(tmp_path / "more.csv", "id,name,aliases\nE1,Norvik Group,NG\nE9,Norvik Air,\n")
    assert "1 entities added, 1 merged" in he2eel("kb", "add", kb, table).stdout
    assert entity(kb, "E1")[:3] == ("E1", "Norvik Group", "Retail bank")
    assert set(counts(kb, "Norvik Bank")) == set(counts(kb, "NG")) == {"E1"}


@pytest.mark.parametrize("row", ["NIL,Nothing", "E8,", "E9,Other"])
def test_a_bad_row_adds_nothing(kb, tmp_path, row):
    before = contents(kb)
    with pytest.raises(He2eelError, match="line 3"):
        he2eel("kb", "add", kb, write(tmp_path / "more.csv", f"id,name\nE9,Norvik Air\n{row}\n"))
    assert contents(kb) == before


def test_remove_takes_all_or_none(kb):
    for id, message in [("E7", "no such id"), ("B1", "alt id of 'E1'")]:
        with pytest.raises(He2eelError, match=message):
            he2eel("kb", "remove", kb, "E2", id)
    assert ids(kb) == {"E1", "E2"}
    he2eel("kb", "remove", kb, "E1", "E1")
    assert (ids(kb), counts(kb, "Norvik Bank")) == ({"E2"}, {})


def test_the_kb_of_a_saved_pipeline(untrained, tmp_path):
    untrained.to_disk(model := tmp_path / "model")
    he2eel("kb", "add", model / "he2eel/kb", write(tmp_path / "more.csv", "id,name\nX9,Ora Air\n"))
    he2eel("kb", "remove", model / "he2eel/kb", "E1")
    kb = spacy.load(model).get_pipe("he2eel").kb
    assert ("X9" in kb, "E1" in kb) == (True, False)


@pytest.mark.parametrize("verb", ["add", "remove"])
def test_a_build_replaces_a_built_kb_but_not_one_that_was_changed(kb, tmp_path, verb):
    build = ("kb", "build", kb, "--entities", tmp_path / "first.csv")
    he2eel(*build)
    more = write(tmp_path / "more.csv", "id,name\nE9,Norvik Air\n")
    he2eel("kb", verb, kb, more if verb == "add" else "E1")
    before = contents(kb)
    for command in (build, ("kb", "wikipedia", more, kb), ("kb", "wikidata", more, kb)):
        with pytest.raises(He2eelError, match="changed after it was built"):
            he2eel(*command)
    assert contents(kb) == before


def test_saving_undoes_no_change_made_since_the_kb_was_opened(untrained, tmp_path):
    untrained.to_disk(model := tmp_path / "model")
    nlp = spacy.load(model)
    for id in ("X1", "X2"):  # Its own saves are no news.
        nlp.get_pipe("he2eel").kb.add(id)
        nlp.to_disk(model)
    he2eel("kb", "add", folder := model / "he2eel/kb", write(tmp_path / "a.csv", "id,name\nX9,Ora"))
    with pytest.raises(He2eelError, match="changed since"):
        nlp.to_disk(model)
    with pytest.raises(He2eelError, match="changed since"):
        nlp.get_pipe("he2eel").kb.to_disk(folder)
    assert ids(folder) >= {"X1", "X2", "X9"}
