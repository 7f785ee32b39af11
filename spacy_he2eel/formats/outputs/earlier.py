"""Telling the user's own work from earlier results, in a file that is about to be replaced."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.jsonl import parse_objects
from spacy_he2eel.formats.lines import JSONL_SUFFIXES, format_suffix, open_bytes, read_lines

_START_BYTES = 1 << 16


def refuse_to_replace_labels(path: Path) -> None:
    """Raise He2eelError if `path` holds labelled text, as against results of ours.

    Each span that we write has a score, and no task that we write has annotations.
    """
    if format_suffix(path) in JSONL_SUFFIXES:
        has_labels = any(map(_is_labelled, _records(path)))
    else:
        has_labels = format_suffix(path) == ".json" and _is_an_export(_start(path))
    if has_labels:
        raise He2eelError(
            f"{path} holds labelled text, which would be overwritten. Name "
            "another file, or delete it."
        )


def may_be_piped_in(path: Path) -> bool:
    """Whether it is of a kind that is read, and holds something other than our results."""
    if not (start := _start(path)).strip():
        return False
    if format_suffix(path) in JSONL_SUFFIXES:
        first = next(_records(path), {})
        return not {"spans", "kb_candidates"} & first.keys()
    return format_suffix(path) == ".csv" and b",kb_id," not in start


def _is_labelled(record: dict[str, Any]) -> bool:
    spans = None if "kb_candidates" in record else record.get("spans")  # `match` passes them on.
    objects = (span for span in spans if isinstance(span, dict)) if isinstance(spans, list) else ()
    return any("score" not in span or "accept" in span for span in objects)


def _is_an_export(start: bytes) -> bool:
    """A field of that name may have been passed through to a task's data."""
    return b'"annotations"' in start and not start.startswith(b'[\n{"data": ')


def _records(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(He2eelError):
        for _, record in parse_objects(read_lines(path, lambda _: None), path, lambda _: None):
            yield record


def _start(path: Path) -> bytes:
    with suppress(He2eelError), open_bytes(path) as file:
        return file.read(_START_BYTES)
    return b""
