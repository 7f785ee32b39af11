"""JSON Lines: one object on each line."""

import json
import reprlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import SURROGATE, OnBad, place, read_lines, refuse
from spacy_he2eel.limits import MAX_JSON_DEPTH

Numbered = Iterator[tuple[int, dict[str, Any]]]

TOO_DEEP = f"the JSON is nested past the limit of {MAX_JSON_DEPTH} levels"


def read_numbered_texts(path: Path, on_bad: OnBad = refuse) -> Numbered:
    """Yield each record that has a "text", after its line number. Errors go to `on_bad`."""
    return _with_texts(parse_objects(read_lines(path, on_bad), path, on_bad), path, on_bad)


def parse_objects(
    lines: Iterable[str], path: Path, on_bad: OnBad = refuse, **json_options: Any
) -> Numbered:
    """Each line's number and object. Blank lines are skipped."""
    decoder = json.JSONDecoder(**json_options)
    for number, line in enumerate(lines, 1):
        # Files that were joined end to end keep their byte-order marks.
        if line := line.removeprefix("\ufeff").strip():
            try:
                value = _parse_object(line, decoder)
            except He2eelError as error:
                on_bad(He2eelError(f"{place(path, number)}: {error}"))
            else:
                yield number, value


def _with_texts(objects: Numbered, path: Path, on_bad: OnBad) -> Numbered:
    for number, record in objects:
        if isinstance(record.get("text"), str):
            yield number, record
        else:
            problem = f'"text" must be a string, but it is {describe_field(record, "text")}'
            on_bad(He2eelError(f"{place(path, number)}: {problem}"))


def describe_field(record: dict[str, Any], field: str) -> str:
    """For an error's message: the field's value in short, or which fields there are instead."""
    if field in record:
        return reprlib.repr(record[field])
    return f"missing (the fields are {reprlib.repr(list(record))})"


def _parse_object(line: str, decoder: json.JSONDecoder) -> dict[str, Any]:
    try:
        value = decoder.decode(line)
    except RecursionError:
        raise He2eelError(TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise He2eelError(
            f"not JSON ({error.msg}, column {error.pos + 1}): {reprlib.repr(line)}. "
            "Each line must hold one whole object."
        ) from error
    except He2eelError:  # From one of the decoder's hooks.
        raise
    except ValueError as error:
        raise He2eelError("a number has too many digits") from error
    if not isinstance(value, dict):
        raise He2eelError(
            f"{reprlib.repr(value)} is not a JSON object. Each line must hold one whole object."
        )
    check_parsed(value, line)
    return value


def check_parsed(value: Any, text: str) -> None:
    """Refuses what the parser lets pass, and could not be written again."""
    if text.count("[") + text.count("{") > MAX_JSON_DEPTH and _is_too_deep(value):
        raise He2eelError(TOO_DEEP)
    if "\\ud" in text.lower() and (half := SURROGATE.search(json.dumps(value, ensure_ascii=False))):
        raise He2eelError(f"{half[0]!r} is half of a character")


def _is_too_deep(value: Any) -> bool:
    level: list[Any] = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_JSON_DEPTH):
        inner = (item for box in level for item in (box.values() if type(box) is dict else box))
        level = [item for item in inner if isinstance(item, dict | list)]
    return bool(level)
