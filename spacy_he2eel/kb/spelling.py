"""Fuzzy matching of names, and the differences that it must not pass over."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import regex
from rapidfuzz import fuzz, process

from spacy_he2eel.episode.entities import AliasRow
from spacy_he2eel.kb.keys import alias_key, can_name, split_words

# One letter changes a short name into another, and a long one is found by its other words.
_MISSPELT_LENGTHS = range(5, 61)
_ALPHABET_SIZE = 36
_MAX_SPELLINGS = 200
_ROMAN = "i ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi xvii xviii xix xx"
_NUMERALS = {numeral: str(value) for value, numeral in enumerate(_ROMAN.split(), 1)}
# A number, a Roman one, or a letter that stands alone, but not as an initial, "'s" or "X-linked".
_MARK = regex.compile(r"\d+|(?<![\p{L}'’.&])(?:[ivx]{2,5}|[a-z](?![.&]|-\p{L}))(?!\p{L})")
# A word of one letter or digit, "X-linked" included, but not an initial, "'s" or "1.5".
_LONE = regex.compile(r"(?<![\p{L}\d'’.&])[a-z\d](?![\p{L}\d.&])")


def commonest_letters(words: Iterable[str]) -> str:
    """An alphabet for `one_letter_off`, in whatever script the words have."""
    letters = Counter(filter(str.isalpha, "".join(words)))
    return "".join(letter for letter, _ in letters.most_common(_ALPHABET_SIZE))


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


class Spellings:
    """An entity's aliases, to compare with a mention."""

    __slots__ = ("_aliases", "_forms")

    def __init__(self, rows: Sequence[AliasRow]) -> None:
        if len(rows) > 1:
            rows = sorted(rows, key=lambda row: -row.weight)[:_MAX_SPELLINGS]
        self._aliases = [row.alias for row in rows]
        self._forms = [_form(alias) for alias in self._aliases]

    def closeness(self, mention: str) -> float:
        """Of the alias most like the mention, from 0 to 1."""
        form = _mention_form(mention)
        if len(self._forms) == 1:
            return fuzz.ratio(form, self._forms[0]) / 100
        best = process.extractOne(form, self._forms, scorer=fuzz.ratio)
        return best[1] / 100 if best else 0.0

    def rule_out(self, mention: str) -> bool:
        """Whether the closest alias with a number or a letter names another than the mention."""
        if (
            _lone(mention).characters
            and any(_swaps_lone(mention, alias) for alias in self._aliases)
            and _lone(mention) not in map(_lone, self._aliases)
        ):
            return True
        numbers, letters = _marks(mention)
        if not (numbers or letters or mention.islower()):
            return False
        forms = {
            alias: form
            for alias, form in zip(self._aliases, self._forms, strict=True)
            if any(_marks(alias)) or not (numbers or letters)
        }
        best = process.extractOne(_mention_form(mention), forms, scorer=fuzz.ratio)
        return best is not None and names_another(mention, best[2])


def names_another(mention: str, alias: str) -> bool:
    """Like as they look, they differ in what tells a series apart: BRCA1 and BRCA2, A and B."""
    for ours, theirs in zip(_marks(mention), _marks(alias), strict=True):
        remaining = iter(theirs)
        if theirs and not all(mark in remaining for mark in ours):
            return True
    if _swaps_lone(mention, alias):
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
    return _Lone([_NUMERALS.get(c, c) for c in _LONE.findall(name)], _form(_LONE.sub(" ", name)))


def _form(name: str) -> str:
    return " ".join(sorted(split_words(name)))  # "Cancer, Breast" is "breast cancer".


_mention_form = lru_cache(maxsize=1024)(_form)


@lru_cache(maxsize=100_000)
def _marks(name: str) -> tuple[list[str], list[str]]:
    """Its numbers and its lone letters, each in order."""
    marks = [_NUMERALS.get(m, m) for m in _MARK.findall(name.lower().removeprefix("a "))]
    return [m for m in marks if m.isdigit()], [m for m in marks if len(m) == 1 and m.isalpha()]
