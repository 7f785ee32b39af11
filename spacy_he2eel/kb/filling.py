"""Filling an empty KB with millions of entities and links, whose rows any process may make.

`Writer` looks up an alias and an entity for each link. Here aliases wait in a temporary table, and
are then summed and written in the order of the KB's keys, which gives the same KB.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spacy_he2eel.kb.contexts import ADD_CONTEXT, MAX_TEXTS_PER_ENTITY, contexts_of
from spacy_he2eel.kb.keys import alias_key
from spacy_he2eel.kb.writer import Writer, text_digest

_BEFORE = (
    "CREATE TEMP TABLE waiting (key, alias, entity_id, count, corpus_count, listed)",
    "DROP INDEX aliases_by_entity",  # Made at the end, it takes one sort.
)
_AFTER = (
    """INSERT INTO aliases
    SELECT key, alias, entity_id, sum(count), sum(corpus_count), max(listed), 0
    FROM waiting GROUP BY key, alias, entity_id""",
    "DROP TABLE waiting",
    """UPDATE entities SET count = its.count, corpus_count = its.corpus_count FROM (
        SELECT entity_id, sum(count) AS count, sum(corpus_count) AS corpus_count FROM aliases
        WHERE count OR corpus_count GROUP BY entity_id
    ) AS its WHERE id = entity_id""",
    "CREATE INDEX aliases_by_entity ON aliases (entity_id)",
)


class Rows:
    """Nothing is checked: each id must be valid, and no entity or text may come twice."""

    def __init__(self) -> None:
        self.entities: list[tuple[str, str, str]] = []
        self.aliases: list[tuple[str, str, str, float, int, int]] = []
        self.alt_ids: list[tuple[str, str]] = []
        self.digests: list[tuple[bytes]] = []
        self.contexts: list[tuple[str, bytes, str]] = []

    def add_entity(self, id: str, name: str, description: str) -> None:
        """Add an entity, and its name as an alias with a count of 0."""
        self.entities.append((id, name, description))
        self.add_alias(name, id, 0)

    def add_alias(self, alias: str, entity_id: str, count: float) -> None:
        """List `alias` for an entity. The counts of repeats are summed."""
        self.aliases.append((alias_key(alias), alias, entity_id, count, 0, 1))

    def add_alt_id(self, alt_id: str, entity_id: str) -> None:
        """Make `alt_id` another id of the entity."""
        self.alt_ids.append((alt_id, entity_id))

    def count_text(self, text: str, links: list[tuple[int, int, str]]) -> None:
        """Count each link's words as an alias of its entity, and keep the words around it.

        `links` are (start character, end character, entity id).
        """
        self.digests.append((digest := text_digest(text),))
        for start_char, end_char, entity_id in links:
            alias = text[start_char:end_char]
            self.aliases.append((alias_key(alias), alias, entity_id, 0, 1, 0))
        self.contexts += [(id, digest, words) for id, words in contexts_of(text, links)]


@contextmanager
def filling(writer: Writer) -> Iterator[Callable[[Rows], None]]:
    """Gives a function that writes rows. The KB is whole once the block ends."""
    execute, insert = writer.connection.execute, writer.connection.executemany

    def write(rows: Rows) -> None:
        entities = [(*row, n) for n, row in enumerate(rows.entities, writer.last_number + 1)]
        writer.last_number += len(entities)
        writer.entities_gained += len(entities)
        insert("INSERT INTO entities VALUES (?, ?, ?, '[]', 0, 0, ?, 0)", entities)
        insert("INSERT INTO waiting VALUES (?, ?, ?, ?, ?, ?)", rows.aliases)
        insert("INSERT OR IGNORE INTO alt_ids VALUES (?, ?)", rows.alt_ids)
        insert("INSERT INTO counted_texts VALUES (?)", rows.digests)
        insert(ADD_CONTEXT, [(*row, MAX_TEXTS_PER_ENTITY) for row in rows.contexts])

    for sql in _BEFORE:
        execute(sql)
    yield write
    for sql in _AFTER:
        execute(sql)
