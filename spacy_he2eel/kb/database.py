"""The SQLite file behind a KB: its format, opening, private copies and saving."""

import os
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from io import BytesIO
from multiprocessing.util import Finalize
from pathlib import Path
from typing import IO, Any, Self
from weakref import WeakSet

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import replacing
from spacy_he2eel.kb.migration import RULES_SCHEMA, migrate
from spacy_he2eel.kb.workers import is_starting_a_worker
from spacy_he2eel.temporary import make_folder, remove_folder, temporary_folder

FILE_NAME = "kb.sqlite"
FORMAT_VERSION = 3
_APPLICATION_ID = int.from_bytes(b"HE2E")
_MAGIC, _HEADER_BYTES = b"SQLite format 3\0", 100
_MMAP_BYTES = 1 << 40  # SQLite lowers this to its own ceiling.
_WRITE_CACHE_KIB, _COPY_BYTES = 128_000, 1 << 20
_HOW_TO_BUILD = "Build one with: he2eel kb build OUT --entities FILE"
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE summary (revision INTEGER, entities INTEGER, has_priors INTEGER, last_number INTEGER);
INSERT INTO summary VALUES (0, 0, 0, 0);
CREATE TABLE properties (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE revisions (revision INTEGER PRIMARY KEY);
INSERT INTO revisions VALUES (0);
CREATE TABLE entities (
    id TEXT PRIMARY KEY, name TEXT, description TEXT, types TEXT, count REAL, corpus_count INTEGER,
    number INTEGER UNIQUE, own_count REAL DEFAULT 0
) WITHOUT ROWID;
CREATE TABLE aliases (
    key TEXT, alias TEXT, entity_id TEXT, count REAL, corpus_count INTEGER, listed INTEGER,
    prior REAL, PRIMARY KEY (key, alias, entity_id)
) WITHOUT ROWID;
CREATE INDEX aliases_by_entity ON aliases (entity_id);
CREATE TABLE contexts (entity_id TEXT, digest BLOB, words TEXT, UNIQUE (entity_id, digest));
CREATE TABLE alt_ids (alt_id TEXT, entity_id TEXT, UNIQUE (alt_id, entity_id));
CREATE INDEX alt_ids_by_entity ON alt_ids (entity_id);
CREATE TABLE counted_texts (digest BLOB PRIMARY KEY) WITHOUT ROWID;
{RULES_SCHEMA}
"""


class DamagedError(He2eelError):
    """A KB's file is truncated or corrupt."""


def require_kb(folder: Path) -> None:
    """Raise He2eelError unless `folder` holds a KB's database file."""
    if not folder.exists():
        raise He2eelError(f"{folder} does not exist, so it is no KB. {_HOW_TO_BUILD}")
    if not (folder / FILE_NAME).is_file():
        raise He2eelError(f"{folder} is not a KB folder: it has no {FILE_NAME}. {_HOW_TO_BUILD}")


class Database:
    """One connection, for whichever thread holds `lock`. It writes only to a private file."""

    def __init__(self) -> None:
        self.connection = sqlite3.connect(":memory:", check_same_thread=False)
        self.connection.executescript(_SCHEMA)
        self._make_locks()
        self._file: tuple[Path, os.stat_result] | None = None
        self._is_private = False
        self._has_leftovers = False  # Edits leave half-empty pages, and what they have deleted.
        self._inherited: list[sqlite3.Connection] = []
        _OPEN.add(self)

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Open the database of a KB folder, as `reading` does. No KB there raises He2eelError."""
        require_kb(folder)
        return cls.reading((folder / FILE_NAME).resolve())

    @classmethod
    def copy_of(cls, folder: Path) -> Self:
        """Open a private copy of a KB folder's database, which holds no file of the folder open."""
        database = cls.open(folder)
        with database.transaction():
            return database

    @classmethod
    def reading(cls, path: Path) -> Self:
        """Open the file `path`, and never change it. An earlier format is migrated in a copy."""
        database = cls()
        database._connect(path, private=False)
        return database._up_to_date()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Open a private copy of what `to_bytes` gave."""
        return cls.from_stream(BytesIO(data))

    @classmethod
    def from_stream(cls, source: IO[bytes]) -> Self:
        """Copy a database file's bytes from `source` to a private file, and open that."""
        database = cls()
        with (path := database._new_private_file()).open("wb") as file:
            shutil.copyfileobj(source, file, _COPY_BYTES)
        database._connect(path, private=True)
        return database._up_to_date()

    def to_bytes(self) -> bytes:
        """The contents of the file that `save` would write."""
        with temporary_folder() as folder:
            self.save(folder)
            return (folder / FILE_NAME).read_bytes()

    def __reduce__(self) -> tuple[Any, ...]:
        if is_starting_a_worker() and self._file and self._is_reading(self._file[0]):
            self._is_private = False  # So that our next edit goes to a new copy.
            return self.reading, (self._file[0],), {"_has_leftovers": self._has_leftovers}
        return self.from_bytes, (self.to_bytes(),)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection, for changes of which all or none are made.

        The first change moves the KB to a private file.
        """
        with self.lock, self._writing(f"{tempfile.gettempdir()} (TMPDIR), where it is edited"):
            if not self._is_private:
                path = self._new_private_file()
                self._copy_to(path)
                self.connection.close()
                self._connect(path, private=True)
            self._has_leftovers = True
            with self.connection:
                yield self.connection

    def save(self, folder: Path) -> None:
        """Write the database into `folder`, all or nothing, and without what edits have deleted.

        Nothing is written if that is the very file being read.
        """
        target = folder / FILE_NAME
        with self.lock, self._writing(folder):
            if self._is_reading(target):
                return
            with replacing(target) as unfinished:
                if self._has_leftovers:
                    self.connection.execute("VACUUM INTO ?", (str(unfinished.resolve()),))
                else:
                    self._copy_to(unfinished)

    @property
    def path(self) -> Path:
        """The file being read. For a database in memory, the bare name that it is saved under."""
        return self._file[0] if self._file else Path(FILE_NAME)

    def _up_to_date(self) -> Self:
        """The file of an earlier format stays as it is: a private copy is migrated."""
        (version,) = self.connection.execute("PRAGMA user_version").fetchone()
        if version < FORMAT_VERSION:
            with self.transaction() as connection:
                migrate(connection, version)
        return self

    @contextmanager
    def _writing(self, where: object) -> Iterator[None]:
        source = self.path
        try:
            yield
        except sqlite3.OperationalError as error:
            if _is_locked(error):
                raise unreadable(source, error) from error
            raise He2eelError(f"Cannot write the KB to {where}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise unreadable(source, error) from error

    def _connect(self, path: Path, *, private: bool) -> None:
        uri = f"{_uri(path)}?mode={'rw' if private else 'ro'}"
        # First, so that a file that takes this one's place meanwhile is not taken for it.
        status = path.stat()
        try:
            connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
            _check_format(connection, path)
        except sqlite3.DatabaseError as error:
            raise unreadable(path, error) from error
        if private:  # It dies with the process, so it need not survive a crash.
            connection.execute("PRAGMA journal_mode = MEMORY")
            connection.execute("PRAGMA synchronous = OFF")
            connection.execute(f"PRAGMA cache_size = -{_WRITE_CACHE_KIB}")
        else:  # So that processes share one copy.
            connection.execute(f"PRAGMA mmap_size = {_MMAP_BYTES}")
        self.connection, self._file, self._is_private = connection, (path, status), private

    def _make_locks(self) -> None:
        self.lock, self.queue_changed = threading.RLock(), threading.Condition()
        # Who reads or edits, and then who waits to: a thread, whether it edits, and a token.
        self.queue: list[tuple[int, bool, object]] = []

    def _leave_parent(self) -> None:
        """After a fork: the threads that held the locks are gone, and the file is the parent's."""
        self._make_locks()
        # If the file was deleted or replaced, only the parent's handle still reaches it.
        if self._file and self._is_reading(self._file[0]):
            self._inherited.append(self.connection)  # SQLite forbids closing it here.
            self._connect(self._file[0], private=False)

    def _is_reading(self, path: Path) -> bool:
        return bool(self._file and path.exists() and os.path.samestat(self._file[1], path.stat()))

    def _copy_to(self, path: Path) -> None:
        with closing(sqlite3.connect(path)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            copy.execute("PRAGMA synchronous = OFF")
            # A backup would wait for ever for another process's lock, and a query does not.
            self.connection.execute("SELECT * FROM summary").fetchall()
            self.connection.backup(copy)

    def _new_private_file(self) -> Path:
        folder = make_folder()
        # Unlike weakref's, this finalizer runs only in the process that made it, and also when
        # a worker exits. It holds the attributes, not the object, to reach the last connection.
        Finalize(self, _delete_private_file, (folder, vars(self)), exitpriority=-1)
        return folder / FILE_NAME


def _before_fork() -> None:
    for database in list(_OPEN):
        database._is_private = False  # So that either side's next edit goes to a new copy.


def _after_fork() -> None:
    for database in list(_OPEN):
        database._leave_parent()


_OPEN = WeakSet[Database]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


def _delete_private_file(folder: Path, attributes: dict[str, Any]) -> None:
    attributes["connection"].close()  # Windows cannot delete an open file.
    remove_folder(folder)


def _uri(path: Path) -> str:
    """SQLite takes no host in a URI. A network share's goes in the path: file:////host/share."""
    uri = path.as_uri()
    return uri if uri.startswith("file:///") else uri.replace("file://", "file:////", 1)


def _check_format(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise sqlite3.DatabaseError("not a he2eel KB")
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise He2eelError(
            f"{path} is from a newer release: it has KB format {version}, and this one reads "
            f"format {FORMAT_VERSION}. "
            "Upgrade spacy-he2eel, or build the KB again."
        )
    page_bytes = connection.execute("PRAGMA page_size").fetchone()[0]
    summaries = connection.execute("SELECT * FROM summary").fetchall()
    # SQLite itself would read zeros for the missing end of a last page.
    if path.stat().st_size % page_bytes or len(summaries) != 1:
        raise sqlite3.DatabaseError("a part is missing")


def _is_locked(error: object) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))


def unreadable(path: Path, error: object) -> He2eelError:
    """The error to raise for an `error` in reading `path`: locked, truncated, corrupt or gone."""
    if _is_locked(error):
        return He2eelError(
            f"{path} is locked by another process. Close the program that is writing to it, "
            "and try again."
        )
    head, size = b"", None
    with suppress(OSError), path.open("rb") as file:
        head, size = file.read(_HEADER_BYTES), path.stat().st_size
    if size is None:
        return He2eelError(f"{path} cannot be read ({error}). Copy or build the KB again.")
    if not _MAGIC.startswith(head[: len(_MAGIC)]):
        problem = "is corrupt, or is no KB"
    elif size < _stated_size(head):
        problem = f"is truncated: it ends after {size:,} bytes"
    else:
        problem = f"is corrupt ({error})"
    return DamagedError(f"{path} {problem}. Copy or build the KB again.")


def _stated_size(head: bytes) -> int:
    """SQLite's header gives the size of a page and the number of pages."""
    return max(int.from_bytes(head[16:18]) * int.from_bytes(head[28:32]), _HEADER_BYTES)
