"""The items of a cell that holds a list."""

import re
from collections import Counter
from itertools import islice, permutations
from pathlib import Path

from spacy_he2eel.formats.tables.cells import cell_text
from spacy_he2eel.formats.tables.columns import NAME_FIELDS, Row
from spacy_he2eel.formats.tables.empty_marks import MARKS, ColumnTexts
from spacy_he2eel.formats.tables.notices import warn
from spacy_he2eel.formats.tables.options import how_to_give
from spacy_he2eel.formats.tables.printed_lists import printed_list

_LEGAL_FORM = r"inc|ltd|limited|l\.?l\.?[cp]|l\.?p|n\.[av]|s\.[al]|co|corp|plc|[js]r|iii?"
# Not those of "t(9;22)" or "AT&amp;T", nor of "1,2-dichloroethane", "N,N'-diol" or "Norvik, Inc."
_MARK_OR_NOT = re.compile(
    r"\([^()]*+\)|\[[^\[\]]*+\]|&#?\w{1,10};|(?<=\d),(?=\d)|(?<![^\W\d]{2}),(?=\w['′]?[-,])"
    rf"|, ?(?:{_LEGAL_FORM})(?=[.,;]|$)|(?P<mark>[,;，；、،])",
    re.IGNORECASE,
)
_ANY_MARK = re.compile("[,;，；、،]")
_CODES = re.compile(r"[A-Za-z:_-]*+\d[\w.:-]*+(?:, ?[A-Za-z:_-]*+\d[\w.:-]*+)++")
_OF_A_FORMULA = re.compile(r"[()\[\]]|^[\w'′]{1,5}-")
_CODE = re.compile(r"\s*[\w.:-]+\s*")
_MOST_COMPARED, _FEW_CELLS = 20, 3

_Column = tuple[str, int]


class Lists:
    """With no separator named, a column that has no | may still hold lists of another kind.

    Those that cannot be one name are split. Of the rest, the user is told.
    """

    def __init__(self, separator: str, texts_of: ColumnTexts) -> None:
        self._separator, self._texts_of = separator, texts_of
        self._has_bars: dict[_Column, bool] = {}
        self._has_semicolons: dict[_Column, bool] = {}
        self._n_doubts = Counter[_Column]()
        self._examples: dict[_Column, tuple[str, str]] = {}

    def items(self, row: Row, field: str, name: str) -> list[str]:
        """The items in the row's cells for a list `field`, less empty ones.

        `name` is the entity's.
        """
        if not (cells := row[field]):  # Most tables lack some of these columns.
            return []
        items: list[str] = []
        separator = self._separator or "|"
        for column, cell in enumerate(cells):
            if cell == "":
                continue
            listed = (
                cell if isinstance(cell, list) else printed_list(text := cell_text(cell, field))
            )
            if listed is not None:
                items += [cell_text(item, field) for item in listed]
                continue
            parts = text.replace("\n", separator).split(separator)
            if len(parts) > 1:
                self._has_bars[field, column] = True
            elif not (self._separator or self._has_bars.get((field, column))):
                parts = self._unbarred(text, (field, column), name)
            if "\0" in text:  # The whole cell has been checked and normalised.
                parts = [item.rstrip("\0") for item in parts]
            items += map(str.strip, parts)
        return [item for item in items if item and item not in MARKS]

    def report(self, path: Path) -> None:
        """Warn of each column of the table `path` that may hold lists and was not split."""
        for column, (text, mark) in self._examples.items():
            warn(
                f"{path}: a column of {column[0]} may hold lists, such as {text[:80]!r}, and "
                f"each is read as one value ({self._n_doubts[column]:,} in all). To split them, "
                f'give {how_to_give("separator", mark)}. The separator "|" keeps them whole.'
            )

    def _unbarred(self, text: str, column: _Column, name: str) -> list[str]:
        if not _ANY_MARK.search(text):
            return [text]
        field = "aliases" if column[0] in NAME_FIELDS else column[0]
        if field == "alt_ids" and _CODES.fullmatch(text) and not self._is_barred(column):
            return text.split(",")
        marks = [found for found in _MARK_OR_NOT.finditer(text) if found["mark"]]
        if not marks or (field == "aliases" and _words(text) == _words(name)):
            return [text]
        mark = ";" if any(found[0] == ";" for found in marks) else marks[0][0]
        cuts = [found.start() for found in marks if found[0] == mark]
        pieces = (text[a + 1 : b] for a, b in zip([-1, *cuts], [*cuts, None], strict=True))
        if len(parts := list(filter(str.strip, pieces))) < 2 or self._is_barred(column):
            return [text]
        if mark != ";" and self._uses_semicolons(column):  # Then the commas belong to the items.
            return [text]
        if field == "alt_ids":  # A DOI or an InChI may have semicolons.
            is_list = mark == ";" and all(map(_CODE.fullmatch, parts))
        elif field == "aliases" and mark in name:
            is_list = False
        elif mark == ";":
            is_list = "; " in text or all(map(_is_a_name, parts)) or self._uses_semicolons(column)
        else:
            is_list = mark == "," and field == "aliases" and _are_apart(parts, name)
        if is_list:
            return parts
        self._n_doubts[column] += 1
        self._examples.setdefault(column, (text, mark))
        return [text]

    def _uses_semicolons(self, column: _Column) -> bool:
        if column not in self._has_semicolons:
            cells = (text for _, text in self._texts_of(*column) if ";" in text)
            self._has_semicolons[column] = len(list(islice(cells, _FEW_CELLS))) == _FEW_CELLS
        return self._has_semicolons[column]

    def _is_barred(self, column: _Column) -> bool:
        if column not in self._has_bars:
            texts = (text for _, text in self._texts_of(*column) if not text.startswith("["))
            self._has_bars[column] = any("|" in text or "\n" in text for text in texts)
        return self._has_bars[column]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _is_a_name(part: str) -> bool:
    """As the parts of "45,X", "Kansas City,MO" and "Times,The" are not."""
    return sum(map(str.isalpha, part)) > 2 and part.strip().casefold() != "the"


def _are_apart(parts: list[str], name: str) -> bool:
    """Whether what commas join is surely not one name, as "Cancer, Breast" or "Paris, Texas" is."""
    if not all(map(_is_a_name, parts)):
        return False
    if not any(part[0].isspace() for part in parts[1:]):
        # In a name, a space follows a comma. Only formulas, and registers' "LUND,ADA", have none.
        return not any(_OF_A_FORMULA.search(part) or _words(part) < _words(name) for part in parts)
    # Names of one kind: "Duo Air, Twin Air", but not "College of Ora City, Ora City".
    names = [part.casefold().split() for part in parts[:_MOST_COMPARED]]
    is_nested = any(set(one) <= set(other) for one, other in permutations(names, 2))
    return not is_nested and len({words[-1] for words in names}) == 1
