"""The words inside a token, such as those of "aspirin[3]", or of Chinese that has no spaces."""

import regex

from spacy_he2eel.caching import kept_for_strings

# A name may start or end at any character of these. Korean joins its particles to a name.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
KATAKANA = r"\p{Katakana}ー"
_LETTER = rf"[[\p{{L}}\p{{Nd}}]--[{UNSPACED}{KATAKANA}]]"
_INNER = rf"[{_LETTER}\p{{M}}\p{{Cf}}]"
# "Node.js", "O'Hara", "AT&T", "1,000", "12:30", "IL-2" and "5-HT" are one word each.
_JOINER = r"[.'’&_·]|(?<=\d)[,:/](?=\d)|-(?=\d)|(?<!\p{L}\p{L})-"
_WORD = regex.compile(
    rf"""
    (?<!\w)(?i:[dl])['’](?=\p{{L}}{{3}})
    | (?:^[.'’])?{_LETTER}{_INNER}*+(?:(?:{_JOINER}){_LETTER}{_INNER}*+)*+
      (?:(?<=\p{{L}})(?:\+\+|\#)(?!\p{{L}})|\.$)?
    | [{KATAKANA}]++
    | ([^\w\s])\1++
    | \X
    """,
    regex.V1 | regex.X,
)
_HAS_UNSPACED = regex.compile(rf"[{UNSPACED}{KATAKANA}]")
_HAS_LETTER = regex.compile(r"[\p{L}\p{N}]")
_ADDRESS = regex.compile(r"://|^www\.|\w@\w[\w-]*+\.\w")
_LEAST_DATA_CHARS = 1_000
# Their tokenizers find the words themselves.
_SEGMENTED = frozenset({"ja", "th", "zh"})


def words_in(token: str, language: str) -> tuple[tuple[int, int], ...]:
    """The offsets of a token's words, which hold all of it but its white space.

    `language` is the tokenizer's. An address and a block of data stay whole.
    """
    if len(token) >= _LEAST_DATA_CHARS:
        return _words_in(token, language) if _HAS_UNSPACED.search(token) else ((0, len(token)),)
    return _cached_words_in(token, language)


def _words_in(token: str, language: str) -> tuple[tuple[int, int], ...]:
    if _HAS_UNSPACED.search(token):
        is_whole = language in _SEGMENTED and token.isalpha()
    else:
        is_whole = not _HAS_LETTER.search(token) or bool(_ADDRESS.search(token))
    if is_whole:
        return ((0, len(token)),)
    return tuple([word.span() for word in _WORD.finditer(token) if not word[0].isspace()])


_cached_words_in = kept_for_strings(_words_in)
