"""The tables that labelled texts name, of which those used last stay open with their indexes."""

from collections import OrderedDict
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from spacy_he2eel.formats.tables.kb_files import open_store
from spacy_he2eel.kb.database import FILE_NAME, Database
from spacy_he2eel.kb.store import Store

# A table with fewer entities is indexed again in a moment.
_LARGE = 1_000
_MOST_OPEN = 100


class _Version(NamedTuple):
    path: str
    modified: int
    size: int


# Apart, so that thousands of small tables do not push a large one out.
_small, _large = OrderedDict[_Version, Store](), OrderedDict[_Version, Store]()


def open_table(path: str) -> Store:
    """The store of the entity table or KB folder at `path`. It is shared, so do not edit it."""
    database = Path(path, FILE_NAME)
    status = (database if database.is_file() else Path(path)).stat()
    version = _Version(path, status.st_mtime_ns, status.st_size)
    for stores in (_small, _large):
        if version in stores:
            stores.move_to_end(version)
            return stores[version]
    store = open_store(path)
    store.forget_text()  # As in the KB that a pipeline is saved with.
    stores, store = (_large, store) if len(store) >= _LARGE else (_small, _in_memory(store))
    stores[version] = store
    if len(stores) > _MOST_OPEN:
        stores.popitem(last=False)
    return store


def close_tables() -> None:
    """Let go of every table that `open_table` keeps."""
    _small.clear()
    _large.clear()


def _in_memory(store: Store) -> Store:
    """A copy with no open file and no entry in the cache: an epoch may read thousands of tables."""
    source, copy = Database.reading(store.path), Database()
    with closing(source.connection):
        source.connection.backup(copy.connection)
    return Store(copy)
