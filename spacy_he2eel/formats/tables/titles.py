"""Whether what stands above a header is a title, or the start of the table itself.

In a table that lacks the wanted columns, a row may hold their names by chance. Taking it for the
header would lose the rows above it, so where the layout leaves a doubt, it is not taken.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from spacy_he2eel.errors import He2eelError

ROWS_BELOW = 5  # Those that tell about a header in the last place where one is sought.
_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"[\W\d]*")


class TopRow(NamedTuple):
    """It `is_spaced` if a space follows each delimiter, as in prose."""

    number: int
    cells: Sequence[str]
    is_spaced: bool = False

    @property
    def values(self) -> list[str]:
        """The cells that are not blank, stripped."""
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def width(self) -> int:
        """The number of columns up to the last cell that is not blank."""
        return max((i for i, cell in enumerate(self.cells, 1) if cell.strip()), default=0)


def start_of_table(rows: Sequence[TopRow], index: int) -> TopRow | None:
    """The row further up that starts a table, if `rows[index]` seems to lie in one."""
    row = rows[index]
    above, below = ([r for r in part if r.values] for part in (rows[:index], rows[index + 1 :]))
    if not above:
        return None
    is_set_apart = not rows[index - 1].values
    if is_set_apart and _heads_numbers(row, above[1:], below):
        return None
    # A row with an unquoted delimiter is wider than its table.
    width = row.width if is_set_apart else max((len(r.cells) for r in below), default=row.width)
    as_wide = [other for other in above if other.width >= min(width, row.width)]
    if not _has_number(row):
        if is_set_apart or _has_labels(row) or _heads_numbers(row, (), below):
            as_wide = [other for other in as_wide if not _is_note(other, row, len(above))]
        as_wide = [other for other in as_wide if not _has_gap(other) or _has_gap(row)]
        if (len(row.values) > 1 and width > 1) or _is_title(as_wide, is_set_apart=is_set_apart):
            as_wide = [other for other in as_wide if len(other.values) > 1]
    return max(as_wide, key=lambda other: len(other.values), default=None)


def is_no_header(error: He2eelError, row_name: str) -> He2eelError:
    """`error`, with why the row `row_name`, such as "line 3", was not taken for the header."""
    return He2eelError(
        f"{error} {row_name.capitalize()} would fit, but seems to be a row of that table. If it is "
        "the header, delete what stands above it."
    )


def _is_note(other: TopRow, row: TopRow, n_above: int) -> bool:
    """Such as "# Source: a,b", "Exported:,today", "Our firms, by size" or "Report,2024"."""
    first = other.values[0]
    if (first.startswith("#") and len(row.values) > 1) or first.startswith(("# ", "##")):
        return True
    if first.endswith(":") or other.values == ["#"]:
        return True
    is_dated = n_above == 1 and _has_number(other) and not _NUMBER.fullmatch(first)
    return is_dated or (other.is_spaced and not row.is_spaced)


def _has_labels(row: TopRow) -> bool:
    """As a header has, and no row with a text or a code."""
    return all(len(value.split()) <= 2 and not _DIGIT.search(value) for value in row.values)


def _has_gap(row: TopRow) -> bool:
    """As a heading over some of the columns has: "Details,,,Values"."""
    cells = [cell.strip() for cell in row.cells[: row.width]]
    return any(before and not cell for before, cell in pairwise(cells))


def _is_title(above: Sequence[TopRow], *, is_set_apart: bool) -> bool:
    """Above a table of one column, where a title is as wide as a row."""
    are_phrases = all(len(" ".join(row.values).split()) > 1 for row in above)
    return is_set_apart or are_phrases if len(above) == 1 else is_set_apart and are_phrases


def _heads_numbers(row: TopRow, above: Sequence[TopRow], below: Sequence[TopRow]) -> bool:
    """Whether a column has digits in every cell below the row, and in none up to it."""

    def has_digit(other: TopRow, column: int) -> bool:
        return column < len(other.cells) and bool(_DIGIT.search(other.cells[column]))

    return bool(below) and any(
        all(has_digit(r, column) for r in below)
        and not any(has_digit(r, column) for r in (*above, row))
        for column, cell in enumerate(row.cells)
        if cell.strip() and len(row.values) > 1
    )


def _has_number(row: TopRow) -> bool:
    return any(_DIGIT.search(value) and _NUMBER.fullmatch(value) for value in row.values)
