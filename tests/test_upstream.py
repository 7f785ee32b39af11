"""Entities that are on a Doc before it is linked, and what is left for later components."""

import pytest
import spacy
from hypothesis import given, settings
from hypothesis import strategies as st
from spacy.tokens import Doc, Span
from spacy.util import filter_spans
from tiny import links

TEXT = "We met Café Lumo. Norvik Bank Tower opened on Monday. Zorblat rose."


def described(spans):
    return [(span.text, span.label_, span.id_, span.kb_id_) for span in spans]


def with_ents(nlp, text, *ents):
    doc = nlp.make_doc(text)
    doc.ents = [Span(doc, start, end, label, span_id=id) for start, end, label, id in ents]
    return doc


def test_tokens_outside_a_mention_get_o_and_blocked_ones_stay_so(load):
    nlp = load()
    for doc in nlp.pipe([TEXT, "it rained", " \n"]):
        assert doc.has_annotation("ENT_IOB", require_complete=True)
        assert [token.ent_iob_ == "O" for token in doc] == [not token.ent_type for token in doc]
    doc = nlp.make_doc("it rained")
    doc.set_ents([], blocked=[doc[:1]], default="missing")
    assert [token.ent_iob_ for token in nlp(doc)] == ["B", "O"]
    assert not load(spans_key="sc")(TEXT).has_annotation("ENT_IOB")


def test_whatever_stands_upstream_costs_no_link_and_is_not_lost(nlp):
    def scored(doc):
        return {(e.start, e.end, e.kb_id_, e._.kb_score) for e in doc.ents if e._.kb_name}

    alone = scored(nlp(TEXT))
    assert len(alone) == 2
    labels = st.sampled_from(["ORG", "CARDINAL", "DATE"])

    @given(st.lists(st.tuples(st.integers(0, 12), st.integers(1, 3), labels), max_size=6))
    @settings(max_examples=20)
    def check(extents):
        doc = nlp.make_doc(TEXT)
        spans = (Span(doc, i, i + n, label, span_id=f"at {i}") for i, n, label in extents)
        doc.ents = upstream = filter_spans(spans)
        doc = Doc(nlp.vocab).from_bytes(nlp(doc).to_bytes())
        assert alone <= scored(doc)
        findable = (*doc.ents, *doc.spans.get("he2eel_replaced", ()))
        assert {row[:3] for row in described(upstream)} <= {row[:3] for row in described(findable)}
        assert all(ent.kb_id_ for ent in doc.ents if ent.label_ == "ORG")

    check()


@pytest.mark.parametrize(
    ("upstream", "label", "id", "is_replaced"),
    [
        ((2, 4, "CARDINAL", "a"), "CARDINAL", "a", False),
        ((2, 5, "SHOP", "a"), "SHOP", "a", True),  # The same name, but for the full stop.
        ((1, 4, "SHOP", "a"), "FAC", "", True),
        ((3, 4, "DATE", "a"), "FAC", "", True),
    ],
)
def test_a_link_takes_the_label_and_id_of_the_same_name(nlp, upstream, label, id, is_replaced):
    doc = with_ents(nlp, "We met Café Lumo.", upstream)
    before = described(doc.ents)
    for _ in range(2):
        assert described(nlp(doc).ents) == [("Café Lumo", label, id, "E3")]
        assert described(doc.spans.get("he2eel_replaced", ())) == before * is_replaced
        assert not any(token.ent_id for token in doc if token.ent_iob_ == "O")


@pytest.mark.parametrize(
    "own",
    [
        {"overwrite": False},
        {"labels_discard": ["SHOP"]},
        {"mentions": "given"},
        {"types": {"SHOP": "person"}},
    ],
)
def test_a_setting_keeps_an_upstream_entity_in_place(trained, own):
    nlp = spacy.blank("xx")
    nlp.add_pipe("he2eel", config={"pretrained": str(trained), **own})
    doc = nlp(with_ents(nlp, "We met Café Lumo.", (1, 4, "SHOP", "")))
    assert [ent.text for ent in doc.ents] == ["met Café Lumo"] and not doc.spans


@pytest.mark.parametrize(
    ("ruler", "config", "own"),
    [
        ("entity_ruler", {}, {}),
        ("entity_ruler", {}, {"mentions": "given", "overwrite": False}),
        ("span_ruler", {"annotate_ents": True}, {}),
        ("span_ruler", {}, {"spans_key": "ruler"}),
    ],
)
def test_a_rulers_id_is_the_link_if_the_table_has_it(load, ruler, config, own):
    nlp = load(**own)
    linker = nlp.get_pipe("he2eel")
    linker.kb.add("E9", name="Kalmo", alt_ids=["old 9"])
    ids = {"Norvik Bank Tower": "E2", "Monday": "old 9", "Café Lumo": "a cafe"}
    patterns = [
        {"label": "DATE" if name == "Monday" else "X", "pattern": name, "id": id}
        for name, id in ids.items()
    ]
    nlp.add_pipe(ruler, first=True, config=config).add_patterns(patterns)
    spans = linker.spans(nlp(TEXT))[:3]
    assert described(spans) == [
        ("Café Lumo", "X", "a cafe", "E3"),
        ("Norvik Bank Tower", "X", "E2", "E2"),
        ("Monday", "DATE", "old 9", "E9"),
    ]
    assert [(s._.kb_name, s._.kb_score) for s in spans[1:]] == [
        ("Norvik Shipping", None),
        ("Kalmo", None),
    ]


def test_overwrite_replaces_a_rulers_link_only_where_it_finds_a_mention(load):
    nlp = load(overwrite=True)
    doc = nlp(with_ents(nlp, "We met Café Lumo.", (0, 1, "X", "E1"), (2, 4, "X", "E2")))
    assert links(doc) == [("We", "E1"), ("Café Lumo", "E3")]
    assert described(doc.spans["he2eel_replaced"]) == [("Café Lumo", "X", "E2", "")]


def test_upstream_entities_cost_no_second_encoding(load):
    nlp, calls = load(inference="pipeline"), []
    nlp.get_pipe("he2eel").agent.encoder.register_forward_hook(lambda *_: calls.append(1))
    doc = nlp(with_ents(nlp, "We met Café Lumo.", (0, 1, "X", "")))
    assert [bool(ent.kb_id_) for ent in doc.ents] == [True, True] and len(calls) == 1
