"""The entities whose vectors are nearest to the one generated for the span (Tabasi)."""

import numpy as np

from spacy_he2eel.candidates.context import InContext
from spacy_he2eel.candidates.entity_aliases import aliases_of
from spacy_he2eel.candidates.found import AliasKind, Source, count_by_span, joined, where
from spacy_he2eel.candidates.lookalikes import Aliases, closest, rules_out
from spacy_he2eel.candidates.lookup import DEPTH_FOR_TYPES
from spacy_he2eel.candidates.scope import Surfaces
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.kb.arrays import NO_ROWS, Array, Tally, places_of, ranks
from spacy_he2eel.kb.keys import words_of

_LEAST_LOGIT, _MATCHED, _LEAST_COSINE = 0, 0.5, 0.35
_PAIRS_AT_ONCE = 16_384


def find(spans: InContext, found: Array, queries: Vectors | None) -> Array:
    """The `[candidates]` so far, and those nearest to the `[spans, vector width]` queries.

    It is asked last, since it also drops misspelt candidates that name another, and, where the
    word index is not used, measures the closeness of all.
    """
    scope, surfaces = spans.scope, spans.surfaces
    if scope.vectors is None:
        return found
    has_vectors = scope.has_vectors[spans.documents]
    is_other = (found["source"] == Source.SPELLING) & has_vectors[found["span"]]
    is_other[is_other] = are_ruled_out(surfaces, found["span"][is_other], found["number"][is_other])
    found = where(found, ~is_other)
    is_searched, least_cosine = spans.logits > _LEAST_LOGIT, -1.0
    if scope.words is not None and scope.settings.uses_aliases:
        # The word index finds most near names, so only a span that it leaves is searched for.
        is_match = np.isin(found["source"], (Source.ALIAS, Source.SPELLING))
        is_searched &= (
            count_by_span(found, is_match | (found["closeness"] > _MATCHED), len(spans)) == 0
        )
        least_cosine = _LEAST_COSINE
    elif scope.words is not None:
        is_searched[:] = True
    if queries is not None and len(rows := np.flatnonzero(is_searched & has_vectors)):
        owners, numbers = _nearest_allowed(surfaces.take(rows), queries[rows], least_cosine)
        is_new = Tally(found["span"], found["number"])(rows[owners], numbers) == 0
        found = joined(
            found, surfaces.candidates(rows[owners[is_new]], numbers[is_new], Source.VECTOR)
        )
    is_near = found["source"] == Source.VECTOR
    rows = np.flatnonzero(has_vectors[found["span"]] if scope.words is None else is_near)
    closeness, alias_rows = closest_aliases(surfaces, found["span"][rows], found["number"][rows])
    found["closeness"][rows], is_named = closeness, is_near[rows] & (alias_rows >= 0)
    found["alias_kind"][rows[is_named]] = AliasKind.TABLE
    found["alias_row"][rows[is_named]] = alias_rows[is_named]
    return found


def nearest(
    surfaces: Surfaces, queries: Vectors, counts: Array, *, trust_words: bool = False
) -> tuple[Array, Array, Array]:
    """Searches the entity vectors, as each span's document sees them.

    Args:
        surfaces: Spans whose documents use vectors. One with no words finds nothing.
        queries: `[spans, vector width]`
        counts: `[spans]`: how many entities each is to have.
        trust_words: Whether those that share a rare word with a span may stand in for a search.

    Returns:
        `[pairs]` each: a span, an entity's number, and their cosine. The nearest come first.
    """
    scope, documents = surfaces.scope, surfaces.documents
    asked = np.flatnonzero(
        surfaces.strings.map(lambda surface: bool(words_of(surface))) & (counts > 0)
    )
    if scope.vectors is None or not len(asked):
        return NO_ROWS, NO_ROWS, np.zeros(0, np.float32)
    altered_in, entries, place_of = scope.altered
    altered, places = places_of(altered_in, documents[asked])
    # The index has an altered entity as it was, so it is passed over there.
    depths = counts[asked] + np.bincount(altered, minlength=len(asked))
    words = list(map(words_of, surfaces.strings.take(asked).tolist()))
    owners, numbers = scope.vectors.nearest(queries[asked], words, depths, trust_words=trust_words)
    kept = place_of(documents[asked[owners]], numbers) == 0
    spans = asked[np.append(owners[kept], altered)]
    numbers = np.append(numbers[kept], np.array([e.number for e in entries], np.int64)[places])
    cosines = np.empty(len(spans), np.float32)
    for first in range(0, len(spans), _PAIRS_AT_ONCE):
        part = slice(first, first + _PAIRS_AT_ONCE)
        vectors = scope.vectors_of(documents[spans[part]], numbers[part])
        cosines[part] = np.einsum("ij,ij->i", vectors, queries[spans[part]])
    order = np.lexsort((numbers, -cosines, spans))
    order = order[ranks(spans[order]) < counts[spans[order]]]
    return spans[order], numbers[order], cosines[order]


def are_ruled_out(surfaces: Surfaces, spans: Array, numbers: Array) -> Array:
    """`[pairs]`: whether the entity is another of a series than the span. Both are `[pairs]`."""
    if not len(spans):
        return np.zeros(0, bool)
    aliases = aliases_of(surfaces.scope, surfaces.documents[spans], numbers)
    return surfaces.strings.take(spans).map_with(aliases, rules_out)


def closest_aliases(surfaces: Surfaces, spans: Array, numbers: Array) -> tuple[Array, Array]:
    """Compares `[pairs]` spans with all the aliases of `[pairs]` entities.

    Returns:
        `[pairs]` each: the closeness of the closest, from 0 to 1, and its row, or -1 for none.
    """
    if not len(spans):
        return np.zeros(0), NO_ROWS
    aliases = aliases_of(surfaces.scope, surfaces.documents[spans], numbers)
    closeness, rows = surfaces.strings.take(spans).map_with(aliases, _closest_row, float).T
    return closeness, rows.astype(np.int64)


def _closest_row(surface: str, entry: Aliases) -> tuple[float, int]:
    closeness, place = closest(surface, entry)
    return closeness, entry.rows[place] if place >= 0 else -1


def _nearest_allowed(
    surfaces: Surfaces, queries: Vectors, least_cosine: float
) -> tuple[Array, Array]:
    """`[pairs]` spans and numbers, for `[spans, vector width]` queries."""
    count = surfaces.scope.settings.n_nearest
    counts = count * np.where(surfaces.types.map(lambda types: types is None), 1, DEPTH_FOR_TYPES)
    spans, numbers, cosines = nearest(surfaces, queries, counts)
    kept = (cosines >= least_cosine) & surfaces.allow(spans, numbers)
    kept[kept] = ~are_ruled_out(surfaces, spans[kept], numbers[kept])
    kept[kept] = ranks(spans[kept]) < count
    return spans[kept], numbers[kept]
