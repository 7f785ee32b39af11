"""The entities that have the mention as an alias."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spacy_he2eel.candidates.lookup import Candidate, Lookup
from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.kb.keys import alias_key, can_name
from spacy_he2eel.kb.store import AliasRow

ORDER = 10


def match(lookup: Lookup, bounds: Bounds, found: list[Candidate]) -> list[Candidate]:
    surface = lookup.text.surface(*bounds)
    if lookup.offers is not None:
        return found + _offered(lookup.offers(bounds), surface)[: lookup.max_candidates]
    assert lookup.store is not None
    candidates = of_rows(lookup, surface, lookup.store.commonest(alias_key(surface)), "alias")
    return found + likeliest(allowed(lookup, bounds, candidates), surface, lookup.max_candidates)


def of_rows(
    lookup: Lookup, surface: str, matched: Sequence[tuple[AliasRow, Entity]], source: str
) -> list[Candidate]:
    """One for each entity of the rows that can stand for the mention."""
    rows = [row for row, _ in matched if can_name(surface, row.alias)]
    entities = {entity.id: entity for _, entity in matched}
    if withheld := lookup.withheld:
        rows = withheld.rows(rows, with_priors=lookup.has_priors)
        entities = {id: withheld.entity(entity) for id, entity in entities.items()}
    by_entity: dict[str, list[AliasRow]] = {}
    for row in rows:
        by_entity.setdefault(row.entity_id, []).append(row)
    found = [_merged(surface, entities[id], rows, source) for id, rows in by_entity.items()]
    if lookup.words is None:  # Earlier models know nothing of an entity's own count.
        return found
    return [c._replace(weight=c.weight + c.entity.count) if c.entity.count else c for c in found]


def likeliest(candidates: Iterable[Candidate], surface: str, count: int) -> list[Candidate]:
    """By weight. An entity that bears the very name must not be crowded out by counted ones."""
    kept = sorted(candidates, key=lambda c: (c.entity.name != surface, -c.weight))[:count]
    return sorted(kept, key=lambda candidate: -candidate.weight)


def types_at(lookup: Lookup, bounds: Bounds) -> frozenset[str] | None:
    """None allows any entity."""
    return lookup.types.get(bounds, lookup.types.get(None))


def has_type(entity: Entity, types: frozenset[str] | None) -> bool:
    return types is None or not types.isdisjoint(map(str.casefold, entity.types))


def allowed(lookup: Lookup, bounds: Bounds, found: list[Candidate]) -> list[Candidate]:
    """Those of the types that the user asked for."""
    types = types_at(lookup, bounds)
    return found if types is None else [c for c in found if has_type(c.entity, types)]


def entities(lookup: Lookup, ids: Iterable[str]) -> dict[str, Entity]:
    """Unknown ids are left out."""
    found, withheld = {} if lookup.store is None else lookup.store.entities(ids), lookup.withheld
    return {id: withheld.entity(entity) for id, entity in found.items()} if withheld else found


def linked_entities(lookup: Lookup, ids: Mapping[Bounds, str]) -> dict[Bounds, Entity]:
    """The entities of links made elsewhere, less those that the KB does not have."""
    if lookup.offers is not None:  # Such a KB shows that it has an id only by offering it.
        offers = ((bounds, c.entity) for bounds in ids for c in match(lookup, bounds, []))
        return {bounds: entity for bounds, entity in offers if entity.id == ids[bounds]}
    known = entities(lookup, ids.values())
    return {bounds: known[id] for bounds, id in ids.items() if id in known}


def _merged(surface: str, entity: Entity, rows: list[AliasRow], source: str) -> Candidate:
    exact, corpus_count, alias = False, 0, rows[0].alias
    table_count = prior = exact_prior = 0.0
    for row in rows:
        table_count += row.table_count
        corpus_count += row.corpus_count
        prior = max(prior, row.prior)
        if row.alias == surface:
            exact, exact_prior, alias = True, row.prior, surface
    weight = table_count + corpus_count + prior
    return Candidate(
        entity, source, exact, table_count, corpus_count, prior, exact_prior, weight, alias=alias
    )


def _offered(offers: Iterable[Any], surface: str) -> list[Candidate]:
    """From spaCy's candidates, whose alias has to do for a name."""
    found: dict[str, Candidate] = {}
    for offer in sorted(offers, key=lambda offer: -offer.prior_prob):
        entity = Entity(offer.entity_, name=offer.alias_ or offer.entity_)
        row = AliasRow(entity.name, entity.id, 0, 0, False, max(0.0, offer.prior_prob))
        if entity.id != NIL:
            found.setdefault(entity.id, _merged(surface, entity, [row], "alias"))
    return list(found.values())
