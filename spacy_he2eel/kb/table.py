"""One revision of a KB's entities and aliases, read from arrays a whole batch at a time.

An entity goes by its number, and one spelling of one entity by its row. Rows hold for one `Table`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.kb.arrays import (
    NO_ROWS,
    Array,
    Coded,
    decoded,
    grouped,
    look_up,
    places_of,
    spread,
)
from spacy_he2eel.kb.hashes import hash_strings
from spacy_he2eel.kb.reader import Reader, parse_types
from spacy_he2eel.kb.table_index import (
    ALIAS,
    ENTITY,
    ENTITY_STRINGS,
    Segment,
    filter_bits,
    read_segment,
    weights,
)

_NUMBERS_AT_ONCE = 20_000


class Table:
    """It never changes, so threads share it.

    Args:
        segments: The stored one, and then those of the entities changed since.
        gone: `[entities]`: the sorted numbers of those in a segment that were changed or removed.
    """

    def __init__(self, segments: Sequence[Segment], gone: Array = NO_ROWS) -> None:
        self._segments, self._gone = segments, gone
        self._first_numbers = np.cumsum([1, *(len(segment.places) for segment in segments)])
        self._first_rows = np.cumsum([0, *(len(segment.keys) for segment in segments)])

    def caught_up(self, reader: Reader, last_number: int, size: int) -> "Table":
        """With the edits of a KB that now has `size` entities. Small segments are merged."""
        segments, gone, after = list(self._segments), self._gone, int(self._first_numbers[-1]) - 1
        if last_number > after:
            while len(segments) > 1 and len(segments[-1].places) <= last_number - after:
                after -= len(segments.pop().places)
            changed = read_segment(reader, after, last_number)
            earlier = [look_up(other.ids, other.id_numbers, changed.ids) for other in segments]
            gone = np.unique(np.concatenate([gone, *earlier]))
            segments, gone = [*segments, changed], gone[(gone > 0) & (gone <= after)]
        table = Table(segments, gone)
        if sum(len(segment.entities) for segment in segments) - len(gone) == size:
            return table
        return Table(segments, np.union1d(gone, table._removed(reader)))

    def has(self, numbers: Array) -> Array:
        """`[numbers]`: whether an entity has each of these `[numbers]` now."""
        found = np.zeros(len(numbers), bool)
        for _, among, places in self._entities(numbers):
            found[among] = places >= 0
        return found & self._is_not_gone(numbers)

    def numbers_of(self, ids: Sequence[str]) -> Array:
        """`[ids]`: their entities' numbers, and 0 for an unknown id."""
        hashes = hash_strings(ids)
        numbers = np.max([look_up(s.ids, s.id_numbers, hashes) for s in self._segments], axis=0)
        return numbers * self._is_not_gone(numbers)

    def facts(self, numbers: Array) -> Array:
        """`[numbers]` of `ENTITY`: the counts and hashes of the entities with these `[numbers]`."""
        found = np.zeros(len(numbers), ENTITY)
        for segment, among, places in self._entities(numbers):
            found[among] = segment.entities.take(places)
        return found

    def strings(self, numbers: Array, field: str) -> list[str]:
        """The "id", "name", "description" or "types", as JSON, of each of these `[numbers]`."""
        found, column = np.empty(len(numbers), object), Entity._fields.index(field)
        for segment, among, places in self._entities(numbers):
            places = ENTITY_STRINGS * places.astype(np.int64) + column
            found[among] = decoded(segment.strings, segment.string_starts, places)
        return found.tolist()

    def entities(self, numbers: Array) -> list[Entity]:
        """The entities with these `[numbers]`, with all of their strings."""
        *strings, types = (self.strings(numbers, name) for name in Entity._fields[:ENTITY_STRINGS])
        facts = self.facts(numbers)
        counts = (facts[name].tolist() for name in Entity._fields[ENTITY_STRINGS:])
        return list(map(Entity, *strings, map(parse_types, types), *counts))

    def types(self, numbers: Array) -> Coded:
        """`[numbers]`: the tuple of types of the entity with each of these `[numbers]`."""
        firsts, codes = grouped(self.facts(numbers)["types_hash"])
        return Coded(list(map(parse_types, self.strings(numbers[firsts], "types"))), codes)

    def may_have_key(self, keys: Array) -> Array:
        """For hashes of keys, in their shape: false for most that no row has. It is very cheap."""
        found = np.zeros(keys.shape, bool)
        for segment in self._segments:
            places, masks = filter_bits(segment.key_filter, keys)
            found |= segment.key_filter[places] & masks > 0
        return found

    def rows_under(self, keys: Array) -> tuple[Array, Array]:
        """Finds the rows of `[keys]`, given as hashes. The empty key has none.

        Returns:
            `[found]` each: the place in `keys`, rising, and the row. The commonest come first.
        """
        asked = np.flatnonzero(keys)
        owners, rows = self._joined([places_of(s.keys, keys[asked]) for s in self._segments])
        if len(self._segments) > 1:
            is_changed = np.isin(owners, owners[rows >= self._first_rows[1]])
            rows[is_changed] = self.commonest_first(owners[is_changed], rows[is_changed])
        return asked[owners], rows

    def rows_qualifying(self, bases: Array) -> tuple[Array, Array]:
        """Likewise, in no order, the rows that add a qualifier to `[bases]`, hashes of aliases."""
        found = [(s, *places_of(s.bases, bases)) for s in self._segments]
        return self._joined([(owners, s.base_rows[places]) for s, owners, places in found])

    def rows_of(self, numbers: Array) -> tuple[Array, Array]:
        """Likewise, by key and then by alias, the rows of the entities with these `[numbers]`."""
        facts = self.facts(numbers)
        owners, places = spread(*(facts[name].astype(int) for name in ("first_alias", "n_aliases")))
        rows, segments = (
            np.empty_like(places),
            self._first_numbers.searchsorted(numbers, "right") - 1,
        )
        for place, (segment, first) in enumerate(
            zip(self._segments, self._first_rows, strict=False)
        ):
            among = segments[owners] == place
            rows[among] = first + segment.by_entity[places[among]].astype(np.int64)
        return owners, rows

    def commonest_first(self, owners: Array, rows: Array) -> Array:
        """`[rows]`: these, sorted by their `[rows]` owners and then as an index sorts a key's."""
        aliases = self.aliases(rows)
        facts = self.facts(numbers := aliases["number"])
        keys = zip(
            owners.tolist(),
            (-(weights(aliases) + facts["count"])).tolist(),
            (aliases["hash"] != facts["name_hash"]).tolist(),
            self.strings(numbers, "id"),
            self.spellings(rows).tolist(),
            rows.tolist(),
            strict=True,
        )
        return np.array([key[-1] for key in sorted(keys)], np.int64)

    def aliases(self, rows: Array) -> Array:
        """`[rows]` of `ALIAS`: the entity, counts and prior of each of these `[rows]`."""
        found = np.zeros(len(rows), ALIAS)
        for segment, among, places in self._split(rows, self._first_rows):
            found[among] = segment.aliases.take(places)
        return found

    def keys(self, rows: Array) -> Array:
        """`[rows]`: the hash of the key of each of these `[rows]`."""
        found = np.zeros(len(rows), np.uint64)
        for segment, among, places in self._split(rows, self._first_rows):
            found[among] = segment.keys[places]
        return found

    def spellings(self, rows: Array) -> Coded:
        """`[rows]`: the alias that each of these `[rows]` has."""
        aliases = self.aliases(rows)
        firsts, codes = grouped(aliases["hash"])
        found, places = np.empty(len(firsts), object), aliases["spelling"][firsts]
        for segment, among, _ in self._split(rows[firsts], self._first_rows):
            found[among] = decoded(segment.spellings, segment.spelling_starts, places[among])
        return Coded(found.tolist(), codes)

    def _entities(self, numbers: Array) -> Iterator[tuple[Segment, Any, Array]]:
        """Each segment, which of the `[numbers]` are in its range, and their entities' places."""
        for segment, among, places in self._split(numbers, self._first_numbers):
            yield segment, among, segment.places[places]

    def _split(self, items: Array, firsts: Array) -> Iterator[tuple[Segment, Any, Array]]:
        """Likewise for any `[items]`, by the `[segments + 1]` first of each, with places in it."""
        for segment, first, stop in zip(self._segments, firsts, firsts[1:], strict=False):
            among = ((items >= first) & (items < stop)).nonzero()[0]
            if len(among) == len(items):
                yield segment, slice(None), items - first
            elif len(among):
                yield segment, among, items[among] - first

    def _joined(self, parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
        """`[found]` owners and rows, from each segment's, by owner and less what is gone."""
        owners = np.concatenate([owners for owners, _ in parts])
        pairs = zip(parts, self._first_rows, strict=False)
        rows = np.concatenate([rows.astype(np.int64) + first for (_, rows), first in pairs])
        order = owners.argsort(kind="stable")
        if len(self._gone):
            order = order[self._is_not_gone(self.aliases(rows[order])["number"])]
        return owners[order], rows[order]

    def _is_not_gone(self, numbers: Array) -> Array:
        """`[numbers]`: false for those of these `[numbers]` that were changed or removed."""
        return look_up(self._gone, self._gone, numbers) == 0

    def _removed(self, reader: Reader) -> Array:
        """`[numbers]` that the KB lacks. Only a range with too few of them is read."""
        removed = [NO_ROWS]
        for first in range(1, self._first_numbers[-1], _NUMBERS_AT_ONCE):
            numbers = np.arange(first, stop := first + _NUMBERS_AT_ONCE)
            if reader.count_numbers(first, stop) < len(numbers := numbers[self.has(numbers)]):
                removed.append(np.setdiff1d(numbers, reader.numbers_between(first, stop)))
        return np.concatenate(removed)
