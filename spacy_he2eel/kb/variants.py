"""A table's terms by their letters, so that a word finds its other inflections and spellings.

The terms are sorted in three ways, and a word is compared with its neighbours in each. That takes
the same time in a table of any size.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA, Prefix

from spacy_he2eel.kb.arrays import Array, encode

TERM_BYTES, KEY_BYTES = 24, 10
_LEAST_LETTERS, _SOUND_LETTERS = 3, 7
_NEIGHBOURS = 5, 4, 2  # On each side: by the term, by its sound, and by its end.
_SAME_SOUND = bytes.maketrans(b"cqzwx", b"kksvs")
_DOUBLED = re.compile(rb"(.)\1+")
_BEST, _LEAST_LIKENESS = 0.97, 0.74


class Letters(NamedTuple):
    """`[terms]` each. A term goes by its place in `spelt`."""

    spelt: Array  # Sorted.
    sounds: Array  # Sorted.
    by_sound: Array
    endings: Array  # Sorted.
    by_ending: Array


def may_vary(term: str) -> bool:
    """Whether its variants are looked for. A number or a very short word has none."""
    return _LEAST_LETTERS <= len(term) <= TERM_BYTES and term.isalpha()


def sort_terms(terms: Sequence[str]) -> Letters:
    """Of those of a table's distinct terms that may have variants."""
    spelt = sorted([term.encode() for term in terms if may_vary(term)])
    columns = [np.array(spelt, f"S{TERM_BYTES}")]
    for keys in _keys(spelt):
        order = keys.argsort(kind="stable")
        columns += [keys[order], order.astype(np.uint32)]
    return Letters(*columns)


def variants_of(letters: Letters, terms: Sequence[str]) -> list[tuple[int, str, float]]:
    """For each pair of one of these terms and a variant: its place, the variant, their likeness."""
    if not (count := len(letters.spelt)):
        return []
    asked = [term.encode() for term in terms]
    orders = (letters.spelt, None), letters[1:3], letters[3:]
    wanted, parts = (np.array(asked, f"S{TERM_BYTES}"), *_keys(asked)), []
    for (keys, rows), own, reach in zip(orders, wanted, _NEIGHBOURS, strict=True):
        assert keys is not None
        places = (keys.searchsorted(own)[:, None] + np.arange(-reach, reach + 1)).clip(0, count - 1)
        parts.append(places if rows is None else rows[places])
    pairs = np.hstack(parts) + count * np.arange(len(terms))[:, None]
    owners, rows = np.divmod(encode(pairs.ravel())[0], count)
    ours, theirs = wanted[0][owners], letters.spelt[rows]
    scores = likeness(ours.tolist(), theirs.tolist())
    kept = (scores >= _LEAST_LIKENESS) & (ours != theirs)
    found = map(bytes.decode, theirs[kept].tolist())
    return list(zip(owners[kept].tolist(), found, scores[kept].round(3).tolist(), strict=True))


def likeness(ours: Sequence[bytes], theirs: Sequence[bytes]) -> Array:
    """`[pairs]`: from 0 to 1, how likely two terms are one word with another ending or spelling."""
    shorter, longer = np.sort([list(map(len, side)) for side in (ours, theirs)], axis=0)
    shared = process.cpdist(ours, theirs, scorer=Prefix.similarity).astype(np.int64)
    edits = process.cpdist(ours, theirs, scorer=OSA.distance).astype(np.int64)
    is_inflected = (shorter - shared <= shared // 3 + (longer == 3)) & (shorter - shared <= 3)
    by_ending = _BEST - 0.55 * (shorter + longer - 2 * shared) / (shorter + longer)
    is_respelt = (shorter >= 4) & (edits <= (longer + 1) // 4 + (longer == 6))
    by_spelling = _BEST - 0.7 * edits / longer
    return np.maximum(by_ending * is_inflected, by_spelling * is_respelt)


def _keys(terms: Sequence[bytes]) -> tuple[Array, Array]:
    """`[terms]` each: by the consonants, as "Brasil" and "Brazil" have them, and by the end."""
    sounds = [
        _DOUBLED.sub(rb"\1", term.replace(b"ph", b"f").translate(_SAME_SOUND, b"aeiouyjh"))
        for term in terms
    ]
    by_sound = [s[:_SOUND_LETTERS] + b" " + term for s, term in zip(sounds, terms, strict=True)]
    kind = f"S{KEY_BYTES}"
    return np.array(by_sound, kind), np.array([term[::-1] for term in terms], kind)
