"""No row of the input is lost or shifted by `link` or `match`."""

import csv
import gzip
import io
import json
import re
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from quick_commands import _one_pipeline, run  # noqa: F401

from spacy_he2eel.formats.tables.records import read_table_records

BOTH = pytest.mark.parametrize("command", ["link", "match"])
DELIMITERS = {"csv": ",", "tsv": "\t", "ssv": ";"}
PIECES = ["Norvik Bank", "text", "Text", "id", "7", "é", " ", "  ", ",", ", ", ";", "\t", "|"]
PIECES += ['"', '""', "\n", "\r\n", "\n\n", "#", "\n8,text", "sep=;", "\\", "\u2028", "'"]
CELLS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
HEADERS = [["text"], ["id", "text"], ["Text", "note"], ["ID", "text", "note"]]
TITLES = [[], [], [["Our texts"], []], [["# Exported today"]]]
# Each stands in place of a row, and none can be read.
DAMAGE = {
    "delimited": [b"Caf\xe9", b'"a"b', b'"Caf\n\xe9"'],
    "jsonl": [b"Caf\xe9", b"{oops", b'{"text": ["a"], "Text": {}}', b"7"],
    "txt": [b"Caf\xe9"],
}


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def on_column(command, path, *options):
    return run(command, path, "--text-column", "text", *options)


def workbook(rows, path="a.xlsx"):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


@st.composite
def tables(draw):
    kind = draw(st.sampled_from([*DELIMITERS, "csv", "xlsx", "jsonl", "parquet", "txt"]))
    header = ["text"] if kind == "txt" else draw(st.sampled_from(HEADERS))
    cells = CELLS.map(lambda cell: re.sub("[\r\n]", "", cell)) if kind == "txt" else CELLS
    if kind == "xlsx":  # XML has one kind of line break.
        cells = CELLS.map(lambda cell: cell.replace("\r", ""))
    row = st.lists(cells, min_size=len(header), max_size=len(header))
    rows = [row, row, st.sampled_from([header, [""] * len(header)])]
    if damage := DAMAGE.get("delimited" if kind in DELIMITERS else kind):
        too_wide = [b"a,;\t" * 4 + b"b"] * (kind in DELIMITERS and len(header) > 1)
        rows.append(st.sampled_from(damage + too_wide))
    title = draw(st.sampled_from(TITLES)) if kind in (*DELIMITERS, "xlsx") else []
    body = [draw(row), *draw(st.lists(st.one_of(rows), max_size=7))]
    return kind, title, header, body, draw(st.sampled_from(["\n", "\r\n"]))


def save(kind, title, header, rows, ending):
    """Returns the file, and the lines that each row takes."""
    path, top = Path("a." + kind.replace("ssv", "csv")), [*title, header]
    if kind in ("xlsx", "parquet"):
        if kind == "xlsx":
            workbook([[cell or None for cell in row] for row in top + rows], path)
        else:
            columns = dict(zip(header, zip(*rows, strict=True), strict=True))
            parquet.write_table(pyarrow.table(columns), path)
        return path, [()] * len(rows)

    def encoded(row):
        if isinstance(row, bytes):
            return row
        if kind in DELIMITERS:
            csv.writer(line := io.StringIO(), delimiter=DELIMITERS[kind]).writerow(row)
            return line.getvalue().removesuffix("\r\n").encode()
        return (
            row[0] if kind == "txt" else json.dumps(dict(zip(header, row, strict=True)))
        ).encode()

    data, places = b"", []
    for row in top * (kind in DELIMITERS) + rows:
        first, data = data.count(b"\n") + 1, data + encoded(row) + ending.encode()
        places.append(range(first, data.count(b"\n") + 1))
    path.write_bytes(data)
    return path, places[-len(rows) :]


@BOTH
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(table=tables())
def test_every_row_comes_out_in_order_or_is_named_as_skipped(command, table):
    kind, _, header, rows, _ = table
    path, places = save(*table)
    as_lines = ["--input-format", "lines"] * (command == "link")
    ran = run(command, path, *as_lines) if kind == "txt" else on_column(command, path)
    named = set(map(int, re.findall(r"^Skipped: [^ ]+, line (\d+)", ran.messages, re.MULTILINE)))
    column, expected = [name.lower() for name in header].index("text"), []
    for row, lines in zip(rows, places, strict=True):
        if named.intersection(lines):
            # Only a damaged row is skipped, or one that cannot be told from several.
            assert isinstance(row, bytes) or len(lines) > 1
            expected += [None] * (command == "match")
        else:
            assert not isinstance(row, bytes)
            expected.append(row)
    keys = [header[column] if command == "match" else "text", *header[column + 1 :]]
    found = [[record[key] for key in keys] for record in ran.records]
    expected = [row[column:] if row else [None] * len(keys) for row in expected]
    if command == "link":  # A row with nothing in it need not be a document.
        found, expected = ([r for r in part if "".join(r).strip()] for part in (found, expected))
    elif kind == "xlsx":  # A sheet ends with its last filled row.
        del expected[max((n for n, row in enumerate(rows, 1) if any(row)), default=0) :]
    assert found == expected or (ran.status == 1 and expected == [[None] * len(keys)] * len(rows))
    assert (ran.status != 0) == bool(named)


@pytest.mark.parametrize(
    "content",
    [
        "id,body\n1,One\n2,text\n3,Three\n",
        "id,body\na,One\n\nb,Text\nc,Three\n",
        "Our texts\n\nid;body\n1;a,text,b\n2;Two\n",
        'id,body\n1,"One\ntext\nmore"\n2,Two\n',
        "id,body\na,One\nb,I like, text, and so on\nc,Three\n",
        "id, body\na, One\nb, text\n",
        ",body\n0,text\n1,Two\n",
        "# id,body\n1,text\n2,Two\n",
        "id,body\n1,One\n#text\n2,Two\n",
        "body\nOne thing\ntext\nThree\n",
        "body\nOne thing\n\ntext\nThree\n",
        "body\ntext\nTwo\n",
        "body,kind,2024\nNorvik Bank lends,text,yes\nOra City,html,no\n",
        "body, kind\nNorvik Bank lends,text\nOra City,html\n",
        "# id,body,kind\nA1,Norvik Bank lends,text\nA2,Ora City,html\n",
    ],
)
@BOTH
def test_a_row_is_not_taken_for_the_header(write, command, content):
    ran = on_column(command, write("a.csv", content))
    assert (ran.status, ran.records) == (1, [])
    assert re.search("Error: .*found '[^']*body", ran.messages)


@BOTH
def test_a_row_of_a_workbook_is_not_taken_for_the_header(command):
    ran = on_column(command, workbook([["Texts"], ["id", "body"], ["a", "One"], ["b", "text"]]))
    assert ran.status == 1 and "found 'id, body'" in ran.messages


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_row_of_an_entity_table_is_not_taken_for_the_header(write, suffix):
    rows = [["code", "title"], ["E1", "Norvik"], ["ID", "Name"], ["E2", "Lumo"]]
    path = workbook(rows) if suffix == "xlsx" else write("a.csv", "\n".join(map(",".join, rows)))
    ran = run("kb", "build", "kb", "--entities", path)
    assert ran.status == 1 and re.search("found 'code, ?title'", ran.messages)


@pytest.mark.parametrize(
    "title",
    [
        "Texts",
        "Our texts,\n,",
        "Our texts, by size",
        "Export,2024",
        "Exported:,today",
        "sep=,",
        '"Our texts\nof today",',
        '# Source: a,"b\n# By: c,d',
        "By,Ada\nOn,Monday\n",
        "#source,register\n#date,today",
        "Acme,,Page 1\nCustomers,,2024-01-01",
    ],
)
def test_a_title_may_stand_above_the_header(write, title):
    ran = on_column("match", write("a.csv", f"{title}\nid,text\n1,One\n2,Two\n"))
    assert ran.column() == ["One", "Two"]


@pytest.mark.parametrize("title", ["Our texts", "Texts\n", "Our texts\nAll of them\n", "# A\n# B"])
def test_a_title_may_stand_above_one_column(write, title):
    content = f"{title}\ntext\nOne\nTwo"
    for path in (write("a.csv", content), workbook([line or None] for line in content.split("\n"))):
        assert on_column("match", path).column() == ["One", "Two"]


def test_a_text_cell_may_be_as_long_as_a_document(write):
    long = "rain" * 250 + "\n"
    rows = f'id,text\n1,One\n2,"{long * 140}"\n3,"{long * 1000}"\n4,Four\n'
    ran = on_column("link", write("a.csv", rows))
    assert ran.column() == ["One", long * 140, "Four"]
    assert ran.status == 3 and "line 144: the text has 1,001,000 characters" in ran.messages


def test_a_message_says_how_far_a_file_was_linked(write):
    ran = on_column("link", write("a.csv", 'id,text\n1,One\n2,"Two\n3,Three\n'))
    assert ran.column() == ["One"] and "the rest" not in ran.messages
    assert re.search(r"Nothing after \S+a\.csv, line 2 was linked", ran.messages)
    assert on_column("match", "a.csv")[:2] == (1, [])
    Path("b.csv.gz").write_bytes(gzip.compress(b"text\nOne\nTwo\n")[:-4])
    assert "None of it was linked" in on_column("link", "b.csv.gz").messages


@pytest.mark.parametrize(
    "content",
    [
        'id,text\n1,"Big\n2,Ship\n3,27"\n4,Four\n',
        'id, text\n1, "Big\n2, Ship\n3, 27"\n4, Four\n',
        'text,id\n"Big,1\nShip,2\n27",3\nFour,4\n',
        'name,text\nAda Lund,"Big\nBo,Ship\nCy,27"\nDi,Four\n',
        'by\ttext\nAda Lund\t"Big\n\nBo\t27"\nCy\tFour\n',
    ],
)
def test_rows_between_two_stray_quotes_are_named(write, content):
    ran = on_column("link", write("a.csv", content))
    assert (ran.status, ran.column()) == (3, ["Four"])
    assert "line 2: a quoted value runs on to line 4" in ran.messages


@pytest.mark.parametrize("text", ["Sales\nwere 1,000", "Big\nold, grey", 'A "b"\n2,c'])
def test_commas_in_a_text_of_several_lines_are_no_rows(write, text):
    quoted = text.replace('"', '""')
    assert on_column("link", write("a.csv", f'id,text\n1,"{quoted}"\n'))[::2] == (0, "")
    assert on_column("link", write("a.csv", f'id,by,text\n1,Bo,"{quoted},000"\n')).status == 0


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(["Hello,", "Ada", "was 1,200", "so, then", "2024."]), min_size=2),
    st.lists(st.sampled_from(" \n"), min_size=9, max_size=9),
    st.sampled_from(["text,a", "a,text", "a,text,b", "text,a,b", "a,b,text"]),
)
def test_wrapped_prose_is_one_value_in_any_column(words, gaps, header):
    text, names = "".join(map(str.__add__, words, gaps)).strip(), header.split(",")
    with Path("a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([names, [text if name == "text" else "7" for name in names]])
    assert [row["text"] for _, row in read_table_records(Path("a.csv"), ["text"])] == [text]


def test_match_gives_a_row_for_each_blank(write):
    names = ["Norvik Bank", "", "text", " ", "Café Lumo"]
    assert run("match", write("a.txt", "\n".join(names))).column() == names
    for path in (
        write("a.csv", "\n".join(["text", *names])),
        write("b.csv", "\n".join(["text,n", *(name and f"{name},1" for name in names)])),
        workbook([name or None] for name in ["text", *names]),
    ):
        assert on_column("match", path).column() == names


def test_cells_keep_their_spaces(write):
    ran = on_column("link", write("a.csv", 'text,note\n  One,  a \nTwo, "b, c"\n Three, "d"\n'))
    assert (ran.column(), ran.column("note")) == (["  One", "Two", " Three"], ["  a ", "b, c", "d"])
    assert on_column("link", write("a.csv", "text\n\tOne, two\t\n")).column() == ["\tOne, two\t"]
    assert on_column("link", write("a.csv", "id, text\n1, One\n")).column() == ["One"]


def test_the_id_may_be_in_any_case(write):
    ran = on_column("link", write("a.csv", "ID,text\nD7,One\n,Two\n"))
    assert ran.column("id")[0] == "D7" and ran.column("id")[1].endswith("a.csv:3")
    run("link", write("a.jsonl", '{"Id": "D8", "text": "One"}'), "--output", "out.ttl")
    assert '"D8"' in Path("out.ttl").read_text()


@BOTH
@pytest.mark.parametrize("end", ["\r\n\x1a", "\r\n\x1a\r\n", "\x1a"])
def test_the_mark_that_ends_a_dos_file_is_no_row(write, command, end):
    ran = on_column(command, write("a.csv", f"text,n\r\nOne,1\r\n\x1a\r\nTwo,2{end}"))
    assert (ran.status, ran.column(), ran.column("n")) == (
        0,
        ["One", "\x1a", "Two"],
        ["1", "", "2"],
    )


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "arguments",
    [
        "link a.txt",
        "link a.txt --input-format lines",
        "link a.tsv --text-column 名前",
        "match a.txt",
        "match a.json --text-column 名前",
        "kb build kb --entities a.tsv",
        "convert a.jsonl out.spacy --lang xx",
    ],
)
def test_utf_16_is_named_whatever_its_script(write, encoding, arguments):
    write(re.search(r"a\.\w+", arguments)[0], "\ufeff名前\r\n北京\r\n".encode(encoding))
    ran = run(*arguments.split())
    assert (ran.status, ran.records) == (1, []) and "UTF-16" in ran.messages


@BOTH
def test_a_folder_of_parts_as_spark_writes_it(command):
    parts = {"lang=en/part-0": ["One", "Two"], "lang=en/part-1": [], "lang=n%2Fa/part-0": ["Three"]}
    for name, texts in (parts | {"_temporary/0/part-0": ["Failed"]}).items():
        (path := Path(f"in.parquet/{name}.snappy.parquet")).parent.mkdir(
            parents=True, exist_ok=True
        )
        parquet.write_table(pyarrow.table({"text": pyarrow.array(texts, "string")}), path)
        path.with_name(f".{path.name}.crc").write_bytes(b"crc\0")
    Path("in.parquet/_SUCCESS").touch()
    ran = on_column(command, "in.parquet")
    assert (ran.status, ran.messages, ran.column()) == (0, "", ["One", "Two", "Three"])
    assert ran.column("lang") == ["en", "en", "n/a"]
    assert "--text-column" in run(command, "in.parquet").messages


def test_an_infinity_is_passed_through():
    table = pyarrow.table({"text": ["One", "Two"], "n": [0.1, float("-inf")]})
    parquet.write_table(table, "a.parquet")
    on_column("match", "a.parquet", "--output", "b.parquet")
    assert parquet.read_table("b.parquet").select(["text", "n"]) == table
