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
    read_lines_good_or_bad,
    refuse,
)
from spacy_he2eel.formats.tables.columns import Columns, Row, column_name
from spacy_he2eel.formats.tables.delimited import read_cells, read_head, require_header
from spacy_he2eel.formats.tables.json_tables import JSON_SUFFIXES, read_json_records
from spacy_he2eel.formats.tables.nested import is_nested, list_paths, with_paths
from spacy_he2eel.formats.tables.parquet import is_parquet, read_parquet
from spacy_he2eel.formats.tables.values import as_cell

Rows = Iterator[tuple[int, Row]]
_ReadColumns = Callable[[Callable[[list[str]], list[int]]], Iterable[tuple[int, Sequence[Any]]]]
_MOST_PATHS_KEPT = 1_000
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")


def read_rows(path: Path, columns: Columns, on_bad: OnBad = refuse) -> Rows:
    """Yield each row's number and its cells by field, in any plain format, less blank rows."""
    if is_parquet(path):
        return rows_of_columns(lambda choose: read_parquet(path, choose), path, columns, on_bad)
    if is_workbook(path):
        from spacy_he2eel.formats.tables.workbook import read_sheet  # openpyxl is slow to import.

        return read_sheet(path, columns, on_bad)
    if holds_objects(path):
        records = read_json_records(path, columns.may_have_required, on_bad, as_text=True)
        return rows_of_records(records, path, columns, on_bad)
    return _read_delimited(path, columns, on_bad)


def is_workbook(path: Path) -> bool:
    """Whether `path` has the suffix of a workbook that we read. Another's raises He2eelError."""
    if (suffix := format_suffix(path)) in _OTHER_WORKBOOKS:
        raise He2eelError(f'{path}: {suffix} cannot be read. Save it as .xlsx or "CSV UTF-8".')
    return suffix in WORKBOOK_SUFFIXES


def holds_objects(path: Path) -> bool:
    """Whether the table is JSON or Parquet, whose numbers always have a point for decimals."""
    return format_suffix(path) in JSON_SUFFIXES or is_parquet(path)


def rows_of_records(records: Numbered, path: Path, columns: Columns, on_bad: OnBad) -> Rows:
    """Yield each record's number and its values by field. Its own keys are its header."""
    layouts: dict[tuple[str, ...], dict[str, list[int]]] = {}
    has_fitted, found = False, dict[str, None]()
    for number, whole in records:
        record = with_paths(whole, columns.paths, columns.named) if columns.paths else whole
        if (keys := tuple(record)) not in layouts:
            layouts[keys] = columns.layout(keys, place(path, number), is_object=True)
            has_fitted = has_fitted or columns.has_required(keys)
            found |= dict.fromkeys(list_paths(whole) if len(found) < _MOST_PATHS_KEPT else ())
        if not has_fitted:
            _refuse_columns(columns.lacking(place(path, number), _header(whole, record)), on_bad)
            continue
        values, layout = list(record.values()), layouts[keys]
        inner = [
            (field, keys[i])
            for field, at in layout.items()
            for i in at
            if not isinstance(values[i], str) and is_nested(values[i])
        ]
        for field, key in inner[:1]:
            paths = list_paths({key: record[key]})
            _refuse_columns(columns.nested(place(path, number), field, key, paths), on_bad)
        if not inner:
            yield number, {field: [values[i] for i in at] for field, at in layout.items()}
    names = {column_name(key) for keys in layouts for key in keys}
    if has_fitted and (absent := columns.absent_from(names)):
        raise He2eelError(
            f"{path}: no record has the key {absent[0]!r}. Theirs are {', '.join(found)[:1_000]}."
        )


def _header(whole: dict[str, Any], record: dict[str, Any]) -> list[str]:
    """The paths that a record has, with those that were asked for and found."""
    return list(dict.fromkeys([*list_paths(whole), *(key for key in record if key not in whole)]))


def rows_of_columns(read: _ReadColumns, path: Path, columns: Columns, on_bad: OnBad) -> Rows:
    """For a table that is stored by column, of which `read` gives only those that are chosen."""
    keys: list[str] = []

    def choose(header: list[str]) -> list[int]:
        if not columns.fits(header) and not (columns.paths and columns.may_have_required(header)):
            first = (
                next(iter(read(lambda names: list(range(len(names))))), None) if header else None
            )
            paths = list_paths(dict(zip(header, first[1], strict=True))) if first else header
            raise columns.lacking(str(path), paths)
        columns.layout(header, str(path))  # For its hints, and its refusal of a repeated name.
        names = [str(n) for n in range(1, len(header) + 1)] if columns.by_number else header
        chosen = [i for i, name in enumerate(names) if columns.may_read(name)]
        keys.extend(names[i] for i in chosen)
        return chosen

    records = ((number, dict(zip(keys, values, strict=True))) for number, values in read(choose))
    return as_text(rows_of_records(records, path, columns, on_bad), path, on_bad)


def as_text(rows: Rows, path: Path, on_bad: OnBad) -> Rows:
    """Yield rows of Python's values with those made text, less the rows that are then blank."""
    for number, row in rows:
        try:
            for field, values in row.items():
                if values:
                    row[field] = [as_cell(value, field) for value in values]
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
    head = read_head(lines := read_lines_good_or_bad(path))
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
