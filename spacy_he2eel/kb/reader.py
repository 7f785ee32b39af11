"""Look-ups in a KB's entities and aliases, which stay on disk."""

import json
import sqlite3
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rapidfuzz.distance import Prefix

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.kb.database import Database, unreadable
from spacy_he2eel.kb.writer import text_digest

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_PAGE_ROWS, MAX_ROWS_PER_KEY = 10_000, 500
_ROWS_WHERE = """
SELECT alias, entity_id, a.count, a.corpus_count, listed, prior,
    id, name, description, types, e.count, e.corpus_count, own_count, number
FROM aliases AS a CROSS JOIN entities AS e ON e.id = entity_id WHERE {}
ORDER BY a.count + a.corpus_count + prior + own_count DESC, alias = name DESC, entity_id, alias
"""
_MATCH = _ROWS_WHERE.format("key = ?") + "LIMIT ?"
_MATCH_WITH_QUALIFIED = _ROWS_WHERE.format("""
    key >= ?1 AND key < ?1 || char(1114111)
    AND (key = ?1 OR substr(alias, 1, length(?2) + 2) IN (?2 || ' (', ?2 || ', '))
""")
_ALIAS_TOTALS = """
SELECT key, alias, sum(count), sum(corpus_count), max(listed), sum(prior) FROM aliases
WHERE key IN (SELECT value FROM json_each(?)) GROUP BY key, alias ORDER BY key, alias
"""
_FIRST_KEYS = """
SELECT value, (SELECT key FROM aliases WHERE key >= value ORDER BY key LIMIT 1) FROM json_each(?)
"""
_NEIGHBOURS = """
SELECT (SELECT max(key) FROM aliases WHERE key < ?1), (SELECT min(key) FROM aliases WHERE key >= ?1)
"""
_TOTALS = {
    "with_description": "SELECT count(*) FROM entities WHERE description != ''",
    "aliases": "SELECT count(*) FROM aliases",
    "counted_texts": "SELECT count(*) FROM counted_texts",
}
_ROW = "key, alias, entity_id"
_AMONG = "IN (SELECT value FROM json_each(?))"
_ENTITIES = """
SELECT id, name, description, types, count, corpus_count, own_count, number FROM entities
"""
_PLAIN_ALIASES = f"SELECT alias, entity_id FROM aliases WHERE entity_id {_AMONG}"
_ALIASES = f"""
SELECT alias, entity_id, count, corpus_count, listed, 0 FROM aliases
WHERE entity_id {_AMONG} AND (listed OR corpus_count)
"""


class AliasRow(NamedTuple):
    """One spelling of one entity.

    Counts from labelled text are kept apart so that training can leave a document's own out,
    and priors because their scale is not a count's. A row is `listed` when it would stand
    without either: as the entity's name or alias, or in a table of counts.
    """

    alias: str
    entity_id: str
    table_count: float
    corpus_count: int
    listed: bool
    prior: float = 0.0

    @property
    def weight(self) -> float:
        """For ranking where no model does it."""
        return self.table_count + self.corpus_count + self.prior


class AliasTotal(NamedTuple):
    """The rows of one spelling, summed over its entities."""

    alias: str
    table_count: float
    corpus_count: int
    listed: bool
    prior: float = 0.0


class EntityRecord(NamedTuple):
    """What an entity's vector is made from. `contexts` are by the digest of their text.

    An alias that only a table of priors gave is left out, so that training can withhold that table.
    """

    entity: Entity
    number: int
    aliases: list[AliasRow]
    contexts: dict[bytes, str]


class Reader:
    """The queries of a `Store`."""

    has_priors: bool

    def __init__(self, database: Database) -> None:
        self._database = database
        self._caches: dict[Hashable, dict[Any, Any]] = {}

    @property
    def path(self) -> Path:
        """Of the database, which the first edit moves."""
        return self._database.path

    def cached(
        self,
        kind: Hashable,
        keys: Collection[_Key],
        fetch: Callable[[list[_Key]], Mapping[_Key, _Value]],
        limit: int,
    ) -> Mapping[_Key, _Value | None]:
        """At least these keys, kept until the next edit. One that `fetch` leaves out has None.

        A kind is emptied when it passes `limit`, which costs less than keeping track of use.
        """
        known = self._caches.get(kind)
        if known is None or len(known) > limit:
            known = self._caches[kind] = {}
        if new := [key for key in dict.fromkeys(keys) if key not in known]:
            fetched = fetch(new)
            known.update({key: fetched.get(key) for key in new})
        return known

    @property
    def url_template(self) -> str | None:
        return self._property("url_template")

    def totals(self) -> dict[str, int]:
        """Reads the whole KB."""
        return {name: self._query(sql)[0][0] for name, sql in _TOTALS.items()}

    def type_names(self) -> list[str]:
        """Reads every entity."""
        rows = self._query("SELECT DISTINCT types FROM entities")
        return sorted({name for (types,) in rows for name in json.loads(types)})

    def keys_containing(self, part: str, limit: int) -> list[str]:
        """The shortest. Reads every alias."""
        sql = "SELECT DISTINCT key FROM aliases WHERE instr(key, ?) ORDER BY length(key) LIMIT ?"
        return [key for (key,) in self._query(sql, (part, limit))]

    def match(self, key: str, limit: int) -> list[AliasRow]:
        """The rows under an `alias_key`, commonest first. A negative limit means all."""
        return [row for row, _ in self.match_with_entities(key, limit)]

    def match_with_entities(self, key: str, limit: int) -> list[tuple[AliasRow, Entity]]:
        rows = self._query(_MATCH, (key, limit)) if key else []
        return [(_alias_row(row[:6]), _entity(row[6:])) for row in rows]

    def match_with_qualified(self, key: str, alias: str) -> list[tuple[AliasRow, Entity]]:
        """All the rows under an alias's key, and those that add a qualifier to the alias."""
        rows = self._query(_MATCH_WITH_QUALIFIED, (key, alias)) if key else []
        return [(_alias_row(row[:6]), _entity(row[6:])) for row in rows]

    def commonest(self, key: str) -> list[tuple[AliasRow, Entity]]:
        """As many of the rows as linking reads."""

        def fetch(_: list[str]) -> dict[str, list[tuple[AliasRow, Entity]]]:
            return {key: self.match_with_entities(key, MAX_ROWS_PER_KEY)}

        return self.cached("rows", [key], fetch, 10_000)[key] or []

    def starting_with(self, starts: Collection[str]) -> Mapping[str, list[AliasTotal] | None]:
        """None where no key starts so. Otherwise, the aliases whose key is no longer."""

        def fetch(new: list[str]) -> dict[str, list[AliasTotal]]:
            rows = self._among(_FIRST_KEYS, new)
            first_keys = {start: key for start, key in rows if key and key.startswith(start)}
            totals = self.alias_totals(start for start, key in first_keys.items() if key == start)
            return {start: totals.get(start, []) for start in first_keys}

        return self.cached("starts", starts, fetch, 200_000)

    def shared_start(self, key: str) -> int:
        """The length of the longest start that this key shares with any in the KB."""
        (neighbours,) = self._query(_NEIGHBOURS, (key,))
        return max(Prefix.similarity(key, other or "") for other in neighbours)

    def known_keys(self, keys: Iterable[str]) -> list[str]:
        sql = f"SELECT DISTINCT key FROM aliases WHERE key {_AMONG} ORDER BY key"
        return [key for (key,) in self._among(sql, keys)]

    def alias_totals(self, keys: Iterable[str]) -> dict[str, list[AliasTotal]]:
        """The spellings under each of the keys that exist."""
        rows = self._among(_ALIAS_TOTALS, filter(None, keys))
        totals: dict[str, list[AliasTotal]] = {}
        for key, alias, count, corpus_count, listed, prior in rows:
            totals.setdefault(key, []).append(
                AliasTotal(alias, count, corpus_count, bool(listed), prior)
            )
        return totals

    def entities(self, ids: Iterable[str]) -> dict[str, Entity]:
        """Unknown ids are left out."""
        return {row[0]: _entity(row) for row in self._among(f"{_ENTITIES} WHERE id {_AMONG}", ids)}

    def numbered(self, numbers: Collection[int]) -> Mapping[int, Entity | None]:
        """None for a number that no entity has now."""

        def fetch(new: list[int]) -> dict[int, Entity]:
            rows = self._among(f"{_ENTITIES} WHERE number {_AMONG}", new)
            return {row[-1]: _entity(row) for row in rows}

        return self.cached("numbered", numbers, fetch, 100_000)

    def numbers_of(self, ids: Iterable[str]) -> dict[str, int]:
        return dict(self._among(f"SELECT id, number FROM entities WHERE id {_AMONG}", ids))

    def numbers(self, *, after: int = 0) -> Iterator[int]:
        """In rising order. An entity gets the next number when it is added, and when it changes."""
        sql = "SELECT number FROM entities WHERE number > ? ORDER BY number LIMIT ?"
        while page := self._query(sql, (after, _PAGE_ROWS)):
            yield from (number for (number,) in page)
            (after,) = page[-1]

    def records(self, numbers: Iterable[int], *, with_contexts: bool = True) -> list[EntityRecord]:
        """In order of number. A number that no entity has now is left out."""
        rows = self._among(f"{_ENTITIES} WHERE number {_AMONG} ORDER BY number", numbers)
        records = {row[0]: EntityRecord(_entity(row), row[-1], [], {}) for row in rows}
        # Where nothing was counted, the index of the aliases holds all that there is to know.
        counted = {row[0] for row in rows if self.has_priors or row[4] or row[5]}
        if plain := [id for id in records if id not in counted]:
            for alias, id in self._among(_PLAIN_ALIASES, plain):
                records[id].aliases.append(tuple.__new__(AliasRow, (alias, id, 0.0, 0, True, 0)))
        for row in map(_alias_row, self._among(_ALIASES, counted) if counted else ()):
            records[row.entity_id].aliases.append(row)
        if with_contexts:
            sql = f"SELECT entity_id, digest, words FROM contexts WHERE entity_id {_AMONG}"
            for entity_id, digest, words in self._among(sql, records):
                records[entity_id].contexts[digest] = words
        return list(records.values())

    def names(self) -> Iterator[tuple[str, str]]:
        """Every (id, name), by id. Read in pages, so no cursor stays open between them."""
        sql = "SELECT id, name FROM entities WHERE id > ? ORDER BY id LIMIT ?"
        last_id = ""
        while page := self._query(sql, (last_id, _PAGE_ROWS)):
            yield from page
            last_id = page[-1][0]

    def aliases(self) -> Iterator[tuple[str, str]]:
        """Every (alias, id), with the rows of one alias together."""
        sql = f"SELECT {_ROW} FROM aliases WHERE ({_ROW}) > (?, ?, ?) ORDER BY {_ROW} LIMIT ?"
        last = ("", "", "")
        while page := self._query(sql, (*last, _PAGE_ROWS)):
            yield from ((alias, id) for _, alias, id in page)
            last = page[-1]

    def has_counted(self, text: str) -> bool:
        """Whether the mentions of the labelled document with this text are in `corpus_count`."""
        sql = "SELECT 1 FROM counted_texts WHERE digest = ?"
        return bool(self._query(sql, (text_digest(text),)))

    def has_counted_any(self) -> bool:
        return bool(self._query("SELECT 1 FROM counted_texts LIMIT 1"))

    def resolve_id(self, id: str) -> str | None:
        """The id itself if it is a primary one, else the first entity to list it in `alt_ids`."""
        if self._query("SELECT 1 FROM entities WHERE id = ?", (id,)):
            return id
        sql = "SELECT entity_id FROM alt_ids WHERE alt_id = ? ORDER BY rowid LIMIT 1"
        rows = self._query(sql, (id,))
        return rows[0][0] if rows else None

    def _property(self, name: str) -> str | None:
        rows = self._query("SELECT value FROM properties WHERE name = ?", (name,))
        return rows[0][0] if rows else None

    def _had_revision(self, revision: int) -> bool:
        return bool(self._among(f"SELECT 1 FROM revisions WHERE revision {_AMONG}", [revision]))

    def _query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._database.lock:
            try:
                return self._database.connection.execute(sql, parameters).fetchall()
            except sqlite3.DatabaseError as error:
                raise unreadable(self.path, error) from error

    def _among(self, sql: str, values: Iterable[str | int]) -> list[Any]:
        return self._query(sql, (json.dumps(list(values)),))


def _entity(row: tuple[Any, ...]) -> Entity:
    id, name, description, types_json, count, corpus_count, own_count, _ = row
    return Entity(id, name, description, _types(types_json), count, corpus_count, own_count)


@lru_cache(maxsize=1_000)
def _types(types_json: str) -> tuple[str, ...]:
    return tuple(json.loads(types_json))


def _alias_row(row: tuple[Any, ...]) -> AliasRow:
    alias, entity_id, count, corpus_count, listed, prior = row
    return AliasRow(alias, entity_id, count, corpus_count, bool(listed), prior)
