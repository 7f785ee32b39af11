"""The index that holds a KB's entities and aliases as arrays: its layout, and building it."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spacy_he2eel.kb.arrays import Array, look_up
from spacy_he2eel.kb.hashes import hash_strings
from spacy_he2eel.kb.index_files import Bytes, join_parts, read_header, split_parts
from spacy_he2eel.kb.keys import base_of
from spacy_he2eel.kb.reader import Reader

# It needs no model, so one serves them all. Another layout needs another digest.
DIGEST = hashlib.sha256(b"table 1").hexdigest()[:16]
ENTITY = np.dtype(
    [
        *[("name_hash", "<u8"), ("types_hash", "<u8")],
        *[("table_count", "<f8"), ("count", "<f8"), ("corpus_count", "<u4")],
        *[("first_alias", "<u4"), ("n_aliases", "<u4")],  # In `by_entity`.
        ("is_described", "?"),
    ]
)
ALIAS = np.dtype(
    [
        *[("hash", "<u8"), ("table_count", "<f8"), ("prior", "<f8"), ("corpus_count", "<u4")],
        ("number", "<u4"),  # Its entity's.
        ("spelling", "<u4"),  # In `spellings`, which are in order of key and then of alias.
        ("listed", "?"),
    ]
)
ENTITY_STRINGS = 4  # Its id, name, description, and types as JSON.
_FILTER_BITS_PER_KEY = 16


class Segment(NamedTuple):
    """The entities of a range of numbers, and a row for each of their aliases."""

    places: Array  # [numbers in the range]: in `entities`, or -1
    entities: Array  # [entities] of `ENTITY`, in order of id
    strings: Array  # [bytes] of UTF-8
    string_starts: Array  # [entity strings * entities + 1]
    ids: Array  # [entities]: their hashes, sorted
    id_numbers: Array  # [entities]: the number of each of those
    keys: Array  # [rows]: the hash of each one's key, sorted. Under a key, the commonest is first.
    aliases: Array  # [rows] of `ALIAS`
    spellings: Array  # [bytes] of UTF-8
    spelling_starts: Array  # [rows + 1]
    by_entity: Array  # [rows]: each entity's rows together, in the order of their spellings
    bases: Array  # [qualified rows]: the hash of each alias less its qualifier, sorted
    base_rows: Array  # [qualified rows]
    key_filter: Array  # [a power of 2]: a bit is set for the first bits of each key's hash


_RECORDS = {"entities": ENTITY, "aliases": ALIAS}
_LAYOUT: dict[str, Any] = dict.fromkeys(Segment._fields, "<u4") | {
    **dict.fromkeys(["ids", "keys", "bases"], "<u8"),
    **dict.fromkeys(["string_starts", "spelling_starts"], "<i8"),
    **dict.fromkeys(["strings", "spellings", "key_filter"], "u1"),
    "places": "<i4",
    **_RECORDS,
}


def build_table_index(reader: Reader, last_number: int) -> Bytes:
    """`[bytes]`: the file for a whole KB, in which no entity has a number above `last_number`."""
    arrays = read_segment(reader, 0, last_number)._asdict()
    parts = {name: np.asarray(arrays[name], kind) for name, kind in _LAYOUT.items()}
    return join_parts({}, parts | {name: parts[name].view("u1") for name in _RECORDS})


def open_segment(data: Bytes) -> Segment:
    """The arrays in a file's `[bytes]`, in place. Its range of numbers starts at 1."""
    return Segment(**split_parts(*read_header(data), _LAYOUT))


def read_segment(reader: Reader, after: int, last_number: int) -> Segment:
    """Reads the entities numbered above `after`, up to `last_number`. Hold the store's lock."""
    entities, numbers, ids, strings, sizes = _columns(
        map(_entity_page, reader.entity_pages(after)), _entity_page([])
    )
    places = np.full(last_number - after, -1, np.int32)
    places[numbers - after - 1] = np.arange(len(numbers))
    by_id = ids.argsort(kind="stable")
    aliases, keys, their_ids, bases, spellings, spelling_sizes = _columns(
        map(_alias_page, reader.alias_pages(after)), _alias_page([])
    )
    owners = look_up(ids[by_id], by_id, their_ids)
    aliases["number"], aliases["spelling"] = numbers[owners], np.arange(len(owners))
    entities["n_aliases"] = n_aliases = np.bincount(owners, minlength=len(entities))
    entities["first_alias"] = n_aliases.cumsum() - n_aliases
    is_name = aliases["hash"] == entities["name_hash"][owners]
    order = np.lexsort((owners, ~is_name, -(weights(aliases) + entities["count"][owners]), keys))
    rows = np.empty(len(order), np.uint32)
    rows[order] = np.arange(len(order))
    qualified = np.flatnonzero(bases)
    qualified = qualified[bases[qualified].argsort(kind="stable")]
    key_filter = np.zeros(1 << (_FILTER_BITS_PER_KEY * len(keys) // 8).bit_length(), np.uint8)
    np.bitwise_or.at(key_filter, *filter_bits(key_filter, keys))
    return Segment(
        *(places, entities, strings, np.append(0, sizes.cumsum()), ids[by_id], numbers[by_id]),
        *(keys[order], aliases[order], spellings, np.append(0, spelling_sizes.cumsum())),
        *(rows[owners.argsort(kind="stable")], bases[qualified], rows[qualified], key_filter),
    )


def weights(aliases: Array) -> Array:
    """`[rows]`: the counts and the prior together, of `[rows]` of `ALIAS`."""
    return aliases["table_count"] + aliases["corpus_count"] + aliases["prior"]


def filter_bits(key_filter: Array, keys: Array) -> tuple[Array, Array]:
    """The byte of the filter, and the mask of the bit, for each of the hashes, in their shape."""
    bits = (keys >> np.uint64(62 - len(key_filter).bit_length())).view(np.int64)
    return bits >> 3, np.uint8(1) << (bits.astype(np.uint8) & np.uint8(7))


def _entity_page(rows: Sequence[Any]) -> tuple[Array, ...]:
    """`[rows]` of `ENTITY`, numbers and hashes of ids, and then their `_packed` strings."""
    ids, names, descriptions, types, *counts, numbers = (
        zip(*rows, strict=True) if rows else [()] * 8
    )
    entities = np.zeros(len(rows), ENTITY)
    entities["name_hash"], entities["types_hash"] = hash_strings(names), hash_strings(types)
    entities["table_count"], entities["corpus_count"], entities["count"] = counts
    entities["is_described"] = list(map(bool, descriptions))
    strings = _packed([string for row in rows for string in row[:ENTITY_STRINGS]])
    return entities, np.array(numbers, np.int64), hash_strings(ids), *strings


def _alias_page(rows: Sequence[Any]) -> tuple[Array, ...]:
    """`[rows]` of `ALIAS` and hashes of keys, ids and bases, and the `_packed` aliases."""
    keys, spellings, ids, *columns = zip(*rows, strict=True) if rows else [()] * 7
    aliases = np.zeros(len(rows), ALIAS)
    aliases["hash"] = hash_strings(spellings)
    aliases["table_count"], aliases["corpus_count"], aliases["listed"], aliases["prior"] = columns
    bases = [base_of(alias) if " (" in alias or ", " in alias else "" for alias in spellings]
    return aliases, hash_strings(keys), hash_strings(ids), hash_strings(bases), *_packed(spellings)


def _packed(strings: Sequence[str]) -> tuple[Array, Array]:
    """`[bytes]` of them all, and their `[strings]` sizes."""
    encoded = list(map(str.encode, strings))
    sizes = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return np.frombuffer(b"".join(encoded), np.uint8), sizes


def _columns(pages: Iterable[tuple[Array, ...]], empty: tuple[Array, ...]) -> list[Array]:
    """Each array of the pages, joined."""
    return list(map(np.concatenate, zip(*(list(pages) or [empty]), strict=True)))
