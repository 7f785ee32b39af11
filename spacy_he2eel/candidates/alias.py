"""The entities that have the mention as an alias."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from spacy_he2eel.candidates import namesakes
from spacy_he2eel.candidates.lookup import Candidate, Lookup, Subtask
from spacy_he2eel.candidates.namesakes import Rows
from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.kb.keys import alias_key, can_name, without_qualifier
from spacy_he2eel.kb.reader import MAX_ROWS_PER_KEY, AliasRow
from spacy_he2eel.kb.store import Store

ORDER = 10
_POINTED_TO, _FEW_NAMESAKES = 3, 3


def match(lookup: Lookup, bounds: Bounds, found: list[Candidate]) -> list[Candidate]:
    surface = lookup.text.surface(*bounds)
    if lookup.offers is not None:
        return found + _offered(lookup.offers(bounds), surface)[: lookup.max_candidates]
    assert lookup.store is not None
    rows = rows_under(lookup.store, alias_key(surface), types_at(lookup, bounds))
    return found + likeliest(
        of_rows(lookup, surface, rows, "alias"), surface, lookup.max_candidates
    )


def find(subtask: Subtask, found: list[Candidate], query: Vectors | None) -> list[Candidate]:
    """Where namesakes have crowded each other out, those that the text points to come first."""
    lookup, matches = subtask.context.lookup, subtask.matches
    if lookup.store is None or not lookup.uses_aliases or not _are_crowded(lookup, matches):
        return found
    first, surface, types = matches[0], subtask.surface, types_at(lookup, subtask.bounds)

    def best(ranked: Iterable[Rows], count: int) -> Iterable[Candidate]:
        wanted = (rows for rows in ranked if has_type(rows[0][1], types))
        return islice((c for rows in wanted for c in _like(first, lookup, surface, rows)), count)

    added = list(best(namesakes.pointed_to(subtask, lookup.store, first.alias), _POINTED_TO))
    if first.source == "words":  # It ranks by likeness, which a rare qualifier lowers.
        added += best(namesakes.counted(lookup.store, first.alias), 1)
    known = {candidate.entity.id for candidate in matches}
    return [*{c.entity.id: c for c in added if c.entity.id not in known}.values(), *found]


def _are_crowded(lookup: Lookup, matches: Sequence[Candidate]) -> bool:
    """Whether a source gave as many as it may, or may have."""
    if sum(c.source == "alias" for c in matches) >= lookup.max_candidates:
        return True
    bases = [namesakes.base_of(c.alias) for c in matches]
    return any(c.source != "alias" for c in matches) and bases.count(bases[0]) >= _FEW_NAMESAKES


def _like(first: Candidate, lookup: Lookup, surface: str, rows: Rows) -> list[Candidate]:
    """The rows' entity, as the source of the `first` match would have given it."""
    if own := [pair for pair in rows if alias_key(pair[0].alias) == alias_key(surface)]:
        return of_rows(lookup, surface, own, "alias")
    found = of_rows(lookup, surface, rows, first.source)
    if first.source == "words":
        return [first._replace(entity=c.entity, alias=without_qualifier(c.alias)) for c in found]
    return found if first.source == "spelling" else []


def rows_under(store: Store, key: str, types: frozenset[str] | None) -> Rows:
    """The commonest of those types."""
    if types is None:
        return store.commonest(key)

    def fetch(_: list[str]) -> dict[str, Rows]:
        rows = (pair for pair in store.match_with_entities(key, -1) if has_type(pair[1], types))
        return {key: list(islice(rows, MAX_ROWS_PER_KEY))}

    return store.cached(("rows", types), [key], fetch, 10_000)[key] or []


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
    if lookup.words is None:  # Only a selector has learned from an entity's own count.
        return found
    return [c._replace(weight=c.weight + c.entity.count) if c.entity.count else c for c in found]


def likeliest(candidates: Iterable[Candidate], surface: str, count: int) -> list[Candidate]:
    """By weight. Those that bear the very name are kept first, but leave room for the commonest."""
    ranked = sorted(candidates, key=lambda c: (-c.weight, -c.entity.count))
    if len(ranked) <= count:
        return sorted(ranked, key=lambda c: (-c.weight, c.entity.name != surface))
    commonest = {c.entity.id for c in ranked[: count // 2] if c.weight or c.entity.count}
    ranked.sort(key=lambda c: c.entity.name != surface and c.entity.id not in commonest)
    return sorted(ranked[:count], key=lambda c: (-c.weight, c.entity.name != surface))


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
