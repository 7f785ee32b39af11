"""Candidates as rows of one array, in order of span."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise

import numpy as np

from spacy_he2eel.kb.arrays import Array, places_of, ranks


class Source(IntEnum):
    """How a candidate was found."""

    ALIAS = 1
    WORDS = 2
    SPELLING = 3
    DOCUMENT = 4
    VECTOR = 5
    GENERATION = 6


class AliasKind(IntEnum):
    """Where the alias that a candidate was found by is written."""

    NONE = 0
    TABLE = 1
    TABLE_UNQUALIFIED = 2  # That of the table's row, less a qualifier in brackets.
    WORD_INDEX = 3


# What the document is allowed to know of the entity, which training may make less than the table's.
ENTITY_FIELDS = ("entity_table_count", "entity_corpus_count", "entity_count", "is_described")
FOUND = np.dtype(
    [
        ("span", "i8"),
        ("number", "i8"),  # The entity's.
        ("alias_row", "i8"),
        ("table_count", "f8"),  # Of the aliases that match the span.
        ("corpus_count", "f8"),
        ("prior", "f8"),  # The highest under any of them.
        ("exact_prior", "f8"),
        ("weight", "f8"),  # The counts and the prior together, for ranking where no model does it.
        ("closeness", "f8"),  # Of the span to the entity's closest alias.
        *zip(ENTITY_FIELDS, ("f8", "f8", "f8", "?"), strict=True),
        ("source", "i1"),
        ("alias_kind", "i1"),
        ("exact", "?"),
    ],
    align=True,
)
NOTHING: Array = np.zeros(0, FOUND)


def joined(*parts: Array) -> Array:
    """`[candidates]`: each span's from the first of these `[candidates]`, and then the next's."""
    if len(filled := [part for part in parts if len(part)]) < 2:
        return filled[0] if filled else NOTHING
    found = np.concatenate(filled, dtype=FOUND)
    return found.take(found["span"].argsort(kind="stable"))


def where(found: Array, kept: Array) -> Array:
    """A copy of those `[candidates]` that a `[candidates]` mask keeps. Indexing is much slower."""
    return found.take(kept.nonzero()[0])


def first_few(found: Array, count: int | Array) -> Array:
    """Of each span's `[candidates]`, the first `count`, which may be `[candidates]` too."""
    return where(found, ranks(found["span"]) < count)


def of_spans(found: Array, spans: Array) -> Array:
    """Those `[candidates]` that these `[spans]` have, each now with its place in `spans`."""
    owners, places = places_of(found["span"], spans)
    (taken := found.take(places))["span"] = owners
    return taken


def for_spans(found: Array, spans: Array) -> Array:
    """The reverse: `[candidates]` that were found for a selection, `[spans]`, of a batch's."""
    (moved := found.copy())["span"] = spans[found["span"]]
    return moved


def count_by_span(found: Array, among: Array, count: int) -> Array:
    """`[count]`: how many of each span's `[candidates]` are in a `[candidates]` mask."""
    return np.bincount(found["span"][among], minlength=count)


def to_bytes(rows: Array, count: int) -> list[bytes]:
    """The `[rows]` of each of `count` spans, to be kept in a cache. Their type has a "span"."""
    data, fences = rows.tobytes(), rows["span"].searchsorted(np.arange(count + 1)) * rows.itemsize
    return [data[start:stop] for start, stop in pairwise(fences.tolist())]


def from_bytes(parts: Sequence[bytes], dtype: np.dtype[np.void]) -> Array:
    """`[rows]`: those of `to_bytes`, each now with its place in `parts` for a span."""
    rows = np.frombuffer(bytearray().join(parts), dtype)
    sizes = np.fromiter(map(len, parts), np.int64, len(parts)) // dtype.itemsize
    rows["span"] = np.arange(len(parts)).repeat(sizes)
    return rows
