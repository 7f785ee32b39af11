"""What was built from a table, kept in the user's cache folder for the next start.

An entry is a zip file, written whole and never changed. A reader copies it out and checks it as it
does, so nothing that happens to the folder later, and no edit of the copy, can do harm.
"""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TypeVar
from zipfile import ZipFile

from platformdirs import user_cache_path

from spacy_he2eel.errors import He2eelError

_Found = TypeVar("_Found")

FORMAT_VERSION = 1
_FOLDER_VARIABLE, _SIZE_VARIABLE = "HE2EEL_CACHE_DIR", "HE2EEL_CACHE_MB"
_DEFAULT_MEGABYTES, _MAX_FILES = 4_000, 1_000
# The folder may hold other things. An unfinished entry has more after the suffix.
_NAME = re.compile(r"[0-9a-f]{32}\.he2eel-v[0-9]+(\.\w+)?")
_LIBRARIES = (
    "spacy-he2eel anyascii fastobo numpy openpyxl pyarrow PyStemmer rdflib regex tokenizers"
)


def folder() -> Path | None:
    """The cache's folder, as the environment or the platform has it.

    None for a user with no home.
    """
    with suppress(RuntimeError):
        if chosen := os.environ.get(_FOLDER_VARIABLE):
            return Path(chosen).expanduser()
        if (default := user_cache_path("spacy-he2eel", appauthor=False)).is_absolute():
            return default
    return None


def max_bytes() -> int:
    """The most that the cache may hold, as the environment sets it. 0 turns the cache off.

    Raises:
        He2eelError: The variable is not a whole number of megabytes.
    """
    megabytes = os.environ.get(_SIZE_VARIABLE) or str(_DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise He2eelError(
            f"{_SIZE_VARIABLE} must be a whole number of megabytes, or 0 for no cache, "
            f"not {megabytes!r}."
        )
    return int(megabytes) * 1_000_000


def fetch(key: str, read: Callable[[ZipFile], _Found]) -> _Found | None:
    """What `read` makes of the entry for `key`, or None unless that is there and sound.

    `read` must read a part to its end, so that its checksum is verified.
    """
    if path := _path(key):
        # Damage can raise nearly anything, and the answer to all of it is to build again.
        with suppress(Exception), ZipFile(path) as entry:
            if entry.comment == path.name.encode():
                with suppress(OSError):
                    os.utime(path)
                return read(entry)
    return None


def keep(
    key: str, parts: Mapping[str, Path | bytes | memoryview], *, beside: Iterable[str] = ()
) -> None:
    """Store `parts`, which are files or bytes by name, as the entry for `key`.

    Nothing is stored if the folder does not take it, or if it would push out the entries that it is
    used `beside`.
    """
    if (path := _path(key)) is None:
        return
    with suppress(OSError):
        size = sum(p.stat().st_size if isinstance(p, Path) else len(p) for p in parts.values())
        sizes = files()
        if size + sum(sizes.get(_path(other) or path, 0) for other in beside) > max_bytes():
            return
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, name = tempfile.mkstemp(prefix=f"{path.name}.", dir=path.parent)
        try:
            with (
                os.fdopen(handle, "wb") as file,
                ZipFile(file, "w", strict_timestamps=False) as entry,
            ):
                entry.comment = path.name.encode()
                for part, content in parts.items():
                    if isinstance(content, Path):
                        entry.write(content, part)
                    else:
                        entry.writestr(part, content)
            Path(name).replace(path)
        finally:
            Path(name).unlink(missing_ok=True)
        _trim()


def files() -> dict[Path, int]:
    """The cache's files with their sizes in bytes, the last used first."""
    found, where = {}, folder()
    for path in where.glob("*.he2eel-v*") if where else ():
        if _NAME.fullmatch(path.name):
            with suppress(FileNotFoundError):  # Another process has just deleted it.
                found[path] = path.stat()
    return {p: found[p].st_size for p in sorted(found, key=lambda p: -found[p].st_mtime_ns)}


def clear() -> None:
    """Delete all of the cache's files. A KB that is open has its own copy."""
    for path in files():
        path.unlink(missing_ok=True)


def _trim() -> None:
    room = max_bytes()
    for place, (path, size) in enumerate(files().items()):
        if (room := room - size) < 0 or place >= _MAX_FILES:
            with suppress(OSError):  # Windows keeps a file that is being read.
                path.unlink()


def _path(key: str) -> Path | None:
    if not (max_bytes() and (where := folder())):
        return None
    digest = hashlib.sha256(f"{_builder()} {key}".encode()).hexdigest()
    return where / f"{digest[:32]}.he2eel-v{FORMAT_VERSION}"


@lru_cache(maxsize=1)
def _builder() -> str:
    """Names the code that makes an entry. A version number alone would miss a checkout's edits."""
    digest, package = hashlib.sha256(sys.version.encode()), Path(__file__).parent.parent
    for path in sorted(package.rglob("*.py")):
        with suppress(OSError):
            digest.update(path.read_bytes())
    for library in _LIBRARIES.split():
        with suppress(PackageNotFoundError):
            digest.update(f"{library} {version(library)}".encode())
    return digest.hexdigest()
