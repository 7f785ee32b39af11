"""Fields within fields, which are named by paths such as name.common."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from spacy_he2eel.formats.tables.columns import column_name

_ABSENT = object()
_MOST_LISTED, _DEEPEST_LISTED, _LISTED_OF_AN_OBJECT = 200, 5, 12
_key_name = lru_cache(maxsize=4_096)(column_name)


def with_paths(record: dict[str, Any], paths: Sequence[str], kept: Sequence[str]) -> dict[str, Any]:
    """With a key for each path that leads somewhere. A key that is spelt like a path comes first.

    An object that a path goes into is no column any longer, unless it is `kept`.
    """
    keys, flat = {_key_name(key): key for key in record}, dict(record)
    for path in paths:
        if path not in keys:
            if (value := _follow(record, path)) is not _ABSENT:
                flat[path] = value
            for name, key in keys.items():
                if path.startswith(f"{name}.") and name not in kept and is_nested(record[key]):
                    flat.pop(key, None)
    return flat


def is_nested(value: Any) -> bool:
    """Whether it is an object, or a list of them."""
    if value is None or (type(value) is list and (not value or type(value[0]) is str)):  # Most are.
        return False
    if isinstance(value := _plain(value), list) and value:
        value = value[0]
    return isinstance(value, Mapping)


def list_paths(record: Mapping[str, Any]) -> list[str]:
    """For a message: its keys, with the paths into those that hold objects."""
    inner = (path for key, value in record.items() for path in _paths(key, value, _DEEPEST_LISTED))
    return list(dict.fromkeys(islice(inner, _MOST_LISTED)))


def _paths(path: str, value: Any, depth: int) -> Iterator[str]:
    if isinstance(value := _plain(value), list) and value:
        value = value[0]
    if not (depth and isinstance(value, Mapping) and value):
        yield path
        return
    for key, inner in islice(value.items(), _LISTED_OF_AN_OBJECT):
        yield from islice(_paths(f"{path}.{key}", inner, depth - 1), _LISTED_OF_AN_OBJECT)


def _follow(value: Any, path: str) -> Any:
    """Through a list, or *, it leads to a list of all that it finds."""
    if not path:
        return value
    step, _, rest = path.partition(".")
    if isinstance(value := _plain(value), Mapping):
        if step == "*":
            return _follow_each(list(value.values()), rest)
        for key, inner in value.items():
            name = _key_name(str(key))
            is_on_path = f"{path}.".startswith(f"{name}.")  # The key may hold a dot itself.
            if is_on_path and (found := _follow(inner, path[len(name) + 1 :])) is not _ABSENT:
                return found
    elif isinstance(value, list):
        if step.isdecimal() and len(step) < 10:
            return _follow(value[int(step)], rest) if int(step) < len(value) else _ABSENT
        return _follow_each(value, rest if step == "*" else path)
    return _ABSENT


def _follow_each(values: list[Any], path: str) -> Any:
    found = [_plain(end) for value in values if (end := _follow(value, path)) is not _ABSENT]
    items = [item for end in found for item in (end if isinstance(end, list) else [end])]
    return items if found else _ABSENT


def _plain(value: Any) -> Any:
    """pandas gives a list as an array, and Arrow a map as a list of pairs."""
    if getattr(value, "ndim", 0) or isinstance(value, tuple):
        value = list(value)
    if isinstance(value, list) and value and all(type(v) is tuple and len(v) == 2 for v in value):
        return {str(key): inner for key, inner in value}
    return value
