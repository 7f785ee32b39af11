"""The values of an Arrow column, the same whether or not pandas and tzdata are installed.

pyarrow needs the one for nanoseconds and the other for a zone's name. So times become text here.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy
from pyarrow import types

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_OFFSET = re.compile(r"[-+]\d\d:?\d\d")


def column_values(column: Any) -> list[Any]:
    """An Arrow column as a list of Python values, with any times as text."""
    return list(map(_value, column)) if _holds_times(column.type) else column.to_pylist()


def _holds_times(kind: Any) -> bool:
    if types.is_dictionary(kind):
        return _holds_times(kind.value_type)
    inner = (kind.field(i).type for i in range(kind.num_fields))
    return types.is_temporal(kind) or any(map(_holds_times, inner))


def _value(scalar: Any) -> Any:
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if types.is_timestamp(kind):
        return _timestamp(scalar.value, kind.unit, kind.tz)
    if (types.is_time64(kind) or types.is_duration(kind)) and kind.unit == "ns":
        seconds, nanoseconds = divmod(scalar.value, 10**9)
        whole = timedelta(seconds=seconds)
        return (
            f"{(_EPOCH + whole).time() if types.is_time64(kind) else whole}{_fraction(nanoseconds)}"
        )
    if types.is_date32(kind) and not -719_162 <= scalar.value <= 2_932_896:  # Years 1 to 9999.
        return str(numpy.datetime64(scalar.value, "D"))
    if types.is_dictionary(kind):
        return _value(scalar.value)
    if types.is_struct(kind):
        return {kind.field(i).name: _value(scalar[i]) for i in range(kind.num_fields)}
    if types.is_map(kind):
        return [(_value(pair[0]), _value(pair[1])) for pair in scalar.values]
    return column_values(scalar.values) if kind.num_fields else scalar.as_py()


def _timestamp(value: int, unit: str, zone: str | None) -> str:
    """As `str` writes a datetime."""
    seconds, nanoseconds = divmod(value * _NANOSECONDS[unit], 10**9)
    try:
        text = str((_EPOCH + timedelta(seconds=seconds)).astimezone(_zone(zone)))
        whole, offset = text[:19], text[19:]
    except OverflowError:
        whole, offset = str(numpy.datetime64(seconds, "s")).replace("T", " "), "+00:00"
    return whole + _fraction(nanoseconds) + (offset if zone else "")


def _fraction(nanoseconds: int) -> str:
    return f".{nanoseconds:09}".removesuffix("000") if nanoseconds else ""


@lru_cache
def _zone(name: str | None) -> tzinfo | None:
    """UTC for a name that this machine does not know: the instant is the same."""
    with suppress(LookupError, ValueError, OSError):
        if name:
            return (
                datetime.strptime(name, "%z").tzinfo if _OFFSET.fullmatch(name) else ZoneInfo(name)
            )
    return UTC
