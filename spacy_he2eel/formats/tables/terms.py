"""An ontology's terms as entities: those in use, of the chosen branches."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.jsonl import Numbered
from spacy_he2eel.formats.tables.notices import Tally
from spacy_he2eel.formats.tables.options import Options, how_to_give

_OBO_IRI = re.compile(r"https?://purl\.obolibrary\.org/obo/([A-Za-z]\w*)_([^_/#]+)")


@dataclass(slots=True)
class Term:
    """`other_languages` are those of its labels, where it has none in the chosen one."""

    number: int
    id: str
    name: str = ""
    synonyms: list[str] = field(default_factory=list)
    definition: str = ""
    alt_ids: list[str] = field(default_factory=list)
    parents: list[str] = field(default_factory=list)
    replaced_by: list[str] = field(default_factory=list)
    is_obsolete: bool = False
    other_languages: list[str] = field(default_factory=list)


def short_id(iri: str) -> str:
    """HP:0001250 for its IRI, so that an ontology's OBO and OWL files have the same ids."""
    return f"{found[1]}:{found[2]}" if (found := _OBO_IRI.fullmatch(iri)) else iri


def term_records(terms: Mapping[str, Term], path: Path, options: Options) -> Numbered:
    """Yield an entity's record, after its number, for each term in use under `options.branch`.

    An obsolete term's id becomes an alternative id of the one term that replaces it. Terms with no
    label are left out, with a warning.

    Raises:
        He2eelError: No term has a label.
    """
    replaces, children = defaultdict(list), defaultdict(list)
    for term in terms.values():
        # A term that was split stands for none of its parts.
        if term.is_obsolete and len(set(term.replaced_by)) == 1:
            replaces[term.replaced_by[0]].append(term.id)
        for parent in term.parents:
            children[parent].append(term.id)
    roots = [_root(id, terms, children, path) for id in options.branch]
    chosen = _reached(roots, children) if roots else terms
    kept = [term for term in terms.values() if term.id in chosen and not term.is_obsolete]
    unnamed = Tally(path, "Terms that were left out for want of a label", _other_languages(kept))
    for term in kept:
        if not term.name:
            unnamed.add(term.id)
            continue
        former = [terms[id] for id in _reached([term.id], replaces)]
        record = {
            "id": term.id,
            "name": term.name,
            "aliases": term.synonyms,
            "description": term.definition,
            "alt_ids": [id for one in former for id in (one.id, *one.alt_ids) if id != term.id],
        }
        yield term.number, record
    if kept and not any(term.name for term in kept):
        raise He2eelError(f"{path}: no term has a label. {_other_languages(kept)}".strip())
    unnamed.report()


def _root(typed: str, terms: Mapping[str, Term], children: Mapping[str, object], path: Path) -> str:
    if ((id := short_id(typed)) in terms and not terms[id].is_obsolete) or id in children:
        return id
    for term in terms.values():
        if id in term.alt_ids:  # OWL and OBO Graphs also have an obsolete term for each.
            return term.id
    if id in terms:
        return id
    example = f" Its ids are like {next(iter(terms))!r}." if terms else ""
    raise He2eelError(f"{path} has no term {typed!r}, which the option branch names.{example}")


def _reached(starts: Iterable[str], edges: Mapping[str, list[str]]) -> dict[str, None]:
    reached = dict.fromkeys(starts)
    waiting = list(reached)
    while waiting:
        for id in edges.get(waiting.pop(), ()):
            if id not in reached:
                reached[id] = None
                waiting.append(id)
    return reached


def _other_languages(terms: list[Term]) -> str:
    if not (found := sorted({language for term in terms for language in term.other_languages})):
        return ""
    return (
        f"There are labels in other languages: {', '.join(found[:50])}. "
        f"To choose one, give {how_to_give('language', found[0])}."
    )
