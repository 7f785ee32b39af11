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
from spacy_he2eel.formats.lines import BadLine, OnBad, place, read_lines_good_or_bad, refuse
from spacy_he2eel.formats.tables.columns import HEADER_SEARCH_ROWS, Recognised, Wanted, column_name
from spacy_he2eel.formats.tables.quoting import csv_reader, split_rows
from spacy_he2eel.formats.tables.titles import ROWS_BELOW, TopRow, is_no_header, start_of_table

_DELIMITERS = "\t,;"
_LAST_RESORT = "|"  # It separates the items of a list too.
_UNIT_SEPARATOR = "\x1f"
_NO_ROW = re.compile(r"(sep=.)?\s*")  # Excel takes that for the delimiter.
_MAX_COMMENTS = 1_000

_TopRows = dict[str, list[TopRow]]  # As each delimiter splits them.


class Header(NamedTuple):
    """`number` is that of the last line before the rows."""

    number: int
    delimiter: str
    cells: list[str]
    is_spaced: bool = False


def read_head(lines: Iterator[str]) -> list[str]:
    """The lines where the header may be. Comments do not count towards their number."""
    head, n_comments = [], 0
    for line in lines:
        head.append(line)
        n_comments += line.startswith("#")
        if _is_too_long(line):  # To find its end would put off the refusal.
            break
        if len(head) - min(n_comments, _MAX_COMMENTS) == HEADER_SEARCH_ROWS + ROWS_BELOW:
            break
    return head


def find_header(path: Path, head: list[str], wanted: Recognised) -> Header | None:
    """The first row that some delimiter splits into the wanted columns, if no table is above it."""
    if wanted.by_number:
        return _first_row(path, _filled(head), wanted)
    header = _first_fitting(top := _top_rows(head), wanted)
    return None if header is None or _lies_in_a_table(top, header) else header


def require_header(path: Path, head: list[str], wanted: Wanted) -> Header:
    """The header among `head`, the file's first lines, that has the `wanted` columns.

    Raises:
        He2eelError: There is none. The message quotes the likeliest line.
    """
    if header := find_header(path, head, wanted):
        _refuse_bad_lines(head[header.number - 1 : header.number])
        return header
    _refuse_bad_lines(list(filter(_is_too_long, head)))
    row = None if wanted.by_number else _first_fitting(_top_rows(head), wanted)
    filled = _filled(head[: row.number - 1] if row else head) or [(1, "")]
    if not wanted.by_number:  # The likeliest header is the first of the fullest lines.
        filled.sort(key=lambda found: -_width(found[1]))
    number, line = filled[0]
    _refuse_bad_lines([line])
    error = wanted.missing(place(path, number), line.strip())
    raise is_no_header(error, f"line {row.number}") if row else error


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
    """Yield each row's line number and cells, less blank rows and repeats of the header.

    `lines` are those after `head`.
    """
    names = [] if by_number else _names(header.cells)
    for number, cells in _rows(path, head, lines, header, on_bad, quoted=quoted, keep_spaces=False):
        # Exports that were joined end to end repeat the header.
        if "".join(cells).strip() and not (
            names and column_name(cells[0]) == names[0] and _names(cells) == names
        ):
            yield number, cells


def read_every_row(
    path: Path, head: list[str], lines: Iterator[str], header: Header, on_bad: OnBad
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number and its cells as they are typed. An empty line has none."""
    if len(header.cells) == 1:  # Nothing tells its delimiter, so none cuts a value short.
        header = header._replace(delimiter=_UNIT_SEPARATOR)
    return _rows(path, head, lines, header, on_bad, quoted=True, keep_spaces=not header.is_spaced)


def read_records(
    path: Path, header: Header, on_bad: OnBad, *, quoted: bool = True
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number and its cells by column. The columns' names must differ."""
    head = list(islice(lines := read_lines_good_or_bad(path), header.number))
    for number, cells in read_cells(path, head, lines, header, quoted=quoted, on_bad=on_bad):
        yield number, dict(zip_longest(header.cells, cells[: len(header.cells)], fillvalue=""))


def _rows(
    path: Path,
    head: list[str],
    lines: Iterator[str],
    header: Header,
    on_bad: OnBad,
    *,
    quoted: bool,
    keep_spaces: bool,
) -> Iterator[tuple[int, list[str]]]:
    above, delimiter, width = header.number, header.delimiter, len(header.cells)
    for number, cells in split_rows(
        path,
        chain(head[above:], lines),
        on_bad,
        above=above,
        delimiter=delimiter,
        width=width,
        quoted=quoted,
        is_spaced=header.is_spaced,
        keep_spaces=keep_spaces,
    ):
        if surplus := "".join(cells[width:]).strip():
            problem = (
                f"{reprlib.repr(surplus)} lies beyond the table's {width} columns. "
                f"Put quotes around a value that holds {delimiter!r}."
            )
            on_bad(He2eelError(f"{place(path, number)}: {problem}"))
        else:
            yield number, cells


def _names(cells: list[str]) -> list[str]:
    return [column_name(cell) for cell in cells[: TopRow(0, cells).width]]


def _top_rows(head: list[str]) -> _TopRows:
    """Each is numbered by its last line."""
    # A quote in a comment opens no value.
    n_comments = next((i for i, line in enumerate(head) if not line.startswith("#")), len(head))
    lines = ["\n" if _NO_ROW.fullmatch(line) else line for line in head]
    top: _TopRows = {}
    for delimiter in _DELIMITERS + _LAST_RESORT:
        split = [(n, _split(line, delimiter)) for n, line in enumerate(lines[:n_comments], 1)]
        with suppress(csv.Error):
            for cells in (reader := csv_reader(lines[n_comments:], delimiter)):
                split.append((n_comments + reader.line_num, cells))
        top[delimiter] = [
            TopRow(n, cells, _is_spaced(lines[n - 1], delimiter)) for n, cells in split
        ]
    return top


def _is_spaced(line: str, delimiter: str) -> bool:
    line = line.rstrip().rstrip(delimiter)
    return 0 < line.count(delimiter) == line.count(f"{delimiter} ")


def _first_fitting(top: _TopRows, wanted: Recognised) -> Header | None:
    for delimiters in (_DELIMITERS, _LAST_RESORT):
        rows = [Header(r.number, d, list(r.cells), r.is_spaced) for d in delimiters for r in top[d]]
        rows = [row for row in rows if row.cells]
        if fitting := [row for row in rows if wanted.fits(row.cells)]:
            return min(fitting, key=lambda row: (row.number, -len(row.cells)))
        comments = (
            row._replace(cells=[row.cells[0].lstrip("# "), *row.cells[1:]])
            for row in rows
            if row.cells[0].startswith("#")
        )
        if fitting := [row for row in comments if wanted.fits(row.cells)]:
            return max(fitting, key=lambda row: (row.number, len(row.cells)))
    return None


def _lies_in_a_table(top: _TopRows, header: Header) -> bool:
    """Whether by any delimiter it is a row, or a line of a quoted value."""
    for delimiter, rows in top.items():
        index = next((i for i, row in enumerate(rows) if row.number >= header.number), None)
        if index is None or len(rows[index].cells) == 1 < len(header.cells):
            continue
        first_line = rows[index - 1].number + 1 if index else 1
        is_whole = first_line == rows[index].number or delimiter == header.delimiter
        is_in_a_value = not is_whole and len(rows[index].cells) > len(header.cells)
        if is_in_a_value or start_of_table(rows, index):
            return True
    return False


def _is_too_long(line: str) -> bool:
    """Nothing is kept of such a line."""
    return isinstance(line, BadLine) and line == "\n"


def _refuse_bad_lines(lines: list[str]) -> None:
    for line in lines:
        if isinstance(line, BadLine):
            raise line.error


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
        return next(csv_reader([line], delimiter))
    return []
