"""JSON Lines: texts to link, and labelled texts."""

import json
import reprlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import SURROGATE, place, read_lines
from spacy_he2eel.formats.records import LabelledText, Mention, check_bounds, without_overlaps

Numbered = Iterator[tuple[int, dict[str, Any]]]


def read_objects(path: Path, **json_options: Any) -> Numbered:
    return parse_objects(read_lines(path), path, **json_options)


def parse_objects(lines: Iterable[str], path: Path, **json_options: Any) -> Numbered:
    """Each line's number and object. Blank lines are skipped."""
    decode = json.JSONDecoder(**json_options).decode
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = decode(line)
        except json.JSONDecodeError as error:
            raise He2eelError(
                f"{place(path, number)}: not JSON ({error.msg}, column {error.pos + 1}): "
                f"{reprlib.repr(line.strip())}. Each line must hold one whole object."
            ) from error
        if not isinstance(value, dict):
            raise He2eelError(f"{place(path, number)}: {reprlib.repr(value)} is not a JSON object")
        if "\\ud" in line.lower() and (
            half := SURROGATE.search(json.dumps(value, ensure_ascii=False))
        ):
            raise He2eelError(f"{place(path, number)}: {half[0]!r} is half of a character")
        yield number, value


def read_labelled_jsonl(path: Path) -> Iterator[LabelledText]:
    for number, record in read_numbered_texts(path):
        where, text, spans = place(path, number), record["text"], record.get("spans")
        if not isinstance(spans, list):
            raise He2eelError(
                f'{where}: "spans" must be a list, [] for a text with no mentions, '
                f"but it is {_describe(record, 'spans')}"
            )
        mentions = without_overlaps([_mention(span, text, where) for span in spans], text, where)
        yield LabelledText(str(record.get("id", number)), text, mentions, where)


def read_numbered_texts(path: Path) -> Numbered:
    return numbered_texts(read_objects(path), path)


def numbered_texts(objects: Numbered, path: Path) -> Numbered:
    for number, record in objects:
        if not isinstance(record.get("text"), str):
            raise He2eelError(
                f'{place(path, number)}: "text" must be a string, '
                f"but it is {_describe(record, 'text')}"
            )
        yield number, record


def _mention(span: Any, text: str, where: str) -> Mention:
    if not isinstance(span, dict) or any(
        type(span.get(end)) is not int for end in ("start", "end")
    ):
        raise He2eelError(f'{where}: a span needs a whole "start" and "end": {reprlib.repr(span)}')
    fields = {}
    for field in ("kb_id", "label"):
        value = span.get(field)
        if value is not None and type(value) not in (str, int):
            raise He2eelError(f'{where}: "{field}" must be a string, not {reprlib.repr(value)}')
        fields[field] = "" if value is None else str(value).strip()
    mention = Mention(span["start"], span["end"], **fields)
    check_bounds(mention, text, where)
    return mention


def _describe(record: dict[str, Any], field: str) -> str:
    if field in record:
        return reprlib.repr(record[field])
    return f"missing (the fields are {reprlib.repr(list(record))})"
