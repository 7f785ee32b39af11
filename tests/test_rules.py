"""`exact`, `always` and `never`, and removing an alias."""

import json
import pickle

import pytest
import spacy
import tiny
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import Span

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb import DiskKB

RULED = """\
id,name,aliases,Exact,ALWAYS,never
E1,Norvik Bank,Norvik,Norvik Bank,,Norvik|Norvik Bank Tower
E2,Norvik Shipping,Norvik,,,
E3,Café Lumo,,,the little cup|Plan B,
"""


def ids(nlp, text):
    return [(ent.text, ent.kb_id_) for ent in nlp(text).ents if ent.kb_id_ != "NIL"]


def assert_obeys(nlp):
    linker = nlp.get_pipe("he2eel")
    assert ids(nlp, "Norvik Bank rose.") == [("Norvik Bank", "E1")]
    assert ids(nlp, "it rained on The  Little Cup") == [("The  Little Cup", "E3")]
    for text in ("NORVIK BANK rose.", "Norvik Bank Tower opened.", "Norvik gave no comment."):
        assert "E1" not in {c["id"] for ent in nlp(text).ents for c in ent._.kb_candidates}
    names = ["Norvik Bank", "NORVIK BANK", "Norvik", "Dept. 2, the little cup"]
    first, second, third, last = (m["kb_id"] for m in linker.match(names, allow_nil=False))
    assert (first, last) == ("E1", "E3") and "E1" not in (second, third)


def test_rules_hold_in_linking_and_matching_and_through_every_copy(nlp, linker, write, tmp_path):
    assert ids(nlp, "NORVIK BANK rose.") == [("NORVIK BANK", "E1")]
    linker.set_kb(write("ruled.csv", RULED))
    assert_obeys(nlp)
    nlp.to_disk(tmp_path / "saved")
    assert_obeys(spacy.load(tmp_path / "saved"))
    assert_obeys(pickle.loads(pickle.dumps(nlp)))


def test_rules_hold_after_fine_tuning_on_texts_that_break_them(trained, write, tmp_path):
    labelled = tiny.write_corpus(tmp_path / "labelled.jsonl", tiny.sentences(12, seed=0))
    options = ["--components.he2eel.pretrained", trained, "--stages.supervised.epochs", 1]
    options += ["--stages.rl.epochs", 0, "--lang", "xx", "--kb", write("ruled.csv", RULED)]
    with pytest.warns(UserWarning, match="not in the KB"):
        tiny.he2eel("fine-tune", labelled, "--output", tmp_path / "out", *options)
    assert_obeys(spacy.load(tmp_path / "out/model-best"))


@pytest.mark.parametrize("is_released", [False, True])
def test_a_live_edit_holds_from_the_next_text(load, released, is_released, table):
    nlp = released() if is_released else load()
    (linker := nlp.get_pipe("he2eel")).set_kb(table)
    assert ids(nlp, "Norvik Bank rose.") == [("Norvik Bank", "E1")]
    linker.kb.add("E1", never="Norvik Bank")
    linker.kb.add("E3", always="rose")
    assert "E1" not in dict(ids(nlp, "Norvik Bank rose.")).values()
    assert ("rose", "E3") in ids(nlp, "Norvik Bank rose.")
    linker.kb.remove_rule("E1", "norvik bank")
    linker.kb.remove("E3")
    assert ids(nlp, "Norvik Bank rose.") == [("Norvik Bank", "E1")]


@pytest.mark.parametrize(
    ("rule", "text", "linked"),
    [
        ("Plan B", "We met Plan B.", ["Plan B"]),
        ("Lumo Co.", "We met Lumo Co. and Lumo Co", ["Lumo Co.", "Lumo Co"]),
        ("cup", "A cup[3], a CUP and a teacup", ["cup", "CUP"]),
        ("the rapist", "therapist", []),
        ("little cup", "little\n\ncup, or little. Cup", []),
        ("little cup", "a little-cup", ["little-cup"]),
        ("IT", "it rained on IT", ["IT"]),
        ("C++", "C and C++ and C#", ["C++"]),
        ("露茉", "我们去露茉喝茶", ["露茉"]),
        ("Lumo", "We met Café Lumo.", ["Café Lumo"]),
        ("Norvik", "Norvik Shipping rose, and norvik shipping", []),
        ("Norvik", "Norvik. Shipping costs, as Norvik shipping does", ["Norvik", "Norvik"]),
        ("3M", "the 3M of it, and 23M", ["3M"]),
        ("M", "a $20M deal", []),
        ("ソニー", "ソニーTVとパソニー", ["ソニー"]),
        (
            " ".join("abcdefghijklmnop"),
            "a b c d e f g h i j k l m n o p",
            ["a b c d e f g h i j k l m n o p"],
        ),
    ],
)
def test_always_takes_whole_words_and_yields_to_a_longer_name(load, rule, text, linked):
    nlp = load(threshold=1.0)
    (linker := nlp.get_pipe("he2eel")).kb.add("E3", always=rule)
    decisions = [d for d in linker.explain(nlp(text)) if d["reason"] == "rule"]
    assert [(d["text"], d["kb_id"], d["score"]) for d in decisions] == [
        (x, "E3", 1) for x in linked
    ]


def test_in_a_name_always_leaves_another_entitys_alias(linker):
    linker.kb.add("E3", always="Oslo")
    assert [m["kb_id"] for m in linker.match(["Norvik Bank, Oslo", "in Oslo"])] == ["E1", "E3"]


@pytest.mark.parametrize(
    ("text", "is_offered"),
    [
        ("the JP [Norvik||X] (tower)", False),
        ("a J.P. [Norvik||X]\n\nTower", True),
        ("a J.P. [Norvik||X] Towering", True),
    ],
)
def test_never_holds_for_the_parts_of_its_words(nlp, linker, text, is_offered):
    linker.kb.add("E1", never="J.P. Norvik Tower")
    linker.configure(mentions="given")
    assert ("E1" in tiny.offered(nlp, text)) == is_offered


def test_a_name_in_another_case_is_no_flag_and_no_empty_cell(linker, write):
    rows = "id,name,aliases,never\nA,Nitric oxide,NO,No\nB,Sodium,Na,NA\nC,Tin,Sn,NA\nD,Lead,Pb,NA"
    linker.set_kb(write("t.csv", rows))
    found = [len(linker.kb.get_alias_candidates(name)) for name in ("NO", "No", "Na", "NA")]
    assert found == [1, 0, 1, 0]


def test_always_is_as_strict_as_exact_and_never_make_it(nlp, linker):
    linker.kb.add("E3", always="Cup", exact="Cup", never="World Cup")
    doc = nlp("The Cup, the cup and the World Cup")
    assert [ent.start_char for ent in doc.ents if ent.kb_id_ == "E3"] == [4]


def test_always_leaves_what_the_settings_and_earlier_links_decide(load):
    def linked(marked, **settings):
        nlp = load(**settings)
        nlp.get_pipe("he2eel").kb.add("E3", always="rained")
        return ("rained", "E3") in tiny.links(nlp(tiny.gold_doc(nlp, marked)))

    assert linked("it [rained||DATE]") and linked("it [rained||X]", mentions="given")
    assert not linked("it rained", mentions="given") and not linked("it rained", types=["person"])
    assert not linked("it [rained|E1]") and not linked("it [rained||X]", labels_discard=["X"])


def test_always_in_a_span_group(load):
    nlp = load(spans_key="sc")
    nlp.get_pipe("he2eel").kb.add("E3", always="rained")
    doc = nlp.make_doc("it rained and rained")
    doc.spans["sc"] = [Span(doc, 0, 2, "A"), Span(doc, 1, 2, "B")]
    assert [(s.start, s.label_) for s in nlp(doc).spans["sc"] if s._.kb_score == 1] == [
        (1, "B"),
        (3, "ENTITY"),
    ]


@given(st.text("aAbB é-.", min_size=1, max_size=6))
def test_spacys_own_candidates_obey_exact_and_never(text):
    kb = DiskKB(spacy.Vocab())
    kb.add("exact", name="Ab", exact="Ab")
    kb.add("never", name="Ba", aliases="ab", never=["ab", "ba"])
    found = {candidate.entity_ for candidate in kb.get_alias_candidates(text)}
    assert found == {"Ab": {"exact"}, "Ab.": {"exact"}, "Ba": {"never"}}.get(text.strip(), set())


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("E1,A,Norvik,\nE2,B,NORVIK,", "line 3.*'NORVIK' cannot always link to 'E2'.*'E1'"),
        ("E1,A,Norvik,Norvik", "both `always` and `never`"),
        ("E1,A,TRUE,", "holds names, such as 'A'"),
    ],
)
def test_rules_that_cannot_be_meant_are_refused(linker, write, rows, cause):
    with pytest.raises(He2eelError, match=cause):
        linker.set_kb(write("bad.csv", f"id,name,always,never\n{rows}\n"))


def test_a_refused_edit_changes_nothing(linker):
    linker.kb.add("E1", always="Norvik")
    with pytest.raises(He2eelError, match="cannot always link"):
        linker.kb.add("E9", name="Zorblat", always=["Zorblat", "norvik"])
    assert "E9" not in linker.kb


def test_a_removed_alias_is_in_no_file_and_finds_nothing(table, write, tmp_path):
    kb, more = tmp_path / "kb", write("more.csv", "id,name,always\nE1,Norvik Bank,Quixwell\n")
    texts = tiny.write_corpus(tmp_path / "t.jsonl", ["[QUIXWELL|E1] met [Café Lumo|E3]."])
    tiny.he2eel("kb", "build", kb, "--entities", table, "--corpus", texts)
    tiny.he2eel("kb", "add", kb, more)
    assert json.loads(tiny.he2eel("kb", "info", kb, "Quixwell").stdout)["by_alias"]
    for alias, cause in (("Norvik Bank", "its name"), ("Zorblat", "no such alias")):
        with pytest.raises(He2eelError, match=cause):
            tiny.he2eel("kb", "remove-alias", kb, "E1", "Norvik", alias)
    tiny.he2eel("kb", "add", kb, write("no.csv", "id,name,never\nE2,Norvik Shipping,Norvik\n"))
    tiny.he2eel("kb", "remove-rule", kb, "E2", "Norvik")
    tiny.he2eel("kb", "remove-alias", kb, "E1", "Quixwell")
    assert not any(b"quixwell" in file.read_bytes().lower() for file in kb.iterdir())
    assert len(DiskKB(spacy.Vocab()).from_disk(kb).get_alias_candidates("Norvik")) == 2
