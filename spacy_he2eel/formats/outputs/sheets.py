"""Rows as JSONL, CSV or Parquet."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO

import smart_open

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import replacing
from spacy_he2eel.formats.lines import format_suffix
from spacy_he2eel.formats.tables.parquet import PARQUET_SUFFIXES

Row = Mapping[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[+-][0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")


def check_sheet(path: Path) -> None:
    """Raise He2eelError for a Parquet path that is compressed, or if it needs pyarrow installed.

    Call it before the work, so that none is lost.
    """
    if format_suffix(path) in PARQUET_SUFFIXES:
        if path.suffix.lower() not in PARQUET_SUFFIXES:
            raise He2eelError(f"{path} must end in .parquet, which is compressed already.")
        if not find_spec("pyarrow"):
            raise He2eelError(
                "Parquet needs pyarrow. Install spacy-he2eel with its `parquet` extra."
            )


def write_jsonl(rows: Iterable[Row], path: Path | None) -> None:
    """Write each row as a line of JSON, to `path` or, if that is None, to standard output."""
    with open_text(path, "utf-8") as file:
        for row in rows:
            print(json.dumps(row, ensure_ascii=False), file=file, flush=path is None)


def write_sheet(
    rows: Iterable[Row], columns: Mapping[str, str | None], path: Path, sources: Sequence[Path] = ()
) -> None:
    """Write the rows to `path`, as Parquet or CSV by its suffix.

    `columns` have Arrow's names of types. One with None keeps its type in `sources`.
    """
    if format_suffix(path) in PARQUET_SUFFIXES:
        _write_parquet(rows, columns, path, sources)
        return
    # Without a byte-order mark, Excel takes the file for a legacy encoding.
    with open_text(path, "utf-8-sig") as file:
        table = csv.writer(file)
        table.writerow(map(_inert, columns))
        table.writerows([_inert(row.get(column)) for column in columns] for row in rows)


def listed(candidates: Iterable[Row]) -> str:
    """Candidates for one cell, each as its id and score: "Q1 0.9|Q2 0.1"."""
    return "|".join(f"{candidate['id']} {candidate['score']}" for candidate in candidates)


@contextmanager
def open_text(path: Path | None, encoding: str) -> Iterator[TextIO]:
    """Open `path` for writing, or standard output if it is None.

    A file is compressed as its suffix says, and replaced only if the `with` block ends well.
    """
    if path is None:
        sys.stdout.reconfigure(encoding=encoding)  # type: ignore[union-attr]
        yield sys.stdout
        return
    with (
        replacing(path) as unfinished,
        smart_open.open(unfinished.absolute(), "w", encoding=encoding, newline="") as file,
    ):
        yield file


def _write_parquet(
    rows: Iterable[Row], columns: Mapping[str, str | None], path: Path, sources: Sequence[Path]
) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    cells, types = {column: list[Any]() for column in columns}, dict[str, Any]()
    for row in rows:
        for column, values in cells.items():
            values.append(row.get(column))
    # Its reader has reported a damaged one. Sources that disagree give no types.
    with suppress(OSError, ValueError, pa.ArrowException):
        types = {f.name: f.type for f in pa.unify_schemas(list(map(parquet.read_schema, sources)))}
    arrays = {}
    for column, values in cells.items():
        try:
            arrays[column] = pa.array(values, columns[column])
            parquet.write_table(pa.table({"tried": arrays[column][:1]}), pa.BufferOutputStream())
        except (
            pa.ArrowException,
            OverflowError,
        ):  # Of several types, or of one that Parquet lacks.
            arrays[column] = pa.array(list(map(_as_text, values)), "string")
        wanted = types.get(column) or types.get(column.removeprefix("input_"))
        if columns[column] is None and wanted and "binary" not in str(wanted):
            with suppress(pa.ArrowException):  # Dates came here as text.
                arrays[column] = arrays[column].cast(wanted)
    with replacing(path) as unfinished:
        parquet.write_table(pa.table(arrays), unfinished)


def _as_text(cell: Any) -> str | None:
    return cell if isinstance(cell, str | None) else json.dumps(cell, ensure_ascii=False)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return _as_text(cell) if isinstance(cell, list | dict) else cell
