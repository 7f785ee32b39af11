"""What a saved component holds, as a folder or as bytes. Reading either runs no code from it."""

import json
import os
import warnings
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import srsly
from spacy.kb import InMemoryLookupKB, KnowledgeBase
from spacy.util import get_package_path, is_package, load_config
from spacy.vocab import Vocab

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.architecture import ORIGIN
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import latest, replacing_together
from spacy_he2eel.formats.tables.kb_files import open_store
from spacy_he2eel.formats.tables.reading import AS_IT_IS, Reading
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.in_memory import copy_in_memory_kb
from spacy_he2eel.kb.store import Store
from spacy_he2eel.pipeline.settings import Tuning
from spacy_he2eel.pipeline.starter import DEMO_KB, STARTER, read_starter
from spacy_he2eel.pipeline.weights import agent_from_bytes
from spacy_he2eel.temporary import temporary_folder

FORMAT_VERSION, _FIRST_WITHOUT_TEXT = 3, 3
_HEADER, _WEIGHTS, _KB = "he2eel.json", "agent.safetensors", "kb"
_IN_MEMORY_FILES = ("contents", "strings.json")
# Windows renames no folder that holds an open file, and saving over a pipeline must.
_OPEN_FILES_ARE_FIXED = os.name == "nt"


class Saved(NamedTuple):
    """With the `kb` setting and the model's at the time, so that a changed one can be noticed."""

    weights: bytes
    tuning: Tuning
    kb: KnowledgeBase | None
    kb_setting: str | None
    model_settings: Mapping[str, Any] | None = None
    reading: Reading = AS_IT_IS
    may_hold_text: bool = False  # Words of its training texts, as formats 1 and 2 do.


def write_folder(saved: Saved, folder: Path, *, keep_kb: bool = False) -> None:
    """Write a component's weights, KB and header into `folder`, all or nothing.

    With `keep_kb`, a KB that the folder has already stays a part of it.
    """
    header = {
        "format_version": FORMAT_VERSION,
        "weights": {"bytes": len(saved.weights), "crc32": zlib.crc32(saved.weights)},
        "tuning": asdict(saved.tuning),
        "kb_setting": saved.kb_setting,
        "kb_reading": saved.reading,
        "model_settings": saved.model_settings,
        "kb": None if saved.kb is None else _describe(saved.kb),
    }
    if keep_kb and latest(folder, _KB).exists():
        earlier = _read_header(latest(folder, _HEADER))
        header |= {key: earlier.get(key) for key in ("kb", "kb_setting", "kb_reading")}
    if isinstance(saved.kb, DiskKB):
        saved.kb.store.require_no_news(latest(folder, _KB))
    with replacing_together(folder) as unfinished:
        (unfinished / _WEIGHTS).write_bytes(saved.weights)
        if saved.kb is not None:
            saved.kb.to_disk(unfinished / _KB)
        srsly.write_json(unfinished / _HEADER, header)


def read_folder(folder: Path, vocab: Vocab, *, with_kb: bool = True, copy: bool = False) -> Saved:
    """Read what `write_folder` wrote.

    Args:
        with_kb: Whether to open the KB too.
        copy: Whether the KB is copied, so that it needs the folder no more.

    Raises:
        He2eelError: A file is missing, truncated or corrupt, or is from a newer release.
    """
    header = _read_header(latest(folder, _HEADER))
    try:
        tuning, kb_setting = Tuning.from_dict(header["tuning"]), header["kb_setting"]
        reading = Reading(*map(tuple, header.get("kb_reading") or ()))
        n_bytes, checksum = int(header["weights"]["bytes"]), header["weights"]["crc32"]
        its_kb = header["kb"] and (header["kb"]["class"], int(header["kb"]["entity_vector_length"]))
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged(folder / _HEADER, f"corrupt ({error!r})") from error
    weights = _read(path := latest(folder, _WEIGHTS))
    if len(weights) < n_bytes:
        raise _damaged(path, f"truncated: it has {len(weights):,} of {n_bytes:,} bytes")
    if zlib.crc32(weights) != checksum:
        raise _damaged(path, "corrupt: its checksum is wrong")
    kb = None
    if with_kb and its_kb:
        kb = _kb_class(its_kb[0])(vocab, its_kb[1])
        if type(kb) is DiskKB and (copy or _OPEN_FILES_ARE_FIXED):
            kb.store = Store.copy_of(latest(folder, _KB))
        else:
            kb.from_disk(latest(folder, _KB))
            if copy and isinstance(kb, DiskKB):  # A subclass may read more than the store.
                kb.from_bytes(kb.to_bytes())
    settings, is_old = header.get("model_settings"), header["format_version"] < _FIRST_WITHOUT_TEXT
    return Saved(weights, tuning, kb, kb_setting, settings, reading, may_hold_text=is_old)


def write_bytes(saved: Saved) -> bytes:
    """The folder's files in one message, since a KnowledgeBase need only know `to_disk`."""
    with temporary_folder() as root:
        write_folder(saved, root)
        files = sorted(path for path in root.rglob("*") if path.is_file())
        return srsly.msgpack_dumps({p.relative_to(root).as_posix(): p.read_bytes() for p in files})


def read_bytes(data: bytes, vocab: Vocab, *, with_kb: bool = True) -> Saved:
    """Read what `write_bytes` gave, and its KB too if `with_kb`.

    Raises:
        He2eelError: The bytes are damaged, or are no saved component.
    """
    try:
        files = dict(srsly.msgpack_loads(data))
    except (ValueError, TypeError) as error:
        raise He2eelError(
            "These bytes are truncated or corrupt, or are no he2eel component."
        ) from error
    with temporary_folder() as made:
        folder = made.resolve()
        for relative, content in files.items():
            path = (folder / relative).resolve()
            if not path.is_relative_to(folder):
                raise He2eelError(f"These bytes are no saved he2eel component: {relative!r}.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return read_folder(folder, vocab, with_kb=with_kb, copy=True)


def read_kb(source: Any, vocab: Vocab, reading: Reading = AS_IT_IS) -> DiskKB:
    """Open a KB folder, a table in a file or in memory, or an `InMemoryLookupKB`'s folder.

    `reading` has the columns and options for a table.
    """
    folder = Path(source).expanduser() if isinstance(source, str | Path) else None
    if folder is None or not all((folder / name).is_file() for name in _IN_MEMORY_FILES):
        return DiskKB(vocab, store=open_store(source, reading))
    kb = InMemoryLookupKB(vocab, entity_vector_length=1)  # The file has the real length.
    kb.from_disk(folder)
    return copy_in_memory_kb(kb)


def read_pretrained(name: str, vocab: Vocab) -> tuple[Agent | None, Tuning]:
    """The agent and tuning of "starter", or of a pipeline's folder or package.

    The agent is None if the pipeline was saved with no weights.
    """
    if name == STARTER:
        return read_starter()
    saved = read_folder(folder := _find_pretrained(name), vocab, with_kb=False)
    agent = agent_from_bytes(saved.weights) if saved.weights else None
    # The first release's weights do not say which encoder they are from, but their config does.
    if agent and not agent.architecture.origin and (path := folder.parent / "config.cfg").is_file():
        component = load_config(path, interpolate=True)["components"].get(folder.name, {})
        origin = {key: value for key, value in component.get("model", {}).items() if key in ORIGIN}
        agent.architecture = replace(agent.architecture, origin=origin)
    return agent, saved.tuning


def read_pretrained_kb(name: str, vocab: Vocab) -> KnowledgeBase | None:
    """The KB saved with the pipeline `name`, if any. For "starter", the demo KB and a warning."""
    if name != STARTER:
        return read_folder(_find_pretrained(name), vocab).kb
    warnings.warn(
        "he2eel was given no KB, so it links to a small demo one. To use your own table, pass "
        "config={'kb': 'entities.csv'} to add_pipe, or --kb to the command.",
        stacklevel=2,
    )
    return read_kb(DEMO_KB, vocab)


def _find_pretrained(name: str) -> Path:
    """The component's folder in a trained pipeline, given by path or by package name."""
    root = get_package_path(name) if is_package(name) else Path(name)
    headers = sorted([*root.glob(f"*/{_HEADER}"), *root.glob(f"*/*/{_HEADER}")])
    headers = [path for path in headers if not path.parent.name.startswith(".")]
    if len(headers) != 1:
        raise He2eelError(
            f"`pretrained` must be the path or package name of a pipeline with one he2eel "
            f"component, but {name!r} holds {len(headers)}."
        )
    return headers[0].parent


def _read_header(path: Path) -> dict[str, Any]:
    content = _read(path)
    try:
        header = json.loads(content)
        is_newer = header["format_version"] > FORMAT_VERSION
    except (KeyError, TypeError, ValueError) as error:
        is_cut = content[:1] in (b"", b"{") and content.count(b"}") < max(content.count(b"{"), 1)
        raise _damaged(path, "truncated" if is_cut else "corrupt") from error
    if is_newer:
        raise He2eelError(
            f"{path.parent} is from a newer release: it has format {header['format_version']}, "
            f"and this one reads format {FORMAT_VERSION}. Upgrade spacy-he2eel."
        )
    return header


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise _damaged(path, "missing")
    return path.read_bytes()


def _damaged(path: Path, state: str) -> He2eelError:
    return He2eelError(f"{path} is {state}. Copy or save the pipeline again.")


def _describe(kb: KnowledgeBase) -> dict[str, Any]:
    return {"class": _class_name(type(kb)), "entity_vector_length": kb.entity_vector_length}


def _class_name(cls: type) -> str:
    return "DiskKB" if cls is DiskKB else f"{cls.__module__}.{cls.__qualname__}"


def _kb_class(name: str) -> type[KnowledgeBase]:
    """Only among the classes that the program has defined: a saved name is never imported."""
    for cls in _descendants(KnowledgeBase):
        if _class_name(cls) == name:
            return cls
    raise He2eelError(f"This pipeline's KB is a {name}. Import that class, then load it again.")


def _descendants(cls: type) -> Iterator[type]:
    children: list[type] = cls.__subclasses__()
    for child in reversed(children):
        yield child
        yield from _descendants(child)
