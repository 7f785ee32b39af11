"""Writing files so that a kill or a full disk leaves the earlier version whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spacy_he2eel.errors import He2eelError

# A prefix, since the suffix says how a file is compressed.
UNFINISHED = ".unfinished."
_STAGING, _FINISHED = ".unfinished", ".finished"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write, which takes the place of `path` when the block ends well."""
    if path.exists() and not path.is_file():  # Such as /dev/stdout.
        yield path
        return
    target = path.resolve()
    unfinished = target.with_name(UNFINISHED + path.name)
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished.unlink(missing_ok=True)  # Left by a kill.
        try:
            yield unfinished
            flush_to_disk(unfinished)
            if target.exists():
                shutil.copymode(target, unfinished)
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)


@contextmanager
def replacing_together(folder: Path) -> Iterator[Path]:
    """Gives a folder to fill. What it holds replaces its namesakes in `folder`, all or none.

    One rename decides. A kill after it leaves some parts unmoved, so read them through `latest`.
    """
    staging = folder / _STAGING
    with writing(folder):
        _move_finished_parts(folder)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        try:
            yield staging
            flush_to_disk(staging)
            staging.rename(folder / _FINISHED)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        _move_finished_parts(folder)


def latest(folder: Path, name: str) -> Path:
    """Where the current version of a part written by `replacing_together` is."""
    return unmoved if (unmoved := folder / _FINISHED / name).exists() else folder / name


def replace_text(path: Path, text: str) -> None:
    with replacing(path) as unfinished:
        unfinished.write_text(text, encoding="utf-8")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """The error of a full disk names no file."""
    try:
        yield
    except OSError as error:
        raise He2eelError(f"Cannot write {path}: {error}") from error


def flush_to_disk(path: Path) -> None:
    """A file, or those in a folder. Without this, a rename can reach the disk before they do."""
    for file in filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]:
        with file.open("r+b") as handle:
            os.fsync(handle.fileno())


def _move_finished_parts(folder: Path) -> None:
    finished = folder / _FINISHED
    for part in sorted(finished.glob("*")):
        target = folder / part.name
        if target.is_symlink():
            target.unlink()
        elif target.is_dir():
            shutil.rmtree(target)
        part.replace(target)
    shutil.rmtree(finished, ignore_errors=True)
