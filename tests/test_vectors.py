"""Entity vectors, their index, and fuzzy matching."""

import math
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import spacy
import tiny
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import OSA
from tiny import links, offered

from spacy_he2eel.candidates import alias
from spacy_he2eel.candidates.batch import Outcomes, Spans
from spacy_he2eel.candidates.found import Source
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.episode.vectors import MENTION_WIDTH, VECTOR_WIDTH
from spacy_he2eel.kb import DiskKB, clusters, indexing, products
from spacy_he2eel.kb.embedding import Embedder, Sample
from spacy_he2eel.kb.hashes import hash_strings, one_letter_off
from spacy_he2eel.kb.reader import AliasRow, EntityRecord
from spacy_he2eel.learning.samples import forgetting
from spacy_he2eel.learning.typos import with_typos
from spacy_he2eel.released.nearest import nearest_matches

CROWD = [f"{a} {b}" for a in tiny.TOWNS for b in ("Tower", "United", "Monday", "tanker", "judge")]


@pytest.fixture
def crowded(tmp_path):
    """A table with more entities than a search returns."""
    rows = "".join(f"C{number},{name}\n" for number, name in enumerate(CROWD))
    (tmp_path / "crowd.csv").write_text(tiny.ENTITIES + rows, encoding="utf-8")
    return tmp_path / "crowd.csv"


@pytest.fixture
def spelt(bert, table):
    """A pipeline without the word index, which finds a misspelt name by its other words."""
    nlp, config = spacy.blank("xx"), tiny.linker_config(bert, table)
    config["model"]["parts"] = ["entity_vectors"]
    nlp.add_pipe("he2eel", config={**config, "device": "cpu"})
    nlp.initialize()
    return nlp


@pytest.fixture
def no_indexing(monkeypatch):
    """Call it, and building an index fails the test."""
    return lambda: monkeypatch.setattr(indexing, "build_index", lambda *_: pytest.fail("indexed"))


class OneHot:
    """Each of a few words is an axis, in both parts of the vector."""

    def part_of(self, words, part):
        vectors = np.zeros((len(words), VECTOR_WIDTH), np.float32)
        for word, vector in zip(words, vectors, strict=True):
            axis = ["norvik", "bank", "the", "loans", "firm"].index(word)
            vector[[axis, MENTION_WIDTH + axis]] = 1
        return vectors[:, part]


def vector_of(lookup, id):
    return Spans.given(lookup, [Bounds(0, 1)]).entity_vectors([id])[0]


def ids_and_sources(lookup, bounds):
    found = Outcomes.matching(Spans.given(lookup, [bounds]))
    sources = [Source(source).name.lower() for source in found.column("source")[:-1]]
    return [
        (e.id, s) for e, s in zip(found.entities(np.arange(len(sources))), sources, strict=True)
    ]


def direction(*values):
    return pytest.approx(np.array(values) / np.linalg.norm(values), abs=1e-5)


def test_an_entity_vector_is_two_damped_tf_idf_averages():
    sample = Sample(99, {"bank": 9, "the": 99}, {"bank": 9, "the": 99})
    aliases = [AliasRow("Norvik Bank", "E1", 0, 0, True), AliasRow("the Norvik", "E1", 2, 1, True)]
    record = EntityRecord(
        Entity("E1", "Norvik Bank", "loans", ("firm",)), 1, aliases, {b"": "loans"}
    )
    (vector,) = Embedder(OneHot(), sample).entities([record])
    rare, bank = math.log(100 / 0.5), math.log(100 / 9.5)
    # "the" is in every sampled entity, so it falls below the threshold.
    mention = direction(((2 + math.log(4)) * rare) ** 0.5, bank**0.5, 0, 0, 0)
    context = direction(rare**0.5, bank**0.5, 0, (2 * rare) ** 0.5, (2 * rare) ** 0.5)
    assert vector[:5] * 1.25**0.5 == mention
    assert vector[MENTION_WIDTH:][:5] * 5**0.5 == context


@pytest.mark.parametrize("mode", tiny.INFERENCES)
def test_vectors_alone_link_where_aliases_match_nothing(load, crowded, monkeypatch, mode):
    nlp = load(kb=str(crowded), candidates="vectors", threshold=0, **tiny.INFERENCES[mode])
    monkeypatch.setattr(alias, "match", lambda _, found: found)
    texts = ["We met [Café Lumo|].", "The singer [Ada Lund|] sang.", "The judge [Ada Lund|] ruled."]
    made = [links(nlp(tiny.gold_doc(nlp, text))) for text in texts]
    assert made == [[("Café Lumo", "E3")], [("Ada Lund", "E4")], [("Ada Lund", "E5")]]


def test_part_of_a_name_finds_an_entity_that_no_alias_does(load, crowded):
    assert offered(load(kb=str(crowded), candidates="vectors"), "[Lumo|] rose.")[0] == "E3"
    assert "E3" in offered(load(kb=str(crowded), top_k=50), "[Lumo|] rose.")


@pytest.mark.parametrize("typed", ["Norvik Shiping", "Norvik Shippinng", "Nrovik Shipping"])
def test_a_misspelt_alias_is_a_candidate(spelt, typed):
    (labelled,) = spelt.get_pipe("he2eel").labelled_texts(tiny.examples(spelt, [typed]))
    assert ids_and_sources(labelled.lookup, Bounds(0, 2)) == [("E2", "spelling")]


def test_so_is_a_misspelt_alias_added_later_in_another_script(spelt):
    spelt("Norvik rose.")
    (linker := spelt.get_pipe("he2eel")).kb.add("E9", name="Норвик Банк")
    (labelled,) = linker.labelled_texts(tiny.examples(spelt, ["Норик Банк"]))
    assert ids_and_sources(labelled.lookup, Bounds(0, 2)) == [("E9", "spelling")]


def test_training_shows_misspelt_names_that_fuzzy_matching_finds(spelt):
    texts = [f"On day {day} we met [Norvik Shipping|E2]." for day in range(20)]
    found = []
    for labelled in spelt.get_pipe("he2eel").labelled_texts(tiny.examples(spelt, texts)):
        (bounds,), lookup = labelled.gold.mentions, labelled.misspelt()
        found += ids_and_sources(lookup, bounds)
        assert lookup.text.surface(0, bounds.start_word) == labelled.text.surface(
            0, bounds.start_word
        )
    assert len(found) == len(texts) and set(found) == {("E2", "spelling"), ("E2", "alias")}


@given(st.lists(st.sampled_from(["Norvik", "Shipping", "BRCA1", "NATO", "II"])), st.randoms())
def test_a_typo_is_one_edit_in_a_plain_word_and_recurs_with_its_name(name, rng):
    size = len(name)
    typed = with_typos([*name, "Monday", *name], [range(size), range(size + 1, 2 * size + 1)], rng)
    assert typed == [*typed[:size], "Monday", *typed[:size]]
    assert OSA.distance(" ".join(name), " ".join(typed[:size])) <= 1
    assert all(word == new for word, new in zip(name, typed, strict=False) if word.isupper())


@given(st.lists(st.text("abя1", min_size=1, max_size=8), min_size=1, max_size=3))
def test_one_letter_off_gives_every_edit_of_a_letter_and_never_touches_a_digit(keys):
    found = [set() for _ in keys]
    for owners, variants in one_letter_off(keys, "abя"):
        for owner, own in zip(owners, variants.tolist(), strict=True):
            found[owner].update(own)
    for key, hashes in zip(keys, found, strict=True):
        cuts = [(key[:place], key[place:]) for place in range(len(key) + 1)]
        edits = [head + letter + tail for head, tail in cuts for letter in "abя"]
        for head, tail in (cut for cut in cuts if cut[1][:1].isalpha()):
            edits += [head + letter + tail[1:] for letter in ("a", "b", "я", "")]
            edits.append(head + tail[1:2] + tail[0] + tail[2:])
        assert hashes == set(hash_strings(edits).tolist())


@pytest.mark.parametrize("candidates", ["all", "vectors"])
@pytest.mark.parametrize(
    ("mention", "other", "same"),
    [
        ("BRCA1", "BRCA2", "BRCA1 gene"),
        ("CYP1A1", "CYP1A2", "CYP1A1 gene"),
        ("SLC1A2", "SLC2A1", "SLC1A2 gene"),
        ("Hepatitis B virus", "Hepatitis C virus", "Hepatitis B"),
        ("Hemophilia A", "Hemophilia B", "Haemophilia A"),
        ("Usher type II", "Usher type III", "Usher type 2"),
        ("Usher type 1", "Usher type A", "Usher type I"),
        ("Troponin I", "Troponin T", "Cardiac troponin I"),
        ("B-cell lymphoma", "T-cell lymphoma", "Lymphoma, B-Cell"),
    ],
)
def test_another_of_a_series_is_never_offered(load, released, candidates, mention, other, same):
    # The word index would offer an entity by the bare name of its series.
    for opened, aliases in ((released, [other.rstrip("2BI")]), (load, [])):
        nlp = opened(candidates=candidates, top_k=50, mentions="given")
        nlp.get_pipe("he2eel").kb.add("other", name=other, aliases=aliases)
        nlp.get_pipe("he2eel").kb.add("same", name=same)
        assert {"same", "other"} & set(offered(nlp, f"[{mention}|] rose.")) == {"same"}


def test_an_unknown_name_has_neighbours_and_is_still_nil(released, crowded):
    (ent,) = released(kb=str(crowded), threshold=0)("Zorblat rose.").ents
    assert ent.kb_id_ == "NIL" and ent._.kb_candidates


def test_a_name_in_lower_case_is_found(nlp):
    assert links(nlp("we met norvik bank.")) == [("norvik bank", "E1")]


def test_the_span_memory_sees_how_well_a_span_matches_the_kb(nlp, linker):
    def cosine_and_closeness():
        (labelled,) = linker.labelled_texts(tiny.examples(nlp, ["Zorblat rose."]))
        return nearest_matches([labelled.lookup], np.array([[0, 1]]))[0]

    unknown = cosine_and_closeness()
    linker.kb.add("Z", name="Zorblats")
    assert all(cosine_and_closeness() > unknown + 0.3)


@pytest.mark.parametrize("compared_whole", [10, 1_000], ids=["lists", "whole"])
@pytest.mark.parametrize("products_at_once", [70, 1 << 18])
def test_a_search_finds_the_nearest_of_the_entities_that_are_left(
    linker, crowded, monkeypatch, products_at_once, compared_whole
):
    monkeypatch.setattr(clusters, "COMPARED_WHOLE", compared_whole)
    monkeypatch.setattr(products, "_PRODUCTS_AT_ONCE", products_at_once)
    monkeypatch.setattr(products, "_QUERIES_AT_ONCE", 7)
    linker.set_kb(crowded)
    linker.entity_vectors()
    for number in range(10):
        linker.kb.remove(f"C{number}")
        linker.kb.add(f"C{number + 10}", aliases=["Wibbet"])
    vectors, numbers = linker.entity_vectors(), np.array(list(linker.kb.store.numbers()))
    queries = np.random.default_rng(0).normal(size=(20, VECTOR_WIDTH)).astype("f4")
    owners, found = vectors.nearest(queries, [()] * 20, np.full(20, 3), trust_words=False)
    assert set(found) <= set(numbers) and np.bincount(owners).max() < len(numbers) / 2
    for row, query in enumerate(queries):
        best = numbers[(vectors.vectors_of(numbers) @ query).argsort()[-3:]]
        assert set(best) <= set(found[owners == row])


def test_edits_reach_the_search_without_a_new_index(load, crowded, no_indexing):
    nlp = load(kb=str(crowded), candidates="vectors", top_k=50)
    kb = nlp.get_pipe("he2eel").kb
    assert "E3" in offered(nlp, "[Lumo|] rose.")
    no_indexing()
    kb.add("E9", name="Quexal Air")
    kb.add("C0", aliases=["Wibbet"])
    kb.remove("E3")
    assert offered(nlp, "[Quexal|] rose.")[0] == "E9"
    assert offered(nlp, "[Wibbet|] rose.").count("C0") == 1
    assert offered(nlp, "[Wibbet|] rose.")[0] == "C0"
    assert "E3" not in offered(nlp, "[Lumo|] rose.")
    kb.remove("E9")
    assert "E9" not in offered(nlp, "[Quexal|] rose.")


def test_the_index_is_saved_copied_and_kept_through_commands(trained, tmp_path, no_indexing):
    no_indexing()
    model = shutil.copytree(trained, tmp_path / "model")
    (tmp_path / "new.csv").write_text("id,name\nE9,Quexal Air\n")
    tiny.he2eel("kb", "add", model / "he2eel" / "kb", tmp_path / "new.csv")
    nlp = tiny.load(model, candidates="vectors")
    copies = [pickle.loads(pickle.dumps(nlp)), tiny.load(trained, candidates="vectors")]
    copies[1].from_bytes(nlp.to_bytes())
    for copy in (nlp, *copies):
        assert offered(copy, "[Quexal|] rose.")[0] == "E9"


def test_kb_index_writes_an_index_that_a_rebuilt_kb_drops(trained, crowded, tmp_path, no_indexing):
    folder = tmp_path / "kb"
    tiny.he2eel("kb", "build", folder, "--entities", crowded)
    fresh = offered(tiny.load(trained, kb=str(folder)), "[Berby|] rose.")
    assert not list(folder.glob("*.index"))  # Linking never writes to the user's folder.
    for _ in range(2):
        tiny.he2eel("kb", "index", folder, "--model", trained)
    contents = {path: path.read_bytes() for path in folder.glob("*.index")}
    assert len({path.name.partition("-")[0] for path in contents}) == len(contents) > 1
    no_indexing()
    assert offered(tiny.load(trained, kb=str(folder)), "[Berby|] rose.") == fresh
    (folder / "my-own.index").touch()
    tiny.he2eel("kb", "build", folder, "--entities", crowded)
    assert [path.name for path in folder.glob("*.index")] == ["my-own.index"]
    for path, content in contents.items():  # As a kill between the two steps would leave them.
        path.write_bytes(content)
    assert not DiskKB(spacy.blank("xx").vocab).from_disk(folder).store.index_files.files


def test_a_folder_without_an_index_is_indexed_once(load, crowded, tmp_path, no_indexing):
    tiny.he2eel("kb", "build", folder := tmp_path / "kb", "--entities", crowded)
    first = offered(load(kb=str(folder)), "[Berby|] rose.")
    no_indexing()
    assert offered(load(kb=str(folder)), "[Berby|] rose.") == first


def test_aliases_alone_need_no_vector_index(load, crowded, monkeypatch):
    monkeypatch.setattr(indexing, "_vector_index", lambda *_: pytest.fail("indexed"))
    assert offered(load(kb=str(crowded), candidates="aliases"), "[Café Lumo|] rose.") == ["E3"]


def test_an_empty_kb_can_be_indexed_saved_and_filled(nlp, linker, tmp_path):
    linker.set_kb(DiskKB(nlp.vocab))
    assert offered(nlp, "[Norvik|] rose.") == []
    linker.kb.add("E1", name="Norvik Bank")
    nlp.to_disk(tmp_path / "model")
    assert offered(tiny.load(tmp_path / "model"), "[Norvik|] rose.") == ["E1"]


def test_a_training_text_does_not_see_its_share_of_a_vector(nlp, linker, table, tmp_path):
    own, other = "The singer met [Wibbet|E3] on Monday.", "We met [Café Lumo|E3]."

    def vector(counted, seen_from):
        corpus = tiny.write_corpus(tmp_path / "train.jsonl", counted)
        tiny.he2eel("kb", "build", tmp_path / "kb", "--entities", table, "--corpus", corpus)
        linker.set_kb(tmp_path / "kb")
        (labelled,) = linker.labelled_texts(tiny.examples(nlp, [seen_from]))
        return vector_of(labelled.lookup, "E3")

    without = vector([other], "it rained")
    assert vector([own, other], own) @ without > 0.99  # Only the sample of words differs.
    assert vector([own, other], "it rained") @ without < 0.95


def test_gold_is_no_candidate_where_only_its_own_anchor_leads_to_it(spelt, crowded, tmp_path):
    own = "[Berby Tower|E3] rose."
    corpus = tiny.write_corpus(tmp_path / "train.jsonl", [own])
    tiny.he2eel("kb", "build", tmp_path / "kb", "--entities", crowded, "--corpus", corpus)
    (linker := spelt.get_pipe("he2eel")).set_kb(tmp_path / "kb")

    def nearest(marked):
        (labelled,) = linker.labelled_texts(tiny.examples(spelt, [marked]))
        spans = Spans.given(replace(labelled.lookup, uses_aliases=False), [Bounds(0, 2)])
        found = Outcomes.find(spans, spans.query_inputs()[:, 0])
        return [entity.id for entity in found.entities(np.flatnonzero(~found.is_nil))]

    assert "E3" in nearest("Berby Tower opened.")
    assert "E3" not in nearest(own) and len(nearest(own)) == linker.agent.architecture.n_nearest


def test_a_forgotten_entity_is_one_that_no_text_or_description_told_of(nlp, linker, tmp_path):
    def seen_by_lookup(description, corpus, forgotten):
        table = tmp_path / "entities.csv"
        table.write_text(f"id,name,description\nE3,Lumo,{description}\nE4,Lumo Hill,a hill\n")
        corpus = tiny.write_corpus(tmp_path / "train.jsonl", ["[Lumo|E4] is steep.", *corpus])
        tiny.he2eel("kb", "build", tmp_path / "kb", "--entities", table, "--corpus", corpus)
        linker.set_kb(tmp_path / "kb")
        (labelled,) = linker.labelled_texts(tiny.examples(nlp, ["Lumo and Berby"]))
        lookup = forgetting(labelled.lookup, forgotten)
        found = Outcomes.matching(Spans.given(lookup, [Bounds(0, 1), Bounds(2, 3)]))
        columns = ("source", "corpus_count", "weight", "closeness")
        matches = found.entities(np.arange(len(found))), [found.column(c).tolist() for c in columns]
        return matches, vector_of(lookup, "E3")

    corpus = ["[Lumo|E3] sells coffee.", "[Berby|E3] opened."]
    new, new_vector = seen_by_lookup("", [], [])
    familiar, familiar_vector = seen_by_lookup("a cafe", corpus, [])
    forgotten, forgotten_vector = seen_by_lookup("a cafe", corpus, ["E3"])
    assert forgotten == new != familiar
    assert forgotten_vector @ new_vector > 0.99 > familiar_vector @ new_vector
