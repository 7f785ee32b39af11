"""The values of a data frame or a Parquet file, as a text file would hold them."""

import math
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from typing import Any
from uuid import UUID

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import SURROGATE

_EMPTY_TYPES = ("NoneType", "NAType", "NaTType")  # By name, since pandas may not be there.
_EXACT_BELOW = 2**53


def as_cell(value: Any, field: str) -> Any:
    """Text, or a list of texts. What is neither is left for the cell's reader to refuse."""
    if type(value) is str and value.isascii():  # Most are.
        return value
    if not isinstance(value, str) and hasattr(value, "tolist"):  # An array, or one of its numbers.
        value = value.tolist()
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [_as_text(item, field) for item in value]
    return _as_text(value, field)


def _as_text(value: Any, field: str) -> Any:
    if isinstance(value, str):
        if not value.isascii() and (half := SURROGATE.search(value)):
            raise He2eelError(f"the {field} holds {half[0]!r}, which is half of a character")
        return str(value)
    if type(value).__name__ in _EMPTY_TYPES:
        return ""
    if isinstance(value, Integral | UUID):
        return str(value)
    if isinstance(value, Real | Decimal):
        return _number(value, field)
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
    return value


def _number(value: Real | Decimal, field: str) -> str:
    """One empty cell makes pandas turn a column of whole numbers into floats."""
    if math.isnan(value):
        return ""
    if field == "count" or math.isinf(value) or value != math.floor(value):
        return str(value)
    if abs(float(value)) >= _EXACT_BELOW and not isinstance(value, Decimal):
        raise He2eelError(
            f"the {field} has become the float {value}, which has lost digits. "
            "Read its column as strings."
        )
    return str(math.floor(value))
