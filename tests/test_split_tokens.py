"""Links that start or end inside a token, and what earlier components had set there."""

import numpy as np
import pytest
import spacy
import tiny
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import Doc, Span, Token

from spacy_he2eel.episode.words import words_in
from spacy_he2eel.pipeline.splitting import split_at

GLUED = "We met Norvik Bank+Café Lumo."
LINKS = [("Norvik Bank", "E1"), ("Café Lumo", "E3")]


def linked(doc):
    return [link for link in tiny.links(doc) if link[1] != "NIL"]


def test_a_token_is_split_only_where_a_link_needs_it(nlp):
    doc = nlp(f"{GLUED} It rained+rained.")
    assert linked(doc) == LINKS
    words = ["We", "met", "Norvik", "Bank", "+", "Café", "Lumo", ".", "It", "rained+rained", "."]
    assert [token.text for token in doc] == words


def test_without_the_setting_the_tokens_stay(load):
    nlp = load(split_tokens=False)
    assert [token.text for token in nlp(GLUED)] == [token.text for token in nlp.make_doc(GLUED)]


def test_sentences_spans_and_the_tensor_stay_right(nlp):
    doc = spacy.blank("xx").add_pipe("sentencizer")(nlp.make_doc(f"{GLUED} It rained."))
    doc.spans["notes"] = [Span(doc, 3, 5, "A", kb_id="k", span_id="i"), Span(doc, 6, 8, "B")]
    doc.spans["notes"].attrs["scores"] = [0.5, 0.25]
    doc.tensor = np.arange(len(doc), dtype="f")[:, None] * np.ones(2, "f")
    before = [(s.text, s.label_, s.kb_id_, s.id_) for s in doc.spans["notes"]]
    doc = nlp.get_pipe("he2eel")(doc)
    assert linked(doc) == LINKS
    assert [sentence.text for sentence in doc.sents] == [GLUED, "It rained."]
    assert [(s.text, s.label_, s.kb_id_, s.id_) for s in doc.spans["notes"]] == before
    assert doc.spans["notes"].attrs["scores"] == [0.5, 0.25]
    assert doc.tensor[:, 0].tolist() == [0, 1, 2, 3, 3, 3, 4, 5, 6, 7, 8]


def test_the_parse_stays_one_tree_with_the_same_edges(nlp):
    words = ["We", "met", "Norvik", "Bank+Café", "Lumo", "."]
    doc = Doc(
        nlp.vocab,
        words,
        [True, True, True, True, False, False],
        heads=[1, 1, 3, 1, 3, 1],
        deps=["nsubj", "ROOT", "compound", "dobj", "appos", "punct"],
        pos=["PRON", "VERB", "PROPN", "PROPN", "PROPN", "PUNCT"],
        lemmas=words,
    )
    doc = nlp.get_pipe("he2eel")(doc)
    assert linked(doc) == LINKS
    assert [(t.lemma_, t.head.text, t.dep_, t.pos_) for t in doc[2:7]] == [
        ("Norvik", "Bank", "compound", "PROPN"),
        ("Bank", "met", "dobj", "PROPN"),
        ("+", "Bank", "dep", "X"),
        ("Café", "Bank", "dep", "X"),
        ("Lumo", "Bank", "appos", "PROPN"),
    ]
    assert len(list(doc.sents)) == 1


def test_a_later_part_takes_the_tags_of_its_own_token_and_not_of_the_next(nlp):
    doc = Doc(
        nlp.vocab,
        ["x+Norvik", "rose", "today"],
        heads=[0, 0, 1],
        deps=["ROOT", "acl", "npadvmod"],
        tags=["NNP", "VBD", "NN"],
        morphs=["Number=Sing", "Tense=Past", ""],
    )
    doc.ents = [Span(doc, 0, 1, "ORG", kb_id="k"), Span(doc, 1, 3, "DATE", span_id="z")]
    split_at(doc, [(2, 8)])
    assert [(t.text, t.tag_, t.dep_, t.head.i, str(t.morph)) for t in doc[:3]] == [
        ("x+", "XX", "dep", 1, ""),
        ("Norvik", "NNP", "ROOT", 1, "Number=Sing"),
        ("rose", "VBD", "acl", 1, "Tense=Past"),
    ]
    ents = [(ent.text, ent.label_, ent.kb_id_, ent.id_) for ent in doc.ents]
    assert ents == [("x+Norvik", "ORG", "k", ""), ("rose today", "DATE", "", "z")]


def test_a_doc_with_no_parse_stays_whole_and_can_be_linked_again(nlp):
    doc = nlp.make_doc(f"{GLUED} {GLUED}")
    doc.cats["news"], doc.user_data["id"], held = 1.0, np.int64(7), doc[0]
    for _ in range(2):
        doc = nlp.get_pipe("he2eel")(doc)
    assert linked(doc) == LINKS * 2
    assert [(t.left_edge.i, list(t.children)) for t in doc] == [(t.i, []) for t in doc]
    assert (doc.cats, doc.user_data["id"], held.text) == ({"news": 1.0}, 7, "We")
    assert not any(map(doc.has_annotation, ("DEP", "TAG", "LEMMA", "SENT_START")))
    assert next(nlp.pipe([(GLUED, "its row")], as_tuples=True))[1] == "its row"


def test_tokens_stay_whole_where_the_doc_holds_a_span(nlp):
    doc = nlp.make_doc(GLUED)
    doc.user_data["kept"] = doc[4:5]
    assert nlp.get_pipe("he2eel")(doc).user_data["kept"].text == "Lumo"


@pytest.mark.parametrize("owner", [Doc, Token])
def test_tokens_stay_whole_where_an_extension_may_refer_to_them(nlp, owner):
    owner.set_extension("kept", default=None)
    try:
        doc = nlp.make_doc(GLUED)
        (doc if owner is Doc else doc[3])._.kept = [doc[4:5]] if owner is Doc else 4
        assert len(nlp.get_pipe("he2eel")(doc)) == len(nlp.make_doc(GLUED))
    finally:
        owner.remove_extension("kept")


def test_an_upstream_entity_keeps_its_characters_beside_a_split(nlp):
    doc = nlp.make_doc(f"{GLUED} It rained on Monday.")
    doc.ents = [Span(doc, 9, 10, "DATE")]
    doc = nlp.get_pipe("he2eel")(doc)
    assert [(ent.text, ent.label_) for ent in doc.ents][2:] == [("Monday", "DATE")]


@pytest.mark.parametrize(
    "words",
    [
        "aspirin [ 3",
        "C / C++",
        "IL-2 / IL-4",
        "l' Allemagne",
        "b > Costco < / b",
        "PayPal 👍🏽",
        "서 울 에 서",
        "東 京 の ホテル",
        *("U.S.", "Node.js", "AT&T", "O'Hara", "3.1.1", "ada@example.org", "http://a.org/b+c"),
    ],
)
def test_the_words_of_a_token(words):
    token = words.replace(" ", "")
    assert [token[start:end] for start, end in words_in(token, "xx")] == words.split()


@given(st.text(st.characters(exclude_categories=["Cs", "Z", "Cc"]), min_size=1))
def test_a_token_is_its_words_end_to_end(token):
    assert "".join(token[start:end] for start, end in words_in(token, "xx")) == token


@given(st.lists(st.text("ab+.", min_size=1, max_size=5), min_size=1, max_size=6), st.data())
def test_any_split_keeps_the_text_and_gives_the_mention_its_tokens(words, data):
    doc = Doc(spacy.vocab.Vocab(), words)
    text = doc.text
    places = [place for place, char in enumerate(text) if char != " "]
    start, last = sorted(data.draw(st.sampled_from(places)) for _ in range(2))
    first, stop = split_at(doc, [(start, last + 1)])(start, last + 1)
    assert (doc.text, doc[first:stop].text) == (text, text[start : last + 1])
    assert len(doc) <= len(words) + 2
