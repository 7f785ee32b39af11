"""BioC's XML, a document at a time. Expat reads no DTD unless it is given a way to."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.bioc import read_document
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.corpora.records import LabelledText
from spacy_he2eel.formats.lines import open_bytes, place
from spacy_he2eel.kb.store import Store

MAX_DOCUMENT_BYTES = 32_000_000

_BLOCK_BYTES = 1 << 20
_HOLDS = {
    "document": ("passage", "annotation"),
    "passage": ("sentence", "annotation"),
    "sentence": ("annotation",),
    "annotation": (),
}


def read_bioc_xml(path: Path, findings: Findings, store: Store | None) -> Iterator[LabelledText]:
    """Yield the labelled text of each document, with its ids read by `store` if there is one.

    What is changed or left out is noted in `findings`.
    """
    for number, (line, document) in enumerate(_Parser(path).documents(), 1):
        yield read_document(_as_json(document), number, place(path, line), findings, store)


def _as_json(element: Element) -> dict[str, Any]:
    return {
        "id": element.findtext("id", "").strip(),
        "offset": element.findtext("offset", "").strip(),
        "text": element.findtext("text"),
        "infons": {infon.get("key", ""): infon.text for infon in element.findall("infon")},
        "locations": [location.attrib for location in element.findall("location")],
        **{f"{tag}s": list(map(_as_json, element.findall(tag))) for tag in _HOLDS[element.tag]},
    }


class _Parser:
    """Expat itself, since ElementTree gives no line numbers and cannot refuse entities."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._ready: list[tuple[int, Element]] = []
        self._depth = self._line = self._document_end = 0
        self._tree = TreeBuilder()
        self._expat = parser = expat.ParserCreate()
        parser.buffer_text = parser.specified_attributes = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = lambda text: self._tree.data(text)
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity

    def documents(self) -> Iterator[tuple[int, Element]]:
        n_bytes, block = 0, b" "
        with open_bytes(self._path) as file:
            while block:
                self._feed(block := file.read(_BLOCK_BYTES))
                if (n_bytes := n_bytes + len(block)) - self._document_end > MAX_DOCUMENT_BYTES:
                    self._refuse(f"a document passes the limit of {MAX_DOCUMENT_BYTES:,} bytes")
                yield from self._ready
                self._ready.clear()

    def _feed(self, block: bytes) -> None:
        try:
            self._expat.Parse(block, not block)
        except He2eelError:
            raise
        except (expat.ExpatError, ValueError, LookupError) as error:  # Or an unknown encoding.
            self._refuse(f"not XML ({error})")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth == 1 and tag != "collection":
            self._refuse(f"this is not BioC, which starts with <collection>, not <{tag[:60]}>")
        if self._depth == 2:
            self._tree, self._line = TreeBuilder(), self._expat.CurrentLineNumber
        if self._depth >= 2:
            self._tree.start(tag, attributes)

    def _end(self, tag: str) -> None:
        if self._depth >= 2:
            element = self._tree.end(tag)
            if element.tag == "text" and len(element):
                self._refuse("<text> holds other elements. Write < as &lt;")
            if self._depth == 2 and tag == "document":
                self._ready.append((self._line, element))
                self._document_end = self._expat.CurrentByteIndex
        self._depth -= 1

    def _refuse_entity(self, name: str, *_: object) -> NoReturn:
        self._refuse(f"the entity {name[:60]!r} is not XML's own. Write out what it stands for.")

    def _refuse(self, problem: str) -> NoReturn:
        raise He2eelError(f"{place(self._path, self._expat.CurrentLineNumber)}: {problem}")
