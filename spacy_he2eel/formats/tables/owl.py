"""The terms of an OWL ontology or a SKOS vocabulary."""

import re
from collections import defaultdict
from pathlib import Path

from rdflib import DC, DCTERMS, OWL, RDF, RDFS, SKOS, Literal, Namespace, URIRef
from rdflib.term import Node

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import SURROGATE, RecordNumber
from spacy_he2eel.formats.tables.notices import Tally
from spacy_he2eel.formats.tables.terms import Term, short_id
from spacy_he2eel.formats.tables.triples import read_triples
from spacy_he2eel.formats.turtle import BASE

_OBO = Namespace("http://purl.obolibrary.org/obo/")
_IN_OWL = Namespace("http://www.geneontology.org/formats/oboInOwl#")
_XL = Namespace("http://www.w3.org/2008/05/skos-xl#")
_ESCO = Namespace("http://data.europa.eu/esco/model#")

# In order of preference.
_LABELS = (SKOS.prefLabel, _XL.prefLabel, RDFS.label)
_DEFINITIONS = (
    _OBO.IAO_0000115, _IN_OWL.hasDefinition, SKOS.definition, DCTERMS.description, DC.description,
    RDFS.comment,
)  # fmt: skip
_SYNONYMS = (
    *(_IN_OWL[f"has{scope}Synonym"] for scope in ("Exact", "Related", "Broad", "Narrow", "")),
    *(space[label] for space in (SKOS, _XL) for label in ("altLabel", "hiddenLabel")),
    _OBO.IAO_0000118,
)
_PARENTS = (RDFS.subClassOf, SKOS.broader, RDF.type)
_REPLACEMENTS = (_OBO.IAO_0100001, _IN_OWL.replacedBy, DCTERMS.isReplacedBy)
# Of a label or a definition that is a node of its own.
_NODE_TEXTS = (_XL.literalForm, RDF.value, _ESCO.nodeLiteral)
_STATED_ID, _NARROWER = _IN_OWL.id, SKOS.narrower
_KEPT = {
    *_LABELS, *_DEFINITIONS, *_SYNONYMS, *_PARENTS, *_REPLACEMENTS,
    *_NODE_TEXTS, _ESCO.language, OWL.deprecated, _IN_OWL.hasAlternativeId,
}  # fmt: skip
_TERM_TYPES = {OWL.Class, RDFS.Class, SKOS.Concept, OWL.NamedIndividual, OWL.DeprecatedClass}
# Their own terms, and their other types, describe an ontology and are not in it.
_VOCABULARIES = tuple(map(str, (RDF, RDFS, OWL, SKOS, _XL, _IN_OWL)))
_CODE = re.compile(r"\d{3}")
_WORD_START = re.compile(r"_+|(?<=[a-z])(?=[A-Z])")


def read_owl(path: Path, language: str) -> dict[str, Term]:
    """The terms of an RDF file, by id, with their texts chosen by `language`."""
    ontology = _Ontology(language)
    read_triples(path, ontology.add)
    terms: dict[str, Term] = {}
    unread = Tally(path, "Terms whose definition is a node with no text that we know how to read")
    for number, subject in enumerate(ontology.subjects(), 1):
        term = ontology.term(subject, RecordNumber(number))
        if not term.definition and ontology.has_unread_definition(subject):
            unread.add(term.id)
        texts = "".join((term.id, term.name, term.definition, *term.synonyms, *term.alt_ids))
        if half := SURROGATE.search(texts):
            raise He2eelError(f"{path}: {term.id!r} has {half[0]!r}, which is half of a character")
        if terms.setdefault(term.id, term) is not term:  # Two IRIs claim one OBO id.
            term.id = str(subject)
            terms[term.id] = term
    _name_by_iris(list(terms.values()))
    unread.report()
    return terms


def _name_by_iris(terms: list[Term]) -> None:
    """A small ontology often has most of its names in its IRIs alone.

    Where most terms have labels, or an IRI ends in a code, the term only stands for an import's.
    """
    bare = [term for term in terms if not (term.name or term.other_languages)]
    named = [(term, re.split("[#/]", term.id)[-1]) for term in bare]
    if n_labelled := len(terms) - len(bare):
        named = [(term, end) for term, end in named if not _CODE.search(end)]
    for term, end in named if len(named) > n_labelled else ():
        term.name = _WORD_START.sub(" ", end)


class _Ontology:
    def __init__(self, language: str) -> None:
        self._language = language.lower().replace("_", "-")
        self._facts: dict[Node, list[tuple[Node, Node]]] = defaultdict(list)
        self._stated_ids: dict[str, str] = {}

    def add(self, subject: Node, predicate: Node, value: Node) -> None:
        if predicate in _KEPT:
            self._facts[subject].append((predicate, value))
        elif predicate == _STATED_ID:
            self._stated_ids.setdefault(str(subject), str(value).strip())
        elif predicate == _NARROWER:
            self._facts[value].append((SKOS.broader, subject))

    def subjects(self) -> list[Node]:
        return [subject for subject in self._facts if self._is_term(subject)]

    def term(self, subject: Node, number: int) -> Term:
        labels = self._texts(subject, _LABELS)
        parents = self._values(subject, *_PARENTS)
        deprecated = {str(flag).lower() for flag in self._values(subject, OWL.deprecated)}
        # In an OBO ontology, a comment is a note to its editors.
        is_obo = self._id(subject) != _iri(subject)
        definitions = self._texts(subject, _DEFINITIONS[:-1] if is_obo else _DEFINITIONS)
        tags = (tag for _, tag in self._literals(subject, *_LABELS) if not labels)
        return Term(
            number,
            self._id(subject),
            name=labels[0] if labels else "",
            synonyms=labels[1:] + self._texts(subject, _SYNONYMS),
            definition=definitions[0] if definitions else "",
            alt_ids=list(map(self._id, self._values(subject, _IN_OWL.hasAlternativeId))),
            parents=[self._id(parent) for parent in parents if isinstance(parent, URIRef)],
            replaced_by=list(map(self._id, self._values(subject, *_REPLACEMENTS))),
            is_obsolete=bool(
                deprecated & {"true", "1"}
                or {_IN_OWL.ObsoleteClass, OWL.DeprecatedClass} & {*parents}
            ),
            other_languages=list(filter(None, tags)),
        )

    def has_unread_definition(self, subject: Node) -> bool:
        nodes = [v for v in self._values(subject, *_DEFINITIONS[:-1]) if not isinstance(v, Literal)]
        return bool(nodes) and not self._literals(subject, *_DEFINITIONS[:-1])

    def _is_term(self, subject: Node) -> bool:
        if not isinstance(subject, URIRef) or str(subject).startswith(_VOCABULARIES):
            return False
        types = set(self._values(subject, RDF.type))
        if types & _TERM_TYPES:
            return True
        if any(str(kind).startswith(_VOCABULARIES) for kind in types - {OWL.Thing}):
            return False
        is_placed = self._values(subject, *_PARENTS, SKOS.prefLabel)
        return bool(is_placed and self._values(subject, *_LABELS))

    def _id(self, node: Node) -> str:
        """A literal may hold an id or an IRI."""
        return self._stated_ids.get(str(node)) or short_id(_iri(node))

    def _values(self, subject: Node, *predicates: Node) -> list[Node]:
        return [
            value for predicate, value in self._facts.get(subject, ()) if predicate in predicates
        ]

    def _literals(self, subject: Node, *predicates: Node) -> list[tuple[str, str | None]]:
        """Texts and their languages. A label or a definition may be a node that holds both."""
        found = []
        for value in self._values(subject, *predicates):
            texts, language = [value], None
            if not isinstance(value, Literal):
                texts = self._values(value, *_NODE_TEXTS) or self._values(value, RDFS.label)
                language = next(map(str, self._values(value, _ESCO.language)), None)
            found += [
                (str(text), text.language or language)
                for text in texts
                if isinstance(text, Literal) and text.strip()
            ]
        return found

    def _texts(self, subject: Node, predicates: tuple[URIRef, ...]) -> list[str]:
        """The best first, whatever their order in the file."""
        present = {predicate for predicate, _ in self._facts[subject]}
        ranked = [
            (rank, order, text)
            for order, predicate in enumerate(predicates)
            if predicate in present
            for text, tag in self._literals(subject, predicate)
            if (rank := self._rank(tag)) is not None
        ]
        return [text for *_, text in sorted(ranked)]

    def _rank(self, tag: str | None) -> int | None:
        """The language itself, then its wider or narrower form, then a text with no tag."""
        if not tag:
            return 2
        if (tag := tag.lower()) == self._language:
            return 0
        return (
            1
            if tag.startswith(f"{self._language}-") or self._language.startswith(f"{tag}-")
            else None
        )


def _iri(node: Node) -> str:
    return str(node).strip().removeprefix(BASE)
