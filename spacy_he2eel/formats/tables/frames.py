"""A table in memory: that of pandas, Polars or Arrow, or a list of dicts."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.jsonl import Numbered
from spacy_he2eel.formats.lines import RecordNumber

_BATCH_ROWS = 4_000


def frame_columns(table: Any) -> list[tuple[str, Any]] | None:
    """Each column's name and values, if it is a data frame. No library is imported to tell."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(table).__mro__}
    if "pandas" in libraries and hasattr(table, "columns"):
        columns = [(str(name), column.array) for name, column in table.items()]
        levels = enumerate(table.index.names)
        return columns + [
            (str(name), table.index.get_level_values(level))
            for level, name in levels
            if name is not None and str(name) not in dict(columns)
        ]
    if "polars" in libraries and hasattr(table, "lazy"):
        return [(column.name, column) for column in table.lazy().collect().get_columns()]
    if "pyarrow" in libraries and hasattr(table, "column_names"):
        return list(zip(table.column_names, table.columns, strict=True))
    return None


def frame_rows(columns: list[Any]) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Yield each row of a frame's `columns`: its number from 1, and its Python values."""
    for start in range(0, len(columns[0]), _BATCH_ROWS):
        batch = (_as_list(column[start : start + _BATCH_ROWS]) for column in columns)
        for number, values in enumerate(zip(*batch, strict=True), start + 1):
            yield RecordNumber(number), values


def listed_records(table: Any) -> Numbered:
    """Yield each dict of an iterable after its number from 1, with its keys as strings.

    Raises:
        He2eelError: `table` is no iterable of dicts.
    """
    if isinstance(table, Mapping | bytes) or not isinstance(table, Iterable):
        raise _no_table(type(table).__name__)
    for number, record in enumerate(table, 1):
        if not isinstance(record, Mapping):
            raise _no_table(f"a {type(table).__name__} that holds {reprlib.repr(record)}")
        yield RecordNumber(number), {str(key): value for key, value in record.items()}


def _as_list(column: Any) -> list[Any]:
    if hasattr(column, "to_pylist"):
        from spacy_he2eel.formats.tables.arrow_values import column_values  # It needs pyarrow.

        return column_values(column)
    for method in ("to_list", "tolist"):
        if hasattr(column, method):
            return getattr(column, method)()
    return list(column)


def _no_table(what: str) -> He2eelError:
    return He2eelError(
        "A KB must be a KnowledgeBase, a path, a pandas, Polars or Arrow table, or a list of "
        f"dicts, not {what}."
    )
