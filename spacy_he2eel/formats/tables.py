"""Entity and alias tables: CSV, TSV or JSONL, as a spreadsheet or a script would write them."""

import csv
import json
import math
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.jsonl import read_objects
from spacy_he2eel.formats.lines import format_suffix, place, read_lines

_DELIMITERS = "\t,;"
_HEADER_SEARCH_LINES = 20
# Numbers stay as typed: the id 1e5 is not 100000.0.
_NUMBERS_AS_TEXT: dict[str, Any] = {"parse_int": str, "parse_float": str, "parse_constant": str}


class EntityLine(NamedTuple):
    line_number: int
    id: str
    name: str
    aliases: list[str]
    description: str
    types: list[str]
    alt_ids: list[str]


class AliasLine(NamedTuple):
    line_number: int
    alias: str
    id: str
    weight: float


def read_entity_table(path: Path) -> Iterator[EntityLine]:
    optional = ("aliases", "description", "types", "alt_ids")
    for number, row in _read_rows(path, ("id", "name"), optional):
        try:
            yield EntityLine(
                number,
                _required(row, "id"),
                _required(row, "name"),
                _list(row, "aliases"),
                _text(row.get("description"), "description"),
                _list(row, "types"),
                _list(row, "alt_ids"),
            )
        except He2eelError as error:
            raise He2eelError(f"{place(path, number)}: {error}") from None


def read_alias_table(path: Path) -> Iterator[AliasLine]:
    for number, row in _read_rows(path, ("alias", "id"), ("count",)):
        try:
            yield AliasLine(number, _required(row, "alias"), _required(row, "id"), _count(row))
        except He2eelError as error:
            raise He2eelError(f"{place(path, number)}: {error}") from None


def _read_rows(
    path: Path, required: Sequence[str], optional: Sequence[str]
) -> Iterator[tuple[int, dict[str, Any]]]:
    if format_suffix(path) not in (".jsonl", ".ndjson", ".json"):
        return _read_delimited(path, required, optional)
    return (
        (number, {_column_name(key): value for key, value in row.items()})
        for number, row in read_objects(path, **_NUMBERS_AS_TEXT)
    )


def _read_delimited(
    path: Path, required: Sequence[str], optional: Sequence[str]
) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = read_lines(path)
    head = list(islice(lines, _HEADER_SEARCH_LINES))
    header_number, delimiter, columns = _find_header(path, head, required)
    for column in (*required, *optional):
        if columns.count(column) > 1:
            raise He2eelError(f"{place(path, header_number)}: two columns are named {column!r}")
    # Strict, or a stray quote would silently swallow the rows after it.
    reader = csv.reader(
        chain(head[header_number:], lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    number = header_number + 1
    try:
        for cells in reader:
            if surplus := "".join(cells[len(columns) :]).strip():
                raise He2eelError(
                    f"{place(path, number)}: {reprlib.repr(surplus)} lies beyond the header's "
                    f"{len(columns)} columns. Put quotes around a value that holds {delimiter!r}."
                )
            if "".join(cells).strip():
                yield number, dict(zip(columns, cells, strict=False))
            number = header_number + reader.line_num + 1
    except csv.Error as error:
        raise He2eelError(
            f"{place(path, number)}: {error}. A value that starts with a quote must end with "
            'one, and have its own quotes doubled: """Weird Al"" Yankovic".'
        ) from error


def _find_header(
    path: Path, head: list[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """The header is the first line that some delimiter splits into the required columns."""
    for number, line in enumerate(head, 1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                columns = [_column_name(cell) for cell in cells]
                if set(required) <= set(columns):
                    return number, delimiter, columns
    number, line = next(((n, line) for n, line in enumerate(head, 1) if line.strip()), (1, ""))
    raise He2eelError(
        f"{place(path, number)}: expected a header with the columns {' and '.join(required)}, "
        f"found {line.strip()[:100]!r}"
    )


def _column_name(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").split())


def _text(value: Any, column: str) -> str:
    if isinstance(value, str):
        return value.strip()
    if value is None:
        return ""
    raise He2eelError(f"{column} must be text, not {reprlib.repr(value)}")


def _required(row: dict[str, Any], column: str) -> str:
    if value := _text(row.get(column), column):
        return value
    raise He2eelError(f"no {column} in the row {reprlib.repr(row)}")


def _list(row: dict[str, Any], column: str) -> list[str]:
    value = row.get(column)
    if not value:
        return []
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(json.JSONDecodeError):  # "[18F]FDG" is an alias, not broken JSON.
            value = json.loads(value, **_NUMBERS_AS_TEXT)
    items = value if isinstance(value, list) else _text(value, column).split("|")
    return [text for item in items if (text := _text(item, column))]


def _count(row: dict[str, Any]) -> float:
    typed = _text(row.get("count"), "count")
    try:
        count = float(typed or 1)
    except ValueError:
        count = math.nan
    if not 0 <= count < math.inf:
        raise He2eelError(f"count must be a number, zero or more, not {typed!r}")
    return count
