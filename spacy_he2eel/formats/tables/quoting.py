"""From the lines of delimited text to its rows, of which a quoted value may take several lines."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import BadLine, OnBad, place
from spacy_he2eel.limits import MAX_LINE_CHARS

_HOW_TO_QUOTE = (
    "A value that starts with a quote must end with one, and have its own quotes doubled: "
    '"""Weird Al"" Yankovic".'
)
_NUMBER_IN_PROSE = re.compile(r"(?<=[^,;][ $€£])\d++(?:,\d++)++")


def csv_reader(lines: Iterable[str], delimiter: str, **dialect: Any) -> Any:
    """A `csv.reader` that takes very long fields, and by default skips spaces before a value."""
    # The module has one limit for the whole process, which is too low for a document.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    return csv.reader(lines, delimiter=delimiter, **{"skipinitialspace": True, **dialect})


def split_rows(
    path: Path,
    lines: Iterable[str],
    on_bad: OnBad,
    *,
    above: int,
    delimiter: str,
    width: int,
    quoted: bool,
    is_spaced: bool,
    keep_spaces: bool,
) -> Iterator[tuple[int, list[str]]]:
    """Each row is given with its first line's number, or else goes to `on_bad`, once and in turn.

    `above` is the number of the line before `lines`. With `is_spaced`, a space follows a delimiter.
    """
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    # Strict, or a stray quote would silently swallow the rows after it.
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv_reader(taking(), delimiter, strict=True, quoting=quoting)
    while True:
        number, above = above + len(taken) + 1, above + len(taken)
        taken.clear()
        try:
            cells = next(reader, None)
        except csv.Error as error:
            problem = f"{place(path, number)}: {_quoting_problem(error)}"
            if len(taken) > 1:  # There is no telling where the next row starts.
                raise He2eelError(f"{problem} No row from this line on was read.") from None
            on_bad(He2eelError(problem))
            continue
        if cells is None:
            return
        if BadLine in map(type, taken):
            on_bad(_error_of_bad_line(taken, number))
        elif len(taken) > 1 and _swallows_rows(taken, delimiter, width, is_spaced):
            on_bad(
                He2eelError(
                    f"{place(path, number)}: a quoted value runs on to line {above + len(taken)}, "
                    f"over what look like other rows, so none of these was read. {_HOW_TO_QUOTE} "
                    "If it is one value, save the table as .xlsx or JSON."
                )
            )
        else:
            yield number, _with_spaces(cells, taken, delimiter) if keep_spaces else cells


def _quoting_problem(error: csv.Error) -> str:
    problem = str(error)
    if "field limit" in problem:
        problem = f"a value is over the limit of {MAX_LINE_CHARS:,} characters"
    return f"{problem}. {_HOW_TO_QUOTE}"


def _error_of_bad_line(lines: list[str], number: int) -> He2eelError:
    error = next(line.error for line in lines if isinstance(line, BadLine))
    return error if len(lines) == 1 else He2eelError(f"{error} Its row starts on line {number}.")


def _with_spaces(cells: list[str], lines: list[str], delimiter: str) -> list[str]:
    """The spaces that start a value are part of it, but not those before its opening quote."""
    if any(line.startswith(" ") or f"{delimiter} " in line for line in lines):
        with suppress(csv.Error, ValueError):
            exact = next(csv_reader(lines, delimiter, skipinitialspace=False))
            pairs = zip(exact, cells, strict=True)
            return [spaced if spaced.lstrip(" ") == cell else cell for spaced, cell in pairs]
    return cells


def _swallows_rows(lines: list[str], delimiter: str, width: int, is_spaced: bool) -> bool:
    """Whether the first line, the last and most others are rows, if two quotes are stray ones."""
    if width == 1 or any('""' in line.replace(f'{delimiter}""', "") for line in lines):
        return False  # A program that doubles quotes leaves no stray ones.
    filled = [line.rstrip("\r\n") for line in lines if line.strip()]
    if delimiter != "\t":
        filled[-1] = filled[-1].replace(f'{delimiter}"', '"')
        # In prose, a comma lies within a number, ends a line, or has a space after it.
        filled = [_NUMBER_IN_PROSE.sub("", line) for line in filled]
        filled = [line.removesuffix(delimiter) if width == 2 else line for line in filled]
        filled = [line if is_spaced else line.replace(f"{delimiter} ", "") for line in filled]
    are_rows = [line.count(delimiter) == width - 1 for line in filled]
    return len(filled) > 1 and are_rows[0] and are_rows[-1] and 2 * sum(are_rows) > len(filled)
