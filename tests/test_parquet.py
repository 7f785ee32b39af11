"""Parquet as Spark and pandas write it."""

import subprocess
import sys

import pyarrow
import pytest
import spacy
import tiny
from dumps import held
from pyarrow import parquet
from test_published_tables import entity, names, opened
from tiny import he2eel

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.text_columns import read_text_column

NOON = 1_725_278_400 * 10**9  # Of 2 September 2024, in UTC.


def times():
    nanoseconds = pyarrow.timestamp("ns")
    inner = pyarrow.struct([("at", pyarrow.list_(nanoseconds))])
    return pyarrow.table(
        {
            "id": ["E1", "E2"],
            "name": ["Norvik", "Ora"],
            "plain": pyarrow.array([NOON + 1, None], nanoseconds),
            "offset": pyarrow.array([NOON + 1000, -1], pyarrow.timestamp("ns", "+02:00")),
            "zoned": pyarrow.array([NOON // 1000, None], pyarrow.timestamp("us", "Mars/Olympus")),
            "far": pyarrow.array([10**15, None], pyarrow.timestamp("ms", "UTC")),
            "time": pyarrow.array([10**9 + 1, None], pyarrow.time64("ns")),
            "took": pyarrow.array([10**9 + 1, None], pyarrow.duration("ns")),
            "inner": pyarrow.array([{"at": [NOON + 1]}, None], inner),
            "map": pyarrow.array([[("a", 1)], []], pyarrow.map_(pyarrow.string(), nanoseconds)),
        }
    )


def test_times_pass_through_whole(tmp_path):
    parquet.write_table(times(), path := tmp_path / "a.parquet")
    first, second = (row.cells for row in read_text_column(path, "name", pytest.fail))
    assert first == {
        "id": "E1",
        "name": "Norvik",
        "plain": "2024-09-02 12:00:00.000000001",
        "offset": "2024-09-02 14:00:00.000001+02:00",
        "zoned": "2024-09-02 12:00:00+00:00",
        "far": "33658-09-27 01:46:40+00:00",
        "time": "00:00:01.000000001",
        "took": "0:00:01.000000001",
        "inner": {"at": ["2024-09-02 12:00:00.000000001"]},
        "map": [["a", "1970-01-01 00:00:00.000000001"]],
    }
    assert (second["plain"], second["offset"]) == (None, "1970-01-01 01:59:59.999999999+02:00")
    assert names(opened(path)) == {"E1": ["Norvik"], "E2": ["Ora"]}


def test_times_need_neither_pandas_nor_a_database_of_zones(tmp_path):
    at = pyarrow.array([NOON + 1], pyarrow.timestamp("ns", "Europe/Oslo"))
    parquet.write_table(pyarrow.table({"at": at}), path := tmp_path / "a.parquet")
    script = """
import pathlib, sys, zoneinfo
class Absent:
    def find_spec(self, name, *_):
        if name in ("pandas", "tzdata", "pytz"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
zoneinfo.reset_tzpath([])
from spacy_he2eel.formats.text_columns import read_text_column
print(next(read_text_column(pathlib.Path(sys.argv[1]), "at", print)).text)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert printed == "2024-09-02 12:00:00.000000001+00:00\n"
    [row] = read_text_column(path, "at", pytest.fail)
    assert row.text == "2024-09-02 14:00:00.000000001+02:00"


def write_part(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pyarrow.table(columns), path)


@pytest.fixture(params=["firms", "firms.parquet"])
def parts(tmp_path, request):
    folder = tmp_path / request.param
    write_part(folder / "type=A%2FS" / "part-0.snappy.parquet", id=[1], name=["Norvik"])
    unsorted = folder / "type=__HIVE_DEFAULT_PARTITION__"
    write_part(unsorted / "part-1.snappy.parquet", name=["Ora"], aliases=[["OR"]], id=[2])
    write_part(unsorted / "part-2.snappy.parquet", id=[], name=[])
    write_part(folder / "_temporary" / "part-3.parquet", id=[3], name=["Unfinished"])
    for name in ("_SUCCESS", ".part-0.snappy.parquet.crc"):
        (folder / name).touch()
    return folder


def test_a_folder_of_parts_is_one_table(parts, tmp_path):
    store = opened(parts)
    assert names(store) == {"1": ["Norvik"], "2": ["Ora", "OR"]}
    assert [entity(store, id).types for id in "12"] == [("A/S",), ()]
    he2eel("kb", "build", tmp_path / "kb", "--entities", parts)
    assert [found.name for found, _ in held(tmp_path / "kb")] == ["Norvik", "Ora"]
    assert "Ora" in he2eel("kb", "info", parts, "OR", "--column", "description=type").stdout


def test_the_cache_sees_each_change_to_a_folder(parts):
    assert opened(parts).cache_key == opened(parts).cache_key is not None
    (parts / "type=A%2FS").rename(parts / "type=AB")
    assert entity(opened(parts), "1").types == ("AB",)
    write_part(parts / "type=AB" / "part-9.parquet", id=[9], name=["Lumo"])
    assert "9" in names(opened(parts))


def test_a_folder_that_cannot_be_read_whole_is_refused(parts):
    (parts / "part-4.parquet").write_text("cut")
    with pytest.raises(He2eelError, match=r"part-4\.parquet is damaged"):
        opened(parts)
    (parts / "_delta_log").mkdir()
    with pytest.raises(He2eelError, match="Delta Lake"):
        opened(parts)


def test_a_folder_of_parts_takes_the_settings_columns(parts, bert):
    config = tiny.linker_config(bert, parts) | {"kb_columns": {"description": "type"}}
    assert spacy.blank("xx").add_pipe("he2eel", config=config).kb.get("1").description == "A/S"
