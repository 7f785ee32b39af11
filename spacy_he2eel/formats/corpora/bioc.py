"""A BioC document, in the shape that its JSON has. Offsets count from the document's start."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.corpora.offsets import Quoted, best_reading, moved, utf8_bytes
from spacy_he2eel.formats.corpora.pubtator import link_of
from spacy_he2eel.formats.corpora.records import (
    DISCONTINUOUS,
    LabelledText,
    Mention,
    check_growth,
    object_from_json,
    objects_from_json,
    string_from_json,
    whole_numbers,
)

_ID_INFONS = ("identifier", "concept_id", "mesh", "omim", "ncbi gene", "ncbi taxonomy")

_Json = dict[str, Any]


class _Part(NamedTuple):
    """A passage or a sentence: where the file says that it starts, and where it does in ours."""

    offset: int
    start_char: int
    text: str


def read_document(document: _Json, number: int, place: str, findings: Findings) -> LabelledText:
    """The text is the passages with a space between, whatever gaps their offsets leave."""
    parts: list[_Part] = []
    # With the parts that each may lie in: some files start every passage at 0.
    spans: list[tuple[Quoted, range]] = []

    def gather(item: _Json, levels: tuple[str, ...]) -> None:
        first = len(parts)
        if not isinstance(text := item.get("text") or "", str):
            raise He2eelError(f'{place}: "text" must be a string')
        if text and item is not document:
            (offset,) = whole_numbers(item, ("offset",), "passage or sentence", place)
            start_char = parts[-1].start_char + len(parts[-1].text) + 1 if parts else 0
            check_growth(start_char + len(text), place)
            parts.append(_Part(offset, start_char, text))
        has_text = len(parts) > first
        for inner in objects_from_json(item, levels[0], place) if levels else ():
            if has_text:  # Its sentences repeat it.
                spans.extend((s, range(first, first + 1)) for s in _spans(inner, place, findings))
            else:
                gather(inner, levels[1:])
        spans.extend((s, range(first, len(parts))) for s in _spans(item, place, findings))

    gather(document, ("passages", "sentences"))
    text = " ".join(part.text for part in parts)
    # The standard counts bytes, and PubTator characters.
    in_bytes = (("UTF-8 bytes", list(_placed(spans, parts, as_bytes))) for as_bytes in [True])
    mentions = best_reading(text, list(_placed(spans, parts, False)), in_bytes, findings)
    return LabelledText(str(document.get("id") or number), text, mentions, place)


def _spans(item: _Json, place: str, findings: Findings) -> Iterator[Quoted]:
    for annotation in objects_from_json(item, "annotations", place):
        words = annotation["text"] if isinstance(annotation.get("text"), str) else None
        locations = objects_from_json(annotation, "locations", place)
        if len(locations) != 1:
            finding = DISCONTINUOUS if locations else "Not used: an annotation with no location"
            findings.note(finding, place, words or "")
            continue
        start, length = whole_numbers(locations[0], ("offset", "length"), "location", place)
        infons = {k.lower(): v for k, v in object_from_json(annotation, "infons", place).items()}
        kb_id = _link(infons, place, findings)
        label = string_from_json(infons.get("type"), "type", place)
        where = f"{place}, the annotation at {start}"
        yield Quoted(Mention(start, start + length, kb_id, label), words or None, where)


def _link(infons: _Json, place: str, findings: Findings) -> str:
    """The standard names no infon for it, so each corpus has its own."""
    keys = [key for key in _ID_INFONS if key in infons]
    keys += [key for key in infons if key.endswith(" identifier")]
    if not keys and (others := sorted(infons.keys() - {"type"})):
        finding = "Kept with no link: an annotation with no infon that is known to hold an id"
        findings.note(finding, place, ", ".join(others))
    ids = (string_from_json(infons[key], key, place) for key in keys)
    return link_of(next(filter(None, ids), ""), place, findings)


def _placed(
    spans: list[tuple[Quoted, range]], parts: list[_Part], as_bytes: bool
) -> Iterator[Quoted]:
    """A span that is outside its parts is left empty, which `best_reading` refuses."""
    from_bytes = cache(lambda index: utf8_bytes(parts[index].text))

    def in_text(offset: int, inside: int, among: range) -> int | None:
        index = bisect_right(parts, inside, among.start, among.stop, key=lambda p: p.offset) - 1
        if index not in among:
            return None
        part = parts[index]
        chars = from_bytes(index)(offset - part.offset) if as_bytes else offset - part.offset
        return part.start_char + chars if 0 <= chars <= len(part.text) else None

    for span, among in spans:
        start, end = span.mention.start_char, span.mention.end_char
        start_char, end_char = in_text(start, start, among), in_text(end, end - 1, among)
        if start_char is None or end_char is None:
            start_char = end_char = start
        yield moved(span, start_char, end_char)
