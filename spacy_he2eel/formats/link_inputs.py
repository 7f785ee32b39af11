"""What `he2eel link` reads."""

import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.jsonl import read_numbered_texts
from spacy_he2eel.formats.lines import STDIN, format_suffix, place, read_lines, require_file

Record = dict[str, Any]

_IN_FOLDERS = (".txt", ".md", ".jsonl")


def input_files(paths: Iterable[Path]) -> list[Path]:
    """A folder stands for the texts in it, at any depth."""
    files = []
    for path in paths:
        if not path.is_dir():
            if str(path) != STDIN:
                require_file(path)
            files.append(path)
            continue
        found = list(_files_in(path))
        others = [file for file in found if format_suffix(file) not in _IN_FOLDERS]
        if len(others) == len(found):
            raise He2eelError(f"{path} holds no .txt, .md or .jsonl file. Name other files singly.")
        if others:
            warnings.warn(
                f"{path}: passed over {len(others)} file(s) that are not .txt, .md or .jsonl, "
                f"such as {others[0]}",
                stacklevel=2,
            )
        files += [file for file in found if format_suffix(file) in _IN_FOLDERS]
    return files


def read_inputs(path: Path, input_format: str | None, *, max_chars: int) -> Iterator[Record]:
    """Records with a "text". Without a format, .jsonl is JSONL and anything else is one text."""
    input_format = input_format or ("jsonl" if format_suffix(path) == ".jsonl" else "text")
    records: Iterator[tuple[int, Record]]
    if input_format == "jsonl":
        records = read_numbered_texts(path)
    elif input_format == "lines":
        records = (
            (number, {"id": f"{path}:{number}", "text": line.rstrip("\r\n")})
            for number, line in enumerate(read_lines(path), 1)
            if line.strip()
        )
    else:
        records = iter([(1, {"id": str(path), "text": "".join(read_lines(path))})])
    for number, record in records:
        if len(record["text"]) > max_chars:
            raise He2eelError(
                f"{place(path, number)}: the text has {len(record['text']):,} characters, and the "
                f"limit is {max_chars:,}. Split it, or pass --input-format lines."
            )
        yield record


def _files_in(folder: Path) -> Iterator[Path]:
    """Less hidden files and folders."""
    for path in sorted(folder.glob("[!.]*")):
        # A link to a folder could lead in a circle, so it counts as a file of another kind.
        yield from _files_in(path) if path.is_dir() and not path.is_symlink() else [path]
