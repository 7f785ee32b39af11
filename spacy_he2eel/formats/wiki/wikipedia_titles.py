"""Which titles in a spool are entities, and which paragraphs link to them.

SQLite sorts and joins on disk, so memory does not grow with the dump.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import regex

from spacy_he2eel.files import PRIVATE_FILE
from spacy_he2eel.formats.wiki.wiki_site import ARTICLE, TEMPLATE, split_qualifier
from spacy_he2eel.formats.wiki.wikipedia_spool import PAGES, RESOLVED, Spool

# This file is made anew by each run, so it need not survive a crash.
_SCHEMA = """
PRAGMA resolved.journal_mode = OFF;
PRAGMA resolved.synchronous = OFF;
PRAGMA resolved.cache_size = -64000;
CREATE TABLE resolved.titled (
    namespace INTEGER, title TEXT, page INTEGER, redirect TEXT, is_disambiguation INTEGER,
    problem TEXT, PRIMARY KEY (namespace, title)
) WITHOUT ROWID;
CREATE TABLE resolved.articles (page INTEGER PRIMARY KEY, is_disambiguation INTEGER);
CREATE TABLE resolved.counted (paragraph INTEGER PRIMARY KEY, digest BLOB);
CREATE TABLE resolved.template_uses (template TEXT, title TEXT, UNIQUE (template, title));
CREATE TABLE resolved.targets (title TEXT PRIMARY KEY, entity TEXT, links INTEGER) WITHOUT ROWID;
CREATE TABLE resolved.drawn (paragraph INTEGER PRIMARY KEY, is_held_out INTEGER);
"""
# Of pages with one title, and of paragraphs with one text, the first stands. So no copy of a
# held-out paragraph is counted. UNION drops what it has met before, which ends a loop of templates.
_CHOOSE = f"""
INSERT INTO titled SELECT namespace, title, min(id), redirect, is_disambiguation, problem
FROM pages GROUP BY namespace, title;

INSERT OR IGNORE INTO template_uses SELECT value, t.title
FROM titled AS t CROSS JOIN pages AS p ON p.id = page, json_each(templates)
WHERE t.namespace = {TEMPLATE};

WITH RECURSIVE marks (title) AS (
    SELECT title FROM titled WHERE namespace = {TEMPLATE} AND is_disambiguation
    UNION SELECT u.title FROM marks AS m JOIN template_uses AS u ON template = m.title
)
INSERT INTO articles
SELECT id, is_disambiguation OR EXISTS (SELECT 1 FROM json_each(templates) WHERE value IN marks)
FROM pages WHERE id IN (SELECT page FROM titled WHERE namespace = {ARTICLE} AND redirect IS NULL);

INSERT INTO counted SELECT first, digest FROM (
    SELECT min(id) AS first, digest, is_disambiguation
    FROM paragraphs CROSS JOIN articles USING (page) GROUP BY digest
) WHERE NOT is_disambiguation ORDER BY first;
"""
_OTHER_LINKS = "other_links CROSS JOIN articles USING (page)"
# Each title that is a page or is pointed to. Until it is resolved, it stands for itself.
_COUNT_LINKS = f"""
INSERT INTO targets SELECT title, title, sum(count) FROM (
    SELECT title, 0 AS count FROM titled WHERE namespace = {ARTICLE}
    UNION ALL SELECT redirect, 0 FROM titled WHERE namespace = {ARTICLE} AND redirect != ''
    UNION ALL SELECT title, count FROM {_OTHER_LINKS} WHERE NOT is_disambiguation
    UNION ALL SELECT value, 1
        FROM counted CROSS JOIN paragraphs AS p ON p.id = paragraph, json_each(titles)
) GROUP BY title;
"""
# Redirects, disambiguation pages, and titles with no page that may be no entity.
_IN_DOUBT = f"""
SELECT title FROM titled LEFT JOIN articles AS a USING (page)
WHERE namespace = {ARTICLE} AND a.is_disambiguation IS NOT 0
UNION SELECT title FROM targets AS t WHERE (? OR instr(title, ':') OR title GLOB '*)')
AND NOT EXISTS (SELECT 1 FROM titled WHERE namespace = {ARTICLE} AND title = t.title)
ORDER BY title
"""
_PAGE = f"""
SELECT redirect, a.is_disambiguation FROM titled LEFT JOIN articles AS a USING (page)
WHERE namespace = {ARTICLE} AND title = ?
"""
_KEEP_MOST_LINKED = f"""
DELETE FROM targets WHERE entity NOT IN (
    SELECT entity FROM (SELECT entity, sum(links) AS links FROM targets GROUP BY entity)
    LEFT JOIN titled ON namespace = {ARTICLE} AND title = entity
    ORDER BY links DESC, page IS NULL, entity LIMIT ?
)
"""
_LINKED = """
CREATE TABLE resolved.linked AS SELECT * FROM counted WHERE EXISTS (
    SELECT 1 FROM paragraphs AS p, json_each(titles) CROSS JOIN targets ON title = value
    WHERE p.id = paragraph
)
"""
_DRAW = """
INSERT INTO drawn SELECT paragraph, ?1 FROM linked
WHERE paragraph NOT IN (SELECT paragraph FROM drawn) ORDER BY digest LIMIT ?2
"""
_TARGETS = f"""
SELECT t.title, entity, description FROM targets AS t
LEFT JOIN titled ON titled.namespace = {ARTICLE} AND titled.title = t.title
LEFT JOIN pages ON id = page WHERE t.title >= ? ORDER BY t.title LIMIT ?
"""
_PARAGRAPHS = """
SELECT title, number, text, bounds, titles, iif(?3, anchors, ''), is_held_out
FROM counted CROSS JOIN paragraphs AS p ON p.id = paragraph CROSS JOIN pages ON pages.id = page
LEFT JOIN drawn USING (paragraph) WHERE paragraph BETWEEN ?1 AND ?2 ORDER BY paragraph
"""
_ENTITIES_OF = "SELECT title, entity FROM json_each(?) CROSS JOIN targets ON title = value"
# "wikt:bank" and "WP:NPOV" lead out of the articles; "Alien: Covenant" and "UTC+01:00" do not.
_FOREIGN = regex.compile(r"[\p{L}-]+:\S")
_HOLD_OUT_AT_MOST_ONE_IN = 5
_TITLES_PER_RUN = 5_000


class Paragraph(NamedTuple):
    """A link is (start_char, end_char, the entity's title or None).

    `anchors` holds those of the whole page, one a line. `is_held_out` is None if it was not drawn.
    """

    page: str
    number: int
    text: str
    links: list[tuple[int, int, str | None]]
    anchors: str
    is_held_out: bool | None


class Titles:
    """`resolve` each title `in_doubt`, `keep_most_linked` if need be, then `draw`."""

    def __init__(self, spool: Spool, qualifiers: set[str], *, pages_only: bool) -> None:
        self._qualifiers, self._pages_only = qualifiers, pages_only
        self._connection, self._execute = spool.connection, spool.connection.execute
        (path := spool.folder / RESOLVED).unlink(missing_ok=True)
        path.touch(PRIVATE_FILE)
        self._execute("ATTACH ? AS resolved", (str(path),))
        self._connection.executescript(_SCHEMA + _CHOOSE + _COUNT_LINKS)

    def problems(self) -> Iterator[tuple[str, str]]:
        """The title of each article that was not parsed, and why."""
        return self._execute(
            f"SELECT title, problem FROM titled WHERE namespace = {ARTICLE} AND problem != '' "
            "ORDER BY page"
        )

    def in_doubt(self) -> Iterator[str]:
        """The titles that may be no entity as they stand, sorted. Call it only once.

        Those are redirects, disambiguation pages, and some or all of the linked titles with no
        page.
        """
        self._execute(f"CREATE TABLE resolved.in_doubt AS {_IN_DOUBT}", (self._pages_only,))
        return (title for (title,) in self._execute("SELECT title FROM in_doubt"))

    def resolve(self, title: str) -> None:
        """Follow redirects, and note the entity that the title stands for, if any."""
        end, visited = title, set()
        while (page := self._execute(_PAGE, (end,)).fetchone()) and page[0] and end not in visited:
            visited.add(end)
            end = page[0]
        if page:
            is_entity = page == (None, False)
        else:
            is_disambiguation = split_qualifier(end)[1].lower() in self._qualifiers
            is_entity = not (self._pages_only or _FOREIGN.match(end) or is_disambiguation)
        if is_entity:
            self._execute("UPDATE targets SET entity = ? WHERE title = ?", (end, title))
        else:
            self._execute("DELETE FROM targets WHERE title = ?", (title,))

    def keep_most_linked(self, n_entities: int) -> None:
        """Keep only the `n_entities` entities with the most links to them."""
        self._execute(_KEEP_MOST_LINKED, (n_entities,))

    def draw(self, *, held_out: int, sampled: int | None) -> None:
        """Choose paragraphs by their hashes: from all over the dump, and alike on every run."""
        if held_out or sampled:
            self._execute(_LINKED)
            (total,) = self._execute("SELECT count(*) FROM linked").fetchone()
            self._execute(_DRAW, (True, min(held_out, total // _HOLD_OUT_AT_MOST_ONE_IN)))
            self._execute(_DRAW, (False, sampled or 0))
        self._connection.commit()  # Workers read the paragraphs.

    def count_without_page(self) -> int:
        """How many of the entities are linked to, but have no page in the dump."""
        return self._execute(
            "SELECT count(*) FROM targets AS t WHERE title = entity AND NOT EXISTS "
            f"(SELECT 1 FROM titled WHERE namespace = {ARTICLE} AND title = t.title)"
        ).fetchone()[0]

    def starts_of_runs(self) -> Iterator[str]:
        """The titles to give to `read_targets`, for all to be read."""
        sql = "SELECT title FROM targets WHERE title >= ? ORDER BY title LIMIT 1 OFFSET ?"
        row = self._execute(sql, ("", 0)).fetchone()
        while row:
            yield row[0]
            row = self._execute(sql, (*row, _TITLES_PER_RUN)).fetchone()


def read_targets(folder: Path, first_title: str) -> Iterator[tuple[str, str, str | None]]:
    """Each title of a run, its entity's, and its page's description if it has a page."""
    with _reading(folder) as spool:
        yield from spool.execute(_TARGETS, (first_title, _TITLES_PER_RUN))


def read_other_links(folder: Path, ids: tuple[int, int]) -> Iterator[tuple[str, str, int]]:
    """Each anchor, its entity's title, and a count."""
    with _reading(folder) as spool:
        yield from spool.execute(
            f"SELECT anchor, entity, count FROM {_OTHER_LINKS} CROSS JOIN targets USING (title) "
            "WHERE id BETWEEN ? AND ? AND NOT is_disambiguation",
            ids,
        )


def read_paragraphs(folder: Path, ids: tuple[int, int], with_anchors: bool) -> Iterator[Paragraph]:
    """Yield, in the dump's order, the paragraphs in the range `ids` that link to an entity."""
    with _reading(folder) as spool:
        rows = spool.execute(_PARAGRAPHS, (*ids, with_anchors))
        for page, number, text, bounds, titles, *rest in rows:
            if entities := dict(spool.execute(_ENTITIES_OF, (titles,))):
                pairs = zip(json.loads(bounds), json.loads(titles), strict=True)
                links = [(start, end, entities.get(title)) for (start, end), title in pairs]
                yield Paragraph(page, number, text, links, *rest)


@contextmanager
def _reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """Any process may read, once the paragraphs are drawn."""
    with closing(sqlite3.connect(folder / PAGES)) as spool:
        spool.execute("ATTACH ? AS resolved", (str(folder / RESOLVED),))
        yield spool
