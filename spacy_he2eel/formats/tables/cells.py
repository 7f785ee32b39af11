"""The text of a cell, and the items of a cell that holds a list."""

import ast
import json
import re
import reprlib
import unicodedata
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.columns import Row
from spacy_he2eel.formats.tables.json_tables import NUMBERS_AS_TEXT
from spacy_he2eel.formats.tables.notices import warn
from spacy_he2eel.formats.tables.options import how_to_give
from spacy_he2eel.limits import MAX_FIELD_CHARS, check_field

_PYTHON_LIST = re.compile(r"""\[(('([^'\\]|\\.)*+'|"([^"\\]|\\.)*+")(, ?|(?=\])))+\]""")
# Not that of "1,2-dichloroethane" or of "Norvik, Inc."
_LIST_MARK = re.compile(
    r";|(?<!\d),(?! ?(inc|ltd|llc|l\.?p|n\.a|s\.a|co|corp|plc|jr|sr)\b)|,(?=\D)(?<=\d,)", re.I
)
_CELLS_EXAMINED, _SHARE_OF_LISTS = 2_000, 0.1


def single(row: Row, field: str) -> str:
    cell = cells[0] if (cells := row[field]) else ""
    if isinstance(cell, str) and cell.isascii() and len(cell) <= MAX_FIELD_CHARS:  # Most are.
        return cell.rstrip("\0").strip()
    return _text(cell, field)


def required(row: Row, field: str) -> str:
    if value := single(row, field):
        return value
    others = [cell for cells in row.values() for cell in cells if cell]
    raise He2eelError(f"no {field} in the row {reprlib.repr(others)}")


class Lists:
    """With no separator named, it also watches for a column that seems to have another."""

    def __init__(self, separator: str) -> None:
        self._separator, self._to_examine = separator or "|", 0 if separator else _CELLS_EXAMINED
        self._filled, self._marked = Counter[tuple[str, int]](), Counter[tuple[str, int]]()
        self._examples: dict[tuple[str, int], tuple[str, str] | None] = {}

    def items(self, row: Row, field: str) -> list[str]:
        if not (cells := row[field]):  # Most tables lack some of these columns.
            return []
        items: list[str] = []
        separator = self._separator
        for column, cell in enumerate(cells):
            if cell == "":
                continue
            listed = cell if isinstance(cell, list) else _as_list(text := _text(cell, field))
            if listed is None:  # The whole cell has been checked and normalised.
                parts = text.replace("\n", separator).split(separator)
                if "\0" in text:
                    parts = [item.rstrip("\0") for item in parts]
                items += map(str.strip, parts)
                if self._to_examine and text:
                    self._examine(text, (field, column))
            else:
                items += [_text(item, field) for item in listed]
        return list(filter(None, items))

    def report(self, path: Path) -> None:
        for column, example in self._examples.items():
            if example and self._marked[column] >= _SHARE_OF_LISTS * self._filled[column]:
                text, mark = example
                warn(
                    f"{path}: a column of {column[0]} seems to hold lists, such as {text[:80]!r}, "
                    f"and each is read as one value. To split them, give "
                    f'{how_to_give("separator", mark)}. The separator "|" keeps them whole.'
                )

    def _examine(self, text: str, column: tuple[str, int]) -> None:
        self._to_examine -= 1
        self._filled[column] += 1
        if "|" in text or "\n" in text:  # So its commas belong to its items.
            self._examples[column] = None
        elif mark := _LIST_MARK.search(text):
            self._marked[column] += 1
            self._examples.setdefault(column, (text, ";" if ";" in text else mark[0]))


def _text(value: Any, field: str) -> str:
    if isinstance(value, str):
        text = check_field(value, field).rstrip("\0").strip()
        if text.isascii() or field in ("id", "alt_ids"):
            return text
        return unicodedata.normalize("NFC", text).replace("\xa0", " ")
    if value is None:
        return ""
    raise He2eelError(f"{field} must be text, not {reprlib.repr(value)}")


def _as_list(text: str) -> list[Any] | None:
    if text.startswith("["):
        # "[18F]FDG" is an alias, not a broken list.
        with suppress(ValueError, RecursionError):
            return json.loads(text, **NUMBERS_AS_TEXT)
        if _PYTHON_LIST.fullmatch(text):  # As pandas writes one.
            with suppress(ValueError, SyntaxError):
                return ast.literal_eval(text)
    return None
