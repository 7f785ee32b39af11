"""Look-ups in a KB's entities and aliases, which stay on disk."""

import json
import sqlite3
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.kb.database import Database, unreadable
from spacy_he2eel.kb.rules import ALWAYS, EntityRules, Rule, Tokens, tokens_of
from spacy_he2eel.kb.writer import text_digest

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_PAGE_ROWS = 10_000
_MATCH = """
SELECT alias, entity_id, a.count, a.corpus_count, listed, prior,
    id, name, description, types, e.count, e.corpus_count, own_count, number
FROM aliases AS a CROSS JOIN entities AS e ON e.id = entity_id WHERE key = ?
ORDER BY a.count + a.corpus_count + prior + own_count DESC, alias = name DESC, entity_id, alias
LIMIT ?
"""
_ALIAS_TOTALS = """
SELECT key, alias, sum(count), sum(corpus_count), max(listed), sum(prior) FROM aliases
WHERE key IN (SELECT value FROM json_each(?)) GROUP BY key, alias ORDER BY key, alias
"""
_EVERY_ALIAS = "SELECT key, alias, entity_id, a.count, a.corpus_count, listed, prior FROM"
_RANGE = "FROM entities WHERE number >= ? AND number < ?"
_TOTALS = {
    "with_description": "SELECT count(*) FROM entities WHERE description != ''",
    "aliases": "SELECT count(*) FROM aliases",
    "rules": "SELECT count(*) FROM rules",
    "counted_texts": "SELECT count(*) FROM counted_texts",
}
_ROW = "key, alias, entity_id"
_MOST_CACHES = 48
_AMONG = "IN (SELECT value FROM json_each(?))"
_ENTITIES = """
SELECT id, name, description, types, count, corpus_count, own_count, number FROM entities
"""
_PLAIN_ALIASES = f"SELECT alias, entity_id FROM aliases WHERE entity_id {_AMONG}"
_ALIASES = f"""
SELECT alias, entity_id, count, corpus_count, listed, 0 FROM aliases
WHERE entity_id {_AMONG} AND (listed OR corpus_count)
"""
_RULES = "SELECT kind, words, entity_id FROM rules"
_RESTRICTED = f"""
SELECT number, id FROM entities WHERE number {_AMONG}
AND EXISTS (SELECT 1 FROM rules WHERE entity_id = id AND kind != '{ALWAYS}')
"""
_RULES_KEPT = 50_000
_COMPLETIONS = """
SELECT id FROM (
    SELECT key, entity_id FROM aliases WHERE key >= ?1 AND key < ?1 || char(1114111) LIMIT ?2
) CROSS JOIN entities ON id = entity_id ORDER BY count + corpus_count + own_count DESC, length(key)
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

    def cache(self, kind: Hashable, limit: int) -> dict[Any, Any]:
        """What is kept of this kind, until the next edit.

        It is emptied when it passes `limit` entries, which costs less than keeping track of use.
        """
        known = self._caches.get(kind)
        if known is None and len(self._caches) >= _MOST_CACHES:
            self._caches = {}  # Each opening of an index leaves a few behind.
        if known is None or len(known) > limit:
            known = self._caches[kind] = {}
        return known

    def cached(
        self,
        kind: Hashable,
        keys: Collection[_Key],
        fetch: Callable[[list[_Key]], Mapping[_Key, _Value]],
        limit: int,
    ) -> Mapping[_Key, _Value | None]:
        """At least these keys, in a `cache`. One that `fetch` leaves out has None."""
        known = self.cache(kind, limit)
        if new := [key for key in dict.fromkeys(keys) if key not in known]:
            fetched = fetch(new)
            known.update({key: fetched.get(key) for key in new})
        return known

    @property
    def url_template(self) -> str | None:
        """Where an entity's page is, such as "https://example.org/{id}"."""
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
        """As `match`, each row with its entity."""
        rows = self._query(_MATCH, (key, limit)) if key else []
        return [(_alias_row(row[:6]), _entity(row[6:])) for row in rows]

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

    def numbers_of(self, ids: Iterable[str]) -> dict[str, int]:
        """The number of each id. Unknown ids are left out."""
        return dict(self._among(f"SELECT id, number FROM entities WHERE id {_AMONG}", ids))

    def numbers(self, *, after: int = 0) -> Iterator[int]:
        """In rising order. An entity gets the next number when it is added, and when it changes."""
        sql = "SELECT number FROM entities WHERE number > ? ORDER BY number LIMIT ?"
        while page := self._query(sql, (after, _PAGE_ROWS)):
            yield from (number for (number,) in page)
            (after,) = page[-1]

    def count_numbers(self, first: int, stop: int) -> int:
        """How many entities have a number in this range, which lacks `stop`."""
        return self._query(f"SELECT count(*) {_RANGE}", (first, stop))[0][0]

    def numbers_between(self, first: int, stop: int) -> list[int]:
        """Their numbers."""
        return [number for (number,) in self._query(f"SELECT number {_RANGE}", (first, stop))]

    def entity_pages(self, after: int) -> Iterator[list[Any]]:
        """The entities with a number above `after`, by id: an `Entity`'s fields, and the number."""
        # The plus makes SQLite go by number, and then sort the few that it finds.
        among = f"WHERE number > {after:d} ORDER BY +id" if after else "ORDER BY id"
        return self._pages(f"{_ENTITIES} {among}")

    def alias_pages(self, after: int) -> Iterator[list[Any]]:
        """Their aliases, by key and then by alias: the key, and an `AliasRow`'s fields."""
        changed = f"entities CROSS JOIN aliases AS a ON id = entity_id WHERE number > {after:d}"
        return self._pages(f"{_EVERY_ALIAS} {changed if after else 'aliases AS a'} ORDER BY {_ROW}")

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

    def aliases_of(self, id: str) -> list[str]:
        """Those that a table lists for this entity, its name too, commonest first."""
        sql = "SELECT alias FROM aliases WHERE entity_id = ? AND listed ORDER BY count DESC, alias"
        return [alias for (alias,) in self._query(sql, (id,))]

    def ids_starting(self, start: str, limit: int) -> list[str]:
        """In order."""
        sql = "SELECT id FROM entities WHERE id >= ?1 AND id < ?1 || char(1114111) LIMIT ?2"
        return [id for (id,) in self._query(sql, (start, limit))]

    def ids_by_key_start(self, start: str, limit: int) -> list[str]:
        """Of the first `limit` aliases whose key starts so, the commonest and shortest first."""
        rows = self._query(_COMPLETIONS, (start, limit)) if start else []
        return list(dict.fromkeys(id for (id,) in rows))

    @property
    def has_rules(self) -> bool:
        """Whether any entity has an `exact`, `always` or `never`."""
        if not (known := self.cache("has rules", 1)):
            known[None] = bool(self._query(f"{_RULES} LIMIT 1"))
        return known[None]

    def rules_of(self, id: str) -> list[Rule]:
        """This entity's, by kind."""
        return list(map(Rule._make, self._query(f"{_RULES} WHERE entity_id = ?", (id,))))

    def entity_rules(self, numbers: Collection[int]) -> Mapping[int, EntityRules | None]:
        """For each entity's number, what may keep words from it, or None if nothing does."""

        def fetch(new: list[int]) -> dict[int, EntityRules]:
            ruled = self._among(_RESTRICTED, new)
            return {n: EntityRules(self.rules_of(id), self.aliases_of(id)) for n, id in ruled}

        return self.cached("entity rules", numbers, fetch, _RULES_KEPT)

    def rule_against(
        self, id: str, chars: str, start: int, end: int, alias: str = ""
    ) -> Rule | None:
        """The rule, if any, by which `chars[start:end]` may not link to this entity by `alias`."""
        numbers = list(self.numbers_of([id]).values()) if self.has_rules else []
        rules = self.entity_rules(numbers)[numbers[0]] if numbers else None
        return rules.against(chars, start, end, alias) if rules else None

    def always_rules(
        self, heads: Collection[str]
    ) -> Mapping[str, dict[Tokens, Rule | None] | None]:
        """For each first token, the `always` rules by their tokens. Their starts have None."""

        def fetch(new: list[str]) -> dict[str, dict[Tokens, Rule | None]]:
            found = dict[str, dict[Tokens, Rule | None]]()
            for row in self._among(f"{_RULES} WHERE head {_AMONG} AND kind = '{ALWAYS}'", new):
                tokens = tokens_of((rule := Rule(*row)).words)
                own = found.setdefault(tokens[0], {})
                for size in range(1, len(tokens)):
                    own.setdefault(tokens[:size], None)
                own[tokens] = rule
            return found

        return self.cached("always", heads, fetch, _RULES_KEPT)

    def has_counted(self, text: str) -> bool:
        """Whether the mentions of the labelled document with this text are in `corpus_count`."""
        sql = "SELECT 1 FROM counted_texts WHERE digest = ?"
        return bool(self._query(sql, (text_digest(text),)))

    def has_counted_any(self) -> bool:
        """Whether any labelled document is in `corpus_count`."""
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

    def _pages(self, sql: str) -> Iterator[list[Any]]:
        """Its cursor stays open, so the caller holds the database's lock until the last page."""
        try:
            cursor = self._database.connection.execute(sql)
            yield from iter(lambda: cursor.fetchmany(_PAGE_ROWS), [])
        except sqlite3.DatabaseError as error:
            raise unreadable(self.path, error) from error

    def _among(self, sql: str, values: Iterable[str | int]) -> list[Any]:
        return self._query(sql, (json.dumps(list(values)),))


def _entity(row: tuple[Any, ...]) -> Entity:
    id, name, description, types_json, count, corpus_count, own_count, _ = row
    return Entity(id, name, description, parse_types(types_json), count, corpus_count, own_count)


@lru_cache(maxsize=1_000)
def parse_types(types_json: str) -> tuple[str, ...]:
    """An entity's types, from the JSON in which they are stored."""
    return tuple(json.loads(types_json))


def _alias_row(row: tuple[Any, ...]) -> AliasRow:
    alias, entity_id, count, corpus_count, listed, prior = row
    return AliasRow(alias, entity_id, count, corpus_count, bool(listed), prior)
