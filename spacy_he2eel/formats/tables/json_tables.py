"""The records of a JSON file: one to a line, or all in one array or object."""

import json
import reprlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.jsonl import TOO_DEEP, Numbered, check_parsed, parse_objects
from spacy_he2eel.formats.lines import (
    JSONL_SUFFIXES,
    OnBad,
    RecordNumber,
    format_suffix,
    place,
    read_lines,
    read_whole,
    refuse,
)
from spacy_he2eel.formats.tables.columns import column_name
from spacy_he2eel.formats.tables.obo_graphs import is_obo_graphs

JSON_SUFFIXES = (*JSONL_SUFFIXES, ".json", ".srj")
# Numbers stay as typed: the id 1e5 is not 100000.0.
NUMBERS_AS_TEXT: dict[str, Any] = {"parse_int": str, "parse_float": str, "parse_constant": str}


def read_json_records(
    path: Path, fits: Callable[[Sequence[str]], bool], on_bad: OnBad = refuse, *, as_text: bool
) -> Numbered:
    """Yield the numbered objects of a JSON or JSON Lines table.

    `fits` tells by its keys whether a file's only object is itself a record. With `as_text`,
    numbers are kept as they are typed.
    """
    if format_suffix(path) in JSONL_SUFFIXES or _has_object_lines(path):
        options = NUMBERS_AS_TEXT if as_text else {"object_pairs_hook": _each_key_once}
        yield from parse_objects(read_lines(path, on_bad), path, on_bad, **options)
        return
    # NaN is how Python writes a data frame's empty cell.
    options = NUMBERS_AS_TEXT | {"parse_constant": lambda _: None} if as_text else {}
    for number, record in enumerate(_records(_parse(path, options), fits), 1):
        if isinstance(record, dict):
            yield RecordNumber(number), record
        else:
            where = place(path, RecordNumber(number))
            on_bad(He2eelError(f"{where}: {reprlib.repr(record)} is not a JSON object"))


def _has_object_lines(path: Path) -> bool:
    """Whether a whole object is on the first line, and more follows."""
    with suppress(ValueError, RecursionError), closing(read_lines(path)) as lines:
        filled = filter(str.strip, lines)
        first = next(filled, "")
        try:
            has_more = bool(next(filled, ""))
        except He2eelError:
            has_more = True
        return not first or (has_more and isinstance(json.loads(first, **NUMBERS_AS_TEXT), dict))
    return False


def _parse(path: Path, options: dict[str, Any]) -> Any:
    text = read_whole(path, "Write it as JSON Lines, with one record on each line.")
    try:
        value = json.loads(text, object_pairs_hook=_each_key_once, **options)
        check_parsed(value, text)
    except RecursionError:
        raise He2eelError(f"{path}: {TOO_DEEP}") from None
    except json.JSONDecodeError as error:
        problem = f"not JSON ({error.msg}, column {error.colno})"
        raise He2eelError(f"{place(path, error.lineno)}: {problem}") from None
    except ValueError as error:
        raise He2eelError(f"{path}: {error}") from None
    return value


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise He2eelError(f"an object has the key {reprlib.repr(key)} twice. Rename one.")
    return value


def _records(value: Any, fits: Callable[[Sequence[str]], bool]) -> Iterable[Any]:
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    is_record = fits(list(value))
    if is_obo_graphs(value):
        return [value]
    if isinstance(results := value.get("results"), dict) and "head" in value and not is_record:
        return map(_bound_values, _records(results.get("bindings", []), fits))
    if is_record and (rows := _row_numbers(value)):
        return ({column: cells[row] for column, cells in value.items()} for row in rows)
    if not is_record and all(isinstance(record, dict) for record in value.values()):
        return _with_keys(value)
    lists = [v for v in value.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    # An API wraps its records, as in {"total": 2, "data": [...]}.
    return lists[0] if len(lists) == 1 and not is_record else [value]


def _row_numbers(columns: dict[str, Any]) -> list[str]:
    """If it has a cell for each column and row number, as pandas writes by default."""
    rows = next(iter(columns.values()), None)
    if not (isinstance(rows, dict) and all(map(str.isdecimal, rows))):
        return []
    is_grid = all(isinstance(c, dict) and c.keys() == rows.keys() for c in columns.values())
    return list(rows) if is_grid else []


def _bound_values(binding: Any) -> Any:
    """A row of a SPARQL query's result."""
    if not isinstance(binding, dict):
        return binding
    return {k: term.get("value") if isinstance(term, dict) else term for k, term in binding.items()}


def _with_keys(records: dict[str, dict[str, Any]]) -> Iterable[dict[str, Any]]:
    """The keys make one more column, unless they only count the records."""
    if all(key == str(number) for number, key in enumerate(records)):
        return records.values()
    taken = set(map(column_name, {key for record in records.values() for key in record}))
    column = "key" if "id" in taken else "id"
    while column in taken:
        column = f"_{column}"
    return ({column: key, **record} for key, record in records.items())
