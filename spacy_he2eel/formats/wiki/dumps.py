"""What reading any dump takes: checks up front, and room on disk."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from spacy_he2eel.errors import He2eelError


def require_folder_path(out: Path) -> None:
    """Raise He2eelError if `out`, or a folder above it, is a file.

    Saving would find this too, but only after hours of reading.
    """
    existing = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise He2eelError(f"{existing} is a file, and a KB is a folder. Choose another path.")


class DamagedDump(He2eelError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)  # As they were given, so that a worker can send it.
        self.path = path

    def __str__(self) -> str:
        remedy = "The dump is truncated or corrupt: download it again. Nothing was written."
        return f"{self.args[1]}. {remedy}"


@contextmanager
def open_spool(schema: str) -> Iterator[sqlite3.Connection]:
    """Yield a connection to a temporary database with this `schema`.

    It has no name, and so is gone even if the process is killed.
    """
    try:
        with closing(sqlite3.connect("")) as spool:
            spool.executescript(f"PRAGMA journal_mode = OFF; {schema}")
            yield spool
    except sqlite3.OperationalError as error:
        raise He2eelError(
            f"Cannot write temporary files ({error}). Set TMPDIR to a folder with more room."
        ) from error
