"""Writing files so that a kill or a full disk leaves the earlier version whole.

All is written under a hidden name, flushed, and committed by one rename. That alone replaces a
file. No rename replaces a folder that holds anything, or several files at once, so
`replacing_together` commits them as `.finished`, and then moves each into place.

Until it is committed, only its owner can read it. It then gets the mode of what it replaces.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spacy_he2eel.errors import He2eelError

# A prefix, since the suffix says how a file is compressed.
UNFINISHED = ".unfinished."
PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700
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
        access = target.stat() if target.exists() else _status_of_a_new_file(unfinished)
        unfinished.touch(PRIVATE_FILE, exist_ok=False)
        yield unfinished
        _flush(unfinished)
        _give_access(unfinished, access)


def replace_text(path: Path, text: str) -> None:
    """Write `text` to `path` as UTF-8, all or nothing."""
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
            unfinished.mkdir(PRIVATE_FOLDER)
            yield unfinished
            for part in unfinished.rglob("*"):
                if part.is_file():
                    _flush(part)
                if (earlier := folder / part.relative_to(unfinished)).exists():
                    _give_access(part, earlier.stat())
            unfinished.chmod(folder.stat().st_mode & 0o755)  # For the readers of `latest`.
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
    """Delete the unfinished files that this process is writing.

    For a process that is about to end. Half a folder might yet be committed, so folders stay.
    """
    for path in list(_being_written):
        with suppress(OSError):
            path.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError inside the `with` block into a He2eelError that names `path`.

    The error of a full disk names no file.
    """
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
        unfinished.replace(target)
    finally:
        _remove(unfinished)  # On a full disk, the room is needed.
        _being_written.discard(unfinished)


def _flush(file: Path) -> None:
    with file.open("r+b") as handle:
        os.fsync(handle.fileno())  # Or the rename could reach the disk first.


def _status_of_a_new_file(path: Path) -> os.stat_result:
    """The umask alone does not tell its mode: the folder may have a default ACL."""
    path.touch(exist_ok=False)
    status = path.stat()
    path.unlink()
    return status


def _give_access(path: Path, like: os.stat_result) -> None:
    mode, own = stat.S_IMODE(like.st_mode), path.stat()
    if stat.S_IFMT(like.st_mode) != stat.S_IFMT(own.st_mode):
        return
    if own.st_gid != like.st_gid:
        try:
            os.chown(path, -1, like.st_gid)
        except OSError:  # Our own group gets no more than anyone had.
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if path.is_dir():
        mode |= stat.S_IRWXU  # Or it could not be moved into place.
    with suppress(PermissionError):  # A file system without modes.
        path.chmod(mode)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
