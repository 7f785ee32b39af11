"""`spans_key`, `types` and `records`."""

import pandas
import pytest
import spacy
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from spacy.tokens import Span
from spacy.training import Example

from spacy_he2eel.errors import He2eelError

TEXT = "We met Norvik Bank. Then Café Lumo rose."


def with_group(nlp, spans, text=TEXT):
    doc = nlp.make_doc(text)
    doc.spans["sc"] = [Span(doc, *span[:3], kb_id="".join(span[3:])) for span in spans]
    return doc


def group(doc):
    return [(span.text, span.label_, span.kb_id_) for span in doc.spans["sc"]]


def test_overlapping_spans_keep_their_order_and_ours_follow(load):
    nlp = load(spans_key="sc")
    doc = with_group(nlp, [(2, 3, "A"), (2, 4, "B"), (0, 1, "DATE")])
    doc.spans["sc"].attrs["scores"], doc.ents = [0.1, 0.2, 0.3], [Span(doc, 6, 7, "KEPT")]
    inner, *others = group(doc := nlp(doc))
    assert inner[:2] == ("Norvik", "A") and inner[2] in ("E1", "E2")
    assert others[:2] == [("Norvik Bank", "B", "E1"), ("We", "DATE", "")]
    assert [(text, id) for text, _, id in others[2:]] == [("Café Lumo", "E3")]
    assert tiny.links(doc) == [("Café", "")] and doc.spans["sc"].attrs["scores"] == [0.1, 0.2, 0.3]
    linker = nlp.get_pipe("he2eel")
    assert [row["text"] for row in linker.records(doc)] == ["Norvik Bank", "Norvik", "Café Lumo"]
    assert len(linker.explain(doc)) == 3 and len(linker.to_displacy(doc)["ents"]) == 3
    assert group(nlp(doc)) == [inner, *others]


@pytest.mark.parametrize(("overwrite", "id"), [(False, "E2"), (True, "E1")])
def test_a_link_in_the_group_stays_unless_it_is_to_be_overwritten(load, overwrite, id):
    nlp = load(spans_key="sc", overwrite=overwrite, mentions="given")
    assert group(nlp(with_group(nlp, [(2, 4, "B", "E2")]))) == [("Norvik Bank", "B", id)]
    assert group(nlp("No group yet.")) == []


def test_any_spans_are_all_linked_and_none_of_ours_overlaps_them(load):
    nlp = load(spans_key="sc")

    @given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 4)), max_size=8))
    @settings(max_examples=25)
    def check(extents):
        bounds = [(start, min(start + length, 10)) for start, length in extents]
        doc = nlp(with_group(nlp, [(*ends, "X") for ends in bounds]))
        spans = list(doc.spans["sc"])
        assert [(span.start, span.end) for span in spans[: len(bounds)]] == bounds
        assert all(span.kb_id_ for span in spans)
        taken = {index for ends in bounds for index in range(*ends)}
        assert not any(token.i in taken for span in spans[len(bounds) :] for token in span)

    check()


def test_a_group_is_scored_and_trained_on(load):
    nlp = load(spans_key="sc")

    def example(id):
        return Example(
            nlp.make_doc(TEXT), with_group(nlp, [(2, 4, "ORG", id), (6, 8, "ORG", "E3")])
        )

    assert [nlp.evaluate([example(id)])["link_f"] for id in ("E1", "E2")] == [1, 0.5]
    losses = [sum(nlp.update([example(id)] * 8, sgd=False).values()) for id in ("E1", "E2")]
    assert 0 < losses[0] < losses[1]


def test_types_reach_an_entity_that_namesakes_would_crowd_out(trained, write):
    towns = "".join(f"T{n},Norvik Bay,town,{n + 2}\n" for n in range(40))
    table = write("a.csv", f"id,name,types,count\n{towns}Z,Norvik Bay,ship|Wreck,1\n")

    def offered(types, marked="[Norvik Bay||X] rose."):
        nlp, config = spacy.blank("xx"), {"pretrained": str(trained), "top_k": 50}
        nlp.add_pipe("he2eel", config={**config, "kb": str(table), "types": types})
        return tiny.offered(nlp, marked)

    assert offered(["wreck"]) == offered({"X": "SHIP", "Y": ["town"]}) == ["Z"]
    assert offered("ship", "[Bay of Norvik||X] rose.") == ["Z"]
    assert len(offered({"Y": ["ship"]})) >= 30


def test_twins_with_other_links_do_not_borrow_each_others_names(trained):
    nlp, types = spacy.blank("xx"), {"ORG": "company", "PER": "person"}
    config = {"pretrained": str(trained), "spans_key": "sc", "mentions": "given", "types": types}
    linker = nlp.add_pipe("he2eel", config={**config, "threshold": 0.5})
    doc = nlp(with_group(nlp, [(2, 4, "ORG"), (2, 4, "PER")]))
    rows = [(row["kb_id"], row["name"]) for row in linker.records(doc)]
    assert rows == [("E1", "Norvik Bank"), ("NIL", None)]
    assert [decision["reason"] for decision in linker.explain(doc)] == ["best candidate"]


def test_a_type_that_no_entity_has_is_named(load):
    with pytest.warns(UserWarning, match=r"'orgs'.*company"):
        assert {id for _, id in tiny.links(load(types=["ORGS"])(TEXT))} <= {"NIL"}
    with pytest.raises(He2eelError, match="`types` must be"):
        spacy.blank("xx").add_pipe("he2eel", config={"types": []})


def test_records_make_a_data_frame(nlp, linker):
    linker.kb.url_template = "https://example.org/{id}"
    frame = pandas.DataFrame(row for doc in nlp.pipe([TEXT, ""]) for row in linker.records(doc))
    assert list(frame) == ["text", "start", "end", "label", "kb_id", "name", "score", "url"]
    first = frame.iloc[0]
    assert (TEXT[first.start : first.end], first.url) == ("Norvik Bank", "https://example.org/E1")
    assert list(frame.kb_id) == ["E1", "E3"]


def test_columns_are_saved_with_the_pipeline_and_a_change_is_noticed(
    load, trained, write, tmp_path
):
    table = write("a.csv", "key,other,title\nK1,O1,Norvik Bank\n")
    columns = {"id": "key", "name": "title"}
    load(kb=str(table), kb_columns=columns).to_disk(tmp_path / "saved")
    changed = tiny.load(tmp_path / "saved", kb_columns={**columns, "id": "other"})
    assert "O1" in changed.get_pipe("he2eel").kb
    assert (
        "E1" in tiny.load(tmp_path / "saved", kb=str(trained / "he2eel/kb")).get_pipe("he2eel").kb
    )
    table.unlink()
    assert "K1" in spacy.load(tmp_path / "saved").get_pipe("he2eel").kb
