"""A Linker on its way to another process."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from spacy.kb import KnowledgeBase
from spacy.vocab import Vocab
from thinc.api import Model

from spacy_he2eel.formats.outputs.extensions import register_extensions
from spacy_he2eel.kb.workers import is_starting_a_worker
from spacy_he2eel.pipeline import storage
from spacy_he2eel.pipeline.placement import DeviceChoice
from spacy_he2eel.pipeline.settings import Settings, Tuning


class Parts(NamedTuple):
    vocab: Vocab
    model: Model
    name: str
    settings: Settings
    scorer: Callable[..., dict[str, Any]] | None
    tuning: Tuning
    added_labels: list[str]
    kb: KnowledgeBase | None


def reduced(build: Callable[[Parts], Any], parts: Parts, devices: DeviceChoice) -> tuple[Any, ...]:
    """What a Linker's `__reduce__` returns: a function, and arguments for it that can be pickled.

    `build` makes the Linker from its `parts`. A spawned worker is told the device that `devices`
    resolves here.
    """
    if in_worker := is_starting_a_worker():  # It has not called `spacy.prefer_gpu`.
        device = str(devices.resolve(parts.settings.device))
        parts = parts._replace(settings=replace(parts.settings, device=device))
    if (kb := parts.kb) is None or inspect.isfunction(type(kb).__reduce__):
        return _rebuild, (build, parts, in_worker)
    # spaCy's KB classes cannot be pickled. The class goes along so that it gets imported.
    files = storage.write_bytes(storage.Saved(b"", parts.tuning, kb, None))
    return _rebuild, (build, parts._replace(kb=None), in_worker, files, type(kb))


def _rebuild(
    build: Callable[[Parts], Any],
    parts: Parts,
    in_worker: bool,
    kb_files: bytes | None = None,
    kb_class: type | None = None,
) -> Any:
    if in_worker:
        torch.set_num_threads(1)  # Or each worker would claim every core.
    register_extensions()  # This process may never have imported the factory.
    if kb_files is not None:
        parts = parts._replace(kb=storage.read_bytes(kb_files, parts.vocab).kb)
    return build(parts)
