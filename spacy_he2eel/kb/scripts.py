"""What two names say in their own letters, where their transliterations are alike.

Terms are transliterated, so that "Moskva" leads to "Москва". But 山西 and 陕西 then meet as well.
"""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import regex
from opencc import OpenCC
from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from spacy_he2eel.caching import kept_for_strings
from spacy_he2eel.kb.keys import alias_key, plain_words, stem_in_english, term_of, words_of

# A Greek letter on its own is a part of Latin names, as in "TNF-α".
_NOT_LATIN = regex.compile(r"[\p{L}--[\p{Latin}\p{Greek}\p{Common}]]|\p{Greek}{2}", regex.V1)
_NOT_A_LETTER = regex.compile(r"[^\p{L}\p{M}]+")
_HAN = regex.compile(r"\p{Han}")
_LEAST_MISSPELT = 6
_INFLECTED = 60  # The least ratio between two forms of one word.


@kept_for_strings
def _words_by_script(name: str) -> dict[str, set[str]]:
    """Those that are not Latin."""
    found: dict[str, set[str]] = {}
    for word in () if name.isascii() else words_of(name):
        if letter := _NOT_LATIN.search(word):
            found.setdefault(unicodedata.name(letter[0][0], "").split(" ")[0], set()).add(word)
    return found


def is_latin(name: str) -> bool:
    """Whether the name has no letter of another script than Latin."""
    return not _words_by_script(name)


def share_a_script(mention: str, alias: str) -> bool:
    """Whether both are all in Latin letters, or both have words in one other script."""
    ours, theirs = _words_by_script(mention), _words_by_script(alias)
    return not (ours or theirs) or not ours.keys().isdisjoint(theirs)


def only_sound_alike(mention: str, alias: str) -> bool:
    """Whether they have different words of one script that transliteration would make one."""
    return any(
        _sound_alike(*pair) and not (_are_han_variants(*pair) or _may_be_misspelt(*pair))
        for pair in _unshared_pairs(mention, alias)
    )


def look_unrelated(mention: str, alias: str) -> bool:
    """Whether they share a script other than Latin, and no word, even an inflected one."""
    pairs = list(_unshared_pairs(mention, alias))
    return (
        bool(pairs)
        and set(words_of(mention)).isdisjoint(words_of(alias))
        and not any(_are_related(*pair) or _are_han_variants(*pair) for pair in pairs)
    )


def differ_in_han(mention: str, alias: str) -> bool:
    """Whether they share no word, and have other Chinese characters, which no ending explains."""
    pairs = [pair for pair in _unshared_pairs(mention, alias) if _HAN.search(pair[0])]
    return (
        bool(pairs)
        and set(words_of(mention)).isdisjoint(words_of(alias))
        and not any(_are_han_variants(*pair) for pair in pairs)
    )


def swaps_han(mention: str, alias: str) -> bool:
    """Whether other Chinese characters stand in the same places: 南京大学 and 北京大学."""
    return (
        len(mention) == len(alias)
        and any(
            a != b and _HAN.match(a) and _HAN.match(b) for a, b in zip(mention, alias, strict=True)
        )
        and not _are_han_variants(mention, alias)
    )


def share_no_han(mention: str, alias: str) -> bool:
    """Whether both are all Chinese characters, and have none in common in any of their forms."""
    return all(map(_HAN.match, mention + alias)) and set("".join(_simplified(mention))).isdisjoint(
        "".join(_simplified(alias))
    )


def is_transliterated(mention: str, alias: str) -> bool:
    """Whether one is in another script, or another kind of Chinese characters."""
    return not share_a_script(mention, alias) or any(
        _are_han_variants(*pair) for pair in _unshared_pairs(mention, alias)
    )


def may_be_another_word(mention: str, alias: str) -> bool:
    """Whether only a loss of letters makes them alike: "Michal" and "Michael", "Mà" and "Má"."""
    if mention.isascii() and alias.isascii():
        ours, theirs = set(plain_words(mention)), set(plain_words(alias))
        return any(
            term_of(a) == term_of(b) and stem_in_english(a) != stem_in_english(b)
            for a in ours - theirs
            for b in theirs - ours
            if not (a.isdigit() or b.isdigit())
        )
    if is_latin(mention) and alias_key(mention) == alias_key(alias):
        # Accents are often left out, and seldom exchanged.
        return any(
            a != b and not (a.isascii() or b.isascii())
            for a, b in zip(_letters(mention), _letters(alias), strict=False)
        )
    pairs = _unshared_pairs(mention, alias)
    return is_transliterated(mention, alias) or any(_sound_alike(*pair) for pair in pairs)


def _unshared_pairs(mention: str, alias: str) -> Iterable[tuple[str, str]]:
    """Of a word that only the mention has, and one of its script that only the alias has."""
    for script, ours in _words_by_script(mention).items():
        theirs = _words_by_script(alias).get(script, set())
        yield from ((a, b) for a in ours - theirs for b in theirs - ours)


def _sound_alike(word: str, other: str) -> bool:
    """Forms of one word share their terms too, but differ in transliteration."""
    return plain_words(word) == plain_words(other) or (
        _terms(word) == _terms(other) and not _are_related(word, other)
    )


def _terms(word: str) -> list[str]:
    return list(map(term_of, plain_words(word)))


def _letters(name: str) -> str:
    return _NOT_A_LETTER.sub("", unicodedata.normalize("NFKC", name).casefold())


def _are_related(word: str, other: str) -> bool:
    return fuzz.ratio(word, other) >= _INFLECTED


def _are_han_variants(word: str, other: str) -> bool:
    """As the traditional 廣島, the simplified 广岛 and the Japanese 広島."""
    return bool(_HAN.search(word)) and not _simplified(word).isdisjoint(_simplified(other))


def _may_be_misspelt(word: str, other: str) -> bool:
    """One character changes a short word, or a Chinese one, into another."""
    is_long = min(len(word), len(other)) >= _LEAST_MISSPELT and not _HAN.search(word)
    return is_long and Levenshtein.distance(word, other) == 1


@lru_cache(maxsize=10_000)
def _simplified(word: str) -> set[str]:
    traditional = word, _converter("jp2t").convert(word)
    return set(map(_converter("t2s").convert, traditional))


_converter = lru_cache(maxsize=2)(OpenCC)
