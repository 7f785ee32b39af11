"""Every column of a table whose rows are passed on, such as texts or names to link."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile, zip_longest
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import OnBad, format_suffix, place, read_lines_good_or_bad, refuse
from spacy_he2eel.formats.tables.columns import column_name
from spacy_he2eel.formats.tables.delimited import read_every_row, read_head, require_header
from spacy_he2eel.formats.tables.json_tables import JSON_SUFFIXES, read_json_records
from spacy_he2eel.formats.tables.parquet import PARQUET_SUFFIXES, read_parquet
from spacy_he2eel.formats.tables.rows import is_workbook

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_Records = Iterator[tuple[int, dict[str, Any]]]
_Cells = Iterator[tuple[int, list[str]]]


def read_table_records(
    path: Path, needed: Sequence[str], on_bad: OnBad = refuse, *, with_blanks: bool = False
) -> _Records:
    """Each row's number, as `lines.place` takes it, and its cells by the header as it is typed.

    The second column named "note" is keyed "note (2)", and an unnamed third one "column 3".
    JSON and Parquet keep their types, and other cells are text. In JSON, only the first record
    must have the needed keys. A row that cannot be read goes to `on_bad`, once and in its turn.
    """
    wanted, suffix = _Needed(needed), format_suffix(path)
    if suffix in JSON_SUFFIXES:
        return _from_json(path, wanted, on_bad)
    if suffix in PARQUET_SUFFIXES:
        return _from_parquet(path, wanted)
    if is_workbook(path):
        from spacy_he2eel.formats.tables.workbook import read_whole_sheet  # Slow to import.

        return _keyed(read_whole_sheet(path, wanted), with_blanks)
    return _keyed(_from_delimited(path, wanted, on_bad), with_blanks)


def own_name(keys: Iterable[str], wanted: str) -> str | None:
    """The key that is `wanted`, if need be in another case or spacing."""
    name = column_name(wanted)
    similar = [key for key in keys if column_name(key) == name]
    return wanted if wanted in similar else next(iter(similar), None)


class _Needed:
    by_number = False

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def fits(self, header: Sequence[str]) -> bool:
        return set(map(column_name, self._names)) <= set(map(column_name, header))

    def missing(self, place: str, found: str) -> He2eelError:
        columns = "the columns" if len(self._names) > 1 else "the column"
        return He2eelError(
            f"{place}: expected {columns} {' and '.join(map(repr, self._names))}, and found "
            f"{found[:1_000]!r}."
        )


def _from_json(path: Path, wanted: _Needed, on_bad: OnBad) -> _Records:
    records = read_json_records(path, wanted.fits, on_bad, as_text=False)
    for number, record in records:
        if not wanted.fits(list(record)):
            raise wanted.missing(place(path, number), ", ".join(record))
        yield number, record
        yield from records


def _from_parquet(path: Path, wanted: _Needed) -> _Records:
    keys, partition = list[str](), _partition(path)

    def choose(header: list[str]) -> range:
        if not wanted.fits(names := list(dict.fromkeys([*header, *partition]))):
            raise wanted.missing(str(path), ", ".join(names))
        keys.extend(_keys(header))
        return range(len(header))

    for number, values in read_parquet(path, choose):
        row = dict(zip(keys, values, strict=True))
        yield number, row | {key: cell for key, cell in partition.items() if key not in row}


def _partition(part: Path) -> dict[str, str | None]:
    """Spark keeps the columns that it partitions by in the names of folders, such as lang=en."""
    folders = takewhile(lambda name: "=" in name, reversed(part.parent.parts))
    pairs = (map(unquote, name.split("=", 1)) for name in reversed(list(folders)))
    return {key: None if cell == _NO_PARTITION else cell for key, cell in pairs}


def _from_delimited(path: Path, wanted: _Needed, on_bad: OnBad) -> _Cells:
    head = read_head(lines := read_lines_good_or_bad(path))
    header = require_header(path, head, wanted)
    yield header.number, header.cells
    yield from read_every_row(path, head, lines, header, on_bad)


def _keyed(rows: _Cells, with_blanks: bool) -> _Records:
    """The first row is the header."""
    keys = _keys(next(rows)[1])
    for number, cells in rows:
        # Where there is one column, an empty value is told from an empty line by its quotes.
        if with_blanks or "".join(cells).strip() or len(cells) == len(keys) == 1:
            yield number, dict(zip_longest(keys, cells[: len(keys)], fillvalue=""))


def _keys(header: list[str]) -> list[str]:
    keys, typed, repeats = dict[str, None](), set(header), dict[str, int]()
    for number, cell in enumerate(header, 1):
        key = name = cell if cell.strip() else f"column {number}"
        while key in keys or (key != cell and key in typed):
            repeats[name] = repeats.get(name, 1) + 1
            key = f"{name} ({repeats[name]})"
        keys[key] = None
    return list(keys)
