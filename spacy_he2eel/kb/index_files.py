"""The indexes that lie beside a KB's database, as safetensors files that are mapped into memory."""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import UNFINISHED, replacing
from spacy_he2eel.kb.workers import is_starting_a_worker
from spacy_he2eel.temporary import make_folder, remove_folder

Bytes = NDArray[np.uint8]

FORMAT_VERSION = 3
_LENGTH_BYTES, _MAX_HEADER_BYTES = 8, 100_000_000  # Both are safetensors' own.
_DESCRIPTION, _CHECKSUM, _PLACES = "__description__", "__checksum__", "__places__"
# Opening a large KB must not read it.
_ALWAYS_CHECKED_BYTES = 100_000_000
_SUFFIX = ".index"
_EARLIER_HEADER = b'{"format_version": '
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
        """Map a KB folder's index files into memory. Nothing is read yet."""
        paths = sorted(folder.glob(f"*{_SUFFIX}"))
        return cls._mapping(path.resolve() for path in paths if _NAME.fullmatch(path.name))

    def usable(self, is_own_revision: Callable[[int], bool]) -> Self:
        """A copy without the indexes of another KB or an earlier format, which get built again."""
        kept = copy(self)
        kept.files = {
            name: data
            for name, data in self.files.items()
            if (parts := _NAME.fullmatch(name))
            and is_own_revision(int(parts["revision"]))
            and not bytes(data[_LENGTH_BYTES:][:100]).startswith(_EARLIER_HEADER)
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
        """A copy that holds the files' bytes itself, and needs no file on disk."""
        return type(self)({name: data.copy() for name, data in self.files.items()})

    def get(self, digest: str) -> Bytes | None:
        """The file, `[bytes]`, of the index for the subwords with this `digest`, or None."""
        return next((data for name, data in self.files.items() if name.startswith(digest)), None)

    def put(self, digest: str, revision: int, data: Bytes) -> None:
        """Hold `data`, `[bytes]`, as the index for `digest`, in place of any earlier one.

        `revision` is that of the KB which it covers. Nothing is written until `save`.
        """
        self._drop(digest)
        self.files[name := _name(digest, revision)] = data
        self._built.add(name)
        self._paths.pop(name, None)

    def drop_unless_new(self, digest: str, revision: int) -> None:
        """Drop the index for `digest`, unless it was built here for this `revision`.

        That one would only come out the same.
        """
        if _name(digest, revision) not in self._built:
            self._drop(digest)

    def _drop(self, digest: str) -> None:
        self.files = {n: data for n, data in self.files.items() if not n.startswith(digest)}

    def save(self, folder: Path) -> None:
        """Write the indexes into `folder`, each all or nothing, but for those that it has."""
        for name, data in self.files.items():
            target = folder / Path(name).name
            if target.exists() and target.stat().st_size == len(data) and name not in self._built:
                continue
            with replacing(target) as unfinished:
                unfinished.write_bytes(data.data)

    def delete_others(self, folder: Path) -> None:
        """Delete the index files in `folder` that are not among these, unfinished ones too."""
        for path in folder.glob(f"*{_SUFFIX}"):
            if _NAME.fullmatch(path.name.removeprefix(UNFINISHED)) and path.name not in self.files:
                with suppress(PermissionError):  # Windows keeps a file that a reader has open.
                    path.unlink()


def _name(digest: str, revision: int) -> str:
    return f"{digest}-{revision}{_SUFFIX}"


def join_parts(description: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Bytes:
    """Makes an index file. The same arguments always give the same bytes.

    Args:
        description: What JSON can hold. `read_header` gives it back.
        arrays: The parts by name, of any shape.

    Returns:
        `[bytes]`: a safetensors file of the parts, the description, and a checksum of these.
    """
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    # Not metadata: safetensors writes several keys of that in a random order.
    tensors[_DESCRIPTION] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    tensors[_CHECKSUM] = np.frombuffer(_checksum(tensors), np.uint8)
    return np.frombuffer(save(tensors, {"format_version": str(FORMAT_VERSION)}), np.uint8)


def read_header(data: Bytes, *, thorough: bool = False) -> tuple[dict[str, Any], Bytes]:
    """Checks an index file, and raises if it is truncated, corrupt or from a newer release.

    safetensors' own reader would copy each array, so that workers could not share them.

    Args:
        data: `[bytes]`, the whole file.
        thorough: Whether to verify the checksum even of a large file, which reads all of it.

    Returns:
        The description, and `[bytes]` of all the parts. Give both to `split_parts`.
    """
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    if len(data) < start <= _MAX_HEADER_BYTES:
        raise _unusable("truncated")
    try:
        tensors = json.loads(bytes(data[_LENGTH_BYTES : min(start, _MAX_HEADER_BYTES)]))
        if int(tensors["__metadata__"]["format_version"]) > FORMAT_VERSION:
            raise _unusable("from a newer release")
        places = {n: slice(*t["data_offsets"]) for n, t in tensors.items() if n != "__metadata__"}
        body = data[start:]
        if len(body) < max(place.stop for place in places.values()):
            raise _unusable("truncated")
        parts = {name: body[place] for name, place in places.items()}
        checksum = bytes(parts.pop(_CHECKSUM))
        if (thorough or len(data) <= _ALWAYS_CHECKED_BYTES) and _checksum(parts) != checksum:
            raise _unusable("corrupt")
        return json.loads(bytes(parts[_DESCRIPTION])) | {_PLACES: places}, body
    except He2eelError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise _unusable("corrupt") from error


def split_parts(header: dict[str, Any], data: Bytes, layout: dict[str, str]) -> dict[str, Any]:
    """The parts of an index file, in place.

    Args:
        header: The first result of `read_header`.
        data: The second, `[bytes]`.
        layout: The NumPy type of each part that is wanted, by name.

    Returns:
        Flat arrays by name, which share the memory of `data`.
    """
    try:
        return {name: data[header[_PLACES][name]].view(kind) for name, kind in layout.items()}
    except (KeyError, ValueError) as error:  # A large file's checksum was not verified.
        raise _unusable("corrupt") from error


def _checksum(parts: Mapping[str, NDArray[Any]]) -> bytes:
    """The CRC-32, in four bytes, of the names, sizes and contents of arrays of any shape."""
    checksum = 0
    for name in sorted(parts):
        label = f"{name} {parts[name].nbytes}".encode()
        checksum = zlib.crc32(parts[name].ravel().view(np.uint8).data, zlib.crc32(label, checksum))
    return checksum.to_bytes(4, "little")


def _unusable(state: str) -> He2eelError:
    return He2eelError(
        f"The KB's vector index is {state}. Delete the .index file in the KB's folder, and it "
        "will be built again."
    )
