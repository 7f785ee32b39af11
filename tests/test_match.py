"""Names with no text around them: `linker.match` and `he2eel match`."""

import csv
import datetime
import json
import pickle
from decimal import Decimal

import pandas
import polars
import pyarrow
import pytest
import spacy
import tiny
from pyarrow import parquet
from typer.testing import CliRunner

from spacy_he2eel.cli.main import app
from spacy_he2eel.errors import He2eelError

TABLE = """\
id,name,aliases,types,description
U1,University of Torvik,,education,"Torvik, Norway"
U2,Lundmark Institute of Technology,LIT,education,"Lundmark, Sweden"
U3,Ostrand University Hospital,,healthcare,"Ostrand, Sweden"
U4,University of Ostrand,,education,"Ostrand, Sweden"
B1,Bank of Ireland,,company,
T1,Norvik Inst.,,company,
T2,Norvik Institute,,company,
C1,KELVARA AIRLINES INC,7203,company,Regional airline
P1,Springfield,,town,"Illinois, United States"
P2,Springfield,,town,"Oregon, United States"
P3,Springfield,,company,Maker of rifles
"""


@pytest.fixture(scope="module")
def starter(starter_encoder, tmp_path_factory):
    (table := tmp_path_factory.mktemp("match") / "table.csv").write_text(TABLE)
    return spacy.blank("en").add_pipe("he2eel", config={"kb": str(table), "device": "cpu"})


def ids(results):
    return [result["kb_id"] for result in results]


def test_names_as_columns_have_them(starter):
    expected = {
        "Kelvara Airlines": "C1",
        "kelvara airlines inc.": "C1",
        "Kelvarra Airlines Inc": "C1",
        "  UNIVERSITY\tOF TORVIK ": "U1",
        "Torvik University": "U1",
        "Univerity of Ostrand": "U4",
        "University of Torvik AS": "U1",
        "Dept. of Physics, Univ. of Ostrand,Box 12, Sweden": "U4",
        "Lundmark Inst. of Technol.": "U2",
        7203.0: "C1",
        "Grellix Holdings": "NIL",
        "Bank of Iceland": "NIL",
        "Norvik Inst.": "T1",
        "Other": "NIL",
        "?": "NIL",
    }
    results = starter.match(expected.keys())
    assert {result["text"]: result["kb_id"] for result in results} == expected
    first, *_, last = results
    assert first["candidates"][0] == {"id": "C1", "name": first["name"], "score": first["score"]}
    assert last["name"] is None and all(0.5 < result["score"] <= 1 for result in (first, last))


def test_spans_are_names_and_a_name_that_is_an_alias_is_not_written_out(starter, monkeypatch):
    monkeypatch.setattr("spacy_he2eel.pipeline.respelling._commonest_word", lambda *_: "norvikbank")
    doc = spacy.blank("xx")("Kelvara Airlines flies")
    assert ids(starter.match([doc[:2], Decimal(7203), "Norvik. Inst"])) == ["C1", "C1", "T1"]


def test_context_and_types_tell_namesakes_apart(starter):
    contexts = ["Oregon", {"state": "Illinois", "year": 1999}, ("Oregon", None)]
    assert ids(starter.match(["Springfield"] * 3, contexts=contexts)) == ["P2", "P1", "P2"]
    assert ids(starter.match(["Springfield"], contexts=["Oregon"], types="Company")) == ["P3"]
    assert ids(starter.match(["Grellix"], contexts=["University of Torvik"])) == ["NIL"]


def test_without_nil_every_name_gets_an_entity(starter):
    results = starter.match(["Kelvara", "Grellix Holdings", "zzz", ""], allow_nil=False)
    assert [id == "NIL" for id in ids(results)] == [False, False, False, True]
    assert results[0]["kb_id"] == "C1" and results[2]["score"] < 0.1


@pytest.mark.parametrize("frame", [pandas.DataFrame, polars.DataFrame, pyarrow.table])
def test_columns_of_frames_with_gaps(starter, frame):
    names, states = ["Springfield", None, "Springfield"], ["Oregon", "Ohio", "Illinois"]
    table = frame({"name": names, "state": states})
    assert ids(starter.match(table["name"], contexts=table)) == ["P2", "NIL", "P1"]
    with pytest.raises(He2eelError, match="one column"):
        starter.match(table)


def test_a_repeated_name_is_encoded_once_and_has_a_result_of_its_own(linker):
    rows = []
    linker.agent.encoder.register_forward_pre_hook(lambda _, inputs: rows.extend(inputs[0]))
    results = linker.match(["Café Lumo", "Norvik Bank", " Café  Lumo"] * 500)
    assert ids(results) == ["E3", "E1", "E3"] * 500 and len(rows) == 2
    results[0]["candidates"].clear()
    assert results[2]["candidates"] and linker.match([]) == []
    assert ids(pickle.loads(pickle.dumps(linker)).match(["Norvik Bank"] * 2)) == ["E1", "E1"]


@pytest.mark.parametrize(
    ("names", "contexts", "cause"),
    [
        ("Norvik", None, "a list of names"),
        ([["Norvik"]], None, "must be a string"),
        (["Norvik"], ["a", "b"], "1 names and 2 contexts"),
        (["Norvik"], "a", "one for each"),
        (["x" * 1001], None, "limit is 1,000"),
        (["\ud83d"], None, "surrogate"),
    ],
)
def test_bad_input_is_named(untrained, names, contexts, cause):
    with pytest.raises(He2eelError, match=cause):
        untrained.get_pipe("he2eel").match(names, contexts=contexts)


def test_the_command_keeps_every_row_and_column(trained, write, tmp_path):
    rows = f"Export\n\nFirm;kb_id;lat\nNorvik Bank;old;-3.5\n;;1\n{'x' * 1001};;2\n=Café Lumo;;3\n"
    arguments = [write("a.csv", rows), "--text-column", "firm", "--output", tmp_path / "out.csv"]
    result = CliRunner().invoke(app, ["match", *map(str, [*arguments, "--model", trained])])
    assert result.exit_code == 3 and "a.csv, line 6" in result.stderr
    header, *found = csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert header[:5] == ["Firm", "input_kb_id", "lat", "kb_id", "kb_name"]
    assert [row[2:4] for row in found] == [["-3.5", "E1"], ["1", "NIL"], ["2", ""], ["3", "E3"]]
    assert found[3][0] == "'=Café Lumo"
    with pytest.raises(He2eelError, match="--text-column"):
        tiny.he2eel("match", tmp_path / "a.csv")
    with pytest.raises(He2eelError, match="Firm"):
        tiny.he2eel("match", tmp_path / "a.csv", "--text-column", "company")


def test_parquet_keeps_its_types(trained, tmp_path):
    seen = pyarrow.array([datetime.datetime(2020, 1, 2, 3), None], pyarrow.timestamp("ms", "UTC"))
    table = pyarrow.table({"name": ["Norvik Bank", None], "seen": seen, "tags": [["a"], []]})
    parquet.write_table(table, tmp_path / "a.parquet")
    options = ("--text-column", "name", "--context-column", "seen", "--model", trained)
    tiny.he2eel("match", tmp_path / "a.parquet", *options, "--output", tmp_path / "b.parquet")
    written = parquet.read_table(tmp_path / "b.parquet")
    assert written.select(table.column_names) == table
    assert written["kb_id"].to_pylist() == ["E1", "NIL"]


def test_workers_give_what_one_process_does(run, monkeypatch):
    monkeypatch.setattr("spacy_he2eel.jobs.match._PAGE_NAMES", 2)
    command, lines = ("match", "-", "--model", run / "model-last"), "Norvik Bank\n\nCafé Lumo\nX\n"
    alone, shared = (tiny.he2eel(*command, "--n-process", n, stdin=lines).stdout for n in (1, 2))
    assert alone == shared
    assert [json.loads(line)["kb_id"] for line in alone.splitlines()] == ["E1", "NIL", "E3", "NIL"]
