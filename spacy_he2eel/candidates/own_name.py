"""A span that is one row's own name, letter for letter, is not offered rows that only resemble it.

It is asked after the others that go by the words alone. What the document says may still add one.
"""

import numpy as np

from spacy_he2eel.candidates.found import Source, count_by_span, where
from spacy_he2eel.candidates.scope import Surfaces
from spacy_he2eel.kb.arrays import Array
from spacy_he2eel.kb.keys import base_of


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
