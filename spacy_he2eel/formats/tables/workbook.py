"""A table in an .xlsx workbook, as its cells show."""

import re
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import openpyxl
from openpyxl.utils.escape import unescape

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import OnBad, place, refuse, require_file
from spacy_he2eel.formats.tables.columns import HEADER_SEARCH_ROWS, Columns, Row, Wanted
from spacy_he2eel.formats.tables.titles import ROWS_BELOW, TopRow, is_no_header, start_of_table
from spacy_he2eel.limits import MAX_WORKBOOK_BYTES

_UNREADABLE = (BadZipFile, ParseError, zlib.error, EOFError, OSError, LookupError, ValueError)
_DIGITS_KEPT = 15  # Excel turns any further ones into zeros.
_PADDED = re.compile(r"0+(\.0+)?")
_ADDS_TEXT = re.compile(r'["-]|\\\S')
_RETYPE = "Format the column as text, and enter the value again."


class _Sheet(NamedTuple):
    """A row is its number, its cells' results, and its cells as they were typed."""

    header_number: int
    header: list[str]
    rows: Iterator[tuple[int, Sequence[Any], Sequence[Any]]]


def read_sheet(path: Path, columns: Columns, on_bad: OnBad = refuse) -> Iterator[tuple[int, Row]]:
    """Yield each row's number and its cells by field, but for blank rows and repeated headers.

    The error of a row with a cell that cannot be read goes to `on_bad`.
    """
    with _open_sheet(path, columns) as sheet:
        layout = columns.layout(sheet.header, place(path, max(sheet.header_number, 1)))
        for number, cells, sources in sheet.rows:
            if sheet.header_number and _plain(cells) == sheet.header:
                continue  # Exports that were joined end to end repeat it.
            try:
                row = {
                    field: [_shown(cells[i], sources[i], field, path) for i in at if i < len(cells)]
                    for field, at in layout.items()
                }
            except He2eelError as error:
                on_bad(error)
                continue
            if any(text.strip() for texts in row.values() for text in texts):
                yield number, row


def read_whole_sheet(path: Path, wanted: Wanted) -> Iterator[tuple[int, list[str]]]:
    """The header, and then each row down to the last that is filled, as text.

    The header is as wide as the widest of them, and an empty row has no cells.
    """
    with _open_sheet(path, wanted) as sheet:
        rows = [(sheet.header_number, list(sheet.header))]
        rows += [(n, list(map(_as_text, cells, sources))) for n, cells, sources in sheet.rows]
    width = max((i for _, texts in rows for i, text in enumerate(texts, 1) if text), default=0)
    while not any(rows[-1][1]):
        rows.pop()
    for number, texts in rows:
        yield number, texts[:width] + [""] * (width - len(texts)) if any(texts) else []


@contextmanager
def _open_sheet(path: Path, wanted: Wanted) -> Iterator[_Sheet]:
    """The one visible sheet that has the table's header."""
    require_file(path)
    try:
        # openpyxl gives a cell's result or its formula, and never both.
        with (
            closing(_open(path, results=True)) as workbook,
            closing(_open(path, results=False)) as twin,
        ):
            sheet, header_number, header = _find_table(path, workbook, wanted)
            twin[sheet.title].reset_dimensions()
            rows = enumerate(zip(sheet.rows, twin[sheet.title].rows, strict=True), 1)
            body = (
                (number, cells, sources)
                for number, (cells, sources) in islice(rows, header_number, None)
            )
            yield _Sheet(header_number, header, body)
    except He2eelError:
        raise
    except _UNREADABLE as error:
        raise He2eelError(
            f"{path} is damaged, has a password, or is no .xlsx workbook ({error})"
        ) from error


def _open(path: Path, *, results: bool) -> Any:
    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise He2eelError(
                f"{path} unpacks to more than the limit of {MAX_WORKBOOK_BYTES:,} bytes. "
                'Save the table as "CSV UTF-8".'
            )
    with warnings.catch_warnings(action="ignore"):  # Of styles and features that it drops.
        return openpyxl.load_workbook(path, read_only=True, data_only=results, keep_links=False)


def _find_table(path: Path, workbook: Any, columns: Wanted) -> tuple[Any, int, list[str]]:
    tables, widest, doubts = [], list[str](), []
    for sheet in (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"):
        sheet.reset_dimensions()  # Some programs state them wrongly, which would lose rows.
        top = list(map(_plain, islice(sheet.rows, HEADER_SEARCH_ROWS + ROWS_BELOW)))
        widest = max([widest, *(list(filter(None, cells)) for cells in top)], key=len)
        index = next((i for i, cells in enumerate(top) if any(cells) and columns.fits(cells)), None)
        if index is None:
            continue
        # A row stops at its last filled cell, but is no narrower for that.
        rows = [TopRow(n, cells + [""] * len(top[index])) for n, cells in enumerate(top, 1)]
        if not columns.by_number and (start := start_of_table(rows, index)):
            error = columns.missing(place(path, start.number), ", ".join(start.values))
            doubts.append(is_no_header(error, f"row {index + 1}"))
        else:
            tables.append((sheet, 0 if columns.by_number else index + 1, top[index]))
    if not tables:
        raise doubts[0] if doubts else columns.missing(str(path), ", ".join(widest))
    if len(tables) > 1:
        titles = " and ".join(repr(sheet.title) for sheet, _, _ in tables)
        raise He2eelError(f"{path}: the sheets {titles} each hold such a table. Hide all but one.")
    return tables[0]


def _plain(cells: Sequence[Any]) -> list[str]:
    return ["" if cell.value is None else str(cell.value) for cell in cells]


def _as_text(cell: Any, source: Any) -> str:
    """For a cell that is only passed on, and so refuses nothing."""
    value = cell.value
    if value is None:
        return str(source.value) if (source.data_type, cell.data_type) == ("f", "n") else ""
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and abs(value) < 10**_DIGITS_KEPT:
        return _padded(value, cell.number_format.partition(";")[0])
    return str(value).removesuffix(" 00:00:00" if isinstance(value, datetime) else "")


def _shown(cell: Any, source: Any, field: str, path: Path) -> str:
    value = cell.value
    if value is None and (source.data_type, cell.data_type) == ("f", "n"):
        problem = "is a formula with no result. Open the workbook in a spreadsheet, and save it."
    elif value is None:
        return ""
    elif cell.data_type == "e":
        problem = f"is the error {value}. Mend its formula."
    elif isinstance(value, str):
        return unescape(value)
    elif isinstance(value, bool):
        return str(value).upper()
    elif not isinstance(value, int | float):
        problem = f"has become the date or time {value}, so what was typed is lost. {_RETYPE}"
    elif field == "count":
        return f"{value:.17e}"  # A form that no separator of thousands can be read into.
    elif abs(value) >= 10**_DIGITS_KEPT:
        problem = f"has become the number {value}, which has lost digits. {_RETYPE}"
    elif field in ("id", "alt_ids") and _ADDS_TEXT.search(cell.number_format.partition(";")[0]):
        problem = f"is {value}, but its format {cell.number_format} shows more. {_RETYPE}"
    else:
        return _padded(value, cell.number_format.partition(";")[0])
    raise He2eelError(f"{place(path, cell.row)}: the {field} in cell {cell.coordinate} {problem}")


def _padded(number: float, number_format: str) -> str:
    """With the zeros that its format adds, and with every digit that it has."""
    whole, _, fraction = f"{number:.{_DIGITS_KEPT}g}".partition(".")
    if _PADDED.fullmatch(number_format) and "e" not in whole + fraction:
        before, _, after = number_format.partition(".")
        whole, fraction = whole.zfill(len(before)), fraction.ljust(len(after), "0")
    return f"{whole}.{fraction}" if fraction else whole
