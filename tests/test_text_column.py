"""`he2eel link` on tables of texts, and its tables of links."""

import csv
import json

import openpyxl
import pandas
import pytest
import tiny
from typer.testing import CliRunner

from spacy_he2eel.cli.main import app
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


@pytest.mark.parametrize("command", ["link", "match"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,n\nOne,1\nTwo, or so,2\nThree,3\n"),
        ("a.jsonl", '{"text": "One"}\n{oops\n{"text": "Three", "none": {}}\n'),
    ],
)
def test_a_bad_row_does_not_end_the_file(trained, write, tmp_path, command, name, content):
    options = ["--text-column", "text", "--model", trained]
    result = CliRunner().invoke(app, list(map(str, [command, write(name, content), *options])))
    texts = [json.loads(line)["text"] for line in result.stdout.splitlines()]
    assert texts == {"link": ["One", "Three"], "match": ["One", None, "Three"]}[command]
    assert result.exit_code == 3 and "Skipped: " in result.stderr


def test_parquet_takes_any_cells_and_no_other_sources_types(trained, write, tmp_path):
    pandas.DataFrame({"text": ["We met Café Lumo."], "n": [1]}).to_parquet(tmp_path / "b.parquet")
    first = write("a.jsonl", '{"text": "We met Café Lumo.", "n": "007", "none": {}}')
    options = ("--text-column", "text", "--model", trained, "--output", tmp_path / "out.parquet")
    tiny.he2eel("link", first, tmp_path / "b.parquet", *options)
    frame = pandas.read_parquet(tmp_path / "out.parquet")
    assert (list(frame["n"]), frame["none"][0]) == (["007", "1"], "{}")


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
