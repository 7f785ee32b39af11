"""How close two names are, and when names that look alike are of different things."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import regex
from rapidfuzz import fuzz, process

from spacy_he2eel.caching import kept_for_strings
from spacy_he2eel.kb.keys import NUMERALS, alias_key, can_name, differ_in_sign, sorted_words
from spacy_he2eel.kb.scripts import is_latin, only_sound_alike, share_no_han, swaps_han

# A number, a Roman one, or a letter that stands alone, but not as an initial, "'s" or "X-linked".
_MARK = regex.compile(r"\d+|(?<![\p{L}'’.&])(?:[ivx]{2,5}|[a-z](?![.&]|-\p{L}))(?!\p{L})")
# A word of one letter or digit, "X-linked" included, but not an initial, "'s" or "1.5".
_LONE = regex.compile(r"(?<![\p{L}\d'’.&])[a-z\d](?![\p{L}\d.&])")


class Aliases(NamedTuple):
    """An entity's aliases, commonest first."""

    aliases: Sequence[str]
    forms: Sequence[str]  # Each one's `sorted_words`.
    rows: Sequence[int]  # In the table.

    @classmethod
    def of(cls, aliases: Sequence[str], rows: Sequence[int]) -> Self:
        """With their forms."""
        return cls(aliases, list(map(sorted_words, aliases)), rows)


def closest(mention: str, entry: Aliases) -> tuple[float, int]:
    """How like the mention its closest alias is, from 0 to 1, and which that is. -1 for none."""
    if len(entry.forms) == 1:
        return fuzz.ratio(_mention_form(mention), entry.forms[0]) / 100, 0
    best = process.extractOne(_mention_form(mention), entry.forms, scorer=fuzz.ratio)
    return (best[1] / 100, best[2]) if best else (0.0, -1)


def rules_out(mention: str, entry: Aliases) -> bool:
    """Whether the closest alias with a number or a letter names another than the mention."""
    nearest = entry.aliases[closest(mention, entry)[1]] if entry.aliases else ""
    if differ_in_sign(mention, nearest):
        return True
    if not is_latin(mention) and _differ_in_script(mention, nearest):
        return True
    if nearest and not mention.isascii() and all(share_no_han(mention, a) for a in entry.aliases):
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


@kept_for_strings
def names_another(mention: str, alias: str) -> bool:
    """Like as they seem, they differ in what tells names apart: BRCA1 and BRCA2, 山西 and 陕西."""
    if _differ_in_script(mention, alias) or differ_in_sign(mention, alias):
        return True
    marks = _marks(mention)
    for ours, theirs in zip(marks, _marks(alias), strict=True) if any(marks) else ():
        remaining = iter(theirs)
        if theirs and not all(mark in remaining for mark in ours):
            return True
    if _lone(mention).characters and _swaps_lone(mention, alias):
        return True
    return not can_name(mention, alias) and alias_key(mention) == alias_key(alias)


def _differ_in_script(mention: str, alias: str) -> bool:
    return only_sound_alike(mention, alias) or (not mention.isascii() and swaps_han(mention, alias))


class _Lone(NamedTuple):
    """A name's words of one character, and the rest of it."""

    characters: list[str]
    rest: str


def _swaps_lone(mention: str, alias: str) -> bool:
    """Whether they differ in those alone: "B-cell" and "T-cell", "type 1" and "type A"."""
    ours, theirs = _lone(mention), _lone(alias)
    same_shape = ours.rest == theirs.rest and len(ours.characters) == len(theirs.characters)
    return same_shape and ours != theirs


@kept_for_strings
def _lone(name: str) -> _Lone:
    name = name.lower().removeprefix("a ")
    return _Lone(
        [NUMERALS.get(c, c) for c in _LONE.findall(name)], sorted_words(_LONE.sub(" ", name))
    )


_mention_form = lru_cache(maxsize=10_000)(sorted_words)


@kept_for_strings
def _marks(name: str) -> tuple[list[str], list[str]]:
    """Its numbers and its lone letters, each in order."""
    marks = [NUMERALS.get(m, m) for m in _MARK.findall(name.lower().removeprefix("a "))]
    return [m for m in marks if m.isdigit()], [m for m in marks if len(m) == 1 and m.isalpha()]
