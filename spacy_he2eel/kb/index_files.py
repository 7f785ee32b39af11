"""The vector indexes that lie beside a KB's database, one for each encoder."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.kb.workers import is_starting_a_worker

Bytes = NDArray[np.uint8]

_SUFFIX = ".index"
_NAME = re.compile(r"[0-9a-f]{16}-(?P<revision>[0-9]{1,19})\.index")


class IndexFiles:
    """A file is named by its subwords' digest and the revision that it covers, and never changes.

    So one that a killed save left behind cannot be taken for an index of another KB.
    """

    def __init__(self, files: dict[str, Bytes] | None = None) -> None:
        self.files = files or {}
        self._paths: dict[str, Path] = {}

    @classmethod
    def open(cls, folder: Path, is_own_revision: Callable[[int], bool]) -> Self:
        """Maps the files into memory, and reads nothing."""
        return cls._mapping(
            path.resolve()
            for path in sorted(folder.glob(f"*{_SUFFIX}"))
            if (name := _NAME.fullmatch(path.name))
            and is_own_revision(int(name["revision"]))
            and path.stat().st_size
        )

    @classmethod
    def _mapping(cls, paths: Iterable[Path]) -> Self:
        indexes = cls()
        for path in paths:
            indexes.files[path.name] = np.asarray(np.memmap(path, mode="r"))
            indexes._paths[path.name] = path
        return indexes

    def __reduce__(self) -> tuple[Any, ...]:
        if not is_starting_a_worker():
            return type(self), (self.files,)
        if not all(name in self._paths and self._paths[name].exists() for name in self.files):
            folder = Path(tempfile.mkdtemp(prefix=f"he2eel-index-{os.getpid()}-"))
            Finalize(self, shutil.rmtree, (folder, True), exitpriority=-1)
            self.save(folder)
            self._paths = {name: folder / Path(name).name for name in self.files}
        return self._mapping, ([self._paths[name] for name in self.files],)

    def get(self, digest: str) -> Bytes | None:
        return next((data for name, data in self.files.items() if name.startswith(digest)), None)

    def put(self, digest: str, revision: int, data: Bytes) -> None:
        self.drop(digest)
        self.files[f"{digest}-{revision}{_SUFFIX}"] = data

    def drop(self, digest: str) -> None:
        self.files = {n: data for n, data in self.files.items() if not n.startswith(digest)}

    def save(self, folder: Path) -> None:
        for name, data in self.files.items():
            target = folder / Path(name).name
            if target.exists() and target.stat().st_size == len(data):
                continue
            unfinished = folder / f".{uuid.uuid4().hex}"
            try:
                with unfinished.open("wb") as file:
                    file.write(data.data)
                    file.flush()
                    os.fsync(file.fileno())
                unfinished.replace(target)
            finally:
                unfinished.unlink(missing_ok=True)
        for path in folder.glob(f"*{_SUFFIX}"):
            if _NAME.fullmatch(path.name) and path.name not in self.files:
                with suppress(PermissionError):  # Windows keeps a file that a reader has open.
                    path.unlink()
