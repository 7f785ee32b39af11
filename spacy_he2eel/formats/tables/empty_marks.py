"""What databases and programs write in a cell that is empty."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import Any

from spacy_he2eel.formats.tables.columns import NAME_FIELDS, Row
from spacy_he2eel.kb.rules import NEVER

# Each row's id and its text in a field's nth column, from another reading of the table.
ColumnTexts = Callable[[str, int], Iterator[tuple[object, str]]]

# These are nobody's name or id.
_SIGNS = frozenset(("\\N", "-0-", "#N/A", "<NA>"))
# Even as one item of a list.
MARKS = _SIGNS | {"NULL", "None", "N/A", "n/a", "(null)", "[NULL]", "<null>", "-", "--", "–", "—"}
# In a list, NaN is as likely to be a gene.
_WHOLE_CELL_MARKS = MARKS | {"null", "none", "NONE", "nan", "NaN", "N/a", "n.a.", "---", "?", "."}
# A name for one entity, and a mark where many have it.
_DOUBTFUL = frozenset(
    form
    for word in (
        "na",
        "n.a.",
        "null",
        "nil",
        "unknown",
        "missing",
        "not available",
        "not applicable",
    )
    for form in (word, word.upper(), word.title(), word.capitalize())
)
_ALL = _WHOLE_CELL_MARKS | _DOUBTFUL
_MANY_ENTITIES, _SHARE_OF_ROWS = 5, 0.01
_TWO_CAPITALS = re.compile("[A-Z]{2}")
_CODES_EXAMINED = 1_000


def _is_in_another_case(text: str, row: Row) -> bool:
    """Whether it is one of the row's names, as "NA" is sodium's "Na"."""
    words = re.findall(r"\w+", str([row["name"], row["aliases"]]))
    return text not in words and text.casefold() in map(str.casefold, words)


class EmptyMarks:
    def __init__(self, texts_of: ColumnTexts) -> None:
        self._texts_of, self._is_mark = texts_of, cache(self._judge)

    def clear(self, row: Row) -> None:
        """Empty, in place, the row's cells that hold only what marks "empty" in their column."""
        for field, cells in row.items():
            for cell in cells:
                if isinstance(cell, str) and cell.strip() in _ALL:
                    if field == NEVER and _is_in_another_case(cell.strip(), row):
                        continue
                    cells[:] = [self._cleared(cell, field, at) for at, cell in enumerate(cells)]
                    break

    def _cleared(self, cell: Any, field: str, column: int) -> Any:
        text = cell.strip() if isinstance(cell, str) else ""
        return "" if text in _ALL and self._is_mark(text, field, column) else cell

    def _judge(self, text: str, field: str, column: int) -> bool:
        if field in ("id", "name", "alias"):  # There is a town named None.
            return text in _SIGNS
        if text in _WHOLE_CELL_MARKS or field == "count":
            return True
        if field in (*NAME_FIELDS, "alt_ids"):
            return self._is_shared(text, field, column)
        if text != "NA":
            return False
        if field in ("types", "description"):
            return not self._holds_codes(field, column)
        return self._is_shared(text, field, column)

    def _is_shared(self, text: str, field: str, column: int) -> bool:
        """NA is Namibia's code, and two firms among thousands may have it as their ticker."""
        ids, n_rows = set(), 0
        for id, other in self._texts_of(field, column):
            n_rows += 1
            if other == text:
                ids.add(id)
                if len(ids) >= _MANY_ENTITIES:
                    return True
        return len(ids) > max(1, _SHARE_OF_ROWS * n_rows)

    def _holds_codes(self, field: str, column: int) -> bool:
        """As of continents, where NA is North America."""
        others = (text for _, text in self._texts_of(field, column) if text and text not in _ALL)
        examined = list(islice(others, _CODES_EXAMINED))
        return bool(examined) and all(map(_TWO_CAPITALS.fullmatch, examined))
