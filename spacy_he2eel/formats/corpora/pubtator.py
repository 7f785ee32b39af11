"""PubTator: a title line, an abstract line, then a tab-separated line for each mention."""

import re
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.corpora.records import LabelledText, Mention, check_growth, check_mention
from spacy_he2eel.formats.lines import place, read_lines
from spacy_he2eel.kb.store import Store

_PASSAGE = re.compile(r"([^|\t]+)\|([ta])\|(.*)")
# Its tabs are lost, and so would every mention be.
_SPACED_MENTION = re.compile(r"[^\s,;]+(?:[\s,;]+[0-9]+){2}[\s,;]")
_OFFSET = re.compile(r"\s*\d{1,18}\s*")
_NO_ENTITY = ("-", "-1")
_MESH = "MESH:"
# One id, in tmVar's notation: "p|SUB|V|600|E", or PubTator 3's "tmVar:p|SUB|V|600|E;HGVS:p.V600E".
_VARIANT = re.compile(r"^\s*[a-z]?\|(?:SUB|DEL|INS|DUP|INDEL|FS|Allele)\||\b(?:tmVar|HGVS|RS#):")
# A comma, a semicolon or a plus joins only codes: "Paris,_Texas" and "CD4+" are one id each.
_CODE = r"\s*(?:[A-Za-z]+:)?[A-Z]?[0-9]+\s*"
_LISTED_CODES = re.compile(rf"{_CODE}(?:[,;+]{_CODE})+")


class _Annotation(NamedTuple):
    mention: Mention
    quoted: str
    place: str


@dataclass
class _Article:
    id: str
    passages: list[str]
    place: str
    annotations: list[_Annotation] = field(default_factory=list)
    n_chars: int = 0

    def record(self, findings: Findings) -> LabelledText:
        # Spaces at a passage's end count in the offsets, unless an editor added them later.
        texts = (" ".join(self.passages), " ".join(map(str.rstrip, self.passages)))
        text = max(texts, key=self._count_true_quotes)
        for mention, quoted, where in self.annotations:
            check_mention(mention, text, quoted, where, findings)
        return LabelledText(self.id, text, [a.mention for a in self.annotations], self.place)

    def _count_true_quotes(self, text: str) -> int:
        return sum(text[m.start_char : m.end_char] == quoted for m, quoted, _ in self.annotations)


def read_pubtator(path: Path, findings: Findings, store: Store | None) -> Iterator[LabelledText]:
    """Yield the labelled text of each article in a file.

    The text is the title, a space and the abstract. A repeated article is read once.
    """
    seen = set()
    for article in _read_articles(path, findings):
        record = article.record(findings)
        if (identity := (record.id, hash(record.text))) in seen:
            findings.note("Not used: a repeat of a document", record.place, record.id)
        else:
            seen.add(identity)
            yield with_mesh_prefixes(record, store)


def _read_articles(path: Path, findings: Findings) -> Iterator[_Article]:
    article = None
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        line, where = line.rstrip("\r\n"), place(path, number)
        passage, cells = _PASSAGE.fullmatch(line), line.split("\t")
        if passage and passage[2] == "t":
            if article:
                yield article
            article = _Article(passage[1].strip(), [passage[3]], where)
        elif not passage and len(cells) < 4 and article and not _SPACED_MENTION.match(line):
            findings.note("Not used: a line that is not PubTator", where, line)
        elif not passage and len(cells) < 4:
            raise He2eelError(
                f"{where}: {reprlib.repr(line)} is not PubTator, whose lines are ID|t|title, "
                "ID|a|abstract, or ID, start, end, text, type and id with tabs between"
            )
        elif not article or article.id != (passage[1] if passage else cells[0]).strip():
            raise He2eelError(f"{where}: {reprlib.repr(line)} does not follow its ID|t|title line")
        elif passage:
            article.passages.append(passage[3])
            article.n_chars += len(line)
            check_growth(article.n_chars, where)
        elif not _is_relation(cells):
            article.annotations.append(_annotation(cells, where, findings))
    if article:
        yield article


def _is_relation(cells: list[str]) -> bool:
    return len(cells) <= 5 and cells[1][:1].isalpha()


def _annotation(cells: list[str], where: str, findings: Findings) -> _Annotation:
    _, start, end, quoted, label, ids = (*cells, "", "")[:6]
    if not (_OFFSET.fullmatch(start) and _OFFSET.fullmatch(end)):
        offsets = " and ".join(map(reprlib.repr, (start, end)))
        raise He2eelError(f"{where}: the offsets {offsets} must be whole numbers")
    mention = Mention(
        int(start.strip()), int(end.strip()), link_of(ids, where, findings), label.strip()
    )
    return _Annotation(mention, quoted, where)


def link_of(ids: str, where: str, findings: Findings) -> str:
    """The id, or NIL, in a mention's column of `ids`, without MeSH's prefix.

    Of several ids the first is kept, which is noted in `findings` at the place `where`.
    """
    first, *others = _members(ids)
    if others:
        findings.note("Kept with its first link: a span with several", where, ids)
    kb_id = first.strip().removeprefix(_MESH)
    return NIL if kb_id in _NO_ENTITY else kb_id


def with_mesh_prefixes(record: LabelledText, store: Store | None) -> LabelledText:
    """The record with MeSH's prefix on each id that `store` knows only with it.

    Some corpora write the prefix and some do not, so the KB settles it.
    """

    def spelt(kb_id: str) -> str:
        if store is None or kb_id in (NIL, "") or store.resolve_id(kb_id):
            return kb_id
        return _MESH + kb_id if store.resolve_id(_MESH + kb_id) else kb_id

    return record._replace(mentions=[m._replace(kb_id=spelt(m.kb_id)) for m in record.mentions])


def _members(ids: str) -> list[str]:
    if _VARIANT.search(ids):
        return [ids]
    return [
        member
        for part in ids.split("|")
        for member in (re.split("[,;+]", part) if _LISTED_CODES.fullmatch(part) else [part])
    ]
