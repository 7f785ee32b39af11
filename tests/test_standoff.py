"""Labelled text from brat, and in BioC."""

import json

import pytest
import spacy
import tiny

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora import bioc_xml
from spacy_he2eel.formats.corpora.corpus import read_records
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.tables.kb_files import open_store
from spacy_he2eel.pipeline.factory import make_corpus

TEXT = "Norvik\nBank met Zed and Yon Air."
ANN = (
    "N1\tReference T1 KB:E1\tNorvik Bank\nT1\tORG 0 6;7 11\tNorvik Bank\n"
    "T2\tPERSON 16 19\tZed\nN2\tReference T2 GO:7\tZed\nN3\tReference T2 KB:E3\tZed\n"
    "T3\tORG 16 19;28 31\tZed Air\nT4\tORG 24 27\tYon\nN4\tReference T9 KB:E4\tLost\n"
    "R1\tMet Arg1:T1 Arg2:T2\n#1\tAnnotatorNotes T1\tA note\n"
)
XML = """<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE collection SYSTEM "BioC.dtd">
<collection><source>Invented</source>
<document><id>9</id>
<passage><offset>0</offset><text>Café &amp; Norvik</text>
<annotation><infon key="type">ORG</infon><infon key="MESH">MESH:E1|E2</infon>
<location offset="{0}" length="6"/><text>Norvik</text></annotation></passage>
<passage><offset>100</offset>
<sentence><offset>100</offset><text>It rained.</text></sentence>
<sentence><offset>115</offset><text>Zoë met Yon.</text>
<annotation><infon key="identifier">-</infon>
<location offset="115" length="{1}"/><text>Zoë</text></annotation>
<annotation><location offset="115" length="1"/><location offset="117" length="1"/></annotation>
</sentence></passage>
<annotation><location offset="103" length="6"/><text>rained</text></annotation>
</document></collection>"""
LOCATED = {"infons": {"identifier": "E1"}, "locations": [{"offset": 5, "length": 3}], "text": "Zed"}
DOCUMENT = {
    "id": "9",
    "passages": [
        {"offset": 0, "text": "Rain", "annotations": []},
        {"offset": 5, "text": "Zed left.", "sentences": [], "annotations": [LOCATED]},
    ],
}


def read(path, store=None):
    findings = Findings()
    records = list(read_records(path, findings, store=store))
    links = [(r.text[start:end], kb_id) for r in records for start, end, kb_id, _ in r.mentions]
    return records, links, "\n".join(findings.lines())


def test_a_brat_folder(tmp_path, write):
    (tmp_path / "brat" / "inner").mkdir(parents=True)
    files = {"inner/a.txt": TEXT, "inner/a.ann": ANN, "b.txt": "Rain", "b.ann": "", "c.txt": "Sun"}
    for name, content in (files | {"._b.ann": "\0"}).items():
        (tmp_path / "brat" / name).write_text(content)
    records, links, report = read(tmp_path / "brat")
    assert [record.id for record in records] == ["b", "inner/a"]
    assert links == [("Norvik\nBank", "E1"), ("Zed", "7"), ("Yon", "")]
    for finding in ("discontinuous span", "several", "no mention", "no .ann file", "with none"):
        assert f"{finding} (1)" in report
    store = open_store(write("entities.csv", "id,name\nGO:7,Zed\n"))
    assert read(tmp_path / "brat/inner/a.ann", store)[1][1] == ("Zed", "GO:7")
    with pytest.warns(UserWarning, match="brat: "):
        examples = list(make_corpus(str(tmp_path / "brat"))(spacy.blank("xx")))
    assert tiny.links(examples[1].reference) == links


@pytest.mark.parametrize(
    ("before", "start", "unit"),
    [("a\r\n", 3, None), ("a\r\n", 2, "CRLF"), ("😀 ", 3, "UTF-16"), ("\ufeffa ", 3, "the byte")],
)
def test_what_brats_offsets_count(tmp_path, before, start, unit):
    (tmp_path / "a.txt").write_bytes(f"{before}Zed\r\n".encode())
    (tmp_path / "a.ann").write_bytes(f"T1\tORG {start} {start + 3}\tZed\r\n".encode())
    _, links, report = read(tmp_path / "a.ann")
    assert links == [("Zed", "")]
    assert f"count {unit}" in report if unit else not report


@pytest.mark.parametrize(
    ("ann", "message"),
    [
        ("T1 ORG 0 3 Zed", "line 1: .*not brat"),
        ("\nT1\tORG 0 99\tZed", "line 2: .*0-99"),
        ("T1\tORG 0 1\tZ\nT1\tORG 1 2\te", "line 2: .*earlier span"),
    ],
)
def test_bad_brat(tmp_path, ann, message):
    with pytest.raises(He2eelError, match=r"no \.ann files"):
        read(tmp_path)
    (tmp_path / "a.ann").write_text(ann)
    with pytest.raises(He2eelError, match=r"beside it, as a\.txt"):
        read(tmp_path)
    (tmp_path / "a.txt").write_text("Zed")
    with pytest.raises(He2eelError, match=rf"a\.ann, {message}"):
        read(tmp_path)


@pytest.mark.parametrize("in_bytes", [False, True])
def test_bioc_xml(write, in_bytes):
    write("BioC.dtd", "Reading this would be an error.")
    (record,), links, report = read(write("a.xml", XML.format(7 + in_bytes, 3 + in_bytes)))
    assert (record.id, record.text) == ("9", "Café & Norvik It rained. Zoë met Yon.")
    assert links == [("Norvik", "E1"), ("rained", ""), ("Zoë", "NIL")]
    assert record.mentions[0].label == "ORG"
    assert "discontinuous span (1)" in report
    assert ("count UTF-8 bytes" in report) == in_bytes


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"source": "", "documents": [DOCUMENT] * 2}, indent=2),
        json.dumps({"PubTator3": [DOCUMENT] * 2}),
        json.dumps([{"documents": [DOCUMENT]}] * 2),
        f"{json.dumps(DOCUMENT)}\n" * 2,
    ],
    ids=["collection", "pubtator", "collections", "lines"],
)
def test_bioc_json(write, content):
    records, links, report = read(write("a.json", content))
    assert (records[0].text, links, report) == ("Rain Zed left.", [("Zed", "E1")] * 2, "")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('SYSTEM "BioC.dtd"', '[<!ENTITY a "aa">]', "line 2: the entity 'a'"),
        ("&amp;", "&nbsp;", "line 5: the entity 'nbsp'"),
        ("&amp;", "<i>and</i>", "line 5: <text> holds"),
        ("collection>", "html>", "line 3: this is not BioC"),
        ("</document></collection>", "", "line 16: not XML"),
        ("UTF-8", "nonsense", "line 1: not XML"),
        ('offset="103"', 'offset="112"', "line 4, the annotation at 112: .*outside"),
        ('length="6"', 'length="six"', "line 4: a location needs"),
        ("<offset>0</offset>", "", "line 4: a passage or sentence needs"),
    ],
)
def test_bad_bioc(write, old, new, message):
    with pytest.raises(He2eelError, match=rf"a\.xml, {message}"):
        read(write("a.xml", XML.format(7, 3).replace(old, new)))


@pytest.mark.parametrize(
    ("start", "length", "counted"),
    [
        (15, 3, "from their passage"),
        (15, 4, "UTF-8 bytes from their passage"),
        (0, 3, "from their sentence"),
    ],
)
def test_bioc_xml_whose_offsets_count_from_their_passage(write, start, length, counted):
    xml = XML.format(4 + length, length).replace('"115" length', f'"{start}" length')
    _, links, report = read(write("a.xml", xml))
    assert links == [("Norvik", "E1"), ("rained", ""), ("Zoë", "NIL")]
    assert f"count {counted} (1)" in report and "other text" not in report


@pytest.mark.parametrize("start", [0, 9])  # From the document's start, 9 is "and".
def test_only_its_words_show_that_a_bioc_offset_counts_from_the_passage(write, start):
    def document(words):
        annotation = LOCATED | {"locations": [{"offset": start, "length": 3}], "text": words}
        passage = {"offset": 5, "text": "Zed and, Zed", "annotations": [annotation]}
        return write("a.json", json.dumps({"passages": [DOCUMENT["passages"][0], passage]}))

    assert read(document("Zed"))[0][0].mentions == [(5 + start, 8 + start, "E1", "")]
    if start:
        assert read(document(None))[1] == [("and", "E1")]
    else:
        with pytest.raises(He2eelError, match="outside the text"):
            read(document(None))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.pubtator", "1|t|Zed\n1\t0\t3\tZed\tORG\tMESH:E1\n"),
        ("a.json", json.dumps(DOCUMENT)),
        ("a.xml", XML.format(7, 3)),
    ],
    ids=["pubtator", "json", "xml"],
)
@pytest.mark.parametrize("id", ["MESH:E1", "E1"])
def test_the_kb_settles_whether_mesh_ids_have_their_prefix(write, name, content, id):
    store = open_store([{"id": id, "name": "Zed"}])
    assert read(write(name, content), store)[1][0][1] == id


def test_a_bioc_document_past_the_limit(write, monkeypatch):
    monkeypatch.setattr(bioc_xml, "MAX_DOCUMENT_BYTES", 1000)
    with pytest.raises(He2eelError, match="limit of 1,000 bytes"):
        read(write("a.xml", "<collection><document>" + "<a>" * 400))


@pytest.mark.parametrize(
    ("infons", "kb_id", "finding"),
    [
        ({"NCBI Gene identifier": "22410,22411"}, "22410", "first link"),
        ({"identifier": "MESH:D1; MESH:D2"}, "D1", "first link"),
        ({"identifier": "Paris,_Texas"}, "Paris,_Texas", ""),
        ({"identifier": "tmVar:p|SUB|G|12|C;RS#:7"}, "tmVar:p|SUB|G|12|C;RS#:7", ""),
        ({"type": "ORG", "code": "E1"}, "", "code"),
        ({"identifier": "", "annotator": "7"}, "", ""),
    ],
)
def test_the_ids_of_bioc_corpora(write, infons, kb_id, finding):
    passage = {"offset": 5, "text": "Zed", "annotations": [LOCATED | {"infons": infons}]}
    _, links, findings = read(write("a.json", json.dumps({"passages": [passage]})))
    assert links == [("Zed", kb_id)]
    assert finding in findings if finding else not findings


def test_convert_reads_a_table_with_other_columns(write, tmp_path):
    table = write("firms.csv", "key,name,alt_ids\nF1,Zed,E0;E1\n")
    command = ("convert", write("a.json", json.dumps(DOCUMENT)), tmp_path / "a.spacy")
    tiny.he2eel(*command, "--kb", table, "--column", "id=key", "--kb-option", "separator=;")
    [record] = read_records(tmp_path / "a.spacy", Findings())
    assert record.mentions[0].kb_id == "F1"
