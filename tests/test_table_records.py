"""Tables whose rows are passed on whole."""

import datetime

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.records import own_name, read_table_records


def rows(path, needed=("text",)):
    return list(read_table_records(path, needed))


def test_no_column_is_lost(write):
    table = write("a.csv", 'Our texts\n\nnote; Text;;note;note (2)\n;;\na;"B\nC";d;e;f\ng;H\n')
    keys = ["note", "Text", "column 3", "note (3)", "note (2)"]
    assert [(n, list(row), list(row.values())) for n, row in rows(table)] == [
        (5, keys, ["a", "B\nC", "d", "e", "f"]),
        (7, keys, ["g", "H", "", "", ""]),
    ]
    assert (own_name(keys, "TEXT"), own_name(keys, "body")) == ("Text", None)


@pytest.mark.filterwarnings("error")
def test_one_column_needs_no_quotes(write):
    found = rows(write("a.csv", 'text\nNorvik, Inc\n\n"A\nB"\n'))
    assert found == [(2, {"text": "Norvik, Inc"}), (4, {"text": "A\nB"})]


@pytest.mark.parametrize(
    "content",
    [
        '{"n": 1, "text": "A"}\n{"n": null, "text": "B"}\n',
        '[{"n": 1, "text": "A"},\n{"n": null, "text": "B"}]',
        '{"0": {"n": 1, "text": "A"}, "1": {"n": null, "text": "B"}}',
        '{"total": 2, "data": [{"n": 1, "text": "A"}, {"n": null, "text": "B"}]}',
    ],
)
def test_json_keeps_its_types(write, content):
    found = rows(write("a.json", content))
    assert found == [(1, {"n": 1, "text": "A"}), (2, {"n": None, "text": "B"})]


def test_parquet_and_workbooks(tmp_path):
    day = datetime.date(2024, 9, 2)
    pyarrow.parquet.write_table(pyarrow.table({"text": ["A"], "on": [day]}), tmp_path / "a.parquet")
    assert rows(tmp_path / "a.parquet") == [(1, {"text": "A", "on": day})]
    book = openpyxl.Workbook()
    for row in (["Our texts"], ["text", "on"], ["A", day], [], [7, None, "aside"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert rows(tmp_path / "a.xlsx") == [
        (3, {"text": "A", "on": "2024-09-02", "column 3": ""}),
        (5, {"text": "7", "on": "", "column 3": "aside"}),
    ]
    for name in ("a.parquet", "a.xlsx"):
        with pytest.raises(He2eelError, match=r"'body'.*text, on"):
            rows(tmp_path / name, ["body"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Our texts\nid,body\n1,A\n", r"line 2: .*'text'.*id,body"),
        ("a.json", '[{"id": 1, "body": "A"}]', r"record 1: .*'text'.*id, body"),
        ("a.jsonl", '{"text": "A", "text": "B"}', r"line 1: .*'text' twice"),
        ("a.parquet", "text\nA\n", "no Parquet file"),
    ],
)
def test_the_cause_is_named(write, name, content, message):
    with pytest.raises(He2eelError, match=message):
        rows(write(name, content))
