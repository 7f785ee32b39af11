"""The lines of a UTF-8 file, compressed or not, or of standard input."""

import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import smart_open

from spacy_he2eel.errors import He2eelError

STDIN = "-"
SURROGATE = re.compile("[\ud800-\udfff]")
_COMPRESSED = (".gz", ".bz2")


def format_suffix(path: Path) -> str:
    """The suffix that names the format: ".tsv" for "a.TSV.gz"."""
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


def require_file(path: Path) -> None:
    if not path.exists():
        raise He2eelError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        raise He2eelError(f"{path} is a folder, and a file is needed.")


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    if str(path) == STDIN:
        yield sys.stdin.buffer
        return
    require_file(path)
    try:
        with smart_open.open(path.absolute(), "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise He2eelError(f"{path} cannot be read: {error}") from error


def read_lines(path: Path) -> Iterator[str]:
    """Lines keep their ends, as the csv module needs."""
    with open_bytes(path) as file:
        yield from decode_lines(file, path)


def decode_lines(file: BinaryIO, path: Path) -> Iterator[str]:
    """`path` is for messages."""
    # Bad bytes are let through as surrogates, so that the error can name their line.
    lines = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape", newline="")
    try:
        for number, line in enumerate(lines, 1):
            if not line.isascii() and (bad := SURROGATE.search(line)):
                byte = bad[0].encode("utf-8", "surrogateescape")
                raise He2eelError(
                    f"{place(path, number)}: the byte 0x{byte.hex()} is not UTF-8. "
                    "Save the file as UTF-8 text."
                )
            yield line
    finally:
        if not lines.closed:
            lines.detach()  # Or the wrapper would close standard input.


def place(path: Path, line_number: int) -> str:
    """How a message names a line."""
    return f"{'standard input' if str(path) == STDIN else path}, line {line_number}"
