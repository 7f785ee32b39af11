"""Fields within fields, and columns that are joined."""

import json

import openpyxl
import pandas
import polars
import pyarrow
import pytest
import spacy
import tiny
from dumps import held
from pyarrow import parquet
from test_published_tables import entity, names, opened

from spacy_he2eel.errors import He2eelError

COUNTRIES = [
    {
        "name": {"Common": "Norvikia", "official": "Norvik Realm"},
        "ids": {"iso": "NVK"},
        "aliases": [{"value": "Nor"}, {"value": "Vik"}],
        "labels": {"de": {"text": "Norwik"}, "fr": {"text": "Norvique"}},
    },
    {
        "name": {"Common": "Ora", "official": None},
        "ids": {"iso": "ORA"},
        "aliases": [],
        "labels": None,
    },
]
PATHS = {"id": "ids.iso", "name": "name.common", "aliases": ["aliases.value", "labels.*.text"]}
PEOPLE = [
    ["id", "First Name", "middle", "last"],
    [1, "Ada", "M.", "Lund"],
    [2, "Eli", "NULL", "Null"],
]
PEOPLE += [[3, "", "", "Zed"]]


@pytest.fixture(params=["json", "jsonl", "parquet", "list", "pandas", "polars", "arrow"])
def countries(request, write, tmp_path):
    parquet.write_table(pyarrow.Table.from_pylist(COUNTRIES), stored := tmp_path / "a.parquet")
    return {
        "json": lambda: write("a.json", json.dumps(COUNTRIES)),
        "jsonl": lambda: write("a.jsonl", "\n".join(map(json.dumps, COUNTRIES))),
        "parquet": lambda: stored,
        "list": lambda: COUNTRIES,
        "pandas": lambda: pandas.read_parquet(stored),
        "polars": lambda: polars.DataFrame(COUNTRIES),
        "arrow": lambda: parquet.read_table(stored),
    }[request.param]()


def test_paths_lead_into_nested_fields(countries):
    assert names(opened(countries, PATHS)) == {
        "NVK": ["Norvikia", "Nor", "Norvique", "Norwik", "Vik"],
        "ORA": ["Ora"],
    }
    joined = {"name": "{name.common} ({name.official})", "description": "aliases.1.value"}
    store = opened(countries, {"id": "ids.iso"} | joined)
    assert names(store) == {"NVK": ["Norvikia (Norvik Realm)"], "ORA": ["Ora"]}
    assert entity(store, "NVK").description == "Vik"


def test_the_message_lists_the_paths(countries):
    for columns, message in [
        (None, r"no column 'id'.* name\.Common, name\.official, ids\.iso, aliases\.value"),
        ({"id": "ids.iso"}, r"'name' holds fields.*--column name=name\.Common"),
        (PATHS | {"name": "name.short"}, r"no column 'name\.short'\. .*name\.official"),
        (PATHS | {"types": "name.kind"}, r"no record has the key 'name\.kind'.*name\.official"),
    ]:
        with pytest.raises(He2eelError, match=message):
            opened(countries, columns)


def test_a_file_may_hold_one_nested_record(write):
    table = write("a.json", json.dumps({"name": {"common": "Aruba"}, "ids": {"iso": "ABW"}}))
    assert names(opened(table, {"id": "ids.iso", "name": "name.common"})) == {"ABW": ["Aruba"]}


def test_the_columns_that_pandas_writes_are_no_nested_record(write):
    table = write("a.json", pandas.DataFrame({"id": [7, 8], "name": ["Ora", "Lumo"]}).to_json())
    assert names(opened(table)) == {"7": ["Ora"], "8": ["Lumo"]}


def test_a_column_that_is_spelt_like_a_path_or_a_template_is_that_column():
    record = {
        "a": {"b": "inner"},
        "a.b": "E1",
        "{x}": "Ora",
        "x": "X",
        "alias": "O",
        "alias.1": "R",
    }
    columns = {"id": "a.b", "name": "{x}", "aliases": "alias.1"}
    assert names(opened([record], columns)) == {"E1": ["Ora", "O", "R"]}


@pytest.mark.parametrize("form", ["csv", "numbers", "xlsx", "records", "frame"])
def test_columns_are_joined(write, tmp_path, form):
    columns = {"name": "{first name} {middle} {last}", "aliases": "{last}, {First Name}"}
    lines = [",".join(map(str, row)) for row in PEOPLE]
    table = write("a.csv", "\n".join(lines))
    if form == "numbers":
        table = write("a.csv", "\n".join(lines[1:]))
        columns = {"id": 1, "name": "{2} {3} {4}", "aliases": "{4}, {2}"}
    elif form == "xlsx":
        book = openpyxl.Workbook()
        for row in PEOPLE:
            book.active.append(row)
        book.save(table := tmp_path / "a.xlsx")
    elif form != "csv":
        table = [{k: v for k, v in zip(PEOPLE[0], row, strict=True) if v} for row in PEOPLE[1:]]
        table = pandas.DataFrame(table) if form == "frame" else table
    assert names(opened(table, columns)) == {
        "1": ["Ada M. Lund", "Lund, Ada"],
        "2": ["Eli Null", "Null, Eli"],
        "3": ["Zed"],
    }
    with pytest.raises(He2eelError, match=r"surname|9 or more"):
        opened(table, columns | {"name": "{9} {2}" if form == "numbers" else "{last} {surname}"})


def test_a_template_as_a_flag_and_as_a_setting(write, tmp_path, bert):
    table, kb = write("a.csv", "id,first,last\n1,Ada,Lund\n"), tmp_path / "kb"
    build = ("kb", "build", kb, "--entities", table)
    for flags in ([], ["--column", "name=first", "--column", "name=last"]):
        with pytest.raises(He2eelError, match=r'--column "name=\{first\} \{last\}"'):
            tiny.he2eel(*build, *flags)
    tiny.he2eel(*build, "--column", "name={first} {last}")
    assert [found.name for found, _ in held(kb)] == ["Ada Lund"]
    nlp = spacy.blank("xx")
    config = tiny.linker_config(bert, table) | {"kb_columns": {"name": "{first} {last}"}}
    assert nlp.add_pipe("he2eel", config=config).kb.get("1").name == "Ada Lund"
    saved = spacy.util.Config().from_str(nlp.config.to_str())
    assert saved["components"]["he2eel"]["kb_columns"] == config["kb_columns"]
