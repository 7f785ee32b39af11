"""The rows of a table, by field, whatever kind of file holds it."""

import csv
import re
import reprlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.jsonl import parse_objects
from spacy_he2eel.formats.lines import (
    JSONL_SUFFIXES,
    WORKBOOK_SUFFIXES,
    format_suffix,
    place,
    read_lines,
)
from spacy_he2eel.formats.tables.columns import HEADER_SEARCH_ROWS, Columns, Row, column_name
from spacy_he2eel.formats.tables.notices import warn
from spacy_he2eel.limits import MAX_FIELD_CHARS

# Numbers stay as typed: the id 1e5 is not 100000.0.
NUMBERS_AS_TEXT: dict[str, Any] = {"parse_int": str, "parse_float": str, "parse_constant": str}

_DELIMITERS = "\t,;"
_NO_ROW = re.compile(r"(sep=.)?\s*")  # Excel takes that for the delimiter.
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")


def read_rows(path: Path, columns: Columns) -> Iterator[tuple[int, Row]]:
    """With their line numbers, and without the blank ones."""
    if is_workbook(path):
        from spacy_he2eel.formats.tables.workbook import read_sheet  # openpyxl is slow to import.

        return read_sheet(path, columns)
    if holds_objects(path):
        return _read_objects(path, columns)
    return _read_delimited(path, columns)


def is_workbook(path: Path) -> bool:
    if (suffix := format_suffix(path)) in _OTHER_WORKBOOKS:
        raise He2eelError(f'{path}: {suffix} cannot be read. Save it as .xlsx or "CSV UTF-8".')
    return suffix in WORKBOOK_SUFFIXES


def holds_objects(path: Path) -> bool:
    return format_suffix(path) in (*JSONL_SUFFIXES, ".json")


def _read_objects(path: Path, columns: Columns) -> Iterator[tuple[int, Row]]:
    """Each object is its own header."""
    layouts: dict[tuple[str, ...], dict[str, list[int]]] = {}
    for number, record in parse_objects(read_lines(path), path, **NUMBERS_AS_TEXT):
        if (keys := tuple(record)) not in layouts:
            layouts[keys] = columns.layout(keys, place(path, number), is_object=True)
        values = list(record.values())
        yield number, {field: [values[i] for i in at] for field, at in layouts[keys].items()}
    if absent := columns.absent_from({column_name(key) for keys in layouts for key in keys}):
        raise He2eelError(f"{path}: no record has the key {absent[0]!r}")


def _read_delimited(path: Path, columns: Columns) -> Iterator[tuple[int, Row]]:
    lines = read_lines(path)
    head = list(islice(lines, HEADER_SEARCH_ROWS))
    header_number, delimiter, header = _find_header(path, head, columns)
    layout = columns.layout(header, place(path, header_number))
    header_number -= columns.by_number  # Then that line is a row like the others.
    names = list(map(column_name, header))
    cutters = [(field, _cutter(places)) for field, places in layout.items()]
    # Strict, or a stray quote would silently swallow the rows after it.
    reader = csv.reader(
        chain(head[header_number:], lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    number = header_number + 1
    try:
        for cells in reader:
            if surplus := "".join(cells[len(header) :]).strip():
                raise He2eelError(
                    f"{place(path, number)}: {reprlib.repr(surplus)} lies beyond the table's "
                    f"{len(header)} columns. Put quotes around a value that holds {delimiter!r}."
                )
            if header_number + reader.line_num > number and _holds_a_row(cells, delimiter, header):
                warn(
                    f"{place(path, number)}: a quoted value runs on over what looks like other "
                    "rows. If its quote is a stray one, those rows are lost."
                )
            if "".join(cells).strip() and (columns.by_number or not _is_header(cells, names)):
                yield number, {field: cut(cells) for field, cut in cutters}
            number = header_number + reader.line_num + 1
    except csv.Error as error:
        problem = str(error)
        if "field limit" in problem:
            problem = f"a value is over the limit of {MAX_FIELD_CHARS:,} characters"
        raise He2eelError(
            f"{place(path, number)}: {problem}. A value that starts with a quote must end with "
            'one, and have its own quotes doubled: """Weird Al"" Yankovic".'
        ) from error


def _cutter(places: list[int]) -> Callable[[list[str]], list[str]]:
    """Gives those of these cells that a row has."""
    if len(places) > 1:
        return lambda cells: [cells[place] for place in places if place < len(cells)]
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _holds_a_row(cells: list[str], delimiter: str, header: list[str]) -> bool:
    """In prose, a space follows a comma."""
    lines = (line for cell in cells for line in cell.splitlines()[1:])
    return any(
        line.count(delimiter) - line.count(f"{delimiter} ") >= len(header) - 1 for line in lines
    )


def _is_header(cells: list[str], names: list[str]) -> bool:
    """Exports that were joined end to end repeat it."""
    if len(cells) < 2 or column_name(cells[0]) != names[0]:
        return False
    return all(column_name(cell) == name for cell, name in zip(cells, names, strict=False))


def _find_header(path: Path, head: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The first line that some delimiter splits into the required columns."""
    filled = [(number, line) for number, line in enumerate(head, 1) if not _NO_ROW.fullmatch(line)]
    for number, line in filled[:1] if columns.by_number else filled:
        fitting = [(d, cells) for d in _DELIMITERS if columns.fits(cells := _split(line, d))]
        if len(fitting) > 1 and columns.by_number:
            raise He2eelError(
                f"{place(path, number)}: both {fitting[0][0]!r} and {fitting[1][0]!r} could "
                "separate the columns. Give the table a header."
            )
        if fitting:
            return number, *fitting[0]
    number, line = filled[0] if filled else (1, "")
    raise columns.missing(place(path, number), line.strip())


def _split(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return []
