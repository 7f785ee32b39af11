"""The triples of a file in RDF/XML or Turtle, parsed by rdflib. Nothing else is opened."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Self
from xml.parsers import expat
from xml.sax import SAXParseException, make_parser
from xml.sax.expatreader import ExpatLocator
from xml.sax.handler import feature_external_ges, feature_namespaces
from xml.sax.xmlreader import AttributesNSImpl, InputSource

from rdflib import RDF, Graph
from rdflib.plugins.parsers.rdfxml import RDFXMLHandler
from rdflib.term import Node

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import open_bytes, place, read_whole
from spacy_he2eel.formats.turtle import BASE, parse_turtle
from spacy_he2eel.limits import MAX_LINE_CHARS, MAX_XML_ENTITY_CHARS

OnTriple = Callable[[Node, Node, Node], None]

# XML may be UTF-16, which it then declares.
_XML = re.compile(rb"\s*<([?!]|[\w:.-]+\s)|\xff\xfe<\0\?|\xfe\xff\0<\0\?")
_OTHER_SYNTAX = re.compile(rb"\s*(\{|\[\s*\{|(Prefix|Ontology)\s*[(:])")
_REFERENCE = re.compile(r"&([^&;\s]+);")
_OWL_XML_ROOT = ("http://www.w3.org/2002/07/owl#", "Ontology")
_PARSE_TYPE = (str(RDF), "parseType")
_CONVERT = "Save it as RDF/XML or Turtle, as Protégé and `robot convert` can."


def read_triples(path: Path, on_triple: OnTriple) -> None:
    """Call `on_triple` for each triple of an RDF/XML or Turtle file, whatever its suffix.

    Raises:
        He2eelError: It is in another syntax.
    """
    with open_bytes(path) as file:
        start = file.read(1_000).removeprefix(b"\xef\xbb\xbf")
    if _OTHER_SYNTAX.match(start):
        raise He2eelError(
            f"{path} is JSON-LD, or OWL's functional or Manchester syntax, which are not read. "
            f"{_CONVERT}"
        )
    (_read_xml if _XML.match(start) else _read_turtle)(path, _Sink(on_triple))


class _Sink(Graph):
    """Keeps nothing: most of an ontology's triples are of no use to us."""

    def __init__(self, on_triple: OnTriple) -> None:
        super().__init__(bind_namespaces="none")
        self._on_triple = on_triple

    def add(self, triple: tuple[Node, Node, Node]) -> Self:
        self._on_triple(*triple)
        return self

    def bind(self, *args: Any, **kwargs: Any) -> None:
        pass


def _read_turtle(path: Path, sink: _Sink) -> None:
    text = read_whole(path, "RDF/XML has no such limit.")
    parse_turtle(text, path, sink)


def _read_xml(path: Path, sink: _Sink) -> None:
    with open_bytes(path) as file:
        _check_entities(file, path)
    parser, source = make_parser(), InputSource(BASE)
    parser.setFeature(feature_namespaces, True)
    parser.setFeature(feature_external_ges, False)
    parser.setContentHandler(_Handler(sink))
    with open_bytes(path) as file:
        source.setByteStream(file)
        try:
            parser.parse(source)
        except SAXParseException as error:
            where = place(path, error.getLineNumber() or 1)
            raise He2eelError(f"{where}: not XML ({error.getMessage()})") from error
        except (OSError, EOFError):
            raise
        except Exception as error:  # rdflib raises all kinds.
            where = place(path, ExpatLocator(parser).getLineNumber() or 1)  # type: ignore[arg-type]
            problem = error if isinstance(error, He2eelError) else f"not RDF/XML ({error})"
            raise He2eelError(f"{where}: {problem}".replace(BASE, "")) from error


class _Handler(RDFXMLHandler):
    """Gives rdflib each text whole, without markup: it joins the pieces in quadratic time."""

    def __init__(self, sink: _Sink) -> None:
        super().__init__(sink)
        self._pieces, self._n_chars, self._has_root = list[str](), 0, False
        self._depth_in_markup = 0

    def characters(self, content: str) -> None:
        self._pieces.append(content)
        self._n_chars += len(content)
        if self._n_chars > MAX_LINE_CHARS:
            raise He2eelError(f"a text is over the limit of {MAX_LINE_CHARS:,} characters")

    def startElementNS(self, name: Any, qname: Any, attrs: Any) -> None:
        if not self._has_root and name == _OWL_XML_ROOT:
            raise He2eelError(f"this is OWL/XML, which is not read. {_CONVERT}")
        if not self._has_root and not name[0]:
            raise He2eelError(f"<{name[1]}> starts XML that is not RDF. Export it as CSV.")
        self._has_root = True
        if self._depth_in_markup:
            self._depth_in_markup += 1
            return
        self._flush()
        if attrs.get(_PARSE_TYPE, "Resource") not in ("Resource", "Collection"):
            kept = {key: value for key, value in attrs.items() if key != _PARSE_TYPE}
            attrs, self._depth_in_markup = AttributesNSImpl(kept, {}), 1
        super().startElementNS(name, qname, attrs)

    def endElementNS(self, name: Any, qname: Any) -> None:
        self._depth_in_markup = max(self._depth_in_markup - 1, 0)
        if not self._depth_in_markup:
            self._flush()
            super().endElementNS(name, qname)

    def skippedEntity(self, name: str) -> None:
        raise He2eelError(f"the entity {name!r} is declared in another file, which is not read")

    def _flush(self) -> None:
        if self._pieces:
            super().characters("".join(self._pieces))
            self._pieces, self._n_chars = [], 0


def _check_entities(file: BinaryIO, path: Path) -> None:
    """OWL files declare short ones, for namespaces. Long or external ones are refused."""
    parser, sizes = expat.ParserCreate(), dict.fromkeys(("amp", "lt", "gt", "quot", "apos"), 1)

    def declare(name: str, is_parameter: bool, value: str | None, *_: object) -> None:
        where = f"{place(path, parser.CurrentLineNumber)}: the XML entity {name!r}"
        if value is None or is_parameter:
            raise He2eelError(f"{where} is an external or a parameter entity, which is not read")
        inner = [name for name in _REFERENCE.findall(value) if not name.startswith("#")]
        if unknown := [name for name in inner if name not in sizes]:
            raise He2eelError(f"{where} uses {unknown[0]!r}, which is not declared above it")
        sizes[name] = len(value) + sum(sizes[name] for name in inner)
        if sizes[name] > MAX_XML_ENTITY_CHARS:
            raise He2eelError(f"{where} is over the limit of {MAX_XML_ENTITY_CHARS:,} characters")

    def stop(*_: object) -> None:
        raise StopIteration

    parser.EntityDeclHandler, parser.StartElementHandler = declare, stop
    try:
        with suppress(StopIteration, expat.ExpatError):  # The real parse has the message.
            parser.ParseFile(file)
    except He2eelError:
        raise
    except (LookupError, ValueError) as error:
        raise He2eelError(f"{place(path, 1)}: {error}. Save the file as UTF-8.") from error
