"""CSV and its kin: where the header is, and the cells of each row."""

import csv
import re
import reprlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import OnBad, place, read_lines, refuse
from spacy_he2eel.formats.tables.columns import HEADER_SEARCH_ROWS, Recognised, Wanted, column_name
from spacy_he2eel.formats.tables.notices import warn
from spacy_he2eel.limits import MAX_FIELD_CHARS

_DELIMITERS = "\t,;"
_LAST_RESORT = "|"  # It separates the items of a list too.
_NO_ROW = re.compile(r"(sep=.)?\s*")  # Excel takes that for the delimiter.
_MAX_COMMENTS = 1_000


class Header(NamedTuple):
    """`number` is that of the last line before the rows."""

    number: int
    delimiter: str
    cells: list[str]


def read_head(lines: Iterator[str]) -> list[str]:
    """The lines where the header may be. Comments do not count towards their number."""
    head, n_comments = [], 0
    for line in lines:
        head.append(line)
        n_comments += line.startswith("#")
        if len(head) - min(n_comments, _MAX_COMMENTS) == HEADER_SEARCH_ROWS:
            break
    return head


def find_header(path: Path, head: list[str], wanted: Recognised) -> Header | None:
    """The first line that some delimiter splits into the wanted columns."""
    filled = _filled(head)
    if wanted.by_number:
        return _first_row(path, filled, wanted)
    commented = [(number, line.lstrip("# ")) for number, line in filled if line.startswith("#")]
    for delimiters in (_DELIMITERS, _LAST_RESORT):
        for number, line in (*filled, *reversed(commented)):
            if fitting := _fitting(line, delimiters, wanted):
                return Header(number, *max(fitting, key=lambda found: len(found[1])))
    return None


def require_header(path: Path, head: list[str], wanted: Wanted) -> Header:
    if header := find_header(path, head, wanted):
        return header
    filled = _filled(head) or [(1, "")]
    if not wanted.by_number:  # The likeliest header is the first of the fullest lines.
        filled.sort(key=lambda found: -_width(found[1]))
    number, line = filled[0]
    raise wanted.missing(place(path, number), line.strip())


def read_cells(
    path: Path,
    head: list[str],
    lines: Iterator[str],
    header: Header,
    *,
    by_number: bool = False,
    quoted: bool = True,
    on_bad: OnBad = refuse,
) -> Iterator[tuple[int, list[str]]]:
    """With their line numbers, and without the blank ones. `lines` are those after `head`."""
    above, delimiter, width = header.number, header.delimiter, len(header.cells)
    names = list(map(column_name, header.cells))
    # Strict, or a stray quote would silently swallow the rows after it.
    reader = csv.reader(
        chain(head[above:], lines),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    while True:
        number = above + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            # After a value of several lines, there is no telling where the next row starts.
            report = on_bad if above + reader.line_num == number else refuse
            report(He2eelError(f"{place(path, number)}: {_quoting_problem(error)}"))
            continue
        if above + reader.line_num > number and _holds_a_row(cells, delimiter, header.cells):
            warn(
                f"{place(path, number)}: a quoted value runs on over what looks like other "
                "rows. If its quote is a stray one, those rows are lost."
            )
        if surplus := "".join(cells[width:]).strip():
            problem = (
                f"{reprlib.repr(surplus)} lies beyond the table's {width} columns. "
                f"Put quotes around a value that holds {delimiter!r}."
            )
            on_bad(He2eelError(f"{place(path, number)}: {problem}"))
        elif "".join(cells).strip() and (by_number or not _is_header(cells, names)):
            yield number, cells


def read_records(
    path: Path, header: Header, on_bad: OnBad, *, quoted: bool = True
) -> Iterator[tuple[int, dict[str, str]]]:
    """For a layout whose columns have distinct names."""
    head = list(islice(lines := read_lines(path, on_bad), header.number))
    for number, cells in read_cells(path, head, lines, header, quoted=quoted, on_bad=on_bad):
        yield number, dict(zip_longest(header.cells, cells[: len(header.cells)], fillvalue=""))


def _quoting_problem(error: csv.Error) -> str:
    problem = str(error)
    if "field limit" in problem:
        problem = f"a value is over the limit of {MAX_FIELD_CHARS:,} characters"
    return (
        f"{problem}. A value that starts with a quote must end with "
        'one, and have its own quotes doubled: """Weird Al"" Yankovic".'
    )


def _holds_a_row(cells: list[str], delimiter: str, header: list[str]) -> bool:
    """In prose, a space follows a comma."""
    lines = (line for cell in cells for line in cell.splitlines()[1:])
    return len(header) > 1 and any(
        line.count(delimiter) - line.count(f"{delimiter} ") >= len(header) - 1 for line in lines
    )


def _is_header(cells: list[str], names: list[str]) -> bool:
    """Exports that were joined end to end repeat it."""
    if len(cells) < 2 or column_name(cells[0]) != names[0]:
        return False
    return all(column_name(cell) == name for cell, name in zip(cells, names, strict=False))


def _first_row(path: Path, filled: list[tuple[int, str]], wanted: Recognised) -> Header | None:
    if filled and _is_comment(filled[0][1]):
        filled = [(number, line) for number, line in filled if not line.startswith("#")]
    for number, line in filled[:1]:
        fitting = _fitting(line, _DELIMITERS, wanted) or _fitting(line, _LAST_RESORT, wanted)
        if len(fitting) > 1:
            raise He2eelError(
                f"{place(path, number)}: both {fitting[0][0]!r} and {fitting[1][0]!r} could "
                "separate the columns. Give the table a header."
            )
        if fitting:
            return Header(number - 1, *fitting[0])
    return None


def _is_comment(line: str) -> bool:
    """A row may start with # too, but has more than one value."""
    cells = max((_split(line, delimiter) for delimiter in _DELIMITERS + _LAST_RESORT), key=len)
    return line.startswith("#") and not "".join(cells[1:]).strip()


def _filled(head: list[str]) -> list[tuple[int, str]]:
    return [(number, line) for number, line in enumerate(head, 1) if not _NO_ROW.fullmatch(line)]


def _fitting(line: str, delimiters: str, wanted: Recognised) -> list[tuple[str, list[str]]]:
    return [(d, cells) for d in delimiters if wanted.fits(cells := _split(line, d))]


def _width(line: str) -> int:
    """The most values that a delimiter finds there."""
    splits = (_split(line, delimiter) for delimiter in _DELIMITERS + _LAST_RESORT)
    return max(sum(bool(cell.strip()) for cell in cells) for cells in splits)


def _split(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return []
