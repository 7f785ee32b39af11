"""A KB with its indexes: opening, editing and saving it."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import srsly
from filelock import FileLock

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import writing
from spacy_he2eel.kb.contexts import HOLDS_TEXT, keep_only_mentions
from spacy_he2eel.kb.database import FILE_NAME, DamagedError, Database, require_kb, unreadable
from spacy_he2eel.kb.index_files import Bytes, IndexFiles, read_header
from spacy_he2eel.kb.reader import Reader
from spacy_he2eel.kb.table import Table
from spacy_he2eel.kb.table_index import DIGEST, build_table_index, open_segment
from spacy_he2eel.kb.turns import turn
from spacy_he2eel.kb.workers import is_starting_a_worker
from spacy_he2eel.kb.writer import IS_EDITED, Writer

_LOCK_FILE = ".lock"


class Store(Reader):
    """`Store()` is empty. Edits never touch the folder that a store was opened from."""

    def __init__(
        self, database: Database | None = None, index_files: IndexFiles | None = None
    ) -> None:
        super().__init__(database or Database())
        self.index_files = index_files or IndexFiles()
        (summary,) = self._query("SELECT * FROM summary")
        self._revision, self._size, has_priors, self.last_number = summary
        self.has_priors = bool(has_priors)
        # Names the table or the saved KB that it comes from, until an entity changes.
        self.cache_key: str | None = None
        # The folder that it was opened from, and the revisions that it has read or written.
        self._origin: Path | None = None
        self._saved_revisions = {self._revision}
        self._table: tuple[Bytes, int, Table] | None = None  # With its file and its revision.

    @classmethod
    def open(cls, folder: Path) -> Self:
        """The KB in a folder, with its indexes. Its files are read as they are needed."""
        return cls(Database.open(folder))._with_indexes(IndexFiles.open(folder), folder)

    @classmethod
    def copy_of(cls, folder: Path) -> Self:
        """It holds no file of the folder open."""
        indexes = IndexFiles.open(folder).in_memory()
        return cls(Database.copy_of(folder))._with_indexes(indexes, folder)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The KB that `to_bytes` gave."""
        try:
            database, indexes = srsly.msgpack_loads(data)
        except (ValueError, TypeError) as error:
            raise He2eelError("These bytes are truncated or corrupt, or are no KB.") from error
        files = {name: np.frombuffer(content, np.uint8) for name, content in indexes.items()}
        return cls(Database.from_bytes(database))._with_indexes(IndexFiles(files))

    @classmethod
    @contextmanager
    def changing(cls, folder: Path) -> Iterator[Self]:
        """Opens a folder, and saves to it at the end. Other writers wait, so no change is lost."""
        require_kb(folder)
        with _sole_writer(folder):
            yield (store := cls.open(folder))
            store._write(folder)

    def save(self, folder: Path) -> None:
        """Writes the KB and its indexes to a folder, which is made if need be."""
        if folder.exists() and not folder.is_dir():
            raise He2eelError(f"{folder} is a file, and a KB is a folder. Choose another path.")
        with _sole_writer(folder):
            self.require_no_news(folder)
            self._write(folder)

    def require_no_news(self, folder: Path) -> None:
        """That saving to the folder would undo nothing that was done there since it was opened."""
        if folder.resolve() != self._origin:
            return
        revision, _ = _saved_state(folder)
        if revision is not None and revision not in self._saved_revisions:
            raise He2eelError(
                f"{folder} has been changed since this KB was opened, and saving over it would "
                "lose that. Save to another folder, or open it again and repeat your changes."
            )

    @staticmethod
    def require_unedited(folder: Path) -> None:
        """That a new KB in the folder would replace only what can be built again."""
        _, is_edited = _saved_state(folder)
        if is_edited:
            raise He2eelError(
                f"{folder} holds a KB that was changed after it was built, and those changes would "
                "be lost. Choose another folder, or delete this one first."
            )

    def forget_text(self) -> None:
        """Of the labelled text that an earlier release kept, only the linked mentions stay."""
        if self._property(HOLDS_TEXT):
            with self.edit(by_hand=False) as writer:
                keep_only_mentions(writer.connection)
                writer.has_forgotten = True

    @property
    def has_outdated_index(self) -> bool:
        """One that holds what the KB has forgotten. It is still searched, but never saved."""
        return len(self._current_indexes().files) < len(self.index_files.files)

    def verify(self) -> None:
        """Reads the whole KB, and raises if it is damaged."""
        if (verdict := self._query("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise unreadable(self.path, verdict)
        for data in self.index_files.files.values():
            read_header(data, thorough=True)

    def to_bytes(self) -> bytes:
        """The KB and its indexes."""
        with self.lock:
            indexes = {name: data.data for name, data in self._current_indexes().files.items()}
            return srsly.msgpack_dumps((self._database.to_bytes(), indexes))

    def __reduce__(self) -> tuple[Any, ...]:
        # An outdated index holds what was removed. Our own workers may still search it.
        indexes = self.index_files if is_starting_a_worker() else self._current_indexes()
        return type(self), (self._database, indexes)

    def unchanging(self) -> AbstractContextManager[object]:
        """Edits wait until the block ends. Any number of threads may be in such a block."""
        return turn(self._database, edits=False)

    @property
    def lock(self) -> threading.RLock:
        """For what one thread at a time may do, such as building or searching an index."""
        return self._database.lock

    @property
    def revision(self) -> int:
        """Drawn anew by each edit and saved with the KB: equal revisions mean equal contents."""
        return self._revision

    @property
    def table(self) -> Table:
        """This revision's entities and aliases as arrays. They are indexed if they never were."""
        with self.lock:
            if (data := self.index_files.get(DIGEST)) is None:
                data = build_table_index(self, self.last_number)
                self.index_files.put(DIGEST, self._revision, data)
            if self._table is not None and self._table[0] is data:
                _, revision, table = self._table
            else:
                revision, table = None, Table([open_segment(data)])
            if revision != self._revision:
                table = table.caught_up(self, self.last_number, self._size)
                self._table = data, self._revision, table
            return table

    def __len__(self) -> int:
        return self._size

    @contextmanager
    def edit(self, *, by_hand: bool = True) -> Iterator[Writer]:
        """Make any number of changes. An exception undoes them all.

        Those that are not `by_hand` are a part of a build, which the next build may replace.
        """
        with turn(self._database, edits=True), self._database.transaction() as connection:
            writer = Writer(connection, self.last_number)
            yield writer
            has_priors = self.has_priors or writer.wrote_priors
            size = self._size + writer.entities_gained
            summary = (secrets.randbits(63), size, has_priors, writer.last_number)
            connection.execute("DELETE FROM summary")
            connection.execute("INSERT INTO summary VALUES (?, ?, ?, ?)", summary)
            if writer.has_forgotten:  # Then no earlier index is this KB's.
                connection.execute("DELETE FROM revisions")
            connection.execute("INSERT INTO revisions VALUES (?)", summary[:1])
            if by_hand:
                connection.execute("INSERT OR IGNORE INTO properties VALUES (?, 1)", (IS_EDITED,))
            connection.commit()
            if writer.has_forgotten or writer.last_number != self.last_number:
                self.cache_key = None
            self._revision, self._size, self.has_priors, self.last_number = summary
            self._caches = {}

    def _write(self, folder: Path) -> None:
        # The database last: until it is there, an index of the new contents is ignored.
        with self.lock:
            (indexes := self._current_indexes()).save(folder)
            self._database.save(folder)
            indexes.delete_others(folder)
            self._saved_revisions.add(self._revision)

    def _with_indexes(self, indexes: IndexFiles, folder: Path | None = None) -> Self:
        self.index_files, self._origin = (
            indexes.usable(self._had_revision),
            folder and folder.resolve(),
        )
        self.cache_key = f"revision {self._revision}"
        return self

    def _current_indexes(self) -> IndexFiles:
        return self.index_files.usable(self._had_revision)


def _saved_state(folder: Path) -> tuple[int | None, bool]:
    """The revision of its KB, and whether that was edited. None for no KB, or a damaged one."""
    with suppress(DamagedError):
        if (folder / FILE_NAME).is_file():
            database = Database.open(folder)
            with closing(database.connection):  # Windows cannot replace an open file.
                store = Store(database)
                return store.revision, bool(store._property(IS_EDITED))
    return None, False


@contextmanager
def _sole_writer(folder: Path) -> Iterator[None]:
    """Readers take no lock: a file that they have open is replaced, and never changed."""
    lock = FileLock(folder / _LOCK_FILE)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
