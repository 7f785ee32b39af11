"""The entities with an alias one letter off."""

from collections.abc import Sequence

import numpy as np

from spacy_he2eel.candidates.found import Source, joined
from spacy_he2eel.candidates.lookalikes import names_another
from spacy_he2eel.candidates.rows import likeliest, of_rows, rows_under
from spacy_he2eel.candidates.scope import Surfaces
from spacy_he2eel.kb.arrays import NO_ROWS, Array, Coded
from spacy_he2eel.kb.hashes import hash_strings, one_letter_off
from spacy_he2eel.kb.keys import key_of
from spacy_he2eel.kb.table import Table

_MAX_CANDIDATES = 5
# One letter changes a short name into another, and a long one is found by its other words.
_MISSPELT_LENGTHS = range(5, 61)


def match(surfaces: Surfaces, found: Array) -> Array:
    """The `[candidates]` so far, and those of a misspelling for the spans that have none."""
    scope = surfaces.scope
    is_unmatched = np.bincount(found["span"], minlength=len(surfaces)) == 0
    asked = np.flatnonzero(is_unmatched & scope.has_vectors[surfaces.documents])
    if scope.vectors is None or not len(asked):  # The alphabet is the vector index's.
        return found
    table, strings = scope.own_table, surfaces.strings
    owners, keys = near_keys(table, strings.take(asked).tolist(), scope.vectors.alphabet)
    if not len(keys):
        return found
    spans, rows = rows_under(surfaces, asked[owners], keys)
    kept = ~strings.take(spans).map_with(table.spellings(rows), names_another)
    misspelt = of_rows(surfaces, spans[kept], rows[kept], Source.SPELLING)
    return joined(found, likeliest(surfaces, misspelt, _MAX_CANDIDATES))


def misspelt_rows(table: Table, names: Sequence[str], alphabet: str) -> tuple[Array, Array]:
    """The rows whose key is one letter off a name's, and that do not name another.

    Returns:
        `[found]` each: the name's index, rising, and the row.
    """
    owners, keys = near_keys(table, names, alphabet)
    places, rows = table.rows_under(keys)
    kept = ~Coded(names, owners[places]).map_with(table.spellings(rows), names_another)
    return owners[places[kept]], rows[kept]


def near_keys(table: Table, names: Sequence[str], alphabet: str) -> tuple[Array, Array]:
    """The table's keys that are at most one letter off those of the names.

    Returns:
        `[keys]` each: the name's index, rising, and the key's hash, in the keys' own order.
    """
    keys = [key if len(key) in _MISSPELT_LENGTHS else "" for key in map(key_of, names)]
    asked, pairs = np.flatnonzero(list(map(bool, keys))), [(NO_ROWS, NO_ROWS.view(np.uint64))]
    for owners, variants in one_letter_off(Coded(keys, asked).tolist(), alphabet):
        cells = np.flatnonzero(table.may_have_key(variants))
        pairs.append((asked[owners[cells // variants.shape[1]]], variants.ravel()[cells]))
    owners, variants = map(np.concatenate, zip(*pairs, strict=True))
    places, rows = table.rows_under(variants)
    if not len(rows):
        return NO_ROWS, variants[:0]
    places, firsts = np.unique(places, return_index=True)
    spellings = table.spellings(rows[firsts]).tolist()
    near = sorted(set(zip(owners[places].tolist(), map(key_of, spellings), strict=True)))
    return np.array([owner for owner, _ in near], np.int64), hash_strings([key for _, key in near])
