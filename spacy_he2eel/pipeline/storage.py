"""What a saved component holds, as a folder or as bytes. Reading either runs no code from it."""

import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import srsly
from spacy.kb import InMemoryLookupKB, KnowledgeBase
from spacy.util import get_package_path, is_package
from spacy.vocab import Vocab

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.serialization import agent_from_bytes
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.kb_files import open_store
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.in_memory import copy_in_memory_kb
from spacy_he2eel.pipeline.settings import Tuning
from spacy_he2eel.pipeline.starter import DEMO_KB, STARTER, read_starter

FORMAT_VERSION = 1
_HEADER, _WEIGHTS, _KB = "he2eel.json", "agent.safetensors", "kb"
_IN_MEMORY_FILES = ("contents", "strings.json")


class Saved(NamedTuple):
    """`kb_setting` is the `kb` setting at the time, so that a changed one can be noticed."""

    weights: bytes
    tuning: Tuning
    kb: KnowledgeBase | None
    kb_setting: str | None


def write_folder(saved: Saved, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _WEIGHTS).write_bytes(saved.weights)
    if saved.kb is not None:
        saved.kb.to_disk(folder / _KB)
    header = {
        "format_version": FORMAT_VERSION,
        "tuning": asdict(saved.tuning),
        "kb_setting": saved.kb_setting,
        "kb": None if saved.kb is None else _describe(saved.kb),
    }
    srsly.write_json(folder / _HEADER, header)


def read_folder(folder: Path, vocab: Vocab, *, with_kb: bool = True) -> Saved:
    header = srsly.read_json(folder / _HEADER)
    if header["format_version"] > FORMAT_VERSION:
        raise He2eelError(
            f"{folder} has format version {header['format_version']}, and this spacy_he2eel reads "
            f"up to {FORMAT_VERSION}. Upgrade spacy_he2eel."
        )
    kb = None
    if with_kb and header["kb"]:
        kb = _kb_class(header["kb"]["class"])(vocab, header["kb"]["entity_vector_length"])
        kb.from_disk(folder / _KB)
    weights = (folder / _WEIGHTS).read_bytes()
    return Saved(weights, Tuning.from_dict(header["tuning"]), kb, header["kb_setting"])


def write_bytes(saved: Saved) -> bytes:
    """The folder's files in one message, since a KnowledgeBase need only know `to_disk`."""
    with tempfile.TemporaryDirectory() as name:
        write_folder(saved, Path(name))
        files = sorted(path for path in Path(name).rglob("*") if path.is_file())
        return srsly.msgpack_dumps({p.relative_to(name).as_posix(): p.read_bytes() for p in files})


def read_bytes(data: bytes, vocab: Vocab) -> Saved:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        for relative, content in srsly.msgpack_loads(data).items():
            path = (folder / relative).resolve()
            if not path.is_relative_to(folder):
                raise He2eelError(f"These bytes are no saved he2eel component: {relative!r}.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        saved = read_folder(folder, vocab)
        if isinstance(saved.kb, DiskKB):
            saved.kb.from_bytes(saved.kb.to_bytes())  # Its file is about to go.
        return saved


def read_kb(path: str | Path, vocab: Vocab) -> DiskKB:
    """A KB folder, an entity table, or the folder of a saved `InMemoryLookupKB`."""
    folder = Path(path).expanduser()
    if not all((folder / name).is_file() for name in _IN_MEMORY_FILES):
        return DiskKB(vocab, store=open_store(path))
    kb = InMemoryLookupKB(vocab, entity_vector_length=1)  # The file has the real length.
    kb.from_disk(folder)
    return copy_in_memory_kb(kb)


def read_pretrained(name: str, vocab: Vocab) -> tuple[Agent | None, Tuning]:
    if name == STARTER:
        return read_starter()
    saved = read_folder(_find_pretrained(name), vocab, with_kb=False)
    return agent_from_bytes(saved.weights) if saved.weights else None, saved.tuning


def read_pretrained_kb(name: str, vocab: Vocab) -> KnowledgeBase | None:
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
    if len(headers) != 1:
        raise He2eelError(
            f"`pretrained` must be the path or package name of a pipeline with one he2eel "
            f"component, but {name!r} holds {len(headers)}."
        )
    return headers[0].parent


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
