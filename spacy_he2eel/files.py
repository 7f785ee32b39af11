"""Writing files so that a kill or a full disk leaves the earlier version whole.

All is written under a hidden name, flushed, and committed by one rename. That alone replaces a
file. No rename replaces a folder that holds anything, or several files at once, so
`replacing_together` commits them as `.finished`, and then moves each into place.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spacy_he2eel.errors import He2eelError

# A prefix, since the suffix says how a file is compressed.
UNFINISHED = ".unfinished."
_SCRATCH, _FINISHED = ".unfinished", ".finished"
_being_written: set[Path] = set()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write, which takes the place of `path` when the block ends well."""
    if path.exists() and not path.is_file():  # Such as /dev/stdout.
        yield path
        return
    target = path.resolve()
    unfinished = target.with_name(UNFINISHED + path.name)
    with writing(path), _committing(unfinished, target):
        yield unfinished


def replace_text(path: Path, text: str) -> None:
    with replacing(path) as unfinished:
        unfinished.write_text(text, encoding="utf-8")


@contextmanager
def replacing_together(folder: Path) -> Iterator[Path]:
    """Gives a folder to fill. What it holds replaces its namesakes in `folder`, all or none.

    A kill may leave some parts unmoved: read them through `latest`, or `finish_replacing` first.
    """
    with writing(folder):
        finish_replacing(folder)
        with _committing(unfinished := folder / _SCRATCH, folder / _FINISHED):
            unfinished.mkdir()
            yield unfinished
        finish_replacing(folder)


def finish_replacing(folder: Path) -> None:
    """Moves the committed parts into place, and clears what a kill has left."""
    _remove(scratch := folder / _SCRATCH)
    for part in sorted((folder / _FINISHED).glob("*")):
        target = folder / part.name
        if target.is_dir() or target.is_symlink():
            shutil.move(target, scratch)  # Deleted in place, it would be seen half gone.
        part.replace(target)
        _remove(scratch)
    _remove(folder / _FINISHED)


def latest(folder: Path, name: str) -> Path:
    """Where the current version of a part written by `replacing_together` is."""
    return unmoved if (unmoved := folder / _FINISHED / name).exists() else folder / name


def abandon_writes() -> None:
    """For a process that is about to end. Half a folder might yet be committed, so folders stay."""
    for path in list(_being_written):
        with suppress(OSError):
            path.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """The error of a full disk names no file."""
    try:
        yield
    except OSError as error:
        raise He2eelError(f"Cannot write {path}: {error}") from error


@contextmanager
def _committing(unfinished: Path, target: Path) -> Iterator[None]:
    """The block writes `unfinished`, a file or a folder."""
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove(unfinished)  # Left by a kill.
    _being_written.add(unfinished)
    try:
        yield
        for file in filter(Path.is_file, [unfinished, *unfinished.rglob("*")]):
            with file.open("r+b") as handle:
                os.fsync(handle.fileno())  # Or the rename could reach the disk first.
        if target.exists():
            shutil.copymode(target, unfinished)
        unfinished.replace(target)
    finally:
        _remove(unfinished)  # On a full disk, the room is needed.
        _being_written.discard(unfinished)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
