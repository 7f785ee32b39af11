"""The text of a cell."""

import reprlib
import unicodedata
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.column_templates import fill
from spacy_he2eel.formats.tables.columns import LIST_FIELDS, Join, Row
from spacy_he2eel.limits import MAX_FIELD_CHARS, check_field


def single(row: Row, field: str) -> str:
    """The text of the row's first cell for `field`, as `cell_text` gives it, or "" if none."""
    cell = cells[0] if (cells := row[field]) else ""
    if isinstance(cell, str) and cell.isascii() and len(cell) <= MAX_FIELD_CHARS:  # Most are.
        return cell.rstrip("\0").strip()
    return cell_text(cell, field)


def required(row: Row, field: str) -> str:
    """As `single`, but an empty cell raises He2eelError."""
    if value := single(row, field):
        return value
    others = [cell for cells in row.values() for cell in cells if cell]
    raise He2eelError(f"no {field} in the row {reprlib.repr(others)}")


def cell_text(value: Any, field: str) -> str:
    """A cell as stripped text, and "" for None. All but ids get NFC, and no no-break spaces.

    Raises:
        He2eelError: The value is not text, or is too long.
    """
    if isinstance(value, str):
        text = check_field(value, field).rstrip("\0").strip()
        if text.isascii() or field in ("id", "alt_ids"):
            return text
        return unicodedata.normalize("NFC", text).replace("\xa0", " ")
    if value is None:
        return ""
    raise He2eelError(f"{field} must be text, not {reprlib.repr(value)}")


def join_cells(row: Row, joins: list[Join]) -> None:
    """Add to `row`, in place, the value that each template makes of its columns.

    Only a name or a description may lack a part: "{nickname} {last}" gives no alias "Lund".
    """
    for field, template, keys in joins:
        texts = [single(row, key) if key in row else "" for key in keys]
        if (all(texts) or field in ("name", "description")) and (text := fill(template, texts)):
            row[field].append([text] if field in LIST_FIELDS else text)
