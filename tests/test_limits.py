"""Past a limit, a refusal that takes little memory. Below it, large input works."""

import gzip
import json
import sys
import zipfile

import pytest
import spacy
import tiny
from mishaps import DONE, with_memory_for
from tiny import he2eel

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb import DiskKB

MEMORY_CAP = 400_000_000
# A gigabyte of each, in little room: gzip files may be joined end to end.
ENDLESS = {
    "line": b"a" * 1000,
    "lines": b"a" * 999 + b"\n",
    "passages": b"1|a|" + b"a" * 995 + b"\n",
}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="caps memory")


def refuses_under_the_cap(message, *arguments):
    def work():
        with pytest.raises(He2eelError, match=message):
            he2eel(*arguments)

    return with_memory_for(MEMORY_CAP, work) == DONE


def command(path):
    if path.name.startswith("table"):
        return "kb", "build", path.with_name("kb"), "--entities", path
    return "convert", path, path.with_name("out.spacy"), "--lang", "xx"


@linux_only
@pytest.mark.parametrize(
    ("name", "start", "rest", "message"),
    [
        ("table.csv", b"id,name\n", "line", "line 2: .*limit of 32,000,000"),
        ("table.csv", b'id,name\nE1,"', "lines", "line 2: .*limit of 32,000,000"),
        ("text.jsonl", b"", "line", "line 1: .*limit of 32,000,000"),
        ("text.tsv", b"-DOCSTART- (1 A)\n", "lines", "limit of 32,000,000"),
        ("text.pubtator", b"1|t|A\n", "passages", "limit of 32,000,000"),
        ("text.ttl", b"", "lines", "limit of 100,000,000"),
    ],
)
def test_a_gigabyte_is_refused(tmp_path, name, start, rest, message):
    path = tmp_path / f"{name}.gz"
    path.write_bytes(gzip.compress(start) + gzip.compress(ENDLESS[rest] * 1000) * 1000)
    assert refuses_under_the_cap(message, *command(path))


@linux_only
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_link_stops_reading_a_text_at_the_limit(trained, tmp_path):
    (path := tmp_path / "a.txt.gz").write_bytes(gzip.compress(ENDLESS["lines"] * 1000) * 1000)
    assert refuses_under_the_cap("No record could be read", "link", path, "--model", trained)


@linux_only
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("text.jsonl", json.dumps({"text": "a " * 500_001, "spans": []}), "limit is 1,000,000"),
        ("text.jsonl", '{"text": "", "a": ' + "[" * 100 + "]" * 100 + "}", "100 levels"),
        ("text.jsonl", "[" * 1_000_000, "100 levels"),
        ("text.jsonl", '{"n": ' + "1" * 1_000_000 + "}", "too many digits"),
        ("text.ttl", "<urn:a> <urn:b> " + "(" * 1_000_000, "nested"),
        ("table.csv", f"id,name\n1,{'a' * 131_073}", "line 2: .*limit is 131,072"),
        ("table.jsonl", json.dumps({"id": "1", "name": "a" * 131_073}), "limit is 131,072"),
    ],
    ids=lambda value: value[:20],
)
def test_size_and_nesting_just_past_the_limits(write, name, content, message):
    assert refuses_under_the_cap(message, *command(write(name, content)))


def test_a_workbook_that_unpacks_to_too_much(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "table.xlsx", "w") as archive:
        archive.writestr("xl/sharedStrings.xml", "")
        archive.infolist()[0].file_size = 1_000_000_001  # No more than it states is ever unpacked.
    with pytest.raises(He2eelError, match="limit of 1,000,000,000"):
        he2eel(*command(path))


def test_at_the_limits(write):
    he2eel(
        *command(
            write("text.jsonl", '{"text": "a", "spans": [], "b": ' + "[" * 99 + "]" * 99 + "}")
        )
    )
    kb = DiskKB(spacy.Vocab())
    kb.add("E1", description="a" * 131_072, aliases=["[" * 131_072])
    assert len(kb.get("E1").description) == 131_072
    with pytest.raises(He2eelError, match="limit is 131,072"):
        kb.add("E2", aliases=["a" * 131_073])


def test_a_document_of_100_000_words(nlp):
    doc = nlp("Norvik Bank rose. " + "It rained. " * 49_998 + "We met Café Lumo.")
    assert len(doc.text.split()) > 100_000
    assert tiny.links(doc) == [("Norvik Bank", "E1"), ("Café Lumo", "E3")]


def test_an_alias_with_50_000_entities(load, write, tmp_path):
    rows = "".join(f"N{number},Branch {number},Norvik\n" for number in range(50_000))
    counts = write("counts.csv", "alias,id,count\nNorvik,N49999,9\n")
    table = write("a.csv", f"id,name,aliases\n{rows}")
    he2eel("kb", "build", tmp_path / "kb", "--entities", table, "--aliases", counts)
    nlp = load(kb=str(tmp_path / "kb"), mentions="given", top_k=50)
    assert "N49999" in tiny.offered(nlp, "[Norvik|] rose.")
    assert "N31416" in tiny.offered(nlp, "[Branch 31416|] rose.")
    candidates = nlp.get_pipe("he2eel").kb.get_alias_candidates("Norvik")
    assert (len(candidates), candidates[0].entity_) == (50_000, "N49999")
