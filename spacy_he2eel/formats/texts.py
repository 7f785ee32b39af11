"""What `he2eel link` reads."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.jsonl import Numbered, read_numbered_texts
from spacy_he2eel.formats.lines import (
    JSONL_SUFFIXES,
    STDIN,
    OnBad,
    format_suffix,
    place,
    read_lines,
    read_text,
    require_file,
)
from spacy_he2eel.formats.tables.records import own_name
from spacy_he2eel.formats.text_columns import (
    BINARY_TABLE_SUFFIXES,
    TEXT_TABLE_SUFFIXES,
    beside,
    read_text_column,
)

Record = dict[str, Any]

_IN_FOLDERS: tuple[str, ...] = (".txt", ".md", *JSONL_SUFFIXES)
_TABLES_IN_FOLDERS = (*TEXT_TABLE_SUFFIXES, *BINARY_TABLE_SUFFIXES, *JSONL_SUFFIXES)
_NAME_A_COLUMN = "To link a column of a table, name it with --text-column."
# What Spark and its kin keep beside the parts. _temporary holds those of tasks that failed.
_JOB_FILE = re.compile(r"_(SUCCESS|temporary|(common_|spark_)?metadata|(committed|started)_.+)")


class InputForm(NamedTuple):
    """With neither, .jsonl is JSONL and any other file is one text."""

    input_format: str | None = None
    text_column: str | None = None


def input_files(paths: Iterable[Path], form: InputForm) -> list[Path]:
    """The files to link, for the paths that the user gave.

    A folder stands for the texts in it, at any depth, or for its tables.
    """
    files, wanted, kinds = [], _IN_FOLDERS, ".txt, .md or .jsonl"
    if form.text_column is not None:
        wanted, kinds = _TABLES_IN_FOLDERS, ".csv, .tsv, .xlsx, .parquet or .jsonl"
    for path in paths:
        if not path.is_dir():
            if str(path) != STDIN:
                require_file(path)
            if form == InputForm():
                _notice_a_table(path)
            files.append(path)
            continue
        found = list(_files_in(path))
        others = [file for file in found if format_suffix(file) not in wanted]
        if len(others) == len(found):
            tables = (*TEXT_TABLE_SUFFIXES, *BINARY_TABLE_SUFFIXES)
            has_tables = any(format_suffix(file) in tables for file in found)
            remedy = _NAME_A_COLUMN if has_tables else "Name other files singly."
            raise He2eelError(f"{path} holds no {kinds} file. {remedy}")
        if others:
            warnings.warn(
                f"{path}: passed over {len(others)} file(s) that are not {kinds}, "
                f"such as {others[0]}",
                stacklevel=2,
            )
        files += [file for file in found if format_suffix(file) in wanted]
    return files


def read_inputs(path: Path, form: InputForm, on_bad: OnBad, *, max_chars: int) -> Iterator[Record]:
    """Yield a file's records, each with a "text", in the way that `form` asks for.

    Every error goes to `on_bad`, as does that of a text longer than `max_chars`.
    """
    by_suffix = "jsonl" if format_suffix(path) in JSONL_SUFFIXES else "text"
    input_format = "table" if form.text_column is not None else form.input_format or by_suffix
    number = 0
    try:
        if input_format == "text":
            remedy = "Split it, or pass --input-format lines."
            yield {"id": _name(path), "text": read_text(path, max_chars, remedy)}
            return
        read: Callable[[Path, OnBad], Numbered] = partial(_read_rows, form.text_column or "")
        read = {"jsonl": read_numbered_texts, "lines": _read_lines_as_texts}.get(input_format, read)
        for number, record in read(path, on_bad):
            if (n_chars := len(record["text"])) <= max_chars:
                yield record
            else:
                problem = f"the text has {n_chars:,} characters, and the limit is {max_chars:,}"
                on_bad(He2eelError(f"{place(path, number)}: {problem}. Split it."))
    except He2eelError as error:  # The rest of this file is out of reach, but not the next one.
        reached = f"Nothing after {place(path, number)}" if number else "None of it"
        on_bad(He2eelError(f"{str(error).rstrip('.')}. {reached} was linked."))


def own_id(record: Record, default: Any) -> Any:
    """The record's value under "id", in any case, or `default` if that is missing or empty."""
    id = record.get(own_name(record, "id") or "id")
    return default if id in (None, "") else id


def _notice_a_table(path: Path) -> None:
    if format_suffix(path) in BINARY_TABLE_SUFFIXES:
        raise He2eelError(f"{path} is a table. {_NAME_A_COLUMN}")
    if format_suffix(path) in TEXT_TABLE_SUFFIXES:
        warnings.warn(
            f"{path} is read as one document, header and all. {_NAME_A_COLUMN}", stacklevel=2
        )


def _read_rows(column: str, path: Path, on_bad: OnBad) -> Numbered:
    for number, text, cells, (key,) in read_text_column(path, column, on_bad):
        names = beside(("text", "spans", "decisions"), (name for name in cells if name != key))
        record = {new: cells[name] for name, new in names.items()}
        yield number, {**record, "id": own_id(record, f"{_name(path)}:{number}"), "text": text}


def _read_lines_as_texts(path: Path, on_bad: OnBad) -> Numbered:
    for number, line in enumerate(read_lines(path, on_bad), 1):
        if line.strip():
            yield number, {"id": f"{_name(path)}:{number}", "text": line.rstrip("\r\n")}


def _name(path: Path) -> str:
    """A file's name need not be UTF-8, but the output must."""
    return os.fsencode(path).decode(errors="replace")


def _files_in(folder: Path) -> Iterator[Path]:
    """Less hidden files and folders."""
    for path in sorted(folder.glob("[!.]*")):
        if _JOB_FILE.fullmatch(path.name):
            continue
        # A link to a folder could lead in a circle, so it counts as a file of another kind.
        yield from _files_in(path) if path.is_dir() and not path.is_symlink() else [path]
