"""Showing links: the files of `he2eel link`, displaCy, and the decisions behind them."""

import csv
import gzip
import json
from html.parser import HTMLParser
from pathlib import Path

import pytest
import spacy
import tiny
from spacy import displacy
from spacy.tokens import DocBin

from spacy_he2eel.errors import He2eelError

TEXT = "We met Café Lumo. Zorblat rose."
URL = "https://kb.example/{id}?a=1&b=2"
HOSTILE_ID, HOSTILE_NAME = '=1+1"><img src=x>', "@<script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.hrefs, self.text = set(), [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.hrefs += [value for name, value in attributes if name == "href"]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text(TEXT, encoding="utf-8")


@pytest.fixture
def link_to(trained):
    def run(output, *arguments):
        tiny.he2eel("link", "a.txt", "--model", trained, "--output", output, *arguments)
        return Path(output)

    return run


@pytest.fixture
def hostile_kb():
    row = {"id": HOSTILE_ID, "name": HOSTILE_NAME, "aliases": ["Café Lumo"]}
    Path("kb.jsonl").write_text(json.dumps(row))
    tiny.he2eel("kb", "build", "kb", "--entities", "kb.jsonl", "--url-template", URL)
    return "kb"


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_csv_has_a_row_for_each_mention(link_to):
    lumo, zorblat = rows(link_to("out.CSV", "--url-template", URL))
    assert 0.5 < float(lumo.pop("score")) <= 1
    assert list(lumo.values()) == [
        *("a.txt", "7", "16", "Café Lumo", "FAC", "E3", "Café Lumo"),
        "https://kb.example/E3?a=1&b=2",
    ]
    assert (zorblat["kb_id"], zorblat["name"], zorblat["url"]) == ("NIL", "", "")


def test_a_doc_bin_keeps_names_scores_and_decisions(link_to, nlp, linker):
    (doc,) = DocBin().from_disk(link_to("new/out.spacy")).get_docs(spacy.blank("xx").vocab)
    assert (doc.user_data["id"], doc.ents[0]._.kb_name) == ("a.txt", "Café Lumo")
    assert tiny.links(doc) == tiny.links(nlp(TEXT))
    assert {decision["kb_id"] for decision in linker.explain(doc)} == {"E3", "NIL"}


def test_output_may_be_compressed(link_to):
    assert json.loads(gzip.decompress(link_to("out.jsonl.gz").read_bytes()))["text"] == TEXT


def test_the_page_shows_the_text_with_names_and_hyperlinks(link_to):
    Path("a.txt").write_text(f"{TEXT}\n<img src=x> & more", encoding="utf-8")
    page = Page(link_to("out.html", "--url-template", URL).read_text(encoding="utf-8"))
    assert "We met Café Lumo" in page.text and "is the name of Café Lumo (E3)" in page.text
    assert "rose.\n<" in page.text and "img" not in page.tags
    assert [url for url in page.hrefs if url[0] != "#"] == ["https://kb.example/E3?a=1&b=2"]


def test_a_kbs_strings_stay_text(link_to, hostile_kb, load):
    nlp = load(kb=hostile_kb, threshold=0)
    data = nlp.get_pipe("he2eel").to_displacy(nlp(TEXT))
    ours = link_to("out.html", "--kb", hostile_kb, "--explain").read_text(encoding="utf-8")
    for page in map(Page, (ours, displacy.render(data, style="ent", manual=True))):
        assert HOSTILE_NAME in page.text and not page.tags & {"script", "img"}
        assert "https://kb.example/%3D1%2B1%22%3E%3Cimg%20src%3Dx%3E?a=1&b=2" in page.hrefs
    row = rows(link_to("out.csv", "--kb", hostile_kb, "--explain"))[0]
    assert (row["kb_id"], row["name"]) == (f"'{HOSTILE_ID}", f"'{HOSTILE_NAME}")
    assert row["candidates"].startswith(f"'{HOSTILE_ID} ")


def test_displacy_shows_the_name_and_score(nlp, linker):
    doc = nlp(TEXT)
    page = Page(displacy.render(linker.to_displacy(doc), style="ent", manual=True))
    assert f"Café Lumo {doc.ents[0]._.kb_score:.2f}" in page.text


def test_the_url_template_is_saved_with_the_kb(nlp, linker):
    assert linker.kb.url_template is None
    linker.kb.url_template = URL
    nlp.to_disk("saved")
    assert spacy.load("saved").get_pipe("he2eel").kb.url_template == URL


@pytest.mark.parametrize("template", ["javascript:{id}", "https://kb.example/", "kb.example/{id}"])
def test_a_url_template_must_lead_to_a_web_page(linker, link_to, template):
    with pytest.raises(He2eelError, match="URL template"):
        linker.kb.url_template = template
    with pytest.raises(He2eelError, match="URL template"):
        link_to("out.html", "--url-template", template)


@pytest.mark.parametrize(("id", "url"), [("http://a.example/1#x",) * 2, ("javascript:x()", "#")])
def test_ids_may_be_addresses_themselves(nlp, linker, id, url):
    linker.kb.remove("E3")
    linker.kb.add(id, name="Café Lumo")
    linker.kb.url_template = "{id}"
    doc = nlp(TEXT)
    assert doc.ents[0].kb_id_ == id
    assert linker.to_displacy(doc)["ents"][0]["kb_url"] == url


def test_exact_inference_makes_one_decision_a_round(load):
    nlp = load(max_rounds="exact")
    doc = nlp(TEXT)
    decisions = nlp.get_pipe("he2eel").explain(doc)
    assert [(d["step"], d["round"]) for d in decisions] == [(1, 1), (2, 2)]
    lumo = next(d for d in decisions if d["text"] == "Café Lumo")
    assert (lumo["start"], lumo["end"], lumo["reason"]) == (7, 16, "best candidate")
    assert lumo["candidates"][0] == {"id": "E3", "name": "Café Lumo", "score": lumo["score"]}
    assert lumo["nil_score"] < lumo["score"]


def test_a_nil_says_why(load):
    nlp = load(threshold=1)
    reasons = {d["text"]: d["reason"] for d in nlp.get_pipe("he2eel").explain(nlp(TEXT))}
    assert reasons == {"Café Lumo": "below the threshold", "Zorblat": "no candidate"}
    nlp = load(candidates="vectors")  # The nearest are offered, however far off.
    (decision,) = nlp.get_pipe("he2eel").explain(nlp(tiny.gold_doc(nlp, "[Zorblat|] rose.")))
    assert decision["reason"] == "NIL scored higher"


def test_a_link_made_upstream_is_no_decision_of_ours(nlp, linker):
    doc = nlp(tiny.gold_doc(nlp, "We met [Café Lumo|E3]. Zorblat rose.", default="missing"))
    assert [(d["step"], d["text"]) for d in linker.explain(doc)] == [(1, "Zorblat")]


def test_the_explain_flag_reaches_every_format(link_to):
    record = json.loads(link_to("out.jsonl", "--explain", "--n-process", 2).read_bytes())
    assert [d["step"] for d in record["decisions"]] == [1, 2]
    assert rows(link_to("out.csv", "--explain"))[0]["reason"] == "best candidate"
    assert "is the name of" in link_to("out.html").read_text(encoding="utf-8")
