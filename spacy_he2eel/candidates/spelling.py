"""The entities with an alias one letter off, and what fuzzy matching must not pass over."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import regex
from rapidfuzz import fuzz, process

from spacy_he2eel.candidates.alias import likeliest, of_rows, rows_under, types_at
from spacy_he2eel.candidates.lookup import Candidate, Lookup
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.kb.index import Entry
from spacy_he2eel.kb.keys import NUMERALS, alias_key, can_name, differ_in_sign, sorted_words
from spacy_he2eel.kb.reader import AliasRow
from spacy_he2eel.kb.scripts import is_latin, only_sound_alike
from spacy_he2eel.kb.store import Store

ORDER = 20
_MAX_CANDIDATES = 5
# One letter changes a short name into another, and a long one is found by its other words.
_MISSPELT_LENGTHS = range(5, 61)
# A number, a Roman one, or a letter that stands alone, but not as an initial, "'s" or "X-linked".
_MARK = regex.compile(r"\d+|(?<![\p{L}'’.&])(?:[ivx]{2,5}|[a-z](?![.&]|-\p{L}))(?!\p{L})")
# A word of one letter or digit, "X-linked" included, but not an initial, "'s" or "1.5".
_LONE = regex.compile(r"(?<![\p{L}\d'’.&])[a-z\d](?![\p{L}\d.&])")


def match(lookup: Lookup, bounds: Bounds, found: list[Candidate]) -> list[Candidate]:
    """Only where nothing else matches. The alphabet is the vector index's."""
    if found or lookup.vectors is None:
        return found
    surface = lookup.text.surface(*bounds)
    vectors, types = lookup.vectors, types_at(lookup, bounds)
    rows = misspelt_rows(vectors.store, surface, vectors.alphabet, types)
    return likeliest(of_rows(lookup, surface, rows, "spelling"), surface, _MAX_CANDIDATES)


def misspelt_rows(
    store: Store, surface: str, alphabet: str, types: frozenset[str] | None = None
) -> list[tuple[AliasRow, Entity]]:
    key = alias_key(surface)

    def fetch(_: list[str]) -> dict[str, list[str]]:
        # What comes before the wrong letter is the start of some key.
        variants = one_letter_off(key, alphabet, last_place=store.shared_start(key))
        return {key: store.known_keys(variants)}

    keys = store.cached(("near keys", alphabet), [key], fetch, 20_000)[key] or []
    rows = (pair for near in keys for pair in rows_under(store, near, types))
    return [(row, entity) for row, entity in rows if not names_another(surface, row.alias)]


def one_letter_off(key: str, alphabet: str, *, last_place: int) -> Iterator[str]:
    """The keys with a letter dropped, added, replaced, or swapped with the next."""
    if len(key) not in _MISSPELT_LENGTHS:
        return
    for place in range(last_place + 1):
        head, tail = key[:place], key[place:]
        yield from (head + letter + tail for letter in alphabet)
        if tail[:1].isalpha():
            yield head + tail[1:]
            yield head + tail[1:2] + tail[0] + tail[2:]
            yield from (head + letter + tail[1:] for letter in alphabet)


def closeness(mention: str, entry: Entry) -> float:
    """Of the alias most like the mention, from 0 to 1."""
    if len(entry.forms) == 1:
        return fuzz.ratio(_mention_form(mention), entry.forms[0]) / 100
    best = process.extractOne(_mention_form(mention), entry.forms, scorer=fuzz.ratio)
    return best[1] / 100 if best else 0.0


def closest_alias(mention: str, entry: Entry) -> str:
    best = process.extractOne(_mention_form(mention), entry.forms, scorer=fuzz.ratio)
    return entry.aliases[best[2]] if best else ""


def rules_out(mention: str, entry: Entry) -> bool:
    """Whether the closest alias with a number or a letter names another than the mention."""
    if differ_in_sign(mention, closest := closest_alias(mention, entry)):
        return True
    if not is_latin(mention) and only_sound_alike(mention, closest):
        return True
    if (
        _lone(mention).characters
        and any(_swaps_lone(mention, alias) for alias in entry.aliases)
        and _lone(mention) not in map(_lone, entry.aliases)
    ):
        return True
    numbers, letters = _marks(mention)
    if not (numbers or letters or mention.islower()):
        return False
    forms = {
        alias: form
        for alias, form in zip(entry.aliases, entry.forms, strict=True)
        if any(_marks(alias)) or not (numbers or letters)
    }
    best = process.extractOne(_mention_form(mention), forms, scorer=fuzz.ratio)
    return best is not None and names_another(mention, best[2])


def names_another(mention: str, alias: str) -> bool:
    """Like as they seem, they differ in what tells names apart: BRCA1 and BRCA2, 山西 and 陕西."""
    if only_sound_alike(mention, alias) or differ_in_sign(mention, alias):
        return True
    marks = _marks(mention)
    for ours, theirs in zip(marks, _marks(alias), strict=True) if any(marks) else ():
        remaining = iter(theirs)
        if theirs and not all(mark in remaining for mark in ours):
            return True
    if _lone(mention).characters and _swaps_lone(mention, alias):
        return True
    return not can_name(mention, alias) and alias_key(mention) == alias_key(alias)


class _Lone(NamedTuple):
    """A name's words of one character, and the rest of it."""

    characters: list[str]
    rest: str


def _swaps_lone(mention: str, alias: str) -> bool:
    """Whether they differ in those alone: "B-cell" and "T-cell", "type 1" and "type A"."""
    ours, theirs = _lone(mention), _lone(alias)
    same_shape = ours.rest == theirs.rest and len(ours.characters) == len(theirs.characters)
    return same_shape and ours != theirs


@lru_cache(maxsize=100_000)
def _lone(name: str) -> _Lone:
    name = name.lower().removeprefix("a ")
    return _Lone(
        [NUMERALS.get(c, c) for c in _LONE.findall(name)], sorted_words(_LONE.sub(" ", name))
    )


_mention_form = lru_cache(maxsize=1024)(sorted_words)


@lru_cache(maxsize=100_000)
def _marks(name: str) -> tuple[list[str], list[str]]:
    """Its numbers and its lone letters, each in order."""
    marks = [NUMERALS.get(m, m) for m in _MARK.findall(name.lower().removeprefix("a "))]
    return [m for m in marks if m.isdigit()], [m for m in marks if len(m) == 1 and m.isalpha()]
