"""How time and memory grow with the size of the KB."""

import gc
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from spacy.kb import InMemoryLookupKB
from spacy.vocab import Vocab

from spacy_he2eel.benchmark.memory import in_new_process, private_megabytes
from spacy_he2eel.benchmark.subject import Figures, Subject, f1, link_timed, read_references, timed
from spacy_he2eel.kb import DiskKB

_OPENINGS = 9


def measure_kb_size(subject: Subject, small: Path, large: Path) -> Figures:
    """Link with the KBs `small` and `large`, each in a new process.

    Returns:
        Each one's figures, the ratios of their times, and the large one's memory against that of an
        in-memory KB.
    """
    few, many = (in_new_process(_link_with, subject, kb) for kb in (small, large))
    in_memory = in_new_process(_in_memory_megabytes, large)
    return {
        "small": few,
        "large": many,
        "in_memory_kb_megabytes": in_memory,
        "open_time_ratio": many["seconds_to_open"] / few["seconds_to_open"],
        "time_per_document_ratio": many["seconds_per_document"] / few["seconds_per_document"],
        "share_of_in_memory_kb": many["private_megabytes"] / max(in_memory, 1),
    }


def _link_with(subject: Subject, folder: Path) -> Figures:
    nlp, linker = replace(subject, kb=None).load(inference="hierarchical")
    references = read_references(subject.data, nlp, linker)

    def open_kb() -> None:
        linker.set_kb(folder)
        linker.entity_vectors()

    for file in folder.iterdir():  # Or the first KB to be measured might be the only one in cache.
        with file.open("rb") as stream:
            while stream.read(1 << 24):
                pass
    before = private_megabytes()
    openings = sorted(timed(open_kb)[1] for _ in range(_OPENINGS))
    docs, seconds = link_timed(nlp, references)
    score = f1(docs, references)
    del docs
    gc.collect()
    assert isinstance(linker.kb, DiskKB)
    return {
        "entities": len(linker.kb),
        "seconds_to_open": openings[_OPENINGS // 2],
        "seconds_per_document": seconds / len(references),
        "private_megabytes": private_megabytes() - before,
        "f1": score,
    }


def _in_memory_megabytes(folder: Path) -> float:
    """With vectors of one number, the least that it can hold."""
    store = DiskKB(Vocab()).from_disk(folder).store
    before = private_megabytes()
    kb = InMemoryLookupKB(Vocab(), entity_vector_length=1)
    for id, _ in store.names():
        kb.add_entity(id, 1, [0.0])
    for alias, rows in groupby(store.aliases(), key=lambda row: row[0]):
        ids = [id for _, id in rows]
        kb.add_alias(alias, ids, [0.0] * len(ids))
    return private_megabytes() - before
