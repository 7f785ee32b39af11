"""`he2eel link` on tables of texts, and its tables of links."""

import csv
import json

import openpyxl
import pandas
import pytest
import tiny

from spacy_he2eel.errors import He2eelError

ROWS = [["id", "Tweet", "name"], ["7", "Hi,\nwe met Café Lumo.", "Ada"], ["8", "", "Bo"]]


def save(path):
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in ROWS:
            book.active.append(row)
        book.save(path)
    else:
        frame = pandas.DataFrame(ROWS[1:], columns=ROWS[0])
        (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_each_row_is_a_document_and_keeps_its_other_cells(trained, tmp_path, suffix):
    save(tmp_path / f"tweets{suffix}")
    printed = tiny.he2eel("link", tmp_path, "--text-column", "tweet", "--model", trained).stdout
    records = list(map(json.loads, printed.splitlines()))
    assert [[r["id"], r["text"], r["name"]] for r in records] == ROWS[1:]
    assert (11, "E3") in [(span["start"], span["kb_id"]) for span in records[0]["spans"]]


def test_csv_and_parquet_hold_the_same_rows(trained, tmp_path):
    options = ("--text-column", "Tweet", "--model", trained, "--explain", "--output")
    for name in ("out.csv", "out.parquet"):
        tiny.he2eel("link", save(tmp_path / "in.parquet"), *options, tmp_path / name)
    frame = pandas.read_parquet(tmp_path / "out.parquet")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.DictReader(file)) == frame.fillna("").astype(str).to_dict("records")
    last = frame.iloc[-1]
    assert (last["document"], last["name"], last["input_name"]) == ("7", "Café Lumo", "Ada")
    assert frame["start"].dtype == "int64"


def test_a_table_without_its_column_names_the_flag(trained, tmp_path):
    with pytest.warns(UserWarning, match="--text-column"):
        tiny.he2eel("link", save(tmp_path / "a.csv"), "--model", trained)
    with pytest.raises(He2eelError, match="--text-column"):
        tiny.he2eel("link", save(tmp_path / "a.xlsx"))
    with pytest.raises(He2eelError, match="No record"):
        tiny.he2eel("link", tmp_path / "a.csv", "--text-column", "body", "--model", trained)


def test_tasks_for_label_studio_offer_the_candidates(trained, write, tmp_path):
    text = write("a.txt", "We met Norvik Bank.")
    tiny.he2eel("link", text, "--model", trained, "--output", tmp_path / "tasks.json")
    tasks = (tmp_path / "tasks.json").read_text(encoding="utf-8")
    assert '"choices": ["E1"]' in tasks and tasks.count("Norvik Bank") > 2
    assert "<View" in (tmp_path / "tasks.xml").read_text(encoding="utf-8")
