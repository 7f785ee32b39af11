"""The look-up key under which different spellings of an alias meet."""

import unicodedata

import regex

_IGNORED = regex.compile(r"[\p{P}\p{Z}\p{C}\u0300-\u036f]+")
_MAX_ACRONYM_LETTERS = 3


def alias_key(text: str) -> str:
    """Fold case and drop accents, punctuation and spaces. Stored, so part of the KB's format."""
    return _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())


def can_name(mention: str, alias: str) -> bool:
    """Whether an alias with the mention's key may stand for it: "us" is not "US"."""
    is_acronym = alias.isupper() and len(alias_key(alias)) <= _MAX_ACRONYM_LETTERS
    return not (is_acronym and mention.islower())
