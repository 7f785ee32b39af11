"""The rows of a plain table, by field."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.jsonl import Numbered
from spacy_he2eel.formats.lines import (
    WORKBOOK_SUFFIXES,
    OnBad,
    format_suffix,
    place,
    read_lines,
    refuse,
)
from spacy_he2eel.formats.tables.columns import Columns, Row, column_name
from spacy_he2eel.formats.tables.delimited import read_cells, read_head, require_header
from spacy_he2eel.formats.tables.json_tables import JSON_SUFFIXES, read_json_records
from spacy_he2eel.formats.tables.parquet import is_parquet, read_parquet
from spacy_he2eel.formats.tables.values import as_cell

Rows = Iterator[tuple[int, Row]]
_Values = Iterable[tuple[int, Sequence[Any]]]
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")


def read_rows(path: Path, columns: Columns, on_bad: OnBad = refuse) -> Rows:
    """With their line numbers, and without the blank ones."""
    if is_parquet(path):
        return rows_of_columns(lambda choose: read_parquet(path, choose), path, columns, on_bad)
    if is_workbook(path):
        from spacy_he2eel.formats.tables.workbook import read_sheet  # openpyxl is slow to import.

        return read_sheet(path, columns, on_bad)
    if holds_objects(path):
        records = read_json_records(path, columns.has_required, on_bad, as_text=True)
        return rows_of_records(records, path, columns, on_bad)
    return _read_delimited(path, columns, on_bad)


def is_workbook(path: Path) -> bool:
    if (suffix := format_suffix(path)) in _OTHER_WORKBOOKS:
        raise He2eelError(f'{path}: {suffix} cannot be read. Save it as .xlsx or "CSV UTF-8".')
    return suffix in WORKBOOK_SUFFIXES


def holds_objects(path: Path) -> bool:
    """Whether its numbers were written by a program, and so with a decimal point."""
    return format_suffix(path) in JSON_SUFFIXES or is_parquet(path)


def rows_of_records(records: Numbered, path: Path, columns: Columns, on_bad: OnBad) -> Rows:
    """Each record is its own header."""
    layouts: dict[tuple[str, ...], dict[str, list[int]]] = {}
    has_fitted = False
    for number, record in records:
        if (keys := tuple(record)) not in layouts:
            layouts[keys] = columns.layout(keys, place(path, number), is_object=True)
            has_fitted = has_fitted or columns.has_required(keys)
        if has_fitted:
            values = list(record.values())
            yield number, {field: [values[i] for i in at] for field, at in layouts[keys].items()}
        else:
            _refuse_columns(columns.lacking(place(path, number), keys), on_bad)
    found = dict.fromkeys(key for keys in layouts for key in keys)
    if has_fitted and (absent := columns.absent_from(set(map(column_name, found)))):
        raise He2eelError(
            f"{path}: no record has the key {absent[0]!r}. Theirs are {', '.join(found)[:1_000]}."
        )


def rows_of_columns(
    read: Callable[[Callable[[list[str]], list[int]]], _Values],
    path: Path,
    columns: Columns,
    on_bad: OnBad,
) -> Rows:
    """For a table that is stored by column, of which `read` gives only those that are chosen."""
    fields: list[str] = []

    def choose(header: list[str]) -> list[int]:
        if not columns.fits(header):
            raise columns.lacking(str(path), header)
        layout = columns.layout(header, str(path))
        fields.extend(field for field, at in layout.items() for _ in at)
        return [i for at in layout.values() for i in at]

    def rows() -> Rows:
        for number, values in read(choose):
            row: Row = {field: [] for field in columns.fields}
            for field, value in zip(fields, values, strict=True):
                row[field].append(value)
            yield number, row

    return as_text(rows(), path, on_bad)


def as_text(rows: Rows, path: Path, on_bad: OnBad) -> Rows:
    """For rows of Python's values."""
    for number, row in rows:
        try:
            row = {field: [as_cell(v, field) for v in values] for field, values in row.items()}
        except He2eelError as error:
            on_bad(He2eelError(f"{place(path, number)}: {error}"))
            continue
        if any(cell != "" for cells in row.values() for cell in cells):
            yield number, row


def _refuse_columns(error: He2eelError, on_bad: OnBad) -> None:
    """Advice to skip the row would mislead: every row is likely to be like it."""
    try:
        on_bad(error)
    except He2eelError:
        raise error from None


def _read_delimited(path: Path, columns: Columns, on_bad: OnBad) -> Rows:
    head = read_head(lines := read_lines(path, on_bad))
    header = require_header(path, head, columns)
    layout = columns.layout(header.cells, place(path, header.number + columns.by_number))
    cutters = [(field, _cutter(places)) for field, places in layout.items()]
    rows = read_cells(path, head, lines, header, by_number=columns.by_number, on_bad=on_bad)
    for number, cells in rows:
        yield number, {field: cut(cells) for field, cut in cutters}


def _cutter(places: list[int]) -> Callable[[list[str]], list[str]]:
    """Gives those of these cells that a row has."""
    if len(places) > 1:
        return lambda cells: [cells[place] for place in places if place < len(cells)]
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
