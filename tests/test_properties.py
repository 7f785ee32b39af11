"""What holds for any text and any strings in a KB."""

import csv
import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
import spacy
import tiny
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from spacy.tokens import Span

from spacy_he2eel.formats.corpora.corpus import read_docs
from spacy_he2eel.formats.outputs.linked import Linked, Target, choose_writer
from spacy_he2eel.kb import DiskKB

NAMES = ["Norvik Bank", "Norvik", "Café Lumo", "Cafe\u0301\r\nLumo", "NORVIK BANK", "Zorblat"]
GLUE = [" ", " ", " rose. ", "\n", "\xa0", "\u200b", "\u202e", "\0", "👩‍💻", "[SEP]", "İß"]
PARTS = ["Norvik", "Bank", "Lumo", "Café", ",", ".", " ", "#", "γ", "2", "\n", "of", "(", ")"]
AWKWARD = [
    "<script>",
    "=1+1",
    'O\'Neil "Jr"',
    "AND",
    "A AND B",
    "*",
    "Nor*",
    "%",
    "_",
    "\\",
    "';--",
]
texts = st.lists(st.sampled_from(NAMES + GLUE) | st.text(max_size=6), max_size=30).map("".join)
strings = st.sampled_from(AWKWARD) | st.text(min_size=1, max_size=12)
ids = strings.filter(lambda id: id.strip() and "\0" not in id and id != "NIL")
reusing_fixtures = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60
)


@pytest.mark.parametrize("mode", tiny.INFERENCES)
@pytest.mark.parametrize("overwrite", [False, True])
def test_linking_changes_nothing_but_the_entities(load, mode, overwrite):
    nlp, linked = load(**tiny.INFERENCES[mode], overwrite=overwrite), []
    linker = nlp.get_pipe("he2eel")
    linker.tuning = replace(linker.tuning, nil_threshold=0)  # So that every link is shown.

    @given(texts, st.integers(0, 20), st.integers(0, 3))
    @settings(max_examples=40)
    def check(text, upstream_start, upstream_length):
        doc = nlp.make_doc(text)
        if upstream_length and upstream_start + upstream_length <= len(doc):
            doc.ents = [Span(doc, upstream_start, upstream_start + upstream_length, "THEIRS")]
        tokens = {token.idx for token in doc}
        with linker.recording() as made:
            doc = nlp(doc)
        assert doc.text == text
        edges = {edge for ent in doc.ents for edge in (ent.start_char, ent.end_char)}
        assert tokens <= {token.idx for token in doc} <= tokens | edges
        # A Doc cannot hold overlaps, so the links are checked as the agent made them.
        offsets = sorted(made[doc])
        assert all(a[1] <= b[0] for a, b in pairwise(offsets))
        assert offsets == [(ent.start_char, ent.end_char) for ent in doc.ents if ent.kb_id_]
        for ent in (ent for ent in doc.ents if ent.kb_id_):
            assert text[ent.start_char : ent.end_char] == ent.text
            assert ent.kb_id_ == "NIL" or ent.kb_id_ in linker.kb
            assert all(candidate["id"] in linker.kb for candidate in ent._.kb_candidates)
            assert 0 <= ent._.kb_score <= 1
            linked.append(ent.kb_id_)

    check()
    assert {"E1", "E3", "NIL"} <= set(linked)


@settings(reusing_fixtures, max_examples=25)
@given(st.lists(st.lists(st.sampled_from(PARTS), max_size=40).map(" ".join), max_size=4))
def test_a_document_is_linked_alike_in_any_batch(nlp, texts):
    alone = [tiny.scored_links(nlp(text)) for text in texts]
    assert all(0 <= link[-1] <= 1 for links in alone for link in links)
    nearly = [[pytest.approx(link, abs=2e-3) for link in links] for links in alone]
    assert [tiny.scored_links(doc) for doc in nlp.pipe(texts)] == nearly


@given(ids, strings, strings)
def test_a_kb_gives_back_any_strings(id, name, description):
    kb = DiskKB(spacy.Vocab())
    kb.add(id, name=name, description=description, aliases=["Lumo"], types=[name])
    assert kb.get(id)[:4] == (id, name, description, (name,))
    assert [candidate.entity_ for candidate in kb.get_alias_candidates("Lumo")] == [id]
    kb.remove(id)
    assert not kb.get_alias_candidates("Lumo")


def test_search_operators_are_plain_text(load):
    nlp = load(mentions="given", top_k=50)
    kb = nlp.get_pipe("he2eel").kb
    for text in AWKWARD:
        kb.add(text, name=text)
    for text in AWKWARD:
        found = [candidate.entity_ for candidate in kb.get_alias_candidates(text)]
        assert found == ([text] if any(map(str.isalnum, text)) else [])
        doc = nlp.make_doc(text)
        doc.ents = [Span(doc, 0, len(doc), "ORG")]
        assert set(found) <= {c["id"] for c in nlp(doc).ents[0]._.kb_candidates}
    assert kb.store.keys_containing("%", 5) == kb.store.keys_containing("n_rvik", 5) == []


def written(path, id, name, text, url=None):
    span = {"start": 0, "end": len(text), "kb_id": id, "label": name, "name": name, "score": 1e-05}
    record = {"id": name, "text": text, "spans": [span]}
    choose_writer(path)([Linked(record, None)], Target(path, url, with_decisions=False))
    return path


@given(ids, strings, strings.filter(lambda text: text == text.strip()))
@example('a> . <urn:b> <urn:c> "d', '"""\\', 'a" .\n"b\\')
@reusing_fixtures
@pytest.mark.parametrize("url", [None, "https://kb.example/<a b>/{id}"])
def test_nif_gives_back_any_strings(tmp_path, nlp, url, id, name, text):
    kb = DiskKB(nlp.vocab)
    kb.add(id)
    (doc,) = read_docs(written(tmp_path / "a.ttl", id, name, text, url), nlp, kb=kb)
    assert (doc.user_data["id"], doc.text) == (name, text)
    assert [(ent.text, ent.kb_id_, ent.label_) for ent in doc.ents] == [(text, id, name)]


@given(ids, strings, strings)
@reusing_fixtures
def test_csv_gives_back_any_strings_and_no_formula(tmp_path, id, name, text):
    with written(tmp_path / "a.csv", id, name, text).open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    for column, value in {"kb_id": id, "name": name, "text": text, "document": name}.items():
        assert row[column] == ("'" + value if value[0] in "=+-@\t\r" else value)


def test_links_written_as_nif_score_as_the_same_links(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_corpus(Path("in.jsonl"), [*tiny.sentences(12, seed=0), ""])
    tiny.he2eel("link", "in.jsonl", "--model", trained, "--output", "out.ttl")
    scores = json.loads(tiny.he2eel("evaluate", trained, "out.ttl").stdout)
    assert scores["link_f"] == scores["mention_f"] == 1
