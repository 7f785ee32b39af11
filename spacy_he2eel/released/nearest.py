"""For the span memory: how near a span is to any entity, before its context is known."""

from collections.abc import Sequence

import numpy as np

from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.candidates.scope import Scope, Surfaces, runs_of_one_table
from spacy_he2eel.candidates.vector import are_ruled_out, closest_aliases, nearest
from spacy_he2eel.episode.vectors import MENTION_WIDTH, VECTOR_WIDTH
from spacy_he2eel.kb.arrays import Array, Coded, greatest, grouped, paired
from spacy_he2eel.kb.keys import words_of

_NEIGHBOURS = 4
# The query has no context, and each entity has a context vector.
_BEST_COSINE_WITHOUT_CONTEXT = 0.9


def nearest_matches(lookups: Sequence[Lookup], bounds: Array) -> Array:
    """Searches the entity vectors for each span's own words.

    Args:
        lookups: For each span, its document's, which uses vectors.
        bounds: `[spans, 2]`

    Returns:
        `[spans, 2]`: the best cosine, and the best closeness, of any entity.
    """
    found, (documents, owners) = np.zeros((len(lookups), 2)), Coded.of(lookups)
    for run in runs_of_one_table(documents):
        rows = np.flatnonzero((owners >= run.start) & (owners < run.stop))
        scope = Scope(documents[run.start : run.stop])
        surfaces = Surfaces.of(scope, owners[rows] - run.start, bounds[rows])
        views = surfaces.documents * bool(scope.withholding)
        firsts, groups = grouped(paired(views, surfaces.strings.codes))
        found[rows] = _of_distinct(surfaces.take(firsts))[groups]
    return found


def _of_distinct(surfaces: Surfaces) -> Array:
    """`[spans, 2]`"""
    vectors = surfaces.scope.vectors
    assert vectors is not None
    queries, count = np.zeros((len(surfaces), VECTOR_WIDTH), np.float32), len(surfaces)
    queries[:, :MENTION_WIDTH] = vectors.embedder.mentions(map(words_of, surfaces.strings.tolist()))
    spans, numbers, cosines = nearest(
        surfaces, queries, np.full(count, _NEIGHBOURS), trust_words=True
    )
    kept = ~are_ruled_out(surfaces, spans, numbers)
    spans, numbers, cosines = spans[kept], numbers[kept], cosines[kept]
    best, (with_any, firsts) = np.zeros(count), np.unique(spans, return_index=True)
    best[with_any] = cosines[firsts] / _BEST_COSINE_WITHOUT_CONTEXT
    return np.column_stack(
        [best, greatest(spans, closest_aliases(surfaces, spans, numbers)[0], count)]
    )
