"""What a job has done so far, kept beside its output so that it can be resumed."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout
from spacy.language import Language

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import PRIVATE_FILE, writing
from spacy_he2eel.formats.tables.reading import Reading

FORMAT_VERSION = 1
SUFFIX = ".progress"


def model_and_kb(model: str, nlp: Language, kb: Path | None, reading: Reading) -> dict[str, Any]:
    """Fingerprints of the model and the KB, among the options that a resumed job must share."""
    return {
        "model": [model if model == "starter" else fingerprint(Path(model)), nlp.meta["version"]],
        "lang": nlp.lang,
        "kb": kb and "".join([fingerprint(kb), *reading.columns, *reading.options]),
    }


def fingerprint(path: Path) -> str:
    """A digest that changes when a file at `path` does. A package's name stands for itself."""
    path = path.expanduser()
    files = sorted(filter(Path.is_file, path.rglob("[!.]*"))) if path.is_dir() else [path]
    states = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.exists()]
    return hashlib.sha256(repr(states or str(path)).encode()).hexdigest()


class _CannotResumeError(He2eelError):
    pass


class Progress:
    """A line with the job's options, and then a line for each result. It holds the texts."""

    def __init__(self, output: Path, options: dict[str, Any]) -> None:
        self.path = output.with_name(output.name + SUFFIX)
        self._header = {"format_version": FORMAT_VERSION, **options}

    @contextmanager
    def opened(self, *, resume: bool) -> Iterator[None]:
        """Hold the file for one job: start it or, with `resume`, go on with it.

        It is deleted when the block ends well, or with nothing done.

        Raises:
            He2eelError: It holds earlier work, and that is not to be resumed or cannot be.
        """
        with self._sole_job():
            if self.is_empty():
                with writing(self.path):
                    self.path.unlink(missing_ok=True)
                self.add([self._header])
            elif resume:
                self._reopen()
            else:
                raise He2eelError(
                    f"{self.path} holds the work of an interrupted job. Pass --resume to go on "
                    "with it, or delete it to start again."
                )
            try:
                yield
                self.path.unlink()
            except BaseException as error:
                if not (self.is_empty() or isinstance(error, _CannotResumeError)):
                    print(f"The work so far is in {self.path}. --resume goes on.", file=sys.stderr)
                raise
            finally:
                if self.is_empty():
                    self.path.unlink(missing_ok=True)

    def is_empty(self) -> bool:
        """Whether no whole result is saved yet, as when there is no file."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.readline()
            return not file.readline().endswith(b"\n")
        return True

    def __iter__(self) -> Iterator[Any]:
        with self.path.open("rb") as file:
            file.readline()
            for line in file:
                yield self._parse(line)

    def add(self, results: Iterable[Any]) -> None:
        """Append each result to the file as it comes, so that a kill loses no earlier one."""
        for result in results:
            with writing(self.path), _open_to_append(self.path) as file:
                file.write(_line(result))

    def _reopen(self) -> None:
        with self.path.open("r+b") as file:
            header = self._parse(first := file.readline())
            if changed := [key for key, value in self._header.items() if header.get(key) != value]:
                raise self.cannot_resume(f"The job was started with another {changed[0]}")
            # A kill may have left half a line.
            file.truncate(len(first) + sum(len(line) for line in file if line.endswith(b"\n")))

    def _parse(self, line: bytes) -> Any:
        try:
            return json.loads(line)
        except ValueError as error:
            raise self.cannot_resume("The record of the job is corrupt") from error

    @contextmanager
    def _sole_job(self) -> Iterator[None]:
        path = self.path.with_name(f".{self.path.name}.lock")
        lock = FileLock(path, timeout=0, mode=PRIVATE_FILE)
        with writing(self.path):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise He2eelError(f"Another job is writing {self.path}.") from None
        try:
            yield
        finally:
            with suppress(OSError):  # Windows deletes it on release.
                path.unlink()
            lock.release()

    def cannot_resume(self, reason: str) -> He2eelError:
        """The error to raise when `reason` keeps the job from going on, with what to delete."""
        return _CannotResumeError(
            f"{reason}, so it cannot be resumed. Delete {self.path} to start again."
        )


def _open_to_append(path: Path) -> BinaryIO:
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
    return os.fdopen(os.open(path, flags, PRIVATE_FILE), "ab")


def _line(value: Any) -> bytes:
    return json.dumps(value).encode() + b"\n"
