"""An entity table's KB, from the cache if the same table was built before."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from zipfile import ZipFile

from spacy_he2eel.formats.lines import format_suffix
from spacy_he2eel.formats.tables import notices
from spacy_he2eel.formats.tables.parquet import parquet_parts
from spacy_he2eel.formats.tables.reading import Reading
from spacy_he2eel.kb import cache
from spacy_he2eel.kb.database import FILE_NAME, Database
from spacy_he2eel.kb.store import Store

_WARNINGS = "warnings.json"


def cached_store(table: Path, reading: Reading, build: Callable[[], Store]) -> Store:
    """The store of `table` as read by `reading`: the cache's, or else what `build` gives.

    A new one is cached with the warnings that it gave, and they are given again at each use.
    """
    if not (cache.max_bytes() and (key := _key(table, reading))):
        return build()
    if found := cache.fetch(key, _read):
        store, messages = found
        for message in messages:
            notices.warn(f"{table}{message}")
    else:
        with notices.recording() as messages:
            store = build()
        if _key(table, reading) != key:  # It changed while it was read.
            return store
        messages = [message.removeprefix(str(table)) for message in messages]
        cache.keep(key, {FILE_NAME: store.path, _WARNINGS: json.dumps(messages).encode()})
    store.cache_key = key
    return store


def _key(table: Path, reading: Reading) -> str | None:
    """The suffixes say how the bytes are read, and a part's folders may hold columns."""
    digests = []
    try:
        for part in parquet_parts(table):
            with part.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            digests.append(
                [digest, format_suffix(part), part.suffix, part.relative_to(table).parts[:-1]]
            )
    except OSError:  # The reader has the message for that.
        return None
    return json.dumps([digests, reading])


def _read(entry: ZipFile) -> tuple[Store, list[str]]:
    with entry.open(FILE_NAME) as source:
        return Store(Database.from_stream(source)), json.loads(entry.read(_WARNINGS))
