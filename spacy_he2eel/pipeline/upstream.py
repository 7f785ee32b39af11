"""What becomes of the entities that are on a Doc before it is linked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from spacy.tokens import Span

from spacy_he2eel.candidates.alias import linked_entities
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.pipeline.settings import Settings


@dataclass
class Roles:
    """Of entities that keep their bounds."""

    given: list[Bounds] = field(default_factory=list)  # For us to link.
    linked: dict[Bounds, Entity] = field(default_factory=dict)  # Upstream, to the KB's entities.
    closed: list[Bounds] = field(default_factory=list)  # Neither.


def may_yield(
    entities: Mapping[Bounds, Span], lookup: Lookup, settings: Settings
) -> dict[Bounds, Span]:
    """Those that wait while the text is linked as if they were not there."""
    if settings.overwrite is False or settings.spans_key is not None:  # A group allows overlaps.
        return {}
    entities = {b: ent for b, ent in entities.items() if not settings.protects(ent.label_)}
    if settings.overwrite is True:
        return entities
    ids = _ids(entities, lookup)
    # On other bounds, a link would escape the types that were set for the label.
    return {
        bounds: ent
        for bounds, ent in entities.items()
        if bounds not in ids and ent.label_ not in settings.types_by_label
    }


def roles_of(
    entities: Mapping[Bounds, Span], lookup: Lookup, settings: Settings, *, afresh: bool
) -> Roles:
    """With `afresh`, the links that they have count for nothing."""
    free = {b: ent for b, ent in entities.items() if not settings.protects(ent.label_)}
    ids = {} if afresh else _ids(free, lookup)
    roles = Roles(linked=linked_entities(lookup, ids) if ids else {})
    for bounds, ent in entities.items():
        if bounds not in ids and not settings.discards(ent.label_):
            roles.given.append(bounds)
        elif bounds not in roles.linked:
            roles.closed.append(bounds)
    return roles


def _ids(entities: Mapping[Bounds, Span], lookup: Lookup) -> dict[Bounds, str]:
    """An entity's `kb_id`, or else its `id`, which a ruler sets, if that is one of the KB's."""
    ids = {b: ent.kb_id_ for b, ent in entities.items() if ent.kb_id_ not in ("", NIL)}
    ruled = {b: ent.id_ for b, ent in entities.items() if ent.id and b not in ids}
    if lookup.store is None:
        return ids | {b: entity.id for b, entity in linked_entities(lookup, ruled).items()}
    resolve = cache(lookup.store.resolve_id)
    return ids | {b: primary for b, id in ruled.items() if (primary := resolve(id))}
