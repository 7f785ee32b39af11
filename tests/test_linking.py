"""Awkward text, batches, and the component among others."""

import re
from dataclasses import replace

import pytest
import spacy
import tiny
from pytest import approx
from spacy.kb import InMemoryLookupKB, KnowledgeBase
from spacy.tokens import Doc
from spacy.training import Example
from tiny import links, scored_links

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.inference import loop
from spacy_he2eel.kb import DiskKB

EMPTY = ["", " \t\r\n", ""]
PATTERNS = [{"label": "DATE", "pattern": "Monday"}, {"label": "SHOP", "pattern": "Café Lumo"}]


@pytest.mark.parametrize("mode", tiny.INFERENCES)
def test_texts_with_nothing_to_link_come_back_in_order(load, mode):
    nlp = load(**tiny.INFERENCES[mode])
    for texts in ([], EMPTY, [*EMPTY, "it rained", "Norvik Bank rose.", ""]):
        docs = list(nlp.pipe(texts))
        assert [doc.text for doc in docs] == texts
        assert [bool(doc.ents) for doc in docs] == ["Norvik" in text for text in texts]


@pytest.mark.parametrize("mode", tiny.INFERENCES)
@pytest.mark.parametrize("candidates", ["all", "aliases"])
def test_every_mode_links_and_leaves_plain_words_alone(load, mode, candidates):
    nlp = load(candidates=candidates, **tiny.INFERENCES[mode])
    named, plain = nlp.pipe(["We met Café Lumo. Then Norvik Shipping rose.", "it rained"])
    assert (links(named), links(plain)) == ([("Café Lumo", "E3"), ("Norvik Shipping", "E2")], [])


def test_a_given_mention_is_never_dropped(nlp):
    assert links(nlp(tiny.gold_doc(nlp, "it [rained|]")))[0][0] == "rained"


@pytest.mark.parametrize("reread", [False, True])
@pytest.mark.parametrize(
    ("text", "linked_again"),
    [("We met Café Lumo and Norvik. Norvik rose.", [2]), ("Norvik rose. Norvik fell.", [])],
)
def test_a_new_link_sends_only_the_close_calls_into_another_round(
    nlp, linker, monkeypatch, text, linked_again, reread
):
    encoded, linked, link_spans = [], [], loop.link_spans

    def linking(agent, vectors, spans, **_):
        linked.append(len(spans))
        scores = {"Café Lumo": 0.99, "Norvik": 0.5}
        return {
            row: x._replace(
                entity=entity, score=score, ranking=((entity, score),), mention_logit=20
            )
            for row, x in link_spans(agent, vectors, spans).items()
            if (score := scores.get(spans.surfaces[row]))
            for entity in [x.ranking[0][0]]
        }

    linker.agent.architecture = replace(linker.agent.architecture, reread=reread)
    linker.agent.encoder.register_forward_hook(lambda *_: encoded.append(True))
    monkeypatch.setattr(loop, "link_spans", linking)
    doc = nlp(text)
    assert (len(encoded), linked[1:]) == (1 + reread * len(linked_again), linked_again)
    assert [ent.text for ent in doc.ents] == re.findall("Café Lumo|Norvik", text)


def test_a_name_has_the_same_candidates_wherever_it_stands(load):
    nlp = load(mentions="given")
    for marked in (
        "[Norvik|] rose.",
        "Then [Norvik|] rose.",
        "([Norvik|]) rose.",
        "We met [Norvik|]",
    ):
        (ent,) = nlp(tiny.gold_doc(nlp, marked)).ents
        assert {candidate["id"] for candidate in ent._.kb_candidates[:2]} == {"E1", "E2"}


@pytest.mark.parametrize(
    ("text", "mention", "kb_id"),
    [
        ("Café\r\nLumo rose.", "Café\r\nLumo", "E3"),
        ("Cafe\u0301 Lumo rose.", "Cafe\u0301 Lumo", "E3"),
        ("Cafe Lumo rose.", "Cafe Lumo", "E3"),
        ("NORVIK BANK profits rose.", "NORVIK BANK", "E1"),
        ("Norvik Bank’s profits rose.", "Norvik Bank", "E1"),
    ],
)
def test_other_spellings_are_linked_and_the_doc_keeps_them(nlp, text, mention, kb_id):
    doc = nlp(text)
    assert doc.text == text
    assert links(doc) == [(mention, kb_id)]


def test_us_is_not_the_acronym(load):
    nlp = load(mentions="given", top_k=50)
    nlp.get_pipe("he2eel").kb.add("Q30", name="US")
    assert "Q30" in tiny.offered(nlp, "We met [US|].")
    assert "Q30" not in tiny.offered(nlp, "We met [us|].")


@pytest.mark.parametrize("candidates", ["aliases", "vectors", "all"])
@pytest.mark.parametrize("model", ["trained", "every_part"])
def test_a_misspelt_name_gets_an_id_of_the_kb_or_nil(
    trained, every_part, model, candidates, device
):
    folder = trained if model == "trained" else every_part
    nlp = tiny.load(folder, device=device, mentions="given", candidates=candidates)
    for town in tiny.TOWNS:  # Far more names than a beam holds.
        for kind in ("Tower", "United", "Monday"):
            nlp.get_pipe("he2eel").kb.add(f"{town} {kind}")
    (ent,) = nlp(tiny.gold_doc(nlp, "[Norvikk Bank|] rose.")).ents
    assert ent.kb_id_ in ("E1", "NIL")
    offered = {candidate["id"] for candidate in ent._.kb_candidates}
    assert "E1" in offered
    assert all(id in nlp.get_pipe("he2eel").kb for id in offered)


@pytest.mark.parametrize("mode", tiny.INFERENCES)
def test_a_name_is_found_once_and_whole_across_every_window_edge(load, mode):
    nlp = load(**tiny.INFERENCES[mode])
    filler = ["It", "rained", "."] * 800
    texts = [
        " ".join([*filler[-n_words:], "Norvik Bank rose.", *filler[:30]])
        for n_words in (*range(1, 50), len(filler))
    ]
    assert [links(doc) for doc in nlp.pipe(texts)] == [[("Norvik Bank", "E1")]] * len(texts)


@pytest.mark.parametrize(("name", "kb_id"), [("Shipping", "E2"), ("Bank", "E1")])
def test_a_short_name_follows_the_full_one(nlp, name, kb_id):
    doc = nlp(f"Norvik {name} lost a tanker. Norvik gave no comment.")
    assert links(doc) == [(f"Norvik {name}", kb_id), ("Norvik", kb_id)]


@pytest.mark.parametrize("mode", tiny.INFERENCES)
def test_a_doc_gets_the_same_links_on_every_run_alone_and_in_any_batch(load, mode):
    nlp = load(**tiny.INFERENCES[mode])
    texts = [tiny.record(marked)["text"] for marked in tiny.sentences(10, seed=2)]
    texts += ["", " ".join(texts)]
    alone = [scored_links(nlp(text)) for text in texts]
    assert sum(map(len, alone)) > 15
    assert [scored_links(nlp(text)) for text in texts] == alone
    rounded = [[approx(link, abs=1e-3) for link in found] for found in alone]
    for size in (5, 100):
        assert [scored_links(doc) for doc in nlp.pipe(texts, batch_size=size)] == rounded


def test_pipe_encodes_many_docs_at_once(load):
    nlp, sizes = load(inference="pipeline"), []
    encoder = nlp.get_pipe("he2eel").agent.encoder
    encoder.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    list(nlp.pipe(["Norvik Bank rose."] * 20, batch_size=10))
    assert sizes == [10, 10]


def test_memory_zones_leave_no_strings_behind_and_change_no_link(nlp):
    sizes = []
    for batch in range(3):
        with nlp.memory_zone():
            texts = [f"Norvik Bank rose. It rained w{batch}x{index}." for index in range(10)]
            assert {links(doc)[0] for doc in nlp.pipe(texts)} == {("Norvik Bank", "E1")}
        sizes.append(len(nlp.vocab.strings))
    assert sizes[0] == sizes[-1]


@pytest.mark.parametrize(("place", "label"), [("before", "SHOP"), ("after", "FAC")])
def test_beside_an_entity_ruler(nlp, place, label):
    nlp.add_pipe("entity_ruler", **{place: "he2eel"}).add_patterns(PATTERNS)
    doc = nlp("We met Café Lumo. Norvik Bank Tower opened on Monday.")
    assert links(doc) == [("Café Lumo", "E3"), ("Norvik Bank", "E1"), ("Monday", "")]
    assert doc.ents[0].label_ == label


@pytest.fixture(scope="module")
def dates():
    """A pipeline whose `ner` finds Monday."""
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("xx")
    nlp.add_pipe("ner", config={"model": {"tok2vec": {"width": 16, "depth": 1}}})
    examples = tiny.examples(nlp, ["Norvik Bank Tower opened on [Monday||DATE]."] * 2)
    optimizer = nlp.initialize(lambda: examples)
    optimizer.learn_rate = 0.02
    for _ in range(30):
        nlp.update(examples, sgd=optimizer)
    return nlp


@pytest.mark.parametrize("place", ["before", "after"])
def test_beside_ner(nlp, dates, place):
    nlp.add_pipe("ner", source=dates, **{place: "he2eel"})
    doc = nlp("Norvik Bank Tower opened on Monday.")
    assert links(doc) == [("Norvik Bank", "E1"), ("Monday", "")]
    assert doc.ents[0]._.kb_name == "Norvik Bank"


def add_transformer(nlp, encoder, **place):
    model = {"name": str(encoder), "get_spans": tiny.MODEL["get_spans"]}
    return nlp.add_pipe("transformer", config={"model": model}, **place)


@pytest.mark.parametrize("place", ["before", "after"])
def test_beside_a_transformer(nlp, bert, place):
    add_transformer(nlp, bert, **{place: "he2eel"}).initialize(
        lambda: tiny.examples(nlp, ["it rained"]), nlp=nlp
    )
    (doc,) = nlp.pipe(["Norvik Bank rose."])
    assert links(doc) == [("Norvik Bank", "E1")]
    assert doc._.trf_data.tensors


def test_encoder_from_starts_with_a_copy_of_that_components_encoder(bert, table, tmp_path):
    nlp = spacy.blank("xx")
    transformer = add_transformer(nlp, bert)
    linker = nlp.add_pipe("he2eel", config=tiny.linker_config(tmp_path / "unused", table))
    nlp.config["initialize"]["components"]["he2eel"] = {"encoder_from": "transformer"}
    optimizer = nlp.initialize()
    theirs, ours = transformer.model.transformer, linker.agent.encoder.transformer

    def same_weights():
        return all(a.equal(b) for a, b in zip(theirs.parameters(), ours.parameters(), strict=True))

    assert same_weights()
    linker.update(tiny.examples(nlp, ["[Norvik Bank|E1] rose."]), sgd=optimizer)
    assert not same_weights()


@pytest.mark.parametrize("name", ["absent", "sentencizer"])
def test_encoder_from_must_name_a_transformer(untrained, name):
    untrained.add_pipe("sentencizer")
    with pytest.raises(He2eelError, match=rf"encoder_from.*{name}"):
        untrained.get_pipe("he2eel").initialize(list, nlp=untrained, encoder_from=name)


def test_an_empty_kb_and_other_kinds_of_kb(nlp, linker):
    class Offering(KnowledgeBase):
        def get_candidates(self, mention):
            return in_memory.get_candidates(mention)

    in_memory = InMemoryLookupKB(nlp.vocab, 1)
    in_memory.add_entity("E3", 1, [0])
    in_memory.add_alias("Café Lumo", ["E3"], [1.0])
    for kb, ids in ((DiskKB(nlp.vocab), []), (in_memory, ["E3"]), (Offering(nlp.vocab, 1), ["E3"])):
        linker.set_kb(kb)
        assert tiny.offered(nlp, "We met [Café Lumo|].") == ids


def test_a_sourced_linker_writes_its_strings_to_the_new_vocab(nlp):
    other = spacy.blank("xx")
    other.add_pipe("he2eel", source=nlp)
    nlp.get_pipe("he2eel").kb.add("new id", name="Zorblat")
    doc = other("Zorblat rose. We met Café Lumo.")
    copy = Doc(spacy.Vocab()).from_bytes(doc.to_bytes())
    assert links(copy) == [("Zorblat", "new id"), ("Café Lumo", "E3")]


@pytest.mark.parametrize(
    ("gold", "predicted", "expected"),
    [
        ("[a|E1] [b|E2] c", "[a|E1] b c", (1, 0.5, 2 / 3, 2 / 3, 1)),
        ("[a|E1] b c", "[a|E1] [b|E2] c", (0.5, 1, 2 / 3, 2 / 3, 1)),
        ("[a|E1] [b|E2] c", "[a|E1] [b|E1] c", (0.5, 0.5, 0.5, 1, 0.5)),
        ("[a b|E1] c", "[a|E1] b c", (0, 0, 0, 0, 0)),
        ("[a|E1] [b|NIL] c", "[a|E1] b [c|NIL]", (1, 1, 1, 0.5, 1)),
        ("[a|E1] [b|NIL] [c|E3]", "[a|E1] [b|E2] [c|NIL]", (0.5, 0.5, 0.5, 1, 0.5)),
        ("[a|E1] b c", "[a|E1] b [c||DATE]", (1, 1, 1, 1, 1)),
        ("a b c", "a b c", (0, 0, 0, 0, 0)),
    ],
)
def test_the_scorer_is_inkb_strong_matching(gold, predicted, expected):
    nlp = spacy.blank("xx")
    example = Example(tiny.gold_doc(nlp, predicted), tiny.gold_doc(nlp, gold))
    scores = nlp.add_pipe("he2eel").score([example])
    names = ("link_p", "link_r", "link_f", "mention_f", "disambiguation_acc")
    assert tuple(scores[name] for name in names) == approx(expected)


def test_the_scorer_averages_over_links_and_not_over_docs():
    nlp = spacy.blank("xx")
    pairs = [("[a|E1] [b|E1] [c|E1]",) * 2, ("[a|E1]", "[a|E2]")]
    examples = [Example(*(tiny.gold_doc(nlp, marked) for marked in pair)) for pair in pairs]
    assert nlp.add_pipe("he2eel").score(examples)["link_f"] == approx(0.75)


@pytest.mark.parametrize(
    ("gap", "is_one"), [("\n", True), (" \r\n", True), ("\n\n", False), ("\r\n \r\n\n", False)]
)
def test_a_mention_crosses_a_line_break_but_no_blank_line(nlp, gap, is_one):
    found = [ent.text for ent in nlp(f"\n\nWe met Norvik{gap}Bank.\n\n").ents]
    assert found == [f"Norvik{gap}Bank"] if is_one else not any("\n" in text for text in found)
