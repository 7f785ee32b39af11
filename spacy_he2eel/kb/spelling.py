"""Fuzzy matching of names, and the differences that it must not pass over."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import regex
from rapidfuzz import fuzz, process

from spacy_he2eel.episode.entities import AliasRow
from spacy_he2eel.kb.keys import alias_key, can_name, split_words

# One letter changes a short name into another, and a long one is found by its other words.
_MISSPELT_LENGTHS = range(5, 61)
_MAX_SPELLINGS = 200
_ROMAN = "i ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi xvii xviii xix xx"
_NUMERALS = {numeral: str(value) for value, numeral in enumerate(_ROMAN.split(), 1)}
_DIGITS = regex.compile(r"\d+")


def one_letter_off(key: str, alphabet: str) -> Iterator[str]:
    """The keys with a letter dropped, added, replaced, or swapped with the next."""
    if len(key) not in _MISSPELT_LENGTHS:
        return
    for place in range(len(key) + 1):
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
        rows = sorted(rows, key=lambda row: -row.weight)[:_MAX_SPELLINGS]
        self._aliases = [row.alias for row in rows]
        self._forms = [_form(alias) for alias in self._aliases]

    def closest(self, mention: str) -> tuple[str, float]:
        """The alias most like the mention, and how like, from 0 to 1."""
        best = process.extractOne(_mention_form(mention), self._forms, scorer=fuzz.ratio)
        return (self._aliases[best[2]], best[1] / 100) if best else ("", 0.0)


def names_another(mention: str, alias: str) -> bool:
    """Like as they look, they differ in what tells a series apart: BRCA1 and BRCA2, A and B."""
    (numbers, letter), (other_numbers, other_letter) = _marks(mention), _marks(alias)
    return (
        bool(other_numbers and numbers - other_numbers)
        or bool(letter and other_letter and letter != other_letter)
        or (not can_name(mention, alias) and alias_key(mention) == alias_key(alias))
    )


def _form(name: str) -> str:
    return " ".join(sorted(split_words(name)))  # "Cancer, Breast" is "breast cancer".


_mention_form = lru_cache(maxsize=1024)(_form)


@lru_cache(maxsize=100_000)
def _marks(name: str) -> tuple[frozenset[str], str]:
    """Its numbers, Roman ones too, and the letter that it ends in, if that stands alone."""
    words = split_words(name)
    numbers = _DIGITS.findall(" ".join(_NUMERALS.get(word, word) for word in words))
    last = _DIGITS.split(words[-1])[-1] if words else ""
    is_letter = len(last) == 1 and last.isascii() and not name.endswith(("'s", "’s", "."))
    return frozenset(numbers), last if is_letter else ""
