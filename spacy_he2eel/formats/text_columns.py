"""Tables with a column of texts or names, whose other columns are passed through."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import isfinite, isnan
from pathlib import Path
from typing import Any, NamedTuple

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import OnBad, place
from spacy_he2eel.formats.tables.records import own_name, read_table_records

TEXT_TABLE_SUFFIXES = (".csv", ".tsv")
BINARY_TABLE_SUFFIXES = (".xlsx", ".xlsm", ".parquet", ".pq")


class TextRow(NamedTuple):
    """`cells` are as JSON can hold them, and `keys` are those of the columns asked for."""

    number: int
    text: str
    cells: dict[str, Any]
    keys: list[str | None]


def read_text_column(
    path: Path, column: str, on_bad: OnBad, also: Sequence[str] = (), *, with_blanks: bool = False
) -> Iterator[TextRow]:
    """Yield each row of a table, with its text under `column` and all its cells.

    Args:
        on_bad: Called with the error of each row that cannot be read.
        also: Further columns that the table must have.
        with_blanks: Whether blank rows are yielded too.
    """
    header: list[str] = []
    for number, row in read_table_records(path, [column, *also], on_bad, with_blanks=with_blanks):
        if header != (header := list(row)) or not header:
            keys = [own_name(header, wanted) for wanted in (column, *also)]
        cells = _plain(row)
        if isinstance(text := cells.get(keys[0]), list | dict):
            on_bad(He2eelError(f"{place(path, number)}: no text under {column!r}"))
        else:
            yield TextRow(number, "" if text is None else str(text), cells, keys)


def beside(ours: Iterable[str], theirs: Iterable[str]) -> dict[str, str]:
    """What each of the input's columns is called in the output. Ours keep their names."""
    ours, names = set(ours), {name: name for name in theirs}
    taken = ours.union(names)
    for name in sorted(ours.intersection(names)):
        while names[name] in taken:
            names[name] = f"input_{names[name]}"
        taken.add(names[name])
    return names


def _plain(value: Any) -> Any:
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, float):
        return value if isfinite(value) else None if isnan(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
