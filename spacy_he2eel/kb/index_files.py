"""The vector indexes that lie beside a KB's database, one for each encoder."""

import json
import re
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from functools import reduce
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import UNFINISHED, replacing
from spacy_he2eel.kb.workers import is_starting_a_worker
from spacy_he2eel.temporary import make_folder, remove_folder

Bytes = NDArray[np.uint8]

FORMAT_VERSION = 3
_LENGTH_BYTES, _CRC_BYTES, _MAX_HEADER_BYTES = 8, 4, 100_000_000
# Opening a large KB must not read it.
_ALWAYS_CHECKED_BYTES = 100_000_000
_SUFFIX = ".index"
_EARLIER_HEADERS = [b'{"format_version": %d,' % version for version in range(1, FORMAT_VERSION)]
_NAME = re.compile(r"[0-9a-f]{16}-(?P<revision>[0-9]{1,19})\.index")


class IndexFiles:
    """A file is named by its subwords' digest and the revision that it covers, and never changes.

    So one that a killed save left behind cannot be taken for an index of another KB.
    """

    def __init__(self, files: dict[str, Bytes] | None = None) -> None:
        self.files = files or {}
        self._paths: dict[str, Path] = {}
        self._built: set[str] = set()

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Maps the files into memory, and reads nothing."""
        paths = sorted(folder.glob(f"*{_SUFFIX}"))
        return cls._mapping(path.resolve() for path in paths if _NAME.fullmatch(path.name))

    def usable(self, is_own_revision: Callable[[int], bool]) -> Self:
        """Less those of another KB or an earlier format, which are built again when needed."""
        kept = copy(self)
        kept.files = {
            name: data
            for name, data in self.files.items()
            if (parts := _NAME.fullmatch(name))
            and is_own_revision(int(parts["revision"]))
            and not bytes(data[_LENGTH_BYTES:][:100]).startswith(tuple(_EARLIER_HEADERS))
        }
        return kept

    @classmethod
    def _mapping(cls, paths: Iterable[Path]) -> Self:
        indexes = cls()
        for path in paths:
            with suppress(FileNotFoundError):  # A writer has just replaced the KB.
                if path.stat().st_size:
                    indexes.files[path.name] = np.asarray(np.memmap(path, mode="r"))
                    indexes._paths[path.name] = path
        return indexes

    def __reduce__(self) -> tuple[Any, ...]:
        if not is_starting_a_worker():
            return type(self), (self.files,)
        if not all(name in self._paths and self._paths[name].exists() for name in self.files):
            folder = make_folder()
            Finalize(self, remove_folder, (folder,), exitpriority=-1)
            self.save(folder)
            self._paths = {name: folder / Path(name).name for name in self.files}
        return self._mapping, ([self._paths[name] for name in self.files],)

    def in_memory(self) -> Self:
        return type(self)({name: data.copy() for name, data in self.files.items()})

    def get(self, digest: str) -> Bytes | None:
        return next((data for name, data in self.files.items() if name.startswith(digest)), None)

    def put(self, digest: str, revision: int, data: Bytes) -> None:
        self._drop(digest)
        self.files[name := _name(digest, revision)] = data
        self._built.add(name)
        self._paths.pop(name, None)

    def drop_unless_new(self, digest: str, revision: int) -> None:
        """One that was built here, for this revision, would only come out the same."""
        if _name(digest, revision) not in self._built:
            self._drop(digest)

    def _drop(self, digest: str) -> None:
        self.files = {n: data for n, data in self.files.items() if not n.startswith(digest)}

    def save(self, folder: Path) -> None:
        for name, data in self.files.items():
            target = folder / Path(name).name
            if target.exists() and target.stat().st_size == len(data) and name not in self._built:
                continue
            with replacing(target) as unfinished:
                unfinished.write_bytes(data.data)

    def delete_others(self, folder: Path) -> None:
        for path in folder.glob(f"*{_SUFFIX}"):
            if _NAME.fullmatch(path.name.removeprefix(UNFINISHED)) and path.name not in self.files:
                with suppress(PermissionError):  # Windows keeps a file that a reader has open.
                    path.unlink()


def _name(digest: str, revision: int) -> str:
    return f"{digest}-{revision}{_SUFFIX}"


def join_parts(description: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Bytes:
    """A file's bytes: the header's length, the header, the parts, and a checksum of all these."""
    parts = {name: array.ravel().view(np.uint8).data for name, array in arrays.items()}
    lengths = {f"{name}_bytes": len(part) for name, part in parts.items()}
    header = json.dumps({"format_version": FORMAT_VERSION, **description, **lengths}).encode()
    header += b" " * (-len(header) % 8)  # So that the parts are aligned.
    pieces: list[bytes | memoryview] = [
        len(header).to_bytes(_LENGTH_BYTES, "little"),
        header,
        *parts.values(),
    ]
    checksum = reduce(lambda so_far, piece: zlib.crc32(piece, so_far), pieces, 0)
    return np.frombuffer(b"".join([*pieces, checksum.to_bytes(_CRC_BYTES, "little")]), np.uint8)


def read_header(data: Bytes, *, thorough: bool = False) -> tuple[dict[str, Any], Bytes]:
    """The header, and the parts after it. A large file's checksum is read only if `thorough`."""
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    if len(data) < start <= _MAX_HEADER_BYTES:
        raise _unusable("truncated")
    try:
        header = json.loads(bytes(data[_LENGTH_BYTES : min(start, _MAX_HEADER_BYTES)]))
        is_newer = header["format_version"] > FORMAT_VERSION
        end = start + sum(header[key] for key in header if key.endswith("_bytes"))
    except (ValueError, KeyError, TypeError) as error:
        raise _unusable("corrupt") from error
    if is_newer:
        raise _unusable("from a newer release")
    if len(data) < end + _CRC_BYTES:
        raise _unusable("truncated")
    is_checked = thorough or len(data) <= _ALWAYS_CHECKED_BYTES
    if is_checked and zlib.crc32(data[:end].data).to_bytes(_CRC_BYTES, "little") != bytes(
        data[end:]
    ):
        raise _unusable("corrupt")
    return header, data[start:end]


def split_parts(header: dict[str, Any], data: Bytes, layout: dict[str, str]) -> dict[str, Any]:
    """Flat arrays, in place. `layout` has each one's name and type, in order."""
    arrays, start = {}, 0
    for name, kind in layout.items():
        arrays[name] = data[start : (start := start + header[f"{name}_bytes"])].view(kind)
    return arrays


def _unusable(state: str) -> He2eelError:
    return He2eelError(
        f"The KB's vector index is {state}. Delete the .index file in the KB's folder, and it "
        "will be built again."
    )
