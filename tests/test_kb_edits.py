"""`he2eel kb add` and `he2eel kb remove`, and edits of a KB that is in use."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
import spacy
import tiny
from dumps import contents, counts, entity, ids, write
from tiny import he2eel

from spacy_he2eel.candidates.batch import Outcomes, Spans
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.evidence import catalogue
from spacy_he2eel.evidence.links import link_evidence
from spacy_he2eel.evidence.spans import span_evidence
from spacy_he2eel.kb import DiskKB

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


NAMES = ["Berby", "BERBY", "Berby (river)", "Berby, Torsund", "Berby Tower", "Torsund", "Kalmo"]
TEXT = "Berby , Torsund has the Berby Tower ( BERBY ) by a river near Torsnud and Kalmo"


def edit_at_random(store, rng):
    id, name = f"E{rng.randrange(14)}", rng.choice(NAMES)
    kind = rng.randrange(7) if store.resolve_id(id) == id else 0
    with store.edit() as writer:
        if kind < 2:
            about = {
                "description": rng.choice(["", "A river", "In Kalmo"]),
                "types": [rng.choice("ab")],
            }
            writer.put_entity(id, name=name, count=rng.randrange(2), **about)
        elif kind == 2:
            writer.add_alias(name, id, rng.randrange(3))
        elif kind == 3:
            writer.add_prior(name, id, 0.5)
        elif kind == 4:
            writer.count_text(f"{name} {rng.random()}", [(0, len(name), id)])
        elif kind == 5:
            writer.rename(id, f"R{rng.random()}")
        else:
            writer.remove(id)


def candidates_and_evidence(nlp, kb, types):
    """Less the word index and the vector search, which weigh words as they were when indexed."""
    (linker := nlp.get_pipe("he2eel")).set_kb(kb)
    (labelled,) = linker.labelled_texts(tiny.examples(nlp, [TEXT]))
    lookup = replace(labelled.lookup, words=None, n_nearest=0, max_candidates=3, types=types)
    lookup, text = replace(lookup, withheld=None), lookup.text
    spans = Spans.given(lookup, [Bounds(i, i + n) for i in range(len(text) - 1) for n in (1, 2)])
    found = Outcomes.find(spans, spans.query_inputs()[:, 0])
    features = catalogue.features_of_a_new_model(word_matches=False)
    windows = [(lookup, window) for window in text.windows]
    return (
        found.entities(np.arange(len(found))),
        found.column("source").tolist(),
        link_evidence(found, features["link_features"]).round(5).tolist(),
        span_evidence(windows, 3, features["span_features"]).round(5).tolist(),
    )


@pytest.mark.parametrize("seed", range(4))
def test_an_edited_kb_gives_the_candidates_of_one_that_is_indexed_afresh(untrained, seed, tmp_path):
    rng, edited, sources = Random(seed), DiskKB(untrained.vocab), set()
    edited.add("first", name=" ".join(NAMES))  # So that a misspelling may have any of the letters.
    for step in range(12):
        for _ in range(rng.randrange(1, 9)):
            edit_at_random(edited.store, rng)
        if step % 4 == 3:  # An index that is saved may be older than its KB.
            edited.to_disk(tmp_path / str(step))
            edited = DiskKB(untrained.vocab).from_disk(tmp_path / str(step))
        afresh = DiskKB(untrained.vocab).from_bytes(edited.to_bytes())
        afresh.store.index_files.files, afresh.store.cache_key = {}, None
        types = {None: frozenset("a")} if step % 3 == 2 else {}
        expected = candidates_and_evidence(untrained, afresh, types)
        assert candidates_and_evidence(untrained, edited, types) == expected
        sources.update(expected[1])
    assert len(sources) == 4  # By alias, by spelling, from the document, and NIL.
