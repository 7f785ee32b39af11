"""Inflections, other spellings, short forms and acronyms lead to their entity, in any language."""

import json

import pytest
import spacy
import tiny

from spacy_he2eel.episode.acronyms import long_forms
from spacy_he2eel.errors import He2eelError

OTHERS = ["Brevik Foods", "Ostrel Marine", "Зелёный мыс"]


@pytest.mark.parametrize(
    ("lang", "name", "said"),
    [
        ("ru", "Верховая Гряда", "Верховой Гряде"),
        ("cs", "Lhotka", "Lhotce"),
        ("en", "Foetal leukocyte", "fetal leucocytes"),
        ("es", "Tasmovia", "Tazmovya"),
        ("fi", "Kalsund", "Kalsundissa"),
    ],
)
def test_another_form_finds_the_entity_by_its_letters_also_after_an_edit(trained, lang, name, said):
    nlp = spacy.blank(lang)
    config = {"pretrained": str(trained), "mentions": "given", "candidates": "aliases"}
    linker = nlp.add_pipe("he2eel", config=config)
    linker.set_kb([{"id": other, "name": other} for other in OTHERS])
    assert "new" not in tiny.offered(nlp, f"[{said}|]")
    linker.kb.add("new", name=name)
    assert "new" in tiny.offered(nlp, f"[{said}|]")


def test_a_region_that_descriptions_name_may_be_cut_short(load):
    nlp = load(mentions="given", candidates="aliases")
    towns = [{"id": town, "name": town, "description": "Town in Florvania"} for town in tiny.TOWNS]
    nlp.get_pipe("he2eel").set_kb([*towns, *({"id": n, "name": n} for n in ("Florvania", "Flana"))])
    doc = spacy.tokens.Doc(nlp.vocab, ["Fla."], [False], ents=["B-GPE"])
    assert "Florvania" in [candidate["id"] for candidate in nlp(doc).ents[0]._.kb_candidates]
    assert nlp.get_pipe("he2eel").match(["Ьь."])[0]["kb_id"] == "NIL"  # It has no Latin letters.


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("with acute renal failure ( ARF ) today", {"ARF": "acute renal failure"}),
        ("the heat shock protein 70 ( Hsp70 , n = 3 )", {"Hsp70": "heat shock protein 70"}),
        ("The Bank of North Averly lent . The BNA said so", {"BNA": "Bank of North Averly"}),
        ("Ada Lund ( Norway ) and a tanker ( VLCC )", {}),
        ("( AB ) ( ) ( - )", {}),
    ],
)
def test_what_acronyms_stand_for(text, found):
    words = text.split()
    assert {s: " ".join(words[a:b]) for s, (a, b) in long_forms(words).items()} == found


def test_initials_are_offered_the_entity_of_the_full_name_in_the_text(load):
    nlp = load(mentions="given", candidates="aliases")
    assert "E2" not in tiny.offered(nlp, "[NS|] rose.")
    assert "E2" in tiny.offered(nlp, "[NS|] rose. We met Norvik Shipping.")


def test_a_text_that_names_its_table_may_name_its_language(untrained, table, write):
    records = [{"text": "Berby", "spans": [], "kb": table.name} | x for x in ({"lang": "de"}, {})]
    path = write("texts.jsonl", "\n".join(map(json.dumps, records)))
    read = spacy.registry.readers.get("spacy_he2eel.Corpus.v1")(str(path))
    examples = list(read(untrained))
    labelled = untrained.get_pipe("he2eel").labelled_texts(examples)
    assert [text.text.language for text in labelled] == ["de", "xx"]


@pytest.mark.usefixtures("starter_encoder")
@pytest.mark.parametrize(
    ("lang", "name", "text", "said"),
    [
        ("ru", "Норвикия", "Вчера министр вернулся из Норвикии.", "Норвикии"),
        ("zh", "诺维克银行", "他昨天去了诺维克银行办理贷款。", "诺维克银行"),
        ("xx", "ノルヴィク銀行", "昨日はノルヴィク銀行に行きました。", "ノルヴィク銀行"),
    ],
)
def test_the_starter_links_in_the_language_that_the_command_names(write, lang, name, text, said):
    kb, texts = write("kb.csv", f"id,name\nN,{name}\nB,Brevik Foods\n"), write("a.txt", text)
    (span,) = json.loads(tiny.he2eel("link", texts, "--kb", kb, "--lang", lang).stdout)["spans"]
    assert (text[span["start"] : span["end"]], span["kb_id"]) == (said, "N")


@pytest.mark.parametrize(
    ("lang", "cause"), [("de", "cannot change"), ("klingon", "--lang klingon")]
)
def test_a_language_that_cannot_be_used_is_an_error(trained, write, lang, cause):
    with pytest.raises(He2eelError, match=cause):
        tiny.he2eel("link", write("a.txt", "Berby"), "--model", trained, "--lang", lang)
