"""brat's standoff: a .txt file, and an .ann file with a T line for each mention, N for its link."""

import codecs
import re
import reprlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.corpora.offsets import (
    Quoted,
    Unit,
    crlf_as_one,
    in_code_points,
    utf16_units,
)
from spacy_he2eel.formats.corpora.records import DISCONTINUOUS, LabelledText, Mention
from spacy_he2eel.formats.lines import open_bytes, place, read_lines, read_text
from spacy_he2eel.kb.store import Store
from spacy_he2eel.limits import MAX_LINE_CHARS

_RANGE = r"[0-9]{1,18} [0-9]{1,18}"
_MENTION = re.compile(rf"(T\S*)\t(\S+) ({_RANGE}(?:;{_RANGE})*)(?:\t(.*))?")
_LINK = re.compile(r"N\S*\t\S+ (\S+) ([^\t]+)(?:\t.*)?")
# Relations, events, attributes, equivalences and notes.
_OTHER = re.compile(r"[REAM*#]\S*\t.*")
_UNITS: dict[str, Unit] = {"CRLF as one": crlf_as_one, "UTF-16 units": utf16_units}


def brat_files(path: Path) -> list[Path]:
    """The .ann and .txt files that `read_brat` reads, for a folder or for one .ann file."""
    pairs = ((ann, ann.with_suffix(".txt")) for ann in _find(path, ".ann"))
    return [file for pair in pairs for file in pair if file.is_file()]


def read_brat(path: Path, findings: Findings, store: Store | None) -> Iterator[LabelledText]:
    """Yield the labelled text of an .ann file, or of each one in a folder.

    Ids are read by `store`, if there is one. What is changed or left out is noted in `findings`.

    Raises:
        He2eelError: The folder has no .ann file.
    """
    if not (files := _find(path, ".ann")):
        raise He2eelError(f"{path} is a folder with no .ann files of brat's. Name a file in it.")
    for file in _find(path, ".txt") if path.is_dir() else ():
        if not file.with_suffix(".ann").is_file():
            findings.note("Not used: a text with no .ann file", str(file), file.name)
    for file in files:
        name = file.relative_to(path if path.is_dir() else path.parent).with_suffix("").as_posix()
        # A file's name need not be UTF-8, but an id must.
        yield _document(file, name.encode(errors="replace").decode(), findings, store)


def _find(path: Path, suffix: str) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(path.rglob(f"*{suffix}"))
    return [f for f in files if not any(p.startswith(".") for p in f.relative_to(path).parts)]


def _document(path: Path, id: str, findings: Findings, store: Store | None) -> LabelledText:
    if not (text_path := path.with_suffix(".txt")).is_file():
        raise He2eelError(f"{path} needs its text beside it, as {text_path.name}.")
    text = read_text(text_path, MAX_LINE_CHARS, "Split it.")
    spans = list(_spans(path, findings, store))
    if not spans:
        findings.note("Kept as a text with no mentions: an .ann with none", str(path), text)
    # A span in pieces quotes only those, so its words cannot vouch for its ends.
    quoted = [span._replace(words=None) if in_pieces else span for span, in_pieces in spans]
    mentions, kept = in_code_points(text, quoted, _units(text_path), findings), []
    for mention, (span, in_pieces) in zip(mentions, spans, strict=True):
        # brat also cuts a span at each line break, which leaves out no word.
        words = span.words or ""
        if in_pieces and text[mention.start_char : mention.end_char].split() != words.split():
            findings.note(DISCONTINUOUS, span.place, words)
        else:
            kept.append(mention)
    return LabelledText(id, text, kept, str(path))


def _spans(path: Path, findings: Findings, store: Store | None) -> Iterator[tuple[Quoted, bool]]:
    """Each with whether it is in several pieces."""
    marked: dict[str, tuple[re.Match[str], str]] = {}
    links: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for number, line in enumerate(read_lines(path), 1):
        line, where = line.rstrip("\r\n"), place(path, number)
        if mention := _MENTION.fullmatch(line):
            if mention[1] in marked:
                raise He2eelError(f"{where}: {reprlib.repr(mention[1])} names an earlier span too")
            marked[mention[1]] = mention, where
        elif link := _LINK.fullmatch(line):
            links[link[1]].append((_id(link[2].strip(), store), where))
        elif line.strip() and not _OTHER.fullmatch(line):
            raise He2eelError(
                f"{where}: {reprlib.repr(line)} is not brat's standoff, whose lines are like "
                "'T1<tab>ORG 0 6<tab>Norvik' and 'N1<tab>Reference T1 KB:E1<tab>Norvik Bank'"
            )
    for name, (mention, where) in marked.items():
        ids = [id for id, _ in links.pop(name, ())] or [""]
        if len(set(ids)) > 1:
            findings.note("Kept with its first link: a span with several", where, " ".join(ids))
        ends = list(map(int, re.split("[ ;]", mention[3])))
        start, end = min(ends[::2]), max(ends[1::2])
        yield Quoted(Mention(start, end, ids[0], mention[2]), mention[4], where), len(ends) > 2
    for id, where in (link for unused in links.values() for link in unused):
        findings.note("Not used: a link that belongs to no mention", where, id)


def _id(reference: str, store: Store | None) -> str:
    """RESOURCE:ID, where the resource may be part of the id, as in GO:0005515."""
    if store is not None and store.resolve_id(reference):
        return reference
    return reference.partition(":")[2] or reference


def _units(text_path: Path) -> dict[str, Unit]:
    with open_bytes(text_path) as file:
        has_mark = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
    return _UNITS | ({"the byte-order mark": lambda _: lambda at: at - 1} if has_mark else {})
