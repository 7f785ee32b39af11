"""NIF, the NLP Interchange Format, in Turtle: reading labelled text, and writing links."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from rdflib import DCTERMS, OWL, RDF, RDFS, XSD, Graph, Namespace, URIRef
from rdflib.term import Node

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.corpora.nif_iris import NOT_IN_KB, OWN, entity_iri, id_in_kb, short_id
from spacy_he2eel.formats.corpora.records import LabelledText, Mention, check_mention
from spacy_he2eel.formats.lines import SURROGATE, read_text
from spacy_he2eel.formats.turtle import BASE, parse_turtle
from spacy_he2eel.kb.store import Store
from spacy_he2eel.limits import MAX_NIF_CHARS

NIF = Namespace("http://persistence.uni-leipzig.org/nlp2rdf/ontologies/nif-core#")
ITS = Namespace("http://www.w3.org/2005/11/its/rdf#")

_INDIVIDUAL = URIRef(f"{OWL}Individual")  # Not in OWL itself, but in OKE's files.
_PREFIXES = {"nif": NIF, "itsrdf": ITS, "dct": DCTERMS, "owl": OWL, "rdfs": RDFS, "xsd": XSD}


def read_nif(path: Path, findings: Findings, store: Store | None) -> Iterator[LabelledText]:
    """Yield the labelled text of each nif:Context in a file.

    A graph has no order, so documents come by IRI, with numbers counted as numbers.
    """
    graph = _parse(path)
    texts = {context: str(text) for context, text in graph.subject_objects(NIF.isString)}
    if not texts:
        raise He2eelError(f"{path} holds no nif:isString, so it has no documents")
    phrases = defaultdict(list)
    marked = {*graph.subjects(ITS.taIdentRef), *graph.subjects(ITS.taClassRef)}
    marked.update(graph.subjects(RDF.type, NIF.Phrase))
    for phrase in sorted(marked, key=_in_order):
        if (context := graph.value(phrase, NIF.referenceContext)) in texts:
            phrases[context].append(phrase)
        else:
            findings.note("Not used: a span with no document", f"{path}, <{_iri(phrase)}>", "")
    for context in sorted(texts, key=_in_order):
        text, where = texts[context], f"{path}, <{_iri(context)}>"
        is_part = graph.value(context, NIF.referenceContext) not in (None, context)
        if is_part and not phrases[context]:
            continue  # A sentence that repeats a part of its document.
        reader = _Phrases(graph, text, path, findings, store)
        id = graph.value(context, DCTERMS.identifier) or _iri(context).partition("#")[0]
        mentions = list(map(reader.mention, phrases[context]))
        if half := SURROGATE.search(
            "".join([text, str(id), *(m.kb_id + m.label for m in mentions)])
        ):
            raise He2eelError(f"{where}: {half[0]!r} is half of a character")
        yield LabelledText(str(id), text, mentions, where)


def nif_lines(documents: Iterable[tuple[str, dict[str, Any]]], url: str | None) -> Iterator[str]:
    """Turtle for (id, linked record) pairs, one at a time. `url` is the template for entities."""
    yield from (f"@prefix {prefix}: <{iri}> .\n" for prefix, iri in _PREFIXES.items())
    for number, (id, record) in enumerate(documents, 1):
        text, base = record["text"], f"{OWN}document:{number}"
        facts = {"nif:isString": _literal(text), "dct:identifier": _literal(id)}
        yield _string(base, 0, len(text), "nif:Context", facts)
        for span in record["spans"]:
            words = text[span["start"] : span["end"]]
            facts = {
                "nif:referenceContext": f"<{base}#char=0,{len(text)}>",
                "nif:anchorOf": _literal(words),
                "itsrdf:taClassRef": f"<{OWN}label:{quote(span['label'], safe='')}>",
            }
            if span["kb_id"]:
                facts["itsrdf:taIdentRef"] = f"<{entity_iri(span['kb_id'], words, url)}>"
            if span["score"] is not None:
                facts["itsrdf:taConfidence"] = f'"{span["score"]}"^^xsd:double'
            yield _string(base, span["start"], span["end"], "nif:Phrase", facts)
            entity, own = facts.get("itsrdf:taIdentRef"), entity_iri(span["kb_id"], words, None)
            if span["name"]:
                yield f"{entity} rdfs:label {_literal(span['name'])} .\n"
            if entity and entity != f"<{own}>":  # So that the id can be read back with no template.
                yield f"{entity} owl:sameAs <{own}> .\n"


class _Phrases:
    """The marked phrases of one text."""

    def __init__(
        self, graph: Graph, text: str, path: Path, findings: Findings, store: Store | None
    ) -> None:
        self._graph, self._text, self._path = graph, text, path
        self._findings, self._store = findings, store

    def mention(self, phrase: Node) -> Mention:
        graph, where = self._graph, f"{self._path}, <{_iri(phrase)}>"
        try:
            start, end = (int(str(graph.value(phrase, p))) for p in (NIF.beginIndex, NIF.endIndex))
        except ValueError:
            raise He2eelError(f"{where}: a span needs a whole beginIndex and endIndex") from None
        entities = sorted(graph.objects(phrase, ITS.taIdentRef), key=str)
        ids = [id for id in dict.fromkeys(map(self._kb_id, entities)) if id != NIL]
        ids = [id for id in ids if self._store and self._store.resolve_id(id)] or ids
        if len(ids) > 1:
            self._findings.note("Kept with its first link: a span with several", where, ids[0])
        kb_id = ids[0] if ids else NIL if entities else ""
        mention = Mention(start, end, kb_id, self._label(phrase, entities))
        quoted = graph.value(phrase, NIF.anchorOf)
        quoted_text = None if quoted is None else str(quoted)
        check_mention(mention, self._text, quoted_text, where, self._findings)
        return mention

    def _kb_id(self, entity: Node) -> str:
        same = sorted(map(_iri, self._graph.objects(entity, OWL.sameAs)))
        iris = [_iri(entity), *same]
        if self._store is not None:
            for iri in iris:
                if known := id_in_kb(iri, self._store):
                    return known
        own_first = sorted(iris, key=lambda iri: OWN not in iri)
        if short := next(filter(None, map(short_id, own_first)), None):
            return short
        # The OKE challenges make up an individual for each entity, and equate it to a KB's.
        is_made_up = (entity, RDF.type, _INDIVIDUAL) in self._graph
        if is_made_up or iris[0].startswith(NOT_IN_KB):
            return same[0] if same else NIL
        return iris[0]

    def _label(self, phrase: Node, entities: list[Node]) -> str:
        """Where there is just one class."""
        classes = set(self._graph.objects(phrase, ITS.taClassRef)) or {
            kind for entity in entities for kind in self._graph.objects(entity, RDF.type)
        }
        names = {re.split("[#/:]", str(kind))[-1] for kind in classes - {_INDIVIDUAL}}
        return unquote(names.pop()) if len(names) == 1 else ""


def _parse(path: Path) -> Graph:
    turtle = read_text(path, MAX_NIF_CHARS, "Split the file.")
    return parse_turtle(turtle, path, Graph(), BASE + quote(path.name))


def _iri(node: Node) -> str:
    return str(node).removeprefix(BASE)


def _in_order(node: Node) -> list[tuple[int, str]]:
    parts = re.split(r"([0-9]+)", str(node))
    return [(len(part) * (index % 2), part) for index, part in enumerate(parts)]


def _string(base: str, start_char: int, end_char: int, kind: str, facts: dict[str, str]) -> str:
    statements = [
        f"a nif:RFC5147String, {kind}",
        f'nif:beginIndex "{start_char}"^^xsd:nonNegativeInteger',
        f'nif:endIndex "{end_char}"^^xsd:nonNegativeInteger',
        *(f"{predicate} {value}" for predicate, value in facts.items()),
    ]
    return f"\n<{base}#char={start_char},{end_char}>\n    " + " ;\n    ".join(statements) + " .\n"


def _literal(text: str) -> str:
    """Every JSON string is a Turtle string with the same value."""
    return json.dumps(text, ensure_ascii=False)
