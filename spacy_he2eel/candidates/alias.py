"""The entities that have the span as an alias."""

from collections.abc import Mapping

import numpy as np

from spacy_he2eel.candidates import namesakes
from spacy_he2eel.candidates.context import InContext
from spacy_he2eel.candidates.found import AliasKind, Source, joined
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.candidates.offers import offers_at
from spacy_he2eel.candidates.rows import likeliest, of_rows, rows_under
from spacy_he2eel.candidates.scope import Surfaces
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.kb.arrays import Array


def match(surfaces: Surfaces, found: Array) -> Array:
    """The `[candidates]` found so far, and the likeliest entities under each span's key."""
    if (scope := surfaces.scope).store is None:
        return joined(found, _offered(surfaces))
    spans, rows = rows_under(surfaces, np.arange(len(surfaces)), surfaces.keys)
    named = of_rows(surfaces, spans, rows, Source.ALIAS)
    return joined(found, likeliest(surfaces, named, scope.settings.max_candidates))


def find(spans: InContext, found: Array, queries: Vectors | None) -> Array:
    """The namesakes that were crowded out and that the text points to, and the `[candidates]`."""
    if spans.scope.store is None or not spans.scope.settings.uses_aliases:
        return found
    return joined(namesakes.crowded_out(spans), found)


def linked_entities(lookup: Lookup, ids: Mapping[Bounds, str]) -> dict[Bounds, Entity]:
    """The entities of links made elsewhere, less those that the KB does not have."""
    if lookup.store is None:  # Such a KB shows that it has an id only by offering it.
        offers = ((bounds, entity) for bounds in ids for entity, _ in offers_at(lookup, bounds))
        return {bounds: entity for bounds, entity in offers if entity.id == ids[bounds]}
    numbers = (table := lookup.store.table).numbers_of(list(set(ids.values())))
    entities = table.entities(numbers[numbers > 0])
    known = {e.id: lookup.withheld.entity(e) if lookup.withheld else e for e in entities}
    return {bounds: known[id] for bounds, id in ids.items() if id in known}


def _offered(surfaces: Surfaces) -> Array:
    """`[candidates]` of `FOUND`, from a KB of another class."""
    scope, places = surfaces.scope, zip(surfaces.documents, surfaces.bounds.tolist(), strict=True)
    offers = [offers_at(scope.lookups[document], Bounds(*bounds)) for document, bounds in places]
    spans = np.arange(len(offers)).repeat(list(map(len, offers)))
    numbers = scope.numbers_of([entity for own in offers for entity, _ in own])
    found = surfaces.candidates(spans, numbers, Source.ALIAS)
    found["alias_kind"], found["alias_row"] = AliasKind.TABLE, numbers
    found["prior"] = found["weight"] = [prior for own in offers for _, prior in own]
    found["exact"] = scope.table.facts(numbers)["name_hash"] == surfaces.hashes[spans]
    found["exact_prior"] = found["prior"] * found["exact"]
    return found
