"""What the sources find for a span's words alone. It is worked out once for each surface."""

from typing import Any

import numpy as np

from spacy_he2eel.candidates.found import FOUND, NOTHING, from_bytes, of_spans, to_bytes
from spacy_he2eel.candidates.scope import Surfaces
from spacy_he2eel.kb.arrays import Array, grouped
from spacy_he2eel.pauses import pause

_SURFACES_KEPT, _SURFACES_AT_ONCE = 20_000, 1_024


def matches(surfaces: Surfaces) -> Array:
    """`[candidates]` of `FOUND`: each span's matches, from every source that has a `match`."""
    scope = surfaces.scope
    if scope.store is None:  # Another's KB may answer by the span's context.
        return _from_sources(surfaces)
    kind = (
        *(scope.table, scope.words and scope.words.version),
        *(scope.settings.max_candidates, *scope.settings.sources),
    )
    # Documents share a cache unless they withhold something.
    caches, views = list[dict[Any, bytes]](), np.empty(len(scope.lookups), np.int64)
    known_views = dict[Any, int]()
    for row, x in enumerate(scope.lookups):
        key = (*kind, x.vectors and x.vectors.alphabet, x.has_priors, bool(x.types))
        views[row] = known_views.setdefault((key, x.withholds and id(x.cache)), len(caches))
        if views[row] == len(caches):
            own = x.cache.setdefault(key, {}) if x.withholds else None
            caches.append(scope.store.cache(key, _SURFACES_KEPT) if own is None else own)
    views, (strings, codes), types = views[surfaces.documents], surfaces.strings, surfaces.types
    firsts, groups = grouped((views * len(strings) + codes) * len(types.values) + types.codes)
    distinct = surfaces.take(firsts)
    keys = list(zip(distinct.strings.tolist(), distinct.types.tolist(), strict=True))
    caches = [caches[view] for view in views[firsts].tolist()]
    new = [row for row, key in enumerate(keys) if key not in caches[row]]
    for rows in (new[i : i + _SURFACES_AT_ONCE] for i in range(0, len(new), _SURFACES_AT_ONCE)):
        found = _from_sources(distinct.take(np.array(rows)))
        for row, data in zip(rows, to_bytes(found, len(rows)), strict=True):
            caches[row][keys[row]] = data
    return of_spans(from_bytes(list(map(dict.__getitem__, caches, keys)), FOUND), groups)


def _from_sources(surfaces: Surfaces) -> Array:
    """As `matches`, with no cache."""
    found = NOTHING
    for source in surfaces.scope.settings.sources:
        if hasattr(source, "match"):
            pause()
            found = surfaces.allowed(source.match(surfaces, found))
    return found
