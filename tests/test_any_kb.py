"""The component on each kind of knowledge base, and on one that changes."""

import pickle

import numpy as np
import pytest
import spacy
import srsly
import tiny
from spacy.kb import Candidate, InMemoryLookupKB, KnowledgeBase
from tiny import links

from spacy_he2eel.candidates.batch import Document, Outcomes, Spans
from spacy_he2eel.episode.state import State
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.evidence.links import link_evidence

OTHER = "id,name\nZ1,Zorblat\nZ2,Norvik Bank\n"
TEXT = "Zorblat rose. Then Norvik Bank rose."


class DictKB(KnowledgeBase):
    """No more than spaCy asks of a subclass."""

    def __init__(self, vocab, entity_vector_length):
        super().__init__(vocab, entity_vector_length)
        self.ids = {}

    def get_candidates(self, mention):
        add, ids = self.vocab.strings.add, self.ids.get(mention.text, [])
        return [Candidate(self, add(id), 1, [0], add(mention.text), 1 / len(ids)) for id in ids]

    def to_disk(self, path, exclude=()):
        srsly.write_json(path, self.ids)

    def from_disk(self, path, exclude=()):
        self.ids = srsly.read_json(path)


class SubclassedKB(InMemoryLookupKB):
    pass


def in_memory_kb(vocab, cls=InMemoryLookupKB):
    kb = cls(vocab, entity_vector_length=3)
    for id, name in (("E1", "Norvik Bank"), ("E2", "Norvik Shipping"), ("E3", "Café Lumo")):
        kb.add_entity(id, 1, [0, 0, 0])
        kb.add_alias(name, [id], [1])
    kb.add_entity("no alias", 1, [0, 0, 0])
    kb.add_alias("Norvik", ["E1", "E2"], [0.5, 0.5])
    return kb


def dict_kb(vocab):
    kb = DictKB(vocab, 1)
    kb.ids = {"Norvik Bank": ["E1"], "Norvik": ["E1", "E2"]}
    return kb


@pytest.fixture
def other_table(tmp_path):
    (tmp_path / "other.csv").write_text(OTHER)
    return tmp_path / "other.csv"


def test_the_next_doc_sees_an_added_and_a_removed_entity(nlp, linker):
    assert links(nlp(TEXT)) == [("Zorblat", "NIL"), ("Norvik Bank", "E1")]
    linker.kb.add("E9", name="Zorblat", description="Regional airline")
    assert links(nlp(TEXT))[0] == ("Zorblat", "E9")
    linker.kb.remove("E9")
    linker.kb.remove("E1")
    ents = nlp(TEXT).ents
    assert ents[0].kb_id_ == "NIL"
    assert {c["id"] for ent in ents for c in ent._.kb_candidates} == {"E2"}
    linker.configure(candidates="vectors", mentions="given")  # Then every entity is near enough.
    assert set(tiny.offered(nlp, "[Norvik Bank|] rose.")) == {"E2", "E3", "E4", "E5"}


def test_a_kb_emptied_of_entities_links_everything_to_nil(nlp, linker):
    for id in ("E1", "E2", "E3", "E4", "E5"):
        linker.kb.remove(id)
    assert links(nlp(tiny.gold_doc(nlp, "[Norvik Bank|] rose."))) == [("Norvik Bank", "NIL")]


@pytest.mark.parametrize("form", ["table", "folder"])
def test_a_kb_given_to_spacy_load_replaces_the_saved_one(load, other_table, tmp_path, form):
    if form == "folder":
        tiny.he2eel("kb", "build", tmp_path / "kb", "--entities", other_table)
    nlp = load(kb=str(other_table if form == "table" else tmp_path / "kb"))
    assert links(nlp(TEXT)) == [("Zorblat", "Z1"), ("Norvik Bank", "Z2")]


@pytest.mark.parametrize("name", ["absent", "."])
def test_a_path_that_is_no_kb_says_how_to_build_one(load, tmp_path, name):
    with pytest.raises(He2eelError, match="he2eel kb build"):
        load(kb=str(tmp_path / name))(TEXT)


def test_no_kb_and_no_such_kind_of_kb(bert):
    nlp = spacy.blank("xx")
    linker = nlp.add_pipe("he2eel", config=tiny.linker_config(bert, None))
    nlp.initialize()
    with pytest.raises(He2eelError, match="no knowledge base"):
        nlp(TEXT)
    with pytest.raises(He2eelError, match="not dict"):
        linker.set_kb({"Norvik": "E1"})


def test_an_in_memory_kb_names_an_entity_by_its_best_alias_or_its_id(nlp, linker):
    linker.set_kb(in_memory_kb(nlp.vocab))
    assert nlp(TEXT).ents[-1]._.kb_name == "Norvik Bank"
    assert linker.kb.get("no alias").name == "no alias"


@pytest.mark.parametrize(
    "make_kb",
    [in_memory_kb, dict_kb, lambda vocab: in_memory_kb(vocab, SubclassedKB)],
    ids=["InMemoryLookupKB", "KnowledgeBase subclass", "InMemoryLookupKB subclass"],
)
def test_any_kb_links_learns_saves_and_loads(load, make_kb, tmp_path):
    nlp = load(threshold=0)
    nlp.get_pipe("he2eel").set_kb(make_kb)
    nlp.to_disk(tmp_path / "saved")
    copies = [
        spacy.load(tmp_path / "saved"),
        load(threshold=0).from_bytes(nlp.to_bytes()),
        pickle.loads(pickle.dumps(nlp)),
    ]
    for pipeline in (nlp, *copies):
        assert type(pipeline.get_pipe("he2eel").kb) is type(nlp.get_pipe("he2eel").kb)
        assert links(pipeline("Then Norvik Bank rose.")) == [("Norvik Bank", "E1")]
    assert nlp.update(tiny.examples(nlp, ["[Norvik|E2] rose."] * 8))["he2eel"] > 0


@pytest.mark.parametrize("make_kb", [in_memory_kb, dict_kb])
def test_an_upstream_id_from_another_kb_is_kept_and_never_offered(nlp, linker, make_kb):
    linker.set_kb(make_kb)
    first, second = nlp(tiny.gold_doc(nlp, "[Norvik Bank|Q7] rose. [Norvik Bank|] rose.")).ents
    assert first.kb_id_ == "Q7"
    offered = [candidate["id"] for candidate in second._.kb_candidates]
    assert offered[0] == "E1" and "Q7" not in offered


@pytest.mark.parametrize("mode", tiny.INFERENCES)
def test_context_tells_namesakes_apart_after_both_stages(load, mode):
    nlp = load(**tiny.INFERENCES[mode])
    docs = nlp.pipe(["The singer Ada Lund sang.", "The judge Ada Lund ruled."])
    assert [links(doc) for doc in docs] == [[("Ada Lund", "E4")], [("Ada Lund", "E5")]]


@pytest.mark.parametrize("case", ["Longformer", "InMemoryLookupKB"])
def test_both_stages_and_every_inference(case, bert, longformer, tmp_path, device):
    saved_kb = tmp_path / "kb"
    in_memory_kb(spacy.Vocab()).to_disk(saved_kb)
    loader = {"@misc": "spacy.KBFromFile.v1", "kb_path": str(saved_kb)}
    by_loader = {"components.he2eel.kb": None, "initialize.components.he2eel.kb_loader": loader}
    texts = [marked for marked in tiny.sentences(160, seed=0) if "Ada" not in marked]
    config = tiny.write_project(
        tmp_path,
        encoder=longformer if case == "Longformer" else bert,
        entities=tiny.ENTITIES,
        train=texts,
        dev=texts[:8],
        settings={"stages.supervised.epochs": 4, **({} if case == "Longformer" else by_loader)},
    )
    log = tiny.train(config, tmp_path / "output", device=device)
    assert [row["stage"] for row in log] == ["supervised"] * 4 + ["rl", "tuning"]
    text = "We met Café Lumo. " + "It rained. " * 10 + "Norvik Shipping rose."
    for settings in tiny.INFERENCES.values():
        nlp = tiny.load(tmp_path / "output" / "model-last", device=device, **settings)
        assert links(nlp(text)) == [("Café Lumo", "E3"), ("Norvik Shipping", "E2")]


def test_kb_may_be_the_folder_of_a_saved_in_memory_kb(load, tmp_path):
    in_memory_kb(spacy.Vocab()).to_disk(tmp_path / "kb")
    nlp = load(kb=str(tmp_path / "kb"))
    assert "no alias" in nlp.get_pipe("he2eel").kb
    assert links(nlp(TEXT))[-1] == ("Norvik Bank", "E1")


def test_a_batch_of_several_kbs_gives_each_text_what_it_has_alone(untrained, table, write):
    linker, documents = untrained.get_pipe("he2eel"), []
    other = write("other.csv", "id,name,description\nX1,Ada Lund,poet\nE1,Norvik,a town\n")
    offering = InMemoryLookupKB(untrained.vocab, 1)
    offering.add_entity("M1", 1, [0])
    offering.add_alias("Norvik", ["M1"], [1])

    class Offering(KnowledgeBase):
        def get_candidates(self, mention):
            return offering.get_candidates(mention)

    bounds = np.array([[0, 2], [3, 4]])
    for kb in (table, table, other, Offering(untrained.vocab, 1), table):
        linker.set_kb(kb)
        (labelled,) = linker.labelled_texts(tiny.examples(untrained, ["Ada Lund met Norvik."]))
        state = State(labelled.text)
        documents.append(Document(labelled.lookup, state, bounds, bounds[:0], np.zeros(0)))

    def read(spans):
        found = Outcomes.find(spans, spans.query_inputs()[:, 0])
        evidence = link_evidence(found, linker.agent.architecture.link_features)
        is_gold = found.are(["E1"] * len(spans))
        columns = [evidence, found.vectors(), is_gold, found.is_from("alias")]
        return found.entities(np.arange(len(found))), np.column_stack(columns)

    alone = [Spans.of([document], np.zeros(2, int), bounds) for document in documents]
    together = Spans.of(documents, np.arange(5).repeat(2), np.tile(bounds, (5, 1)))
    rows = np.array([1, 4, 5, 7, 8])
    entities, columns = read(together.take(rows))
    expected = [read(alone[row // 2].take(np.array([row % 2]))) for row in rows]
    assert entities == [entity for own, _ in expected for entity in own]
    assert {"E2", "X1", "M1"} <= {entity.id for entity in entities}
    assert columns == pytest.approx(np.vstack([own for _, own in expected]), abs=1e-4)


def test_wikipedia_is_not_a_kb_that_comes_with_the_package(linker, tmp_path):
    with pytest.raises(He2eelError, match="he2eel kb wikipedia DUMP"):
        linker.set_kb(tmp_path / "Wikipedia")
