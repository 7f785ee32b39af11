"""Changes to a KB's tables, within one transaction."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb.keys import alias_key

_MERGE_ALIAS = """
INSERT INTO aliases VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (key, alias, entity_id) DO UPDATE SET
    count = count + excluded.count,
    corpus_count = corpus_count + excluded.corpus_count,
    listed = max(listed, excluded.listed),
    prior = prior + excluded.prior
"""
_REPLACE_GIVEN_FIELDS = """
UPDATE entities SET
    name = coalesce(?, name), description = coalesce(?, description), types = coalesce(?, types)
WHERE id = ?
"""


def text_digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).digest()


class Writer:
    """Made by `Store.edit`. Every `entity_id` given to it is a primary id in the KB."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.cursor().execute
        self.entities_gained = 0
        self.wrote_priors = False

    def put_entity(
        self,
        id: str,
        *,
        name: str | None = None,
        aliases: Iterable[str] = (),
        description: str | None = None,
        types: Iterable[str] | None = None,
        alt_ids: Iterable[str] = (),
    ) -> str | None:
        """Add the entity, or merge into it. Returns the name it had, if it was there."""
        if not isinstance(id, str) or not id.strip():
            raise He2eelError(f"an entity's id must be a non-empty string, not {id!r}")
        if id == NIL:
            raise He2eelError(f"the id {NIL!r} marks a mention with no entity: choose another")
        name = name or None
        types_json = None if types is None else json.dumps(list(types))
        known = self._execute("SELECT name FROM entities WHERE id = ?", (id,)).fetchone()
        if known:
            self._execute(_REPLACE_GIVEN_FIELDS, (name, description, types_json, id))
        else:
            name = name or id
            row = (id, name, description or "", types_json or "[]")
            self._execute("INSERT INTO entities VALUES (?, ?, ?, ?, 0, 0)", row)
            self.entities_gained += 1
        for alias in (name, *aliases):
            if alias:
                self._merge_alias(alias, id, 0, 0, listed=True)
        for alt_id in alt_ids:
            self._execute("INSERT OR IGNORE INTO alt_ids VALUES (?, ?)", (alt_id, id))
        return known[0] if known else None

    def add_alias(self, alias: str, entity_id: str, count: float) -> None:
        self._merge_alias(alias, entity_id, count, 0, listed=True)

    def add_prior(self, alias: str, entity_id: str, prior: float) -> None:
        self._merge_alias(alias, entity_id, 0, 0, listed=not prior, prior=prior)
        self.wrote_priors = True

    def count_text(self, text: str, links: Iterable[tuple[str, str]]) -> None:
        """Count a labelled text's (mention, entity id) pairs, unless it was counted before."""
        insert = "INSERT OR IGNORE INTO counted_texts VALUES (?)"
        if self._execute(insert, (text_digest(text),)).rowcount:
            for mention, entity_id in links:
                self._merge_alias(mention, entity_id, 0, 1, listed=False)

    def remove(self, id: str) -> None:
        if not self._execute("DELETE FROM entities WHERE id = ?", (id,)).rowcount:
            raise He2eelError(f"cannot remove {id!r}: the KB has no such id")
        # A scan: an index by entity would nearly double the file for the sake of a rare call.
        self._execute("DELETE FROM aliases WHERE entity_id = ?", (id,))
        self._execute("DELETE FROM alt_ids WHERE entity_id = ?", (id,))
        self.entities_gained -= 1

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
        if count or corpus_count:
            self._execute(
                "UPDATE entities SET count = count + ?, corpus_count = corpus_count + ? "
                "WHERE id = ?",
                (count, corpus_count, entity_id),
            )
