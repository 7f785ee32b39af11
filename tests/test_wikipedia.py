"""`he2eel kb wikipedia`."""

import pytest
from dumps import contents, counts, entity, ids, links, paragraphs, write, write_wiki
from tiny import he2eel

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb.store import Store

BANK = """{{Infobox bank|seat=[[Tarn (city)|Tarn]]}}
[[File:Vault.jpg|thumb|A vault in [[Tarn (city)|Tarn]]]]
'''Norvik Bank''' ({{IPA|n}}; est. Jan. 1901) is a [[bank]] of J. Lumo in \
[[tarn_(city)#Port|Tarn]].<ref>[[Daily Tarn]]</ref>
It owns [[ferry]]boats &amp; ''[[NS|the ''Line'']]''.
<!-- [[Hidden]] -->

== History ==
Norvik Bank left Tarn for [[Norvik]], [[wikt:gone|gone]] and [[Loop A]], by [[Old Line]].
* [[Norvik Shipping]]
{|
| [[Tarn (city)|Tarn]]
|}
[[Category:Banks]]
[[de:Norvikbank]]"""
PAGES = {
    "Norvik Bank": BANK,
    "Old Line": "-> NS",
    "NS": "-> Norvik Shipping",
    "Norvik Shipping": "It sails.",
    "Tarn (city)": ["An old [[draft]].", "Tarn is a port."],
    "Norvik": "Norvik may be [[Norvik Air]] or more.\n{{Disambiguation}}",
    "Loop A": "-> Loop B",
    "Loop B": "-> Loop A",
    "Help me": "-> Wikipedia:Help",
    "Talk:Norvik Bank": "On [[gossip]].",
}


@pytest.fixture
def build(tmp_path):
    def run(pages, *options, name="dump.xml", **site):
        dump = write_wiki(tmp_path / name, pages, **site)
        he2eel("kb", "wikipedia", dump, tmp_path / "kb", *options)
        return tmp_path / "kb"

    return run


def test_an_underscore_in_a_title_is_a_space(build):
    assert ids(build({"Old_Line": "It is by [[Old Line]]."})) == ids(build({"Old Line": "It is."}))


@pytest.mark.parametrize("name", ["dump.xml", "dump.xml.bz2", "dump.xml.gz"])
def test_entities_descriptions_counts_and_paragraphs(build, name):
    kb = build(PAGES, name=name)
    assert ids(kb) == {
        "Norvik_Bank",
        "Norvik_Shipping",
        "Tarn_(city)",
        "Bank",
        "Ferry",
        "Daily_Tarn",
    }
    assert entity(kb, "Tarn_(city)").description == "Tarn is a port."
    first = "Norvik Bank (est. Jan. 1901) is a bank of J. Lumo in Tarn."
    assert entity(kb, "Norvik_Bank").description == first
    lead, history = paragraphs(kb)
    assert lead["text"] == f"{first} It owns ferryboats & the Line."
    assert links(lead) == [
        ("bank", "Bank"),
        ("Tarn", "Tarn_(city)"),
        ("ferryboats", "Ferry"),
        ("the Line", "Norvik_Shipping"),
    ]
    assert history["text"] == "Norvik Bank left Tarn for Norvik, gone and Loop A, by Old Line."
    assert links(history) == [("Old Line", "Norvik_Shipping")]
    assert counts(kb, "Tarn") == {"Tarn_(city)": (3, 1)}
    assert counts(kb, "NS") == {"Norvik_Shipping": (0, 0)}
    assert Store.open(kb).resolve_id("Old_Line") == "Norvik_Shipping"
    assert Store.open(kb).has_counted(lead["text"])


def test_pages_only_leaves_out_what_the_dump_lacks(build):
    kb = build({**PAGES, "Away": "-> Elsewhere"}, "--pages-only")
    assert ids(kb) == {"Norvik_Bank", "Norvik_Shipping", "Tarn_(city)"}
    assert [anchor for anchor, _ in links(paragraphs(kb)[0])] == ["Tarn", "the Line"]


def test_unlinked_mentions_are_marked_and_not_counted(build):
    kb = build(PAGES, "--unlinked-mentions")
    assert links(paragraphs(kb)[1])[:3] == [("Norvik Bank", None), ("Tarn", None), ("Norvik", None)]
    assert counts(kb, "Tarn") == {"Tarn_(city)": (3, 1)}


def test_another_language_brings_its_own_namespaces_and_templates(build):
    pages = {
        "Тарн": "[[Файл:А.png|мини|Вид]][[Изображение:Б.jpg|мини]]"
        "Тарн — город на [[река|рек]]е. Он мал.\n[[Категория:Города]]",
        "Лумо": "Лумо — это [[Тарн]].{{много}}",
        "Ора": "Ора — это [[Тарн]].{{Список значений}}",
        "Шаблон:Много": "-> Шаблон:Смыслы",
        "Шаблон:Смыслы": "{{Рамка}}",
        "Шаблон:Рамка": "<includeonly>__DISAMBIG__</includeonly>{{Смыслы}}",
        "Шаблон:Город": "Город<noinclude>{{Рамка}}",
        "Вик": "{{Город}}Вик стоит у [[Лумо]].",
    }
    site = {"lang": "ru", "namespaces": {6: "Файл", 10: "Шаблон", 14: "Категория"}}
    kb = build(pages, "--disambiguation-template", "Шаблон:Список_значений", **site)
    assert ids(kb) == {"Тарн", "Река", "Вик"}
    assert entity(kb, "Тарн").description == "Тарн — город на реке."
    assert [links(record) for record in paragraphs(kb)] == [[("реке", "Река")]]


def test_a_hatnote_is_not_a_qualifier_nor_a_qualifier_a_template(build):
    pages = {"Тарн": "{{значения}}Тарн — город.", "Тарн (значения)": "Тарн — это [[река]]."}
    assert ids(build(pages, lang="ru")) == {"Тарн"}
    assert ids(build({"Tarn (DAB)": "A station.", "Tarn": "{{dab}}"})) == {"Tarn_(DAB)"}


@pytest.mark.parametrize(
    ("lang", "hatnote", "template"),
    [
        ("de", "Begriffsklärungshinweis", "Begriffsklärung"),
        ("en", "Other uses", "Disambiguation"),
        ("fr", "Voir homonymes", "Homonymie"),
        ("it", "Nota disambigua", "Disambigua"),
        ("sv", "Olika betydelser", "Förgrening"),
    ],
)
def test_other_languages_hatnotes_mark_no_disambiguation_page(build, lang, hatnote, template):
    pages = {"Tarn": "{{" + hatnote + "}}Tarn.", "Ora": "{{" + template + "}}Ora."}
    assert ids(build(pages, lang=lang)) == {"Tarn"}


def test_only_the_most_linked_entities_are_kept(build):
    pages = {
        "Lumo": "It is near [[Tarn]], [[Bay]] and [[Old Ora]].\n\nOnly [[Vik]] is far.",
        "Ora": "A town.\n* [[Tarn]]\n* [[Tarn]]",
        "Old Ora": "-> Ora",
        "Bay": "-> Ora",
        "Lum": "-> Lumo",
        "Zed": "Not [[Zed]].",
        "Vik (disambiguation)": "[[Vik]] or [[Vik]] or [[Vik]].\n* [[Vik]]",
    }
    # Of those linked once, the one with a page comes first.
    assert ids(build(pages, "--max-entities", 3)) == {"Tarn", "Ora", "Zed"}
    kb = build(pages, "--max-entities", 2)
    assert ids(kb) == {"Tarn", "Ora"}
    assert [links(record) for record in paragraphs(kb)] == [
        [("Tarn", "Tarn"), ("Bay", "Ora"), ("Old Ora", "Ora")]
    ]
    assert (Store.open(kb).resolve_id("Lum"), counts(kb, "Vik")) == (None, {})
    (record,) = paragraphs(build(pages, "--max-entities", 1, "--unlinked-mentions"))
    assert links(record) == [("Tarn", "Tarn"), ("Bay", None), ("Old Ora", None)]


def test_a_script_without_spaces(build):
    kb = build({"東町": "東町は[[北国]]の町である。人口は少ない。"}, lang="ja")
    assert entity(kb, "東町").description == "東町は北国の町である。"
    assert links(paragraphs(kb)[0]) == [("北国", "北国")]


def test_ids_lead_to_the_wikis_pages(build):
    assert Store.open(build(PAGES)).url_template == "https://wiki.example/wiki/{id}"


def test_a_case_sensitive_wiki(build):
    assert ids(build({"tarn": "See [[lumo]]."}, case="case-sensitive")) == {"tarn", "lumo"}


def test_awkward_titles(build):
    text = (
        "A [[NIL]], [[Tarn: The Film]], [[Q&amp;A]], [[ß]], [[#Top|top]], [[{{x}}y]] &#xD800;&#1;."
    )
    kb = build({"A": f"{text} [[Ora (disambiguation)]] [[:Category:B|b]] [[C|{{{{x}}}}]]"})
    assert ids(kb) == {"A", "NIL_", "Tarn:_The_Film", "Q&A", "ß"}


def test_dev_paragraphs_are_not_counted_and_the_cap_only_limits_the_file(build):
    pages = {f"P{n}": f"Ship {n % 20} left [[Tarn]]." for n in range(40)}
    kb = build(pages, "--dev-paragraphs", 3, "--max-paragraphs", 5)
    store, dev, train = Store.open(kb), paragraphs(kb, "dev.jsonl.gz"), paragraphs(kb)
    assert [store.has_counted(record["text"]) for record in dev + train] == [False] * 3 + [True] * 5
    assert counts(kb, "Tarn") == {"Tarn": (0, 17)}
    converted = he2eel("convert", kb / "dev.jsonl.gz", kb.parent / "dev.spacy", "--kb", kb)
    assert "3 links" in converted.stdout
    assert set(contents(build(pages))) == {"kb.sqlite", ".lock", "paragraphs.jsonl.gz"}


def test_a_pathological_or_huge_page_keeps_only_its_title(build):
    pages = {"Knot": "<ref>{{a|[[b|" * 20_000, "Huge": "[[c]] " * 400_000, "Tarn": "A [[port]]."}
    with pytest.warns(UserWarning) as caught:
        kb = build(pages, "--page-seconds", 1)
    assert [str(warning.message).split("'")[1] for warning in caught] == ["Knot", "Huge"]
    assert ids(kb) == {"Knot", "Huge", "Tarn", "Port"}


@pytest.mark.parametrize("name", ["dump.xml", "dump.xml.bz2", "dump.xml.gz"])
@pytest.mark.parametrize("damage", [lambda d: d[:-12], lambda d: d[:99] + b"\0" * 9 + d[108:]])
def test_a_damaged_dump_leaves_the_earlier_files(build, tmp_path, name, damage):
    kb, dump = build(PAGES, name=name), tmp_path / name
    before = contents(kb)
    dump.write_bytes(damage(dump.read_bytes()))
    with pytest.raises(He2eelError, match="truncated or corrupt"):
        he2eel("kb", "wikipedia", dump, kb)
    assert contents(kb) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not whole XML"),
        ("<html/>", "not <mediawiki>"),
        ('<?xml version="1.0" encoding="nonsense"?><mediawiki/>', "unknown encoding"),
        ("<mediawiki/>", "no <siteinfo>"),
        ("<mediawiki><siteinfo/></mediawiki>", "no articles"),
    ],
)
def test_other_files_are_refused(tmp_path, text, message):
    with pytest.raises(He2eelError, match=message):
        he2eel("kb", "wikipedia", write(tmp_path / "a.xml", text), tmp_path / "kb")
    assert not (tmp_path / "kb").exists()
