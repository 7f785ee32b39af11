"""A BioC document, in the shape that its JSON has."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.corpora.offsets import (
    Quoted,
    best_reading,
    holds_its_words,
    moved,
    utf8_bytes,
)
from spacy_he2eel.formats.corpora.pubtator import link_of, with_mesh_prefixes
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
from spacy_he2eel.kb.store import Store

_ID_INFONS = ("identifier", "concept_id", "mesh", "omim", "ncbi gene", "ncbi taxonomy")

_Json = dict[str, Any]


class _Part(NamedTuple):
    """A passage or a sentence: where the file says that it starts, and where it does in ours."""

    offset: int
    start_char: int
    text: str


class _Located(NamedTuple):
    """An annotation, with the parts that it may lie in: some files start every passage at 0.

    `origins` are the offsets of the passage and of the sentence that hold it, where any do.
    """

    span: Quoted
    among: range
    origins: tuple[int, ...]


def read_document(
    document: _Json, number: int, place: str, findings: Findings, store: Store | None
) -> LabelledText:
    """The labelled text of one BioC document, whose id is `number` if it has none.

    The text is the passages with a space between, whatever gaps their offsets leave.
    """
    parts: list[_Part] = []
    located: list[_Located] = []

    def offset_of(item: _Json, *, is_needed: bool) -> int:
        if not is_needed and item.get("offset") in (None, ""):
            return 0
        return whole_numbers(item, ("offset",), "passage or sentence", place)[0]

    def annotate(item: _Json, among: range, origins: tuple[int, ...]) -> None:
        located.extend(_Located(span, among, origins) for span in _spans(item, place, findings))

    def gather(item: _Json, levels: tuple[str, ...], origins: tuple[int, ...]) -> None:
        first = len(parts)
        if not isinstance(text := item.get("text") or "", str):
            raise He2eelError(f'{place}: "text" must be a string')
        if item is not document:
            origins = (*origins, offset_of(item, is_needed=bool(text)))
        if has_text := bool(text and origins):
            start_char = parts[-1].start_char + len(parts[-1].text) + 1 if parts else 0
            check_growth(start_char + len(text), place)
            parts.append(_Part(origins[-1], start_char, text))
        for inner in objects_from_json(item, levels[0], place) if levels else ():
            if has_text:  # Its sentences repeat it.
                own = offset_of(inner, is_needed=False)
                annotate(inner, range(first, first + 1), (*origins, own))
            else:
                gather(inner, levels[1:], origins)
        annotate(item, range(first, len(parts)), origins)

    gather(document, ("passages", "sentences"), ())
    text = " ".join(part.text for part in parts)
    as_stated = _placed(located, parts, depth=0, as_bytes=False)
    mentions = best_reading(text, as_stated, _readings(text, located, parts), findings)
    record = LabelledText(str(document.get("id") or number), text, mentions, place)
    return with_mesh_prefixes(record, store)


def _readings(
    text: str, located: list[_Located], parts: list[_Part]
) -> Iterator[tuple[str, list[Quoted]]]:
    """The standard counts bytes from the document's start, and PubTator characters.

    Others count from the passage or the sentence, which only the annotations' words can show.
    """

    def n_shown(spans: list[Quoted]) -> int:
        return sum(span.words is not None and holds_its_words(span, text) for span in spans)

    yield "UTF-8 bytes", (in_bytes := _placed(located, parts, depth=0, as_bytes=True))
    to_beat = max(map(n_shown, (in_bytes, _placed(located, parts, depth=0, as_bytes=False))))
    for depth, origin in enumerate(("passage", "sentence"), 1):
        for unit in ("", "UTF-8 bytes "):
            spans = _placed(located, parts, depth=depth, as_bytes=bool(unit))
            if n_shown(spans) > to_beat:
                yield f"{unit}from their {origin}", spans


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
    located: list[_Located], parts: list[_Part], *, depth: int, as_bytes: bool
) -> list[Quoted]:
    """With offsets that count from the document, or from `depth` levels within it.

    A span that is outside its parts is left empty, which `best_reading` refuses.
    """
    from_bytes = cache(lambda index: utf8_bytes(parts[index].text))

    def in_text(offset: int, inside: int, among: range) -> int | None:
        index = bisect_right(parts, inside, among.start, among.stop, key=lambda p: p.offset) - 1
        if index not in among:
            return None
        part = parts[index]
        chars = from_bytes(index)(offset - part.offset) if as_bytes else offset - part.offset
        return part.start_char + chars if 0 <= chars <= len(part.text) else None

    spans = []
    for span, among, origins in located:
        origin = (0, *origins[:depth])[-1]
        start, end = origin + span.mention.start_char, origin + span.mention.end_char
        start_char, end_char = in_text(start, start, among), in_text(end, end - 1, among)
        if start_char is None or end_char is None:
            start_char = end_char = span.mention.start_char
        spans.append(moved(span, start_char, end_char))
    return spans
