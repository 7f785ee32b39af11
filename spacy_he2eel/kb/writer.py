"""Changes to a KB's tables, within one transaction."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb.contexts import (
    ADD_CONTEXT,
    MAX_TEXTS_PER_ENTITY,
    contexts_of,
    keep_only_mentions,
)
from spacy_he2eel.kb.keys import alias_key
from spacy_he2eel.kb.rules import ALWAYS, NEVER, Rule, as_written, tokens_of
from spacy_he2eel.kb.urls import check_template

_MERGE_ALIAS = """
INSERT INTO aliases VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (key, alias, entity_id) DO UPDATE SET
    count = count + excluded.count,
    corpus_count = corpus_count + excluded.corpus_count,
    listed = max(listed, excluded.listed),
    prior = prior + excluded.prior
"""
_REPLACE_GIVEN_FIELDS = """
UPDATE entities SET
    name = coalesce(?, name), description = coalesce(?, description), types = coalesce(?, types),
    own_count = coalesce(?, own_count)
WHERE id = ?
"""
_NEW_ENTITIES = """
INSERT INTO entities SELECT column1, column2, column3, column4, 0, 0, ? + column6, column5
FROM (VALUES {})
"""
_NEW_ALIASES = "INSERT OR IGNORE INTO aliases SELECT *, 0, 0, 1, 0 FROM (VALUES {})"
_TABLES_BY_ENTITY = ("aliases", "alt_ids", "contexts", "rules")
_DELETE_RULES = "DELETE FROM rules WHERE entity_id = ? AND tokens = ?"
# Its name may stand beside other entities' links.
_FORGET_MENTIONS = """
DELETE FROM contexts WHERE EXISTS (SELECT 1 FROM json_each(?) WHERE instr(words, value))
"""
_OWN_ALIASES = """
SELECT alias FROM aliases AS a WHERE entity_id = ? AND key != '' AND NOT EXISTS (
    SELECT 1 FROM aliases WHERE key = a.key AND alias = a.alias AND entity_id != a.entity_id
)
"""
# The property of a KB that someone has changed since it was built.
IS_EDITED = "is_edited"


def text_digest(text: str) -> bytes:
    """The 16 bytes by which the KB knows a text that it has counted."""
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).digest()


class NewRows(NamedTuple):
    """The values of some new entities' rows, end to end, for each table."""

    ids: list[str]
    entities: list[Any]
    aliases: list[str]
    alt_ids: list[str]

    def add(
        self,
        id: str,
        name: str,
        aliases: Sequence[str],
        description: str,
        types: Sequence[str],
        alt_ids: Sequence[str],
        count: float | None,
    ) -> None:
        """Gather one entity's rows for `Writer.put_new`. Only the description may be empty."""
        self.ids.append(id)
        self.entities.extend((id, name, description, _json(*types), count or 0, len(self.ids)))
        for alias in (name, *aliases):
            self.aliases.extend((alias_key(alias), alias, id))
        for alt_id in alt_ids:
            self.alt_ids.extend((alt_id, id))


class Writer:
    """Made by `Store.edit`. Every `entity_id` given to it is a primary id in the KB."""

    def __init__(self, connection: sqlite3.Connection, last_number: int) -> None:
        self._execute = connection.cursor().execute
        self._max_values = min(connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER), 30_000)
        self._last_old_number = self.last_number = last_number
        self.entities_gained = 0
        self.wrote_priors = False
        self.has_forgotten = False  # Whether something is gone that an index may hold.
        self.connection = connection

    def put_entity(
        self,
        id: str,
        *,
        name: str | None = None,
        aliases: Iterable[str] = (),
        description: str | None = None,
        types: Iterable[str] | None = None,
        alt_ids: Iterable[str] = (),
        count: float | None = None,
        keep_types: bool = False,
    ) -> str | None:
        """Add the entity, or merge into it. Returns the name it had, if it was there."""
        if not isinstance(id, str) or not id.strip():
            raise He2eelError(f"an entity's id must be a non-empty string, not {id!r}")
        if id == NIL:
            raise He2eelError(f"the id {NIL!r} marks a mention with no entity: choose another")
        if "\0" in id:  # SQLite's JSON would end the id there.
            raise He2eelError(f"the id {id!r} holds a NUL character")
        name = name or None
        sql = "SELECT name, types, description FROM entities WHERE id = ?"
        known = self._execute(sql, (id,)).fetchone()
        if known and keep_types:
            types = dict.fromkeys([*json.loads(known[1]), *(types or ())])
        types_json = None if types is None else json.dumps(list(types))
        if known:
            self._execute(_REPLACE_GIVEN_FIELDS, (name, description, types_json, count, id))
            self._renumber(id)
            old_types = set(json.loads(known[1]))
            self.has_forgotten |= not old_types <= set(json.loads(types_json or known[1]))
            self.has_forgotten |= description is not None and known[2] not in description
        else:
            name = name or id
            self.last_number += 1
            row = (id, name, description or "", types_json or "[]", self.last_number, count or 0)
            self._execute("INSERT INTO entities VALUES (?, ?, ?, ?, 0, 0, ?, ?)", row)
            self.entities_gained += 1
        for alias in (name, *aliases):
            if alias:
                self._merge_alias(alias, id, 0, 0, listed=True)
        for alt_id in alt_ids:
            self._execute("INSERT OR IGNORE INTO alt_ids VALUES (?, ?)", (alt_id, id))
        return known[0] if known else None

    def put_new(self, rows: NewRows) -> bool:
        """As `put_entity` for each. False, with nothing done, unless all ids are valid and new."""
        ids, sql = rows.ids, "SELECT 1 FROM entities WHERE id IN (SELECT value FROM json_each(?))"
        if len({NIL, *ids}) <= len(ids) or "\0" in "".join(ids):
            return False
        if self._execute(sql, (json.dumps(ids),)).fetchall():
            return False
        self._insert(_NEW_ENTITIES, 6, rows.entities, self.last_number)
        self._insert(_NEW_ALIASES, 3, rows.aliases)
        self._insert("INSERT OR IGNORE INTO alt_ids VALUES {}", 2, rows.alt_ids)
        self.last_number += len(ids)
        self.entities_gained += len(ids)
        return True

    def add_alias(self, alias: str, entity_id: str, count: float) -> None:
        """List `alias` for an entity, and add `count` to any count that the pair has."""
        self._merge_alias(alias, entity_id, count, 0, listed=True)

    def add_rule(self, rule: Rule) -> None:
        """Add a rule. The words of an `exact` or an `always` become an alias too.

        Raises:
            He2eelError: It has no words, or contradicts a rule that is there.
        """
        kind, words, id = rule = rule._replace(words=as_written(rule.words))
        if not (tokens := tokens_of(words)):
            raise He2eelError(f"the rule `{kind}` of {id!r} needs words, and has {words!r}")
        sql = "SELECT kind, words, entity_id FROM rules WHERE head = ? AND tokens = ?"
        for other in map(Rule._make, self._execute(sql, (tokens[0], " ".join(tokens))).fetchall()):
            if kind == other.kind == ALWAYS and other.entity_id != id:
                raise He2eelError(
                    f"{words!r} cannot always link to {id!r}: an `always` rule gives "
                    f"{other.words!r} to {other.entity_id!r}. Keep one of the two."
                )
            if other[1:] == rule[1:] and {kind, other.kind} == {ALWAYS, NEVER}:
                raise He2eelError(f"{id!r} has {words!r} in both `always` and `never`. Keep one.")
        row = id, kind, words, tokens[0], " ".join(tokens)
        self._execute("INSERT OR IGNORE INTO rules VALUES (?, ?, ?, ?, ?)", row)
        if kind != NEVER:
            self._merge_alias(words, id, 0, 0, listed=True)

    def remove_rule(self, id: str, words: str) -> None:
        """Delete an entity's rules that have these words, in any case. Its aliases stay.

        Raises:
            He2eelError: It has none.
        """
        if not self._execute(_DELETE_RULES, (id, " ".join(tokens_of(words)))).rowcount:
            raise He2eelError(f"cannot remove {words!r}: no rule of {id!r} has these words")

    def remove_alias(self, id: str, alias: str) -> None:
        """Delete an entity's alias in any case, with any `exact` or `always`. Its name stays.

        Raises:
            He2eelError: The KB has no such id, or there is nothing to delete.
        """
        sql, tokens = "SELECT name FROM entities WHERE id = ?", tokens_of(alias)
        if not (entity := self._execute(sql, (id,)).fetchone()):
            raise He2eelError(f"cannot remove an alias of {id!r}: the KB has no such id")
        sql = "SELECT alias, count, corpus_count FROM aliases WHERE entity_id = ?"
        alike = [row for row in self._execute(sql, (id,)) if tokens_of(row[0]) == tokens]
        if not (rows := [row for row in alike if row[0] != entity[0]]):
            cause = "that is its name. Add it to `never`" if alike else "it has no such alias"
            raise He2eelError(f"cannot remove {alias!r} from {id!r}: {cause}")
        self._execute(f"{_DELETE_RULES} AND kind != '{NEVER}'", (id, " ".join(tokens)))
        for spelling, count, corpus_count in rows:
            self._execute("DELETE FROM aliases WHERE entity_id = ? AND alias = ?", (id, spelling))
            self._add_counts(id, -count, -corpus_count)
        self._execute(_FORGET_MENTIONS, (json.dumps([row[0] for row in rows]),))
        keep_only_mentions(self.connection)
        self._renumber(id)
        self.has_forgotten = True

    def add_prior(self, alias: str, entity_id: str, prior: float) -> None:
        """Add `prior` to the stored probability that `alias` means this entity."""
        self._merge_alias(alias, entity_id, 0, 0, listed=not prior, prior=prior)
        self.wrote_priors = True

    def count_text(self, text: str, links: Iterable[tuple[int, int, str]]) -> None:
        """Count a text's (start_char, end_char, entity id) links, and keep each one's neighbours.

        A text that was counted before is passed over.
        """
        digest = text_digest(text)
        if not self._execute("INSERT OR IGNORE INTO counted_texts VALUES (?)", (digest,)).rowcount:
            return
        for start_char, end_char, entity_id in (links := list(links)):
            self._merge_alias(text[start_char:end_char], entity_id, 0, 1, listed=False)
        for entity_id, words in contexts_of(text, links):
            self._execute(ADD_CONTEXT, (entity_id, digest, words, MAX_TEXTS_PER_ENTITY))

    def set_url_template(self, template: str | None) -> None:
        """Set the pattern for an entity's address, or None. A bad one raises He2eelError."""
        if template is not None:
            check_template(template)
        self._execute("INSERT OR REPLACE INTO properties VALUES ('url_template', ?)", (template,))

    def remove(self, id: str) -> None:
        """Delete an entity with all its rows, and the running text that the KB has kept.

        Raises:
            He2eelError: The KB has no such id.
        """
        if not self._execute("DELETE FROM entities WHERE id = ?", (id,)).rowcount:
            raise He2eelError(f"cannot remove {id!r}: the KB has no such id")
        aliases = [alias for (alias,) in self._execute(_OWN_ALIASES, (id,))]
        self._execute(_FORGET_MENTIONS, (json.dumps(aliases),))
        for table in _TABLES_BY_ENTITY:
            self._execute(f"DELETE FROM {table} WHERE entity_id = ?", (id,))
        keep_only_mentions(self.connection)  # Running text may name it in any way.
        self.has_forgotten = True
        self.entities_gained -= 1

    def rename(self, id: str, new_id: str) -> None:
        """Give an entity another id, and keep the old one as an alt id."""
        if self._execute("SELECT 1 FROM entities WHERE id = ?", (new_id,)).fetchone():
            raise He2eelError(f"cannot give {id!r} the id {new_id!r}: another entity has it")
        if not self._execute("UPDATE entities SET id = ? WHERE id = ?", (new_id, id)).rowcount:
            raise He2eelError(f"cannot rename {id!r}: the KB has no such id")
        for table in _TABLES_BY_ENTITY:
            self._execute(f"UPDATE {table} SET entity_id = ? WHERE entity_id = ?", (new_id, id))
        self._execute("INSERT OR IGNORE INTO alt_ids VALUES (?, ?)", (id, new_id))
        self._renumber(new_id)

    def _insert(self, sql: str, width: int, values: list[Any], *first: object) -> None:
        """Unlike `executemany`, one long statement leaves the GIL to other threads meanwhile."""
        step, row = (self._max_values // width - 1) * width, f"({','.join('?' * width)})"
        for start in range(0, len(values), step):
            part = values[start : start + step]
            self._execute(sql.format(",".join([row] * (len(part) // width))), (*first, *part))

    def _renumber(self, id: str) -> None:
        """An index knows entities by number, so a new number takes one out of every index."""
        if self._last_old_number:
            sql = "UPDATE entities SET number = ? WHERE id = ? AND number <= ?"
            values = (self.last_number + 1, id, self._last_old_number)
            self.last_number += self._execute(sql, values).rowcount

    def _merge_alias(
        self,
        alias: str,
        entity_id: str,
        count: float,
        corpus_count: int,
        *,
        listed: bool,
        prior: float = 0,
    ) -> None:
        row = (alias_key(alias), alias, entity_id, count, corpus_count, int(listed), prior)
        self._execute(_MERGE_ALIAS, row)
        self._renumber(entity_id)
        self._add_counts(entity_id, count, corpus_count)

    def _add_counts(self, entity_id: str, count: float, corpus_count: int) -> None:
        if count or corpus_count:
            self._execute(
                "UPDATE entities SET count = max(count + ?, 0), corpus_count = corpus_count + ? "
                "WHERE id = ?",
                (count, corpus_count, entity_id),
            )


@lru_cache(maxsize=1_000)
def _json(*types: str) -> str:
    return json.dumps(types)
