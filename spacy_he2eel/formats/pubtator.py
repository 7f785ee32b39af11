"""PubTator: a title line, an abstract line, then a tab-separated line for each mention."""

import re
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.findings import Findings
from spacy_he2eel.formats.lines import place, read_lines
from spacy_he2eel.formats.records import (
    LabelledText,
    Mention,
    check_bounds,
    check_growth,
    check_quote,
    without_repeats,
)

_PASSAGE = re.compile(r"([^|\t]+)\|([ta])\|(.*)")
_NO_ENTITY = ("-", "-1")


@dataclass
class _Article:
    id: str
    text: str
    place: str
    mentions: list[Mention] = field(default_factory=list)


def read_pubtator(path: Path, findings: Findings) -> Iterator[LabelledText]:
    """The text is the title, a space and the abstract. A repeated article is read once."""
    articles = _read_articles(path, findings)
    records = (LabelledText(a.id, a.text, a.mentions, a.place) for a in articles)
    return without_repeats(records, findings)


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
            article = _Article(passage[1].strip(), passage[3], where)
        elif not passage and len(cells) < 4:
            raise He2eelError(
                f"{where}: {reprlib.repr(line)} is not PubTator, whose lines are ID|t|title, "
                "ID|a|abstract, or ID, start, end, text, type and id with tabs between"
            )
        elif not article or article.id != (passage[1] if passage else cells[0]).strip():
            raise He2eelError(f"{where}: {reprlib.repr(line)} does not follow its ID|t|title line")
        elif passage:
            article.text += f" {passage[3]}"
            check_growth(len(article.text), where)
        elif not _is_relation(cells):
            article.mentions.append(_mention(cells, article.text, where, findings))
    if article:
        yield article


def _is_relation(cells: list[str]) -> bool:
    return len(cells) <= 5 and cells[1][:1].isalpha()


def _mention(cells: list[str], text: str, where: str, findings: Findings) -> Mention:
    _, start, end, quoted, label, ids = (*cells, "", "")[:6]
    if not (start.strip().isdecimal() and end.strip().isdecimal()):
        raise He2eelError(f"{where}: the offsets {start!r} and {end!r} must be whole numbers")
    first, *others = re.split(r"[|+]", ids)
    if others:
        findings.note("Kept with its first link: a span with several", where, ids)
    kb_id = first.strip().removeprefix("MESH:")
    mention = Mention(int(start), int(end), NIL if kb_id in _NO_ENTITY else kb_id, label.strip())
    check_bounds(mention, text, where)
    check_quote(mention, text, quoted, where, findings)
    return mention
