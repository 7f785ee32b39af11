"""A KnowledgeBase of another class, which can only be asked for a span's candidates."""

from collections.abc import Iterable, Sequence

import numpy as np

from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.kb.arrays import Array, Coded
from spacy_he2eel.kb.hashes import hash_strings
from spacy_he2eel.kb.table_index import ENTITY


def offers_at(lookup: Lookup, bounds: Bounds) -> list[tuple[Entity, float]]:
    """The span's entities with their priors, likeliest first. An alias has to do for a name."""
    assert lookup.offers is not None
    # The KB is given the Span, and may answer by its context.
    if (key := ("offers", bounds)) not in lookup.cache:
        found: dict[str, tuple[Entity, float]] = {}
        for offer in sorted(lookup.offers(bounds), key=lambda offer: -offer.prior_prob):
            entity = Entity(offer.entity_, name=offer.alias_ or offer.entity_)
            found.setdefault(entity.id, (entity, max(0.0, offer.prior_prob)))
        found.pop(NIL, None)
        lookup.cache[key] = list(found.values())[: lookup.max_candidates]
    return lookup.cache[key]


class Offered:
    """The entities that a batch was offered, in place of a `kb.table.Table`, with its methods.

    An id has a number for each name that it was offered under, which is also its alias's row.
    """

    def __init__(self) -> None:
        self._entities, self._identities = [Entity(NIL, "")], [0]
        self._numbers, self._first_numbers = dict[Entity, int](), dict[str, int]()

    def add(self, entities: Iterable[Entity]) -> Array:
        """`[entities]`: their numbers."""
        for entity in (entities := list(entities)):
            if entity not in self._numbers:
                self._numbers[entity] = number = len(self._entities)
                self._entities.append(entity)
                self._identities.append(self._first_numbers.setdefault(entity.id, number))
        return np.array([self._numbers[entity] for entity in entities], np.int64)

    def identities(self, numbers: Array) -> Array:
        """`[numbers]`: the first number of the id that each of these `[numbers]` has."""
        return np.array(self._identities)[numbers]

    def numbers_of(self, ids: Sequence[str]) -> Array:
        """`[ids]`: their first numbers, and 0 for one that was not offered."""
        return np.array([self._first_numbers.get(id, 0) for id in ids], np.int64)

    def facts(self, numbers: Array) -> Array:
        """`[numbers]` of `ENTITY`, with no counts."""
        facts = np.zeros(len(numbers), ENTITY)
        facts["name_hash"] = hash_strings(self.strings(numbers, "name"))
        return facts

    def strings(self, numbers: Array, field: str) -> list[str]:
        """One field of the entity with each of these `[numbers]`."""
        return [getattr(entity, field) for entity in self.entities(numbers)]

    def entities(self, numbers: Array) -> list[Entity]:
        """The entities with these `[numbers]`."""
        return Coded(self._entities, numbers).tolist()

    def types(self, numbers: Array) -> Coded:
        """`[numbers]`: none has any."""
        return Coded([()], np.zeros_like(numbers))

    def spellings(self, rows: Array) -> Coded:
        """`[rows]`: the alias that each of these `[rows]` has."""
        return Coded.of(self.strings(rows, "name"))
