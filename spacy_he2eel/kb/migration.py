"""Bringing a KB of an earlier format up to date. Nothing that it holds is lost."""

import sqlite3

from spacy_he2eel.kb.contexts import HOLDS_TEXT
from spacy_he2eel.kb.keys import alias_key
from spacy_he2eel.kb.writer import IS_EDITED

RULES_SCHEMA = """
CREATE TABLE rules (
    entity_id TEXT, kind TEXT, words TEXT, head TEXT, tokens TEXT,
    PRIMARY KEY (entity_id, kind, words)
) WITHOUT ROWID;
CREATE INDEX rules_by_head ON rules (head, tokens);
"""
# From each version to the next.
_STEPS = {
    1: "ALTER TABLE entities ADD COLUMN own_count REAL DEFAULT 0;",
    # Only keys that are not ASCII have changed. A build from tables leaves two revisions.
    2: f"""
    UPDATE aliases SET key = alias_key(alias)
        WHERE length(CAST(key AS BLOB)) > length(key) AND key != alias_key(alias);
    INSERT INTO properties SELECT '{HOLDS_TEXT}', 1 WHERE EXISTS (SELECT 1 FROM contexts);
    INSERT INTO properties SELECT '{IS_EDITED}', 1 WHERE (SELECT count(*) FROM revisions) > 2;
    {RULES_SCHEMA}
    """,
}


def migrate(connection: sqlite3.Connection, version: int) -> None:
    """Bring a database of format `version` up to date, in place. Give it a private copy."""
    connection.create_function("alias_key", 1, alias_key, deterministic=True)
    while version in _STEPS:
        connection.executescript(f"{_STEPS[version]} PRAGMA user_version = {version + 1};")
        version += 1
