"""The parsed pages of a dump, kept on disk so that a killed run can be resumed."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import PRIVATE_FILE, PRIVATE_FOLDER, writing
from spacy_he2eel.formats.wiki.dumps import DamagedDump
from spacy_he2eel.formats.wiki.mediawiki import Batch
from spacy_he2eel.formats.wiki.wiki_site import Site
from spacy_he2eel.formats.wiki.wikitext import Article
from spacy_he2eel.kb.writer import text_digest

FORMAT_VERSION = 1
FOLDER, PAGES, RESOLVED = ".progress", "pages.sqlite", "resolved.sqlite"
# A row's id is made of its part, batch and place, so ids follow the dump, whenever rows arrive.
_PART_IDS, _BATCH_IDS = 1 << 48, 1 << 24
_SCHEMA = f"""
BEGIN;
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE job (settings TEXT);
CREATE TABLE parts (id INTEGER PRIMARY KEY, fingerprint TEXT, site TEXT, batches INTEGER);
CREATE TABLE batches (id INTEGER PRIMARY KEY);
CREATE TABLE pages (
    id INTEGER PRIMARY KEY, namespace INTEGER, title TEXT, redirect TEXT, problem TEXT,
    is_disambiguation INTEGER, description TEXT, templates TEXT, anchors TEXT
);
CREATE TABLE paragraphs (
    id INTEGER PRIMARY KEY, page INTEGER, number INTEGER, digest BLOB, titles TEXT, bounds TEXT,
    text TEXT
);
CREATE TABLE other_links (
    id INTEGER PRIMARY KEY, page INTEGER, anchor TEXT, title TEXT, count INTEGER
);
"""
_BY_PART = ("parts", "batches", "pages", "paragraphs", "other_links")
_json = json.JSONEncoder(ensure_ascii=False).encode


class PageRows(NamedTuple):
    """A page's rows in each table, less their ids."""

    page: tuple[Any, ...]
    paragraphs: list[tuple[Any, ...]]
    other_links: list[tuple[Any, ...]]


def page_rows(
    namespace: int, title: str, redirect: str | None, problem: str | None, article: Article
) -> PageRows:
    """What the spool keeps of one page. `redirect` is "" when it leads to another namespace."""
    anchors = {anchor for anchor, _ in article.other_links}
    paragraphs = []
    for number, (text, links) in enumerate(article.paragraphs, 1):
        anchors.update(text[start:end] for start, end, _ in links)
        titles, bounds = [link[2] for link in links], [link[:2] for link in links]
        paragraphs.append((number, text_digest(text), _json(titles), _json(bounds), text))
    page = (namespace, title, redirect, problem, article.is_disambiguation, article.description)
    return PageRows(
        (*page, _json(article.templates), "\n".join(anchors)),
        paragraphs,
        [(*link, count) for link, count in Counter(article.other_links).items()],
    )


class Spool:
    """Each batch is one transaction: after a kill, it is there in whole or not at all."""

    def __init__(self, folder: Path, connection: sqlite3.Connection, parts: Sequence[Path]) -> None:
        self.folder, self.connection, self._execute = folder, connection, connection.execute
        self._parts = parts

    def unfinished_parts(self) -> Iterator[tuple[Path, int]]:
        """Yield the path and number of each part of the dump that is still to be read.

        What was read of a file that has changed since is dropped.
        """
        for part, path in enumerate(self._parts):
            status = path.stat()
            fingerprint = f"{status.st_size} {status.st_mtime_ns}"
            sql = "SELECT batches FROM parts WHERE id = ? AND fingerprint = ?"
            known = (
                path.is_file() and self._execute(sql, (part * _PART_IDS, fingerprint)).fetchone()
            )
            if not known:
                self.forget(path)
                row = (part * _PART_IDS, fingerprint)
                with self.connection:
                    self._execute("INSERT INTO parts VALUES (?, ?, NULL, NULL)", row)
            sql = "SELECT count(*) FROM batches WHERE id BETWEEN ? AND ?"
            if not known or known != self._execute(sql, _ids_of(part)).fetchone():
                yield path, part

    def forget(self, path: Path) -> None:
        """Delete all that was spooled from the part of the dump at `path`."""
        with self.connection:
            for table in _BY_PART:
                sql = f"DELETE FROM {table} WHERE id BETWEEN ? AND ?"
                self._execute(sql, _ids_of(self._parts.index(path)))

    def has(self, batch: Batch) -> bool:
        """Whether this batch is spooled already, so that a resumed run may skip it."""
        sql = "SELECT 1 FROM batches WHERE id = ?"
        return bool(self._execute(sql, (_first_id(batch),)).fetchone())

    def add(self, batch: Batch, pages: list[PageRows]) -> None:
        """Store a batch's parsed `pages`. A part's last batch also marks the part as finished."""
        first = _first_id(batch)
        numbered = list(enumerate(pages, first))
        tables = {
            "batches": [()],
            "pages": [rows.page for rows in pages],
            "paragraphs": [(page, *row) for page, rows in numbered for row in rows.paragraphs],
            "other_links": [(page, *row) for page, rows in numbered for row in rows.other_links],
        }
        with self.connection:
            for table, values in tables.items():
                if values:
                    sql = f"INSERT INTO {table} VALUES (?{', ?' * len(values[0])})"
                    rows = [(id, *row) for id, row in enumerate(values, first)]
                    self.connection.executemany(sql, rows)
            if batch.is_last:
                ending = (_json(batch.site), batch.number + 1, batch.part * _PART_IDS)
                self._execute("UPDATE parts SET site = ?, batches = ? WHERE id = ?", ending)

    def site(self) -> Site:
        """The wiki's rules for titles, from the first part, which must be finished."""
        return Site(*json.loads(self._execute("SELECT site FROM parts WHERE id = 0").fetchone()[0]))

    def id_ranges(self) -> list[tuple[int, int]]:
        """The first and last id that each batch's rows may have, in order."""
        return self._execute(f"SELECT id, id + {_BATCH_IDS - 1} FROM batches").fetchall()


@contextmanager
def open_spool(
    out: Path, parts: Sequence[Path], settings: Mapping[str, object], *, resume: bool
) -> Iterator[Spool]:
    """Yield the spool in the folder `out`: a new one or, with `resume`, the one that is there.

    It is deleted when the block ends well, or with no page parsed. A resumed run must have the same
    `parts` and `settings`.
    """
    folder = out / FOLDER
    made = [path for path in (out, *out.absolute().parents) if not path.exists()]
    lock = FileLock(folder / "lock", timeout=0, mode=PRIVATE_FILE)
    with writing(out):
        folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise He2eelError(f"Another job is writing {out}.") from None
    is_needed = True
    try:
        if not resume:
            (folder / PAGES).unlink(missing_ok=True)
        with writing(out):
            (folder / PAGES).touch(PRIVATE_FILE)
        with _explained(folder), closing(sqlite3.connect(folder / PAGES)) as connection:
            _start(connection, folder, {"list of files": [p.name for p in parts], **settings})
            # A statement may take minutes, and Python handles a signal only while its code runs.
            connection.set_progress_handler(lambda: None, 1_000_000)
            spool = Spool(folder, connection, parts)
            try:
                yield spool
                is_needed = False
            except DamagedDump as error:
                spool.forget(error.path)
                raise
            finally:
                if is_needed:
                    is_needed = bool(connection.execute("SELECT 1 FROM pages LIMIT 1").fetchall())
    finally:
        if not is_needed:
            (folder / PAGES).unlink()  # First, so that what a kill leaves is nothing to resume.
        lock.release()
        if not is_needed:
            with suppress(OSError):
                for path in (
                    folder / "lock",
                    *folder.glob(f"{PAGES}-*"),
                    *folder.glob(f"{RESOLVED}*"),
                ):
                    path.unlink(missing_ok=True)
                for path in (folder, *made):
                    path.rmdir()


def _start(connection: sqlite3.Connection, folder: Path, settings: Mapping[str, object]) -> None:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if not version:
        connection.executescript(_SCHEMA)
        connection.execute("INSERT INTO job VALUES (?)", (json.dumps(settings),))
        connection.commit()
    elif version != FORMAT_VERSION:
        raise _cannot_resume("The job was started by another release", folder)
    earlier = json.loads(connection.execute("SELECT settings FROM job").fetchone()[0])
    for name, value in json.loads(json.dumps(settings)).items():
        if earlier.get(name) != value:
            raise _cannot_resume(f"The job was started with another {name}", folder)


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
            raise KeyboardInterrupt from None
        raise He2eelError(
            f"Cannot write the working data in {folder} or TMPDIR ({error}). Make room, and pass "
            "--resume to go on."
        ) from error
    except sqlite3.DatabaseError as error:
        raise _cannot_resume(f"The record of the job is corrupt ({error})", folder) from error


def _cannot_resume(reason: str, folder: Path) -> He2eelError:
    return He2eelError(
        f"{reason}, so {folder} cannot be resumed. Leave out --resume to start again."
    )


def _first_id(batch: Batch) -> int:
    return batch.part * _PART_IDS + batch.number * _BATCH_IDS


def _ids_of(part: int) -> tuple[int, int]:
    return part * _PART_IDS, (part + 1) * _PART_IDS - 1
