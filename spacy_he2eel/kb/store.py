"""Look-ups in a KB's entities and aliases, which stay on disk."""

import json
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from spacy_he2eel.episode.entities import AliasRow, AliasTotal, Entity
from spacy_he2eel.kb.database import Database
from spacy_he2eel.kb.writer import Writer, text_digest

_PAGE_ROWS = 10_000
_MATCH = """
SELECT alias, entity_id, a.count, a.corpus_count, listed, prior
FROM aliases AS a CROSS JOIN entities AS e ON e.id = entity_id WHERE key = ?
ORDER BY a.count + a.corpus_count + prior DESC, alias = name DESC, entity_id, alias LIMIT ?
"""
_ALIAS_TOTALS = """
SELECT key, alias, sum(count), sum(corpus_count), max(listed), sum(prior) FROM aliases
WHERE key IN (SELECT value FROM json_each(?)) GROUP BY key, alias ORDER BY key, alias
"""
_ENTITIES = """
SELECT id, name, description, types, count, corpus_count FROM entities
WHERE id IN (SELECT value FROM json_each(?))
"""


class Store:
    """`Store()` is empty. Edits never touch the folder that a store was opened from."""

    def __init__(self, database: Database | None = None) -> None:
        self._database = database or Database()
        (summary,) = self._database.query("SELECT * FROM summary")
        self._revision, self._size, has_priors, self.last_number = summary
        self.has_priors = bool(has_priors)

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(Database.open(folder))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(Database.from_bytes(data))

    def save(self, folder: Path) -> None:
        self._database.save(folder)

    def to_bytes(self) -> bytes:
        return self._database.to_bytes()

    @property
    def revision(self) -> int:
        """Drawn anew by each edit and saved with the KB: equal revisions mean equal contents."""
        return self._revision

    def __len__(self) -> int:
        return self._size

    def match(self, key: str, limit: int) -> list[AliasRow]:
        """The rows under an `alias_key`, commonest first. A negative limit means all."""
        rows = self._database.query(_MATCH, (key, limit)) if key else []
        return [
            AliasRow(alias, entity_id, count, corpus_count, bool(listed), prior)
            for alias, entity_id, count, corpus_count, listed, prior in rows
        ]

    def alias_totals(self, keys: Iterable[str]) -> dict[str, list[AliasTotal]]:
        """The spellings under each of the keys that exist."""
        rows = self._database.query(_ALIAS_TOTALS, (json.dumps([key for key in keys if key]),))
        totals: dict[str, list[AliasTotal]] = {}
        for key, alias, count, corpus_count, listed, prior in rows:
            totals.setdefault(key, []).append(
                AliasTotal(alias, count, corpus_count, bool(listed), prior)
            )
        return totals

    def entities(self, ids: Iterable[str]) -> dict[str, Entity]:
        """Unknown ids are left out."""
        rows = self._database.query(_ENTITIES, (json.dumps(list(ids)),))
        return {
            id: Entity(id, name, description, _parse_types(types), count, corpus_count)
            for id, name, description, types, count, corpus_count in rows
        }

    def names(self) -> Iterator[tuple[str, str]]:
        """Every (id, name), by id. Read in pages, so no cursor stays open between them."""
        sql = "SELECT id, name FROM entities WHERE id > ? ORDER BY id LIMIT ?"
        last_id = ""
        while page := self._database.query(sql, (last_id, _PAGE_ROWS)):
            yield from page
            last_id = page[-1][0]

    def has_counted(self, text: str) -> bool:
        """Whether the mentions of the labelled document with this text are in `corpus_count`."""
        sql = "SELECT 1 FROM counted_texts WHERE digest = ?"
        return bool(self._database.query(sql, (text_digest(text),)))

    def resolve_id(self, id: str) -> str | None:
        """The id itself if it is a primary one, else the first entity to list it in `alt_ids`."""
        if self._database.query("SELECT 1 FROM entities WHERE id = ?", (id,)):
            return id
        sql = "SELECT entity_id FROM alt_ids WHERE alt_id = ? ORDER BY rowid LIMIT 1"
        rows = self._database.query(sql, (id,))
        return rows[0][0] if rows else None

    @contextmanager
    def edit(self) -> Iterator[Writer]:
        """Make any number of changes. An exception undoes them all."""
        with self._database.transaction() as connection:
            writer = Writer(connection, self.last_number)
            yield writer
            has_priors = self.has_priors or writer.wrote_priors
            size = self._size + writer.entities_gained
            summary = (secrets.randbits(63), size, has_priors, writer.last_number)
            connection.execute("DELETE FROM summary")
            connection.execute("INSERT INTO summary VALUES (?, ?, ?, ?)", summary)
            connection.execute("INSERT INTO revisions VALUES (?)", summary[:1])
            self._revision, self._size, self.has_priors, self.last_number = summary


def _parse_types(types_json: str) -> tuple[str, ...]:
    return () if types_json == "[]" else tuple(json.loads(types_json))
