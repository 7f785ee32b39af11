import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
import spacy
from spacy.tokens import DocBin
from spacy.vocab import Vocab
from typer.testing import CliRunner

from spacy_he2eel.cli.main import app
from spacy_he2eel.episode.entities import AliasRow, Entity
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpus import read_docs
from spacy_he2eel.formats.jsonl import read_numbered_texts
from spacy_he2eel.formats.kb_files import build_kb, open_store
from spacy_he2eel.kb import DiskKB


def open_kb(vocab, path):
    return DiskKB(vocab, store=open_store(path))


ENTITIES = "id,name,aliases,alt_ids\nE1,Norvik Bank,Norvik,old\nE2,Norvik Shipping,Norvik,\n"
PUBTATOR = (
    "1|t|Norvik Bank\r\n1|a|Norvik met Zed and Yon.\r\n"
    "1\t0\t11\tNorvik Bank\tBank\t MESH:old\r\n1\t12\t18\tNorvik\tFirm\tE2|E1\r\n"
    "1\t23\t26\tZed\tFirm\t-1\r\n1\t31\t34\tYon\tFirm\r\n1\tCID\tE1\tE2\r\n\r\n"
)


@pytest.fixture(scope="module")
def nlp():
    return spacy.blank("en")


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return write


@pytest.fixture
def entities(write):
    return write("entities.csv", ENTITIES)


def labelled(text, *spans):
    fields = ("start", "end", "kb_id", "label")
    spans = [dict(zip(fields, span, strict=False)) for span in spans]
    return json.dumps({"text": text, "spans": spans}) + "\n"


def ents(doc):
    return [(ent.start_char, ent.end_char, ent.kb_id_, ent.label_) for ent in doc.ents]


def invoke(*arguments):
    return CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,name,aliases,types\n007,"Lumo, Café",CL|Lumo,ORG\n'),
        ("a.csv", "\ufeff ID ; Name ;Aliases;Notes;Types\r\n;;;;\r\n007;Lumo, Café;CL;x;ORG;\r\n"),
        ("a.csv", 'Our firms, 2024\n\nname, id, aliases, types\n"Lumo, Café", 007, CL, ORG\n\n'),
        ("a.tsv.gz", 'id\tname\taliases\ttypes\n007\tLumo, Café\t["CL", "Lumo"]\tORG\n'),
        ("a.jsonl", '{"id": "007", "Name": "Lumo, Café", "aliases": ["CL"], "types": "ORG"}\n'),
    ],
)
def test_entity_table_dialects(write, name, content):
    kb = open_kb(Vocab(), write(name, content))
    assert len(kb) == 1 and kb.get("007") == Entity("007", "Lumo, Café", types=("ORG",))
    assert [c.entity_ for c in kb.get_alias_candidates("CL")] == ["007"]


def test_values_are_kept_as_typed(write):
    table = write("a.csv", "id,name,aliases\n1e5,None,[18F]FDG\nNA,Null\n")
    kb = open_kb(Vocab(), table)
    assert dict(kb.store.names()) == {"1e5": "None", "NA": "Null"}
    assert kb.get_alias_candidates("[18F]FDG")
    assert "1e5" in open_kb(Vocab(), write("a.jsonl", '{"id": 1e5, "name": "A"}'))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('id,name\nE1,"A\nB"\nE1,C\n', r"line 4: .*'E1'.*'C'"),
        ("id,name\nNIL,A\n", r"line 2: .*'NIL'"),
        ("id,name\nE1,A\n,B\n", r"line 3: no id.*'B'"),
        ("id,name\nE1,Norvik, Inc\n", r"line 2: 'Inc'.*quotes"),
        ('id,name\nE1,"A\nE2,B\n', r"line 2: .*quote"),
        ("E1,Norvik\n", r"line 1: .*id and name.*E1,Norvik"),
        ("id,name,Name\n", r"line 1: two columns.*'name'"),
        ("id,name\nE3,Café\n".encode("latin-1"), r"line 2: .*0xe9.*UTF-8"),
        ("id,name\n", "no entities"),
        ("", "expected a header"),
    ],
)
def test_entity_table_errors(write, content, message):
    with pytest.raises(He2eelError, match=rf"bad\.csv.*{message}"):
        open_kb(Vocab(), write("bad.csv", content))


@pytest.mark.parametrize("row", ["N,E1,-1", "N,E1,NaN", "N,E1,inf", "N,E1,many", "N,E9"])
def test_a_bad_alias_leaves_the_earlier_kb_whole(write, entities, tmp_path, row):
    revision = build_kb(tmp_path / "kb", entities=entities).revision
    aliases = write("bad.csv", f"alias,id,count\nN,E1,2\n{row}\n")
    with pytest.raises(He2eelError, match=rf"bad\.csv, line 3: .*'{row.split(',')[-1]}'"):
        build_kb(tmp_path / "kb", entities=entities, aliases=[aliases])
    assert open_kb(Vocab(), tmp_path / "kb").store.revision == revision


def test_a_cut_off_gzip_file_is_named(write):
    path = write("a.csv.gz", ENTITIES)
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(He2eelError, match=r"a\.csv\.gz cannot be read"):
        open_kb(Vocab(), path)


def test_a_table_of_priors_is_not_added_to_counts(write, entities, tmp_path):
    counts = write("counts.csv", "alias,id,count\nNB,E1,1\n")
    priors = write("priors.csv", "alias,id,count\nNB,E1,0.25\nNBank,E1,1\n")
    assert not build_kb(tmp_path / "kb", entities=entities, aliases=[counts]).has_priors
    store = build_kb(tmp_path / "kb", entities=entities, aliases=[counts, priors])
    assert store.has_priors
    assert store.match("nb", 5) == [AliasRow("NB", "E1", 1, 0, True, prior=0.25)]
    assert store.match("nbank", 5) == [AliasRow("NBank", "E1", 0, 0, False, prior=1)]


def test_build_keeps_table_and_corpus_counts_apart(write, entities, tmp_path):
    aliases = write("aliases.csv", "alias,id,count\nNorvik,E1,2.5\nNorvik,old,\n")
    text = "Norvik NB Zed Yon"
    record = labelled(text, (0, 6, "E1"), (7, 9, "old"), (10, 13, "NIL"), (14, 17, "E9"))
    sources = ["--entities", entities, "--aliases", aliases]
    with pytest.warns(UserWarning, match=r"not counted.*'E9'.*line 1"):
        invoke("kb", "build", tmp_path / "kb", *sources, "--corpus", write("a.jsonl", record * 2))
    store = open_kb(Vocab(), tmp_path / "kb").store
    assert store.match("norvik", 1) == [AliasRow("Norvik", "E1", 3.5, 1, True)]
    assert store.match("nb", 5) == [AliasRow("NB", "E1", 0, 1, False)]
    assert not store.alias_totals(["zed", "yon"])
    assert store.entities(["E1", "E9"]) == {"E1": Entity("E1", "Norvik Bank", "", (), 3.5, 2)}
    assert store.has_counted(text) and not store.has_counted("Norvik")


def test_links_nil_and_unknown_links_stay_distinct(write, nlp):
    path = write("a.jsonl.gz", labelled("A B C d", (0, 1, "E1", "ORG"), (2, 3, "NIL"), (4, 5)))
    [full], [partial] = read_docs(path, nlp), read_docs(path, nlp, partial=True)
    expected = [(0, 1, "E1", "ORG"), (2, 3, "NIL", "ENTITY"), (4, 5, "", "ENTITY")]
    assert ents(full) == ents(partial) == expected
    assert (full[-1].ent_iob_, partial[-1].ent_iob_) == ("O", "")


def test_any_gold_offsets_survive(write, nlp):
    text = " pro-Norviks  e\u0301\r\nup "
    bounds = [(a, b) for b in range(len(text) + 1) for a in range(b) if text[a:b].strip()]
    path = write("a.jsonl", "".join(labelled(text, (a, b, "E1")) for a, b in bounds))
    for doc, (start, end) in zip(read_docs(path, nlp), bounds, strict=True):
        assert doc.text == text and ents(doc) == [(start, end, "E1", "ENTITY")]


def test_the_longest_of_overlapping_spans_is_kept(write, nlp):
    path = write("a.jsonl", "\n" + labelled("Norvik Bank", (0, 6, "E2"), (0, 11, "E1")))
    with pytest.warns(UserWarning, match=r"a\.jsonl, line 2: .*'Norvik'"):
        assert [ents(doc) for doc in read_docs(path, nlp)] == [[(0, 11, "E1", "ENTITY")]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", labelled("ok") + "{oops", "line 2: not JSON"),
        ("a.jsonl", "[1]", "line 1: .*not a JSON object"),
        ("a.jsonl", '{"body": "x"}', "line 1: .*text.*body"),
        ("a.jsonl", '{"text": "x"}', "line 1: .*spans"),
        ("a.jsonl", labelled("\ud83d"), "line 1: .*half of a character"),
        ("a.jsonl", labelled("abc", (1, 9)), "line 1: .*1-9"),
        ("a.jsonl", labelled("abc", ("0", 2)), "line 1: .*whole"),
        ("a.jsonl", labelled("abc", (0, 2, ["E1"])), "line 1: .*kb_id"),
        ("a.txt", "Plain prose.", "line 1: .*not PubTator"),
        ("a.pubtator", "1|t|Title\n2\t0\t5\tTitle\tT\tE1", "line 2: .*title line"),
        ("a.spacy", "junk", "not a DocBin"),
        ("a.xml", "<a/>", "cannot tell the format"),
    ],
)
def test_corpus_errors(write, nlp, name, content, message):
    with pytest.raises(He2eelError, match=f"{name}.*{message}"):
        list(read_docs(write(name, content), nlp))


def test_pubtator_warns_and_trusts_the_offsets(write, nlp):
    path = write("a.txt", PUBTATOR.replace("\tZed\t", "\tZod\t") + PUBTATOR)
    with pytest.warns(UserWarning) as caught:
        [doc] = read_docs(path, nlp)
    assert "line 5" in str(caught[0].message) and "repeat" in str(caught[1].message)
    assert [(e.text, e.label_) for e in doc.ents][::2] == [("Norvik Bank", "Bank"), ("Zed", "Firm")]


def test_convert_maps_ids_and_reports(write, nlp, entities, tmp_path):
    out = tmp_path / "corpus" / "a.spacy"
    report = invoke("convert", write("a.pubtator", PUBTATOR), out, "--kb", entities, "--label", "X")
    assert "1 documents, 2 links, 1 NIL mentions, 1 mentions without" in report
    [doc] = DocBin().from_disk(out).get_docs(Vocab())
    assert doc.text == "Norvik Bank Norvik met Zed and Yon."
    assert ents(doc) == [
        (0, 11, "E1", "X"),
        (12, 18, "E2", "X"),
        (23, 26, "NIL", "X"),
        (31, 34, "", "X"),
    ]


def test_doc_bins_are_mapped_too_and_keep_unknown_ids(write, nlp, entities, tmp_path):
    source = write("a.jsonl", labelled("A B c", (0, 1, "old"), (2, 3, "E9")))
    invoke("convert", source, tmp_path / "a.spacy", "--partial")
    with pytest.warns(UserWarning, match=r"kept.*'E9'"):
        [doc] = read_docs(tmp_path / "a.spacy", nlp, kb=open_kb(nlp.vocab, entities))
    assert [ent.kb_id_ for ent in doc.ents] == ["E1", "E9"] and doc[-1].ent_iob_ == ""


def test_texts_from_standard_input_keep_their_fields(monkeypatch):
    stdin = io.TextIOWrapper(io.BytesIO('{"text": "é\u2028", "n": 1.5}\n\n'.encode()))
    monkeypatch.setattr(sys, "stdin", stdin)
    assert list(read_numbered_texts(Path("-"))) == [(1, {"text": "é\u2028", "n": 1.5})]
    assert not stdin.closed


def test_the_command_prints_problems_as_plain_lines(write, tmp_path):
    source = write("a.jsonl", labelled("A B", (0, 1), (0, 3)) + "oops\n")
    command = [sys.executable, "-m", "spacy_he2eel", "convert", source, tmp_path / "a.spacy"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    warning, error = result.stderr.splitlines()
    assert warning.startswith(f"Warning: {source}, line 1")
    assert error.startswith(f"Error: {source}, line 2")
    assert result.returncode == 1 and not result.stdout and not (tmp_path / "a.spacy").exists()
