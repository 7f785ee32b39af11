"""The lines of a UTF-8 file, compressed or not, or of standard input."""

import codecs
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

import smart_open
from tqdm import tqdm

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.limits import MAX_LINE_CHARS, MAX_PARSED_BYTES

STDIN = "-"
SURROGATE = re.compile("[\ud800-\udfff]")
JSONL_SUFFIXES = (".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_COMPRESSED = (".gz", ".bz2", ".xz")
_NO_TEXT = "this is UTF-16, or no text at all. Save it as UTF-8 text."
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_END_OF_FILE = "\x1a"  # DOS's mark, which some programs still write.
_END_MARK_LINES = tuple(_END_OF_FILE + end for end in ("", "\n", "\r", "\r\n"))
_UNREADABLE = (OSError, EOFError, zlib.error, lzma.LZMAError)

# Given the error of one record. If it returns, reading goes on with the next.
OnBad = Callable[[He2eelError], None]
_Item = TypeVar("_Item")


class RecordNumber(int):
    """In place of a line's number, in a table whose rows are no lines."""


class BadLine(str):
    """What could be read of a line, which is enough to tell where a table's row ends."""

    error: He2eelError


def refuse(error: He2eelError) -> None:
    """The `on_bad` that skips nothing: it raises the error."""
    raise error from None


def format_suffix(path: Path) -> str:
    """The suffix that names the format: ".tsv" for "a.TSV.gz"."""
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


def require_file(path: Path) -> None:
    """Raise He2eelError if `path` does not exist, or is a folder."""
    if not path.exists():
        raise He2eelError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        raise He2eelError(f"{path} is a folder, and a file is needed.")


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file for reading, decompressed as its suffix says, or standard input.

    Raises:
        He2eelError: It is missing, or turns out to be unreadable inside the `with` block.
    """
    if str(path) == STDIN:
        yield sys.stdin.buffer
        return
    require_file(path)
    try:
        with smart_open.open(path.absolute(), "rb") as file:
            yield file
    except _UNREADABLE as error:
        raise He2eelError(f"{path} cannot be read: {error}") from error


def read_lines(path: Path, on_bad: OnBad = refuse) -> Generator[str, None, None]:
    """Yield a file's lines with their ends, as the csv module needs. See `decode_lines`."""
    with open_bytes(path) as file:
        yield from decode_lines(file, path, on_bad)


def decode_lines(file: BinaryIO, path: Path, on_bad: OnBad = refuse) -> Iterator[str]:
    """Yield the lines of `file` as text, and give each bad line's error to `on_bad`.

    `path` is for messages. A bad line that is let pass is blank, so the others keep count.
    """
    for line in _decode(file, path):
        if isinstance(line, BadLine):
            on_bad(line.error)
            line = "\n"
        yield line


def read_lines_good_or_bad(path: Path) -> Generator[str, None, None]:
    """Yield a file's lines, with a `BadLine` for each that cannot be read.

    It is for a reader whose records may have several lines.
    """
    with open_bytes(path) as file:
        yield from _decode(file, path)


def _decode(file: BinaryIO, path: Path) -> Iterator[str]:
    # Bad bytes are let through as surrogates, so that the error can name their line.
    lines = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape", newline="")
    read_line = partial(lines.readline, MAX_LINE_CHARS + len("\r\n"))
    number = 0
    try:
        for number, line in enumerate(_less_end_mark(iter(read_line, "")), 1):
            if number == 1:  # No later line would be any better.
                _refuse_utf16(line[:4].encode("utf-8", "surrogateescape"), path)
            if not (problem := _problem(line)):
                yield line
                continue
            bad = BadLine(line if len(line) <= MAX_LINE_CHARS else "\n")
            bad.error = He2eelError(f"{place(path, number)}: {problem}")
            yield bad
            while len(line) > MAX_LINE_CHARS and not line.endswith(("\n", "\r")):
                line = read_line()
    except _UNREADABLE as error:
        raise He2eelError(f"{path} cannot be read from line {number + 1} on: {error}") from error
    finally:
        if not lines.closed:
            lines.detach()  # Or the wrapper would close standard input.


def _less_end_mark(lines: Iterator[str]) -> Iterator[str]:
    for line in lines:
        while line in _END_MARK_LINES:
            if not (following := next(lines, "")):
                return
            yield line
            line = following
        yield line.removesuffix(_END_OF_FILE) if len(line) <= MAX_LINE_CHARS else line


def _refuse_utf16(start: bytes, path: Path) -> None:
    if start.startswith(_UTF16_MARKS) or b"\0" in start[:4]:
        raise He2eelError(f"{place(path, 1)}: {_NO_TEXT}")


def _problem(line: str) -> str | None:
    if len(line) > MAX_LINE_CHARS and len(line.rstrip("\r\n")) > MAX_LINE_CHARS:
        return f"the line is over the limit of {MAX_LINE_CHARS:,} characters. Split it."
    if not line.isascii() and (bad := SURROGATE.search(line)):
        return _not_utf8(bad[0].encode("utf-8", "surrogateescape"))
    return None


def read_text(path: Path, max_chars: int, remedy: str) -> str:
    """A whole file's text. Past `max_chars`, it raises a He2eelError that ends in `remedy`."""
    text, n_chars = io.StringIO(newline=""), 0
    for number, line in enumerate(read_lines(path), 1):
        if (n_chars := n_chars + text.write(line)) > max_chars:
            raise He2eelError(
                f"{place(path, number)}: the text passes the limit of {max_chars:,} characters. "
                f"{remedy}"
            )
    return text.getvalue()


def read_whole(path: Path, remedy: str) -> str:
    """A whole file's text, for a parser that needs all of it. It may be one long line.

    Raises:
        He2eelError: It is not UTF-8, or is too large, and then the message ends in `remedy`.
    """
    with open_bytes(path) as file:
        data = file.read(MAX_PARSED_BYTES + 1)
    if len(data) > MAX_PARSED_BYTES:
        raise He2eelError(f"{path} is over the limit of {MAX_PARSED_BYTES:,} bytes. {remedy}")
    _refuse_utf16(data[:4], path)
    try:
        return data.decode().removeprefix("\ufeff").removesuffix(_END_OF_FILE)
    except UnicodeDecodeError as error:
        where = place(path, data.count(b"\n", 0, error.start) + 1)
        raise He2eelError(f"{where}: {_not_utf8(data[error.start : error.start + 1])}") from None


def _not_utf8(byte: bytes) -> str:
    return f"the byte 0x{byte.hex()} is not UTF-8. Save the file as UTF-8 text."


def progress(items: Iterable[_Item], step: str, unit: str, *, delay: float = 0) -> Iterable[_Item]:
    """`items`, with a bar named `step` that shows on a terminal after `delay` seconds."""
    return tqdm(items, desc=step, unit=f" {unit}", delay=delay, mininterval=1, disable=None)


def place(path: Path, line_number: int) -> str:
    """How a message names a line."""
    unit = "row" if path.suffix.lower() in WORKBOOK_SUFFIXES else "line"
    if isinstance(line_number, RecordNumber):
        unit = "record"
    return f"{'standard input' if str(path) == STDIN else path}, {unit} {line_number}"
