"""A span that is one row's own name, letter for letter, is not offered rows that only resemble it.

It is asked after the others that go by the words alone. What the document says may still add one.
"""

import numpy as np

from spacy_he2eel.candidates.context import InContext
from spacy_he2eel.candidates.found import ENTITY_FIELDS, Source, count_by_span, where
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.candidates.scope import Surfaces
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.kb.arrays import Array
from spacy_he2eel.kb.keys import base_of, words_of

_START_LETTERS = 3


def match(surfaces: Surfaces, found: Array) -> Array:
    """Those `[candidates]` that have the span's words as an alias, where one alone has the name."""
    scope, spans = surfaces.scope, found["span"]
    if scope.store is None:
        return found
    is_name = scope.table.facts(found["number"])["name_hash"] == surfaces.hashes[spans]
    is_counted = (found["source"] == Source.ALIAS) & (found["weight"] > 0)
    is_settled = count_by_span(found, is_name, len(surfaces)) == 1
    goes = is_settled[spans] & ~(is_name | found["exact"] | is_counted)
    # "Paris, Texas" has the name too.
    names, said = scope.names(found["number"][goes]), surfaces.strings.take(spans[goes])
    goes[np.flatnonzero(goes)] = names.map_with(said, lambda name, words: base_of(name) != words)
    return where(found, ~goes)


def find(spans: InContext, found: Array, queries: Vectors | None) -> Array:
    """The `[candidates]`, less each "Name (qualifier)" that nothing sets above a plain "Name".

    It stays if it has a count, or a description beyond its qualifier, or if the text has a word of
    that.
    """
    scope, surfaces, owners = spans.scope, spans.surfaces, found["span"]
    if scope.store is None or not len(found):
        return found
    is_name = scope.table.facts(found["number"])["name_hash"] == surfaces.hashes[owners]
    is_settled = count_by_span(found, is_name, len(spans)) == 1
    is_counted = sum(found[field] for field in ENTITY_FIELDS[:3]) > 0
    goes = is_settled[owners] & ~(is_name | is_counted)
    rows = np.flatnonzero(goes)
    for row, entity in zip(rows, scope.table.entities(found["number"][rows]), strict=True):
        said = surfaces.strings.values[surfaces.strings.codes[owners[row]]]
        qualifier = set(words_of(entity.name)).difference(words_of(said))
        goes[row] = (
            base_of(entity.name) == said != entity.name
            and qualifier.issuperset(words_of(entity.description))
            and not _has_any(scope.lookups[spans.documents[owners[row]]], qualifier)
        )
    return where(found, ~goes)


def _has_any(lookup: Lookup, words: set[str]) -> bool:
    """By their starts and anywhere, so that "planets", "Tex." and Chinese count too."""
    if "in lower case" not in lookup.text_cache:
        lookup.text_cache["in lower case"] = " ".join(words_of(lookup.text.chars))
    return any(word[:_START_LETTERS] in lookup.text_cache["in lower case"] for word in words)
