"""What a KB keeps of the text around an entity's links: the other linked mentions.

A KB is shared with its pipeline, so it holds no other word of a text. Nor does it hold their hashes
or vectors, from which words can be guessed.
"""

import sqlite3
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping

from spacy_he2eel.kb.keys import split_words

# An average stops changing long before a common entity's links run out.
MAX_TEXTS_PER_ENTITY, _MAX_LINKS_PER_TEXT, _REACH_CHARS = 32, 3, 100
_MAX_MENTION_WORDS = 8
# An entity that has all its texts gives a rowid that is taken. INSERT ... SELECT is much slower.
ADD_CONTEXT = """
INSERT OR IGNORE INTO contexts (rowid, entity_id, digest, words)
VALUES ((SELECT rowid FROM contexts WHERE entity_id = ?1 LIMIT 1 OFFSET ?4 - 1), ?1, ?2, ?3)
"""
# The property of a KB whose contexts are running text, as formats 1 and 2 had them.
HOLDS_TEXT = "holds_text"


def contexts_of(text: str, links: Iterable[tuple[int, int, str]]) -> list[tuple[str, str]]:
    """The id of each linked entity that has neighbours, and those around its first links."""
    links, contexts = sorted(links), dict[str, list[str]]()
    for place, (start_char, end_char, entity_id) in enumerate(links):
        if len(own := contexts.setdefault(entity_id, [])) < _MAX_LINKS_PER_TEXT:
            first = bisect_left(links, (start_char - _REACH_CHARS,))
            stop = bisect_left(links, (end_char + _REACH_CHARS,))
            near = (*links[first:place], *links[place + 1 : stop])
            own.append(" ".join(text[start:end] for start, end, _ in near))
    joined = {id: " ".join(filter(None, own)) for id, own in contexts.items()}
    return [(id, words) for id, words in joined.items() if words]


def keep_only_mentions(connection: sqlite3.Connection) -> None:
    """Of contexts that are running text, it keeps the runs of words that some text has linked."""
    if not connection.execute("DELETE FROM properties WHERE name = ?", (HOLDS_TEXT,)).rowcount:
        return
    rows = connection.execute("SELECT DISTINCT alias FROM aliases WHERE corpus_count")
    linked = {split_words(alias): alias for (alias,) in rows}
    connection.create_function("mentions", 1, lambda text: " ".join(_mentions(text, linked)))
    connection.execute("UPDATE contexts SET words = mentions(words)")
    connection.execute("DELETE FROM contexts WHERE words = ''")


def _mentions(text: str, linked: Mapping[tuple[str, ...], str]) -> Iterator[str]:
    words, start = split_words(text), 0
    while start < len(words):
        runs = (words[start : start + size] for size in range(_MAX_MENTION_WORDS, 0, -1))
        if longest := next(filter(linked.__contains__, runs), ()):
            yield linked[longest]
        start += len(longest) or 1
