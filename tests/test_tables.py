"""Entity and alias tables, as people and spreadsheets save them."""

import datetime

import openpyxl
import pytest
from dumps import held
from spacy.vocab import Vocab
from tiny import he2eel

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.kb_files import Sources, build_kb, open_store
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.reader import AliasRow

ENTITIES = "id,name,aliases,alt_ids\nE1,Norvik Bank,Norvik,old\nE2,Norvik Shipping,Norvik,\n"
CLEAN = "id,name,aliases,description\n007,Café Lumo,CL|Lumo,A cafe\n12,Norvik Bank,,\n"
ROWS = [
    ["id", "name", "aliases", "description"],
    ["007", "Café Lumo", "CL|Lumo", "A cafe"],
    [12, "Norvik Bank"],
]


def open_kb(vocab, path):
    return DiskKB(vocab, store=open_store(path))


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def entities(write):
    return write("entities.csv", ENTITIES)


def built(table, *options):
    he2eel("kb", "build", "kb", "--entities", table, *options)
    return held("kb")


def workbook(*, formats=(), hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
        for cell, number_format in formats:
            sheet[cell].number_format = number_format
    book.save("a.xlsx")
    return "a.xlsx"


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
        ("id,name,count\nA,Paris,7\nB,Lyon,many\n", r"line 3: count must be a number.*'many'"),
        ("id,name,count,Count\nA,Paris,1,2\n", r"line 1: two columns.*'count'"),
        ("id,name,Name\n", r"line 1: two columns.*'name'"),
        ("id,name\nE3,Café\n".encode("latin-1"), r"line 2: .*0xe9.*UTF-8"),
        ("id,name\n", "no entities"),
        ("", "expected a header"),
    ],
)
def test_entity_table_errors(write, content, message):
    with pytest.raises(He2eelError, match=rf"bad\.csv.*{message}"):
        open_kb(Vocab(), write("bad.csv", content))


@pytest.mark.parametrize("row", ["N,E1,-1", "N,E1,inf", "N,E1,many", "N,E9"])
def test_a_bad_alias_leaves_the_earlier_kb_whole(write, entities, tmp_path, row):
    revision = build_kb(tmp_path / "kb", Sources(entities)).revision
    aliases = write("bad.csv", f"alias,id,count\nN,E1,2\n{row}\n")
    with pytest.raises(He2eelError, match=rf"bad\.csv, line 3: .*'{row.split(',')[-1]}'"):
        build_kb(tmp_path / "kb", Sources(entities, aliases=[aliases]))
    assert open_kb(Vocab(), tmp_path / "kb").store.revision == revision


def test_a_cut_off_gzip_file_is_named(write):
    path = write("a.csv.gz", ENTITIES)
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(He2eelError, match=r"a\.csv\.gz cannot be read"):
        open_kb(Vocab(), path)


def test_a_table_of_priors_is_not_added_to_counts(write, entities, tmp_path):
    counts = write("counts.csv", "alias,id,count\nNB,E1,1\n")
    priors = write("priors.csv", "alias,id,count\nNB,E1,0.25\nNBank,E1,1\n")
    assert not build_kb(tmp_path / "kb", Sources(entities, aliases=[counts])).has_priors
    store = build_kb(tmp_path / "kb", Sources(entities, aliases=[counts, priors]))
    assert store.has_priors
    assert store.match("nb", 5) == [AliasRow("NB", "E1", 1, 0, True, prior=0.25)]
    assert store.match("nbank", 5) == [AliasRow("NBank", "E1", 0, 0, False, prior=1)]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("sep=;\n" + CLEAN.replace(",", ";"), ""),
        (CLEAN + "\ufeff" + CLEAN, ""),
        (CLEAN.replace("Café Lumo", "Cafe\u0301\xa0Lumo\0"), ""),
        (CLEAN.replace("CL|Lumo", '"CL\r\nLumo"'), ""),
        (CLEAN.replace("CL|Lumo", "\"['CL', 'Lumo']\""), ""),
        (
            CLEAN.replace("aliases", "alias").replace("CL|", "") + "007,Café Lumo,CL",
            "",
        ),
        (CLEAN.replace("id,name", "Code No,Firm"), "id=code_no Name=FIRM"),
        (
            "id,name,short,ticker,notes\n007,Café Lumo,Lumo,CL,A cafe\n12,Norvik Bank\n",
            "aliases=ticker aliases=short description=notes",
        ),
        (
            "id,name,aliases,description\nCafé Lumo,007,CL|Lumo,A cafe\nNorvik Bank,12\n",
            "id=name name=id",
        ),
        ("\n" + CLEAN.partition("\n")[2], "id=1 name=2 aliases=3 description=4"),
    ],
)
def test_a_table_gives_the_same_kb_as_a_clean_one(write, content, columns):
    options = [part for choice in columns.split() for part in ("--column", choice)]
    assert built(write("a.csv", content), *options) == built(write("clean.csv", CLEAN))


def test_columns_are_mapped_for_added_entities_and_for_aliases(write, entities):
    aliases = write("a.jsonl", '{"Surface": "NB", "target": "E1", "n": 1.125}')
    choices = (f"--alias-column={c}" for c in ("alias=surface", "id=target", "count=n"))
    built(entities, "--aliases", aliases, *choices)
    he2eel(
        "kb", "add", "kb", write("more.csv", "E9;Ora\n"), "--column", "id=1", "--column", "name=2"
    )
    store = open_store("kb")
    assert store.match("nb", 5) == [AliasRow("NB", "E1", 1.125, 0, True)]
    assert store.entities(["E9"])["E9"].name == "Ora"


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("code,name\n1,A", "", r"--column id=NAME"),
        ("code,name\n1,A", "id", r"FIELD=COLUMN"),
        ("code,name\n1,A", "id=code id=name", r"two columns for id"),
        ("code,name\n1,A", "id=code aliases=short", r"line 1: .*short"),
        ("1,A;B", "id=1 name=2", r"both ',' and ';'"),
        ("Our firms\n1,A", "id=1 name=2", r"line 1: .*2 or more columns"),
        ("id,name\n1,A".encode("utf-16"), "", r"line 1: .*UTF-8"),
        ("id,name\n1,A".encode("utf-16-le"), "", r"line 1: .*UTF-16"),
    ],
)
def test_an_unclear_table_names_the_cause(write, content, columns, message):
    with pytest.raises(He2eelError, match=message):
        built(write("a.csv", content), *(f"--column={choice}" for choice in columns.split()))


def test_a_column_that_looks_meant_is_not_passed_over_in_silence(write):
    with pytest.warns(UserWarning, match="--column aliases=synonyms"):
        built(write("a.csv", "id,name,Synonyms\nE1,Norvik Bank,NB\n"))


@pytest.mark.parametrize(
    "typed", ["1250;2.5", "1,250;2.5", "1.250;2,5", "1 250,0;2,50", "1’250.0;25e-1"]
)
def test_counts_are_read_by_the_marks_that_the_table_uses(write, entities, typed):
    aliases = write("a.csv", "alias;id;count\nNB;E1;{}\nNB;E2;{}\n".format(*typed.split(";")))
    built(entities, "--aliases", aliases)
    assert [row.table_count for row in open_store("kb").match("nb", 5)] == [1250, 2.5]


@pytest.mark.parametrize("typed", ["1.250", "1,250"])
def test_a_count_that_could_be_read_two_ways_is_refused(write, entities, typed):
    with pytest.raises(He2eelError, match=rf"line 3: .*'{typed}'.*thousands"):
        built(entities, "--aliases", write("a.csv", f"alias;id;count\nNB;E2;3\nNB;E1;{typed}\n"))


def test_a_workbook_gives_the_same_kb_as_a_clean_table(write):
    clean = built(write("clean.csv", CLEAN))
    assert built(workbook(firms=ROWS)) == clean
    messy = [["Our firms"], [], [" ID ", "Name", "Aliases", "Description", "Founded"]]
    messy += [[7, *ROWS[1][1:], datetime.date(2001, 2, 3)], [], [12.0, "Norvik Bank"]]
    sheets = {"notes": [["Read me"]], "old": ROWS[:2], "firms": messy}
    assert built(workbook(**sheets, formats=[("A4", "000")], hidden=["old"])) == clean


def test_one_workbook_may_hold_both_tables():
    book = workbook(firms=ROWS, aliases=[["alias", "id", "count"], ["NB", 12, 1.125]])
    built(book, "--aliases", book)
    assert open_store("kb").match("nb", 5) == [AliasRow("NB", "12", 1.125, 0, True)]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"a": [*ROWS, ["G1", datetime.date(2024, 9, 2)]]}, r"row 4: the name in cell B4 .*date"),
        ({"a": [*ROWS, [1.23456789012345e17, "A"]]}, r"row 4: the id .*lost digits"),
        ({"a": [*ROWS, ["#N/A", "A"]]}, r"row 4: .*#N/A"),
        ({"a": [*ROWS, ["E1", "A", "=B4"]]}, r"row 4: .*formula with no result"),
        ({"a": ROWS, "b": ROWS}, r"'a' and 'b'"),
        ({"a": ROWS[1:]}, r"expected a header.*007"),
    ],
)
def test_what_a_spreadsheet_has_spoilt_is_named(sheets, message):
    with pytest.raises(He2eelError, match=rf"a\.xlsx.*{message}"):
        built(workbook(**sheets))


@pytest.mark.parametrize(
    ("name", "message"), [("a.xlsx", "no .xlsx workbook"), ("a.xls", "Save it")]
)
def test_a_file_that_is_no_workbook(write, name, message):
    with pytest.raises(He2eelError, match=message):
        built(write(name, CLEAN))


def test_a_mapped_list_keeps_its_own_column_and_repeated_rows_keep_their_types(write):
    table = write("a.csv", "id,name,aliases,ticker,type\nE1,A,B,C,ORG\nE1,A,,,BANK\n")
    [(entity, aliases)] = built(table, "--column", "aliases=ticker")
    assert (entity.types, [row.alias for row in aliases]) == (("ORG", "BANK"), ["A", "B", "C"])
    with pytest.raises(He2eelError, match="no record has the key 'syns'"):
        built(write("a.jsonl", '{"id": "E1", "name": "A"}'), "--column", "aliases=syns")


def test_stray_quotes_that_swallow_rows_are_refused(write):
    with pytest.raises(He2eelError, match="line 2: a quoted value runs on"):
        built(write("a.tsv", 'id\tname\tdescription\nE1\tA\t"Big\nE2\tB\tShip\nE3\tC\t27"\n'))
    assert len(built(write("a.csv", 'id,name,description\nE1,A,"Big\nold, grey, dull"\n'))) == 1


def test_a_number_format_neither_rounds_an_id_nor_hides_a_part_of_it():
    rows = [["id", "name"], [250.13, "A"], [8, "B"]]
    found = built(workbook(a=rows, formats=[("A2", "0.0"), ("A3", "000;@")]))
    assert [entity.id for entity, _ in found] == ["008", "250.13"]
    with pytest.raises(He2eelError, match=r"cell A3 is 8, but its format"):
        built(workbook(a=rows, formats=[("A3", '"E"000')]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,name,count\nA,Paris,2100000.5\nB,Paris,\nC,Paris,0\n"),
        ("a.csv", "ID;Name;Count\nA;Paris;2.100.000,5\nB;Paris;\nC;Paris;0\n"),
        (
            "a.jsonl",
            '{"id": "A", "name": "Paris", "count": 2100000.5}\n'
            '{"id": "B", "name": "Paris"}\n{"id": "C", "name": "Paris", "count": 0}\n',
        ),
    ],
)
def test_an_entity_has_its_own_count(write, name, content):
    entities = open_store(write(name, content)).entities("ABC")
    assert [entities[id].count for id in "ABC"] == [2100000.5, 0, 0]
    assert not entities["A"].table_count


@pytest.mark.filterwarnings("error")
def test_a_products_weight_is_not_taken_for_a_count(write):
    assert open_store(write("a.csv", "id,name,weight\nA,Anvil,50\n")).entities("A")["A"].count == 0
