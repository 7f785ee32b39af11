"""`why`: each reason, and that what its message suggests changes the result."""

import json
import re

import pytest
import spacy
import tiny
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spacy_he2eel.errors import He2eelError

TABLE = [
    {"id": "C1", "name": "Norvik Bank", "aliases": "Norvik", "description": "Bank for mortgages"},
    {"id": "C2", "name": "Norvik Shipping", "aliases": "Norvik", "description": "It has tankers"},
    {"id": "C3", "name": "Target", "description": "Retailer", "types": "shop"},
    {"id": "P1", "name": "Ostrand", "description": "Town", "count": 2_000_000},
    {"id": "P2", "name": "Ostrand", "description": "Town", "count": 30},
    {"id": "P3", "name": "Ada Lund", "description": "Judge"},
]
EDIT = re.compile(r"[Aa]dd “([^”]+)” to `(\w+)` for (\w+)")


@pytest.fixture(scope="module")
def starter(starter_encoder):
    """A tiny model has not learned to weigh counts or descriptions in general."""
    nlp = spacy.blank("en")
    nlp.add_pipe("he2eel", config={"precision": "fp32"})
    return nlp


@pytest.fixture
def why(starter):
    """Asks about the marked words, in a text that has been linked with a fresh table."""
    (linker := starter.get_pipe("he2eel")).set_kb(TABLE)

    def why(marked, kb_id=None, upstream=None):
        start, end = marked.index("<"), marked.index(">") - 1
        doc = starter(tiny.gold_doc(starter, upstream) if upstream else re.sub("[<>]", "", marked))
        answer = linker.why(doc.char_span(start, end), kb_id)
        links = {(ent.start_char, ent.end_char): ent.kb_id_ or "NIL" for ent in doc.ents}
        assert answer["kb_id"] == links.get((start, end), "NIL")
        return answer

    why.linker = linker
    return why


@pytest.mark.parametrize(
    ("marked", "kb_id", "reason"),
    [
        ("Shares of <the Green Goose> fell.", "C1", "no alias"),
        ("We hit the <target> today.", "C3", "not a mention"),
        ("Profits at <Norvik Foods Inc.> fell.", "C1", "NIL scored higher"),
        ("<Norvik> raised its mortgage rates.", "C2", "another entity"),
        ("<Ada Lund and Sons> gave money.", "C1", "an overlapping link"),
    ],
)
def test_the_rule_that_a_message_ends_with_makes_the_link(why, marked, kb_id, reason):
    answer = why(marked, kb_id)
    assert (answer["reason"], answer["kb_id"] == kb_id) == (reason, False)
    words, field, id = EDIT.findall(answer["message"])[-1]
    why.linker.kb.add(id, **{field: words})
    assert why(marked, kb_id)["kb_id"] == kb_id


def test_an_alias_makes_the_link_that_no_alias_could(why):
    marked = "Shares of <Green Goose> fell."
    assert "The nearest are" in why(marked)["message"] and why(marked)["alias"] is None
    words, field, id = EDIT.findall(why(marked, "C1")["message"])[0]
    why.linker.kb.add(id, **{field: words})
    assert (field, why(marked)["kb_id"], why(marked)["alias"]) == ("aliases", "C1", "Green Goose")


def test_a_description_turns_another_entity(why):
    marked = "<Norvik> raised its mortgage rates."
    assert "`description` of C2" in why(marked, "C2")["message"]
    why.linker.kb.add("C2", description="Sets mortgage rates, and has raised them")
    assert why(marked)["kb_id"] == "C2"


@pytest.mark.parametrize(
    ("marked", "kb_id"),
    [("<Norvik> raised its mortgage rates.", None), ("<Norvik> Bank rose.", "C2")],
)
def test_never_undoes_a_link_and_is_then_the_reason(why, marked, kb_id):
    answer = why(marked, kb_id)
    assert answer["reason"] == ("an overlapping link" if kb_id else "linked")
    words, field, id = EDIT.findall(answer["message"])[-1]
    why.linker.kb.add(id, **{field: words})
    assert (field, id) == ("never", "C1")
    after = why(marked, "C1")
    assert after["reason"] == "rule" and after["kb_id"] != "C1" and words in after["message"]
    why.linker.kb.remove_rule(id, words)
    assert why(marked, kb_id)["reason"] == answer["reason"]


def test_the_other_rules(why):
    why.linker.kb.add("C3", exact="Target")
    why.linker.kb.add("C2", always="Norvik")
    answer = why(marked := "Shares of <TARGET> fell.")
    words, field, id = EDIT.findall(answer["message"])[-1]
    why.linker.kb.add(id, **{field: words})
    assert (answer["reason"], field, why(marked)["kb_id"]) == ("rule", "exact", "C3")
    answer = why(marked := "<Norvik> raised its mortgage rates.", "C1")
    assert (answer["reason"], answer["kb_id"]) == ("rule", "C2") and "`always`" in answer["message"]
    with why.linker.configured(types=["shop"]):
        assert "`types`" in why(marked, "C1")["message"]


def test_the_threshold_that_is_named_makes_the_link(why):
    marked = "Shares of <Norvik> fell."
    with why.linker.configured(threshold=0.99):
        answer = why(marked)
    assert (answer["reason"], answer["kb_id"]) == ("below the threshold", "NIL")
    threshold = float(re.search(r"`threshold` of ([\d.]+)", answer["message"])[1])
    with why.linker.configured(threshold=threshold):
        assert why(marked)["kb_id"] == answer["candidates"][0]["id"]
    with why.linker.configured(threshold=threshold + 0.01):
        assert why(marked)["kb_id"] == "NIL"


@pytest.mark.parametrize(
    ("upstream", "before", "said", "after"),
    [
        ("[Ada Lund|C1] ruled.", {}, "`overwrite` to true", {"overwrite": True}),
        ("[Ada Lund ruled||X].", {"overwrite": False}, "`overwrite` to true", {"overwrite": True}),
        ("[Ada Lund||X] ruled.", {"labels_discard": ("X",)}, "X out of `labels_discard`", {}),
        (
            "[Ada Lund||DATE] ruled.",
            {"mentions": "given"},
            "`labels_discard` to []",
            {"mentions": "given", "labels_discard": ()},
        ),
        ("Ada Lund ruled.", {"mentions": "given"}, '`mentions` to "detect"', {}),
    ],
)
def test_upstream(why, upstream, before, said, after):
    with why.linker.configured(**before):
        answer = why("<Ada Lund> ruled.", "P3", upstream)
    assert answer["reason"] == "upstream" and said in answer["message"] and answer["kb_id"] != "P3"
    with why.linker.configured(**after):
        assert why("<Ada Lund> ruled.", "P3", upstream)["reason"] == "linked"


def test_the_grounds_follow_what_the_model_was_given(why):
    assert "“mortgage”" in why("<Norvik> raised its mortgage rates.")["message"]
    assert "“tankers”" in why("<Norvik> sold two tankers.")["message"]
    assert "“Norvik Bank” is linked" in why("Norvik Bank grew. <Norvik> said so.")["message"]
    assert "2,000,000, against 30" in why("We met in <Ostrand>.")["message"]
    why.linker.kb.add("P2", count=2_000_000)
    assert "count" not in why("We met in <Ostrand>.")["message"]


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize("options", [{}, {"max_rounds": "exact"}, {"spans_key": "sc"}])
def test_any_span_gets_a_reason_that_agrees_with_the_doc(load, released, is_released, options):
    nlp = (released if is_released else load)(**options)
    linker = nlp.get_pipe("he2eel")

    @given(st.integers(0, 50), st.data(), st.sampled_from([None, "NIL", "E1", "E4"]))
    @settings(max_examples=8, suppress_health_check=list(HealthCheck))
    def check(seed, data, kb_id):
        doc = nlp(tiny.record(tiny.sentences(2, seed=seed)[seed % 2])["text"])
        start = data.draw(st.integers(0, len(doc) - 1))
        before, links = doc.to_bytes(), {(s.start, s.end): s.kb_id_ for s in linker.spans(doc)}
        for span in (doc[start : start + data.draw(st.integers(1, 5))], *linker.spans(doc)[:1]):
            answer = linker.why(span, kb_id)
            assert answer["kb_id"] == links.get((span.start, span.end), "NIL")
            is_as_expected = "NIL" != answer["kb_id"] == (kb_id or answer["kb_id"])
            assert (answer["reason"] == "linked") == is_as_expected and answer["message"]
        assert doc.to_bytes() == before

    check()


def test_explain_gives_the_same_messages_and_says_when_they_are_out_of_date(nlp, linker):
    doc = nlp(tiny.gold_doc(nlp, "Norvik Bank rose. We met [Zorblat||ORG]."))
    decisions = sorted(linker.explain(doc), key=lambda decision: decision["start"])
    assert [d["message"] for d in decisions] == [linker.why(ent)["message"] for ent in doc.ents]
    linker.kb.remove("E1")
    first = min(linker.explain(doc), key=lambda decision: decision["start"])
    assert first["kb_id"] == "E1" and first["message"].startswith(
        "It would now be linked otherwise"
    )


def test_a_bad_question_is_refused(nlp, linker):
    doc = nlp("Norvik Bank  rose. " + "it " * 400)
    for span, kb_id in (("Norvik", None), (doc[2:3], None), (doc[:], None), (doc[:2], "E99")):
        with pytest.raises(He2eelError):
            linker.why(span, kb_id)


def test_the_command(trained, write):
    text = "Norviks: Norvik Bank rose. Then Norvik Bank rose."

    def why(source, *options, **more):
        return json.loads(tiny.he2eel("why", source, "--model", trained, *options, **more).stdout)

    first = why(text, "--mention", "norvik  bank")
    assert (first["start"], first["reason"], first["alias"]) == (9, "linked", "Norvik Bank")
    assert why(write("a.txt", text), "--mention", "Norvik Bank") == first
    second = why("-", "--mention", "Norvik Bank", "--occurrence", 2, "--id", "E2", stdin=text)
    assert (second["start"], second["reason"]) == (32, "another entity")
    with pytest.raises(He2eelError, match="does not have the words"):
        why(text, "--mention", "Zorblat")
