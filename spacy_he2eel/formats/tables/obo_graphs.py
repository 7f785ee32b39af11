"""The terms of an ontology in OBO Graphs JSON."""

import reprlib
from pathlib import Path
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import OnBad, RecordNumber, place
from spacy_he2eel.formats.tables.terms import Term, short_id

_Json = dict[str, Any]

_IN_OWL = "http://www.geneontology.org/formats/oboInOwl#"
_STATED_ID, _ALT_ID = f"{_IN_OWL}id", f"{_IN_OWL}hasAlternativeId"
_REPLACED_BY = "http://purl.obolibrary.org/obo/IAO_0100001"
_DEPRECATED = "http://www.w3.org/2002/07/owl#deprecated"
_IS_A = ("is_a", "rdfs:subClassOf", "http://www.w3.org/2000/01/rdf-schema#subClassOf")
_BETWEEN_PROPERTIES = ("subPropertyOf", "inverseOf")


def is_obo_graphs(value: _Json) -> bool:
    """Whether a JSON object has "graphs", of which one has a list of "nodes"."""
    graphs = value.get("graphs")
    return isinstance(graphs, list) and any(
        isinstance(graph, dict) and isinstance(graph.get("nodes"), list) for graph in graphs
    )


def read_obo_graphs(document: _Json, path: Path, on_bad: OnBad) -> dict[str, Term]:
    """The terms of a parsed `document`, by id, with their parents. `path` is for messages.

    A bad node's error goes to `on_bad`. Malformed graphs or edges raise He2eelError.
    """
    try:
        graphs = _objects(document, "graphs")
        nodes = [node for graph in graphs for node in _objects(graph, "nodes")]
        edges = [
            (_text(edge, "sub") or _text(edge, "subj"), _text(edge, "pred"), _text(edge, "obj"))
            for graph in graphs
            for edge in _objects(graph, "edges")
        ]
    except He2eelError as error:
        raise He2eelError(f"{path}: {error}") from None
    properties = {pred for _, pred, _ in edges}
    properties.update(end for s, pred, o in edges if pred in _BETWEEN_PROPERTIES for end in (s, o))
    terms: dict[str, Term] = {}
    by_iri: dict[str, Term] = {}
    for number, node in enumerate(nodes, 1):
        try:
            if _is_term(node, properties):
                term = _term(node, RecordNumber(number))
                by_iri[node["id"]] = _merged(terms.setdefault(term.id, term), term)
        except He2eelError as error:
            on_bad(He2eelError(f"{place(path, RecordNumber(number))}: {error}"))

    def id_of(iri: str) -> str:
        return by_iri[iri].id if iri in by_iri else short_id(iri)

    for child, pred, parent in edges:
        if pred in _IS_A and child in by_iri:
            by_iri[child].parents.append(id_of(parent))
    for term in terms.values():
        term.replaced_by = list(map(id_of, term.replaced_by))
    return terms


def _is_term(node: _Json, properties: set[str]) -> bool:
    """A node need not state its type. One with only an id stands for an import's term."""
    if not (iri := _text(node, "id")):
        raise He2eelError("the node has no id")
    if not (node.get("lbl") or node.get("meta")):
        return False
    if kind := _text(node, "type"):
        return kind.upper() == "CLASS"
    return iri not in properties and not iri.startswith((_IN_OWL, "http://www.w3.org/"))


def _term(node: _Json, number: int) -> Term:
    meta = _object(node, "meta")

    def values(pred: str) -> list[str]:
        pairs = _objects(meta, "basicPropertyValues")
        return [_text(pair, "val") for pair in pairs if pair.get("pred") == pred]

    return Term(
        number,
        next(filter(None, values(_STATED_ID)), short_id(node["id"])),
        name=_text(node, "lbl"),
        synonyms=[_text(synonym, "val") for synonym in _objects(meta, "synonyms")],
        definition=_text(_object(meta, "definition"), "val"),
        alt_ids=list(map(short_id, values(_ALT_ID))),
        replaced_by=values(_REPLACED_BY),
        is_obsolete=meta.get("deprecated") in (True, "true") or "true" in values(_DEPRECATED),
    )


def _merged(first: Term, later: Term) -> Term:
    """Several graphs may tell of one term."""
    if later is not first:
        first.name, first.definition = (
            first.name or later.name,
            first.definition or later.definition,
        )
        first.synonyms += [later.name, *later.synonyms]
        first.alt_ids += later.alt_ids
        first.replaced_by += later.replaced_by
        first.is_obsolete |= later.is_obsolete
    return first


def _text(item: _Json, key: str) -> str:
    if isinstance(value := item.get(key), bool):
        return str(value).lower()
    if not isinstance(value, str | None):
        raise He2eelError(f'"{key}" must be text, not {reprlib.repr(value)}')
    return value or ""


def _object(item: _Json, key: str) -> _Json:
    if not isinstance(value := item.get(key) or {}, dict):
        raise He2eelError(f'"{key}" must be an object, not {reprlib.repr(value)}')
    return value


def _objects(item: _Json, key: str) -> list[_Json]:
    values = item.get(key) or []
    if not (isinstance(values, list) and all(isinstance(value, dict) for value in values)):
        raise He2eelError(f'"{key}" must list objects, not {reprlib.repr(values)}')
    return values
