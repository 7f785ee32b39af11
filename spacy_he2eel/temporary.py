"""Folders in TMPDIR that do not outlive their process, or else not the next one.

Beside each is a file that its owner keeps locked. A process id would not tell that the owner is
gone: ids are reused, and containers may share the folder.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from uuid import uuid4

from filelock import BaseFileLock, FileLock

from spacy_he2eel.files import PRIVATE_FILE, PRIVATE_FOLDER

_PREFIX, _LOCK = "he2eel-", ".lock"
_NO_LOCK = (OSError, NotImplementedError)  # It is taken, or the file system has no locks.
# With the id of the owner. A forked child keeps its parent's: dropping a lock would release it.
_made: dict[Path, tuple[int, BaseFileLock]] = {}


def make_folder() -> Path:
    """Make a folder in TMPDIR that only this user can read. Give it to `remove_folder`."""
    clear_abandoned()
    folder = Path(tempfile.gettempdir(), _PREFIX + uuid4().hex)
    lock = FileLock(folder.with_suffix(_LOCK), mode=PRIVATE_FILE, thread_local=False)
    _made[folder] = os.getpid(), lock
    with suppress(*_NO_LOCK):
        lock.acquire()
    folder.mkdir(PRIVATE_FOLDER)
    return folder


def remove_folder(folder: Path) -> None:
    """Delete a folder from `make_folder`, if this process made it.

    A fork's parent keeps its own.
    """
    if (made := _made.get(folder)) and made[0] == os.getpid():
        _remove(folder, made[1])
        _made.pop(folder, None)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield a new folder, and delete it when the `with` block ends."""
    folder = make_folder()
    try:
        yield folder
    finally:
        remove_folder(folder)


def remove_all() -> None:
    """Delete this process's temporary folders, and those that were abandoned.

    For a process that is about to end without its exit handlers, and has killed its workers.
    """
    for folder in list(_made):
        remove_folder(folder)
    _clear.cache_clear()
    clear_abandoned()


def clear_abandoned() -> None:
    """Delete the temporary folders that killed processes have left. Each process looks once."""
    _clear(Path(tempfile.gettempdir()), os.getpid())


@lru_cache(maxsize=1)
def _clear(where: Path, pid: int) -> None:
    for path in where.glob(f"{_PREFIX}{'[0-9a-f]' * 32}{_LOCK}"):
        with suppress(*_NO_LOCK):
            is_ours = not hasattr(os, "getuid") or path.lstat().st_uid == os.getuid()
            if is_ours and (folder := path.with_suffix("")) not in _made:
                (lock := FileLock(path, timeout=0, mode=PRIVATE_FILE)).acquire()
                _remove(folder, lock)


def _remove(folder: Path, lock: BaseFileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    with suppress(OSError):
        folder.with_suffix(_LOCK).unlink()
