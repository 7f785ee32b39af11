"""JSON that is not a record on each line: Label Studio's export, or BioC."""

import json
import re
import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.bioc import read_document
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.corpora.label_studio import read_task
from spacy_he2eel.formats.corpora.records import LabelledText, objects_from_json
from spacy_he2eel.formats.lines import SURROGATE, open_bytes, place, read_lines, read_whole
from spacy_he2eel.kb.store import Store

_HEAD_BYTES = 1 << 16
_LIST_OF_OBJECTS = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[\s*[{\]]")
_TELLING_KEY = re.compile(rb'"(?:documents|passages|PubTator3|annotations)"\s*:\s*\[')
_COLLECTIONS = ("documents", "PubTator3")
_SPACES = re.compile(r"\s*")


def is_whole_json(path: Path) -> bool:
    """Whether the file is one JSON value, and not JSON Lines, which may be named .json too."""
    if not path.is_file():  # A pipe can be read only once.
        return False
    with open_bytes(path) as file:
        head = file.read(_HEAD_BYTES)
    if _LIST_OF_OBJECTS.match(head):
        return True
    if not _TELLING_KEY.search(head):
        return False
    try:  # One of our records may have any other field.
        first = json.loads(next(filter(str.strip, read_lines(path))))
    except (ValueError, RecursionError):
        return True
    return isinstance(first, dict) and not isinstance(first.get("text"), str)


def read_whole_json(path: Path, findings: Findings, store: Store | None) -> Iterator[LabelledText]:
    """Yield the labelled text of each Label Studio task or BioC document in a file.

    BioC's ids are read by `store`, if there is one. What is changed or left out is noted in
    `findings`.

    Raises:
        He2eelError: An item is neither.
    """
    for number, item in enumerate(_items(path), 1):
        if isinstance(item, dict) and "passages" in item:
            yield read_document(item, number, f"{path}, document {number}", findings, store)
        elif isinstance(item, dict) and isinstance(item.get("data"), dict):
            id = f" (id {item['id']})" if type(item.get("id")) is int else ""
            yield from read_task(item, number, f"{path}, task {number}{id}", findings)
        elif isinstance(item, dict) and "annotation_id" in item:
            raise He2eelError(
                f"{path} is Label Studio's JSON-MIN, which does not say which link belongs to "
                "which mention. Export the project as JSON."
            )
        else:
            raise He2eelError(
                f"{path}, item {number}: {reprlib.repr(item)} is no Label Studio task (exported as "
                'JSON, not JSON-MIN) and no BioC document. Records with "text" and "spans" go one '
                "on each line, with no list around them."
            )


def _items(path: Path) -> Iterator[Any]:
    for value in _values(path):
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict) and (keys := [key for key in _COLLECTIONS if key in item]):
                yield from objects_from_json(item, keys[0], str(path))
            else:
                yield item


def _values(path: Path) -> Iterator[Any]:
    """There may be several: PubTator puts a document on each line."""
    text, decoder, end = read_whole(path, "Split it."), json.JSONDecoder(), 0
    while (spaces := _SPACES.match(text, end)) and (start := spaces.end()) < len(text):
        try:
            value, end = decoder.raw_decode(text, start)
            half = SURROGATE.search(json.dumps(value, ensure_ascii=False))
        except json.JSONDecodeError as error:
            problem = f"not JSON ({error.msg}, column {error.colno})"
            raise He2eelError(f"{place(path, error.lineno)}: {problem}") from error
        except RecursionError:
            raise He2eelError(f"{path}: the JSON is nested too deeply") from None
        except ValueError as error:
            raise He2eelError(f"{path}: a number has too many digits") from error
        if half:
            near = half.string[max(0, half.start() - 30) : half.start()]
            raise He2eelError(f"{path}: {half[0]!r} is half of a character, after {near!r}")
        yield value
