"""The jobs that make the KB's rows, and the paragraphs as labelled JSONL, from a spool."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from spacy_he2eel.formats.wiki.unlinked_mentions import find_unlinked
from spacy_he2eel.formats.wiki.wiki_site import split_qualifier, title_id
from spacy_he2eel.formats.wiki.wikipedia_titles import (
    Paragraph,
    read_other_links,
    read_paragraphs,
    read_targets,
)
from spacy_he2eel.kb.filling import Rows

PARAGRAPHS, DEV = "paragraphs.jsonl.gz", "dev.jsonl.gz"
_Link = tuple[int, int, str]


class Labelled(NamedTuple):
    """`files` gives a file's number of lines and their gzip stream. Streams can be joined."""

    rows: Rows
    files: dict[str, tuple[int, bytes]]


def name_entities(spool: Path, first_title: str) -> Iterator[Rows]:
    """The entities and redirects of one run of titles."""
    rows = Rows()
    for title, entity, description in read_targets(spool, first_title):
        id = title_id(entity)
        if title == entity:
            rows.add_entity(id, title, description or "")
        else:
            rows.add_alias(title, id, 0)
            rows.add_alt_id(title_id(title), id)
        if (short_name := split_qualifier(title)[0]) != title:
            rows.add_alias(short_name, id, 0)
    yield rows


def label(
    spool: Path, ids: tuple[int, int], write_all: bool, with_unlinked: bool
) -> Iterator[Labelled]:
    """The links and paragraphs of one batch."""
    rows, lines = Rows(), dict[str, list[str]]()
    for anchor, entity, count in read_other_links(spool, ids):
        rows.add_alias(anchor, title_id(entity), count)
    for paragraph in read_paragraphs(spool, ids, with_unlinked):
        links = [(start, end, title_id(to)) for start, end, to in paragraph.links if to]
        if not paragraph.is_held_out:
            rows.count_text(paragraph.text, links)
        if write_all or paragraph.is_held_out is not None:
            line = json.dumps(_record(paragraph, links, with_unlinked), ensure_ascii=False)
            lines.setdefault(DEV if paragraph.is_held_out else PARAGRAPHS, []).append(f"{line}\n")
    yield Labelled(rows, {name: (len(its), compress(its)) for name, its in lines.items()})


def compress(lines: list[str]) -> bytes:
    """The lines joined, as one gzip member that has no timestamp and so is repeatable."""
    return gzip.compress("".join(lines).encode(), compresslevel=4, mtime=0)


def _record(paragraph: Paragraph, linked: list[_Link], with_unlinked: bool) -> dict[str, Any]:
    page, text, links = paragraph.page, paragraph.text, paragraph.links
    spans: list[dict[str, Any]] = [{"start": s, "end": e, "kb_id": id} for s, e, id in linked]
    if with_unlinked:
        bounds = [(start, end) for start, end, _ in links]
        unlinked = [(start, end) for start, end, to in links if not to]
        unlinked += find_unlinked(text, bounds, title=page, anchors=paragraph.anchors.split("\n"))
        spans += [{"start": start, "end": end} for start, end in unlinked]
        spans.sort(key=lambda span: span["start"])
    return {"id": f"{title_id(page)}#{paragraph.number}", "text": text, "spans": spans}
