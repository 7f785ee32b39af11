"""The keys, words and terms under which different spellings of an alias meet."""

import re
import unicodedata
from functools import lru_cache

import regex
import Stemmer
from anyascii import anyascii

from spacy_he2eel.caching import kept_for_strings

_IGNORED = regex.compile(r"[\p{P}\p{Z}\p{C}]+")
# What writers may leave out: accents, Hebrew's points, and Arabic's vowels and lengthening.
_OPTIONAL = re.compile(
    r"[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u064b-\u065f\u0670\u0640]+"
)
# Unicode takes й, ї and ќ apart, but they are letters of their own. Only ё is often written е.
_CYRILLIC_LETTER = re.compile("[иу]\u0306|[аоуі]\u0308|[гк]\u0301")
# Hindi writes a nasal in any of these ways, or as a dot above.
_NASAL = re.compile("[ङञणनम]्(?=[क-भ])|ँ")
# Arabic and Persian keyboards have different forms of these.
_ARABIC_FORMS = str.maketrans("کیة", "كيه")
_WORD = regex.compile(r"[\p{L}\p{N}\p{M}]+")
# The same two for ASCII, several times as fast.
_ASCII_IGNORED = bytes(code for code in range(128) if _IGNORED.match(chr(code)))
_ASCII_WORDS = re.sub(rb"[^a-z0-9]", b" ", bytes(range(256)).lower())
_ASCII_PLAIN = re.sub(rb"[^a-z0-9+#]", b" ", bytes(range(256)))
_MAX_ACRONYM_LETTERS = 3
_SIGN = re.compile(r"(?<=[A-Za-z])(?:#|\+\+)(?![ #]?[0-9])")
_ROMAN = "i ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi xvii xviii xix xx"
NUMERALS = {numeral: str(value) for value, numeral in enumerate(_ROMAN.split(), 1)}
_PLAIN_WORD = re.compile(r"[a-z]+|[0-9]+|[+#]+")
_POSSESSIVE = re.compile(r"'s\b")
_NOT_ASCII, _GREEK = re.compile(r"[^\0-\x7f]+"), re.compile("[α-ω]")
_LONE_GREEK = regex.compile(r"(?<!\p{Greek})[α-ω](?!\p{Greek})")
# As in "Gruenwoehr" and "Soellerbaek", whose letters are also written without the e.
_SPELT_UMLAUT = re.compile(r"e(?<=[aou]e)(?=[a-z])")
_NAME = regex.compile(
    r"\p{Lu}[\p{L}'’-]*+(?: (?:\p{Ll}{2,3} (?<! (?:in|and) ))?\p{Lu}[\p{L}'’-]*+)*+"
)
_QUALIFIER = re.compile(r"(?<=\S) [(\[][^()\[\]]+[)\]]$")
_BASE_END = re.compile(r" \(|, ")
_STEMMER = Stemmer.Stemmer("english", 0)


def alias_key(text: str) -> str:
    """Fold case and drop accents, punctuation and spaces. Stored, so part of the KB's format."""
    if text.isascii() or (text := fold(text)).isascii():
        return text.encode().lower().translate(None, _ASCII_IGNORED).decode()
    return _IGNORED.sub("", text)


def split_words(text: str) -> tuple[str, ...]:
    """A text's words, folded as a key is. An index is made of them, so they are in its format."""
    if text.isascii() or (text := fold(text)).isascii():
        return tuple(text.encode().translate(_ASCII_WORDS).decode().split())
    return tuple(_WORD.findall(text))


def fold(text: str) -> str:
    """Without case and accents."""
    text = unicodedata.normalize("NFKD", text).casefold()
    text = _CYRILLIC_LETTER.sub(lambda parts: unicodedata.normalize("NFC", parts[0]), text)
    return _NASAL.sub("ं", _OPTIONAL.sub("", text)).translate(_ARABIC_FORMS)


key_of = kept_for_strings(alias_key)
words_of = kept_for_strings(split_words)


def can_name(mention: str, alias: str) -> bool:
    """Whether an alias with the mention's key may stand for it: "us" is not "US"."""
    if "#" in mention + alias and differ_in_sign(mention, alias):
        return False
    is_suspect = mention.islower() and alias.isupper()
    return not (is_suspect and len(alias_key(alias)) <= _MAX_ACRONYM_LETTERS)


def differ_in_sign(mention: str, alias: str) -> bool:
    """Whether two names are the same but for a sign, as "C", "C#" and "C++" are."""
    return _SIGN.findall(mention) != _SIGN.findall(alias) and alias_key(
        _SIGN.sub("", mention)
    ) == alias_key(_SIGN.sub("", alias))


def sorted_words(name: str) -> str:
    """A key that ignores the order of a name's words: they are sorted, and joined by spaces."""
    return " ".join(sorted(split_words(name)))  # "Cancer, Breast" is "breast cancer".


def split_plainly(text: str) -> tuple[str, ...]:
    """A text's words in lower-case ASCII, with digits apart from letters.

    The signs of "C++" and "C#" are kept.
    """
    text = text.lower()
    if not text.isascii():
        if _GREEK.search(text):
            text = _LONE_GREEK.sub(lambda one: f" {unicodedata.name(one[0]).split()[-1]} ", text)
        text = _NOT_ASCII.sub(lambda run: _transliterated(run[0]), text).lower()
    if text.isalpha():
        return (text,)
    text = _POSSESSIVE.sub("", text) if "'" in text else text
    words = text.replace("&", " and ").encode().translate(_ASCII_PLAIN).decode().split()
    return tuple(words if "".join(words).isalpha() else _PLAIN_WORD.findall(" ".join(words)))


plain_words = kept_for_strings(split_plainly)


@lru_cache(maxsize=10_000)
def _transliterated(letters: str) -> str:
    return anyascii(letters)


def initials_of(name: str) -> str:
    """The initials of the capitalised words, as a key: "ril" for "Reliance Industries Limited"."""
    return alias_key("".join([word[0] for word in name.split() if word[0].isupper()]))


def is_short_for(short: str, word: str) -> bool:
    """As "calif", "fla" and "st" are for "california", "florida" and "saint"."""
    letters = iter(word)
    return len(short) < len(word) and short[0] == word[0] and all(c in letters for c in short)


def names_in(description: str) -> set[tuple[str, ...]]:
    """The plain words of each run of words that start with a capital."""
    return {plain_words(name) for name in _NAME.findall(description)}


def without_qualifier(name: str) -> str:
    """ "Java", for "Java (programming language)"."""
    return _QUALIFIER.sub("", name) if name.endswith((")", "]")) else name


def base_of(alias: str) -> str:
    """ "Paris", for "Paris, Texas" and "Paris (mythology)". The table's index is made of these."""
    return _BASE_END.split(alias, maxsplit=1)[0]


def stem(plain_word: str) -> str:
    """What its inflections and transliterations share. The word index is made of these."""
    return NUMERALS.get(plain_word) or _SPELT_UMLAUT.sub("", stem_in_english(plain_word))


def stem_in_english(plain_word: str) -> str:
    """The stem of a word that is already folded, by Snowball's English stemmer."""
    return _STEMMER.stemWord(plain_word)


term_of = kept_for_strings(stem)
