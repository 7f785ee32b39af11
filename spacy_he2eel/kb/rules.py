"""A table's rules: which words `exact` and `never` keep from an entity, and how words compare."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import regex
from rapidfuzz import fuzz

from spacy_he2eel.episode.words import KATAKANA, UNSPACED
from spacy_he2eel.kb.keys import differ_in_sign, fold, key_of, plain_words, term_of

EXACT, ALWAYS, NEVER = KINDS = ("exact", "always", "never")
# So many characters on each side of a mention are searched for a longer `never` that holds it.
REACH_CHARS = 200

_TOKEN = regex.compile(
    rf"[{UNSPACED}]|[{KATAKANA}]+|[[\w]--[{UNSPACED}{KATAKANA}]]+|[^\s\p{{Pd}}]", regex.V1
)
_PARAGRAPH_END, _SENTENCE_END = regex.compile(r"\n\s*\n"), regex.compile(r"\n\s*\n|[.!?]\s")

Tokens = tuple[str, ...]


class Rule(NamedTuple):
    kind: str
    words: str
    entity_id: str


def as_written(text: str) -> str:
    """Without the differences that a reader cannot see, or a keyboard makes by itself."""
    return " ".join(unicodedata.normalize("NFC", text).replace("’", "'").split())


def tokens_of(text: str) -> Tokens:
    """Its words and signs, without case, accents, hyphens or a last full stop.

    They are stored with each rule, so this is a part of the KB's format.
    """
    tokens = tuple(_TOKEN.findall(fold(as_written(text))))
    return tokens[:-1] if tokens[-1:] == (".",) else tokens


def is_inside_a_word(chars: str, place: int) -> bool:
    """As the place before the M of "20M" is, where a tokenizer may have cut."""
    found = _TOKEN.match(chars, place - 1, place + 1) if place else None
    return found is not None and found.end() > place


class EntityRules:
    """One entity's `exact` and `never`, beside the `aliases` that its table lists."""

    def __init__(self, rules: Iterable[Rule], aliases: Iterable[str]) -> None:
        self._rules = sorted((rule for rule in rules if rule.kind != ALWAYS), reverse=True)
        self._listed = set(map(as_written, aliases))
        self._exact = {rule.words for rule in self._rules if rule.kind == EXACT}
        free = self._listed.difference(rule.words for rule in self._rules)
        self._free_keys = set(map(key_of, free))
        self._free_terms = {term for alias in free for term in _terms(alias)}

    def against(self, chars: str, start: int, end: int, alias: str = "") -> Rule | None:
        """The rule, if any, by which `chars[start:end]` may not link to the entity.

        `alias` is the one that the entity was found by.
        """
        said = as_written(chars[start:end])
        # A tokenizer may leave a sentence's full stop on its last word.
        is_exact = not self._exact.isdisjoint((said, said.removesuffix(".")))
        is_alias = is_exact or key_of(said) in self._free_keys
        for rule in self._rules:
            if rule.kind == NEVER and self._is_never(rule.words, said, chars, start, end):
                return rule
            if not is_alias and self._depends_on(rule.words, said, as_written(alias)):
                return rule
        return None

    def _is_never(self, words: str, said: str, chars: str, start: int, end: int) -> bool:
        if _are_same(words, said):
            return said == words or said not in self._listed  # "apple" leaves the alias "Apple".
        whole, part = key_of(words), key_of(said)
        if not part or part not in whole:
            return False
        limit = _PARAGRAPH_END if "." in words else _SENTENCE_END
        before = tokens_of(limit.split(chars[max(start - REACH_CHARS, 0) : start])[-1])
        after = tokens_of(limit.split(chars[end : end + REACH_CHARS])[0])
        heads = accumulate(map(key_of, before[::-1]), lambda rest, key: key + rest, initial="")
        tails = set(accumulate(map(key_of, after), initial=""))
        starts = (head + part for head in heads)
        return any(whole.startswith(own) and whole[len(own) :] in tails for own in starts)

    def _depends_on(self, words: str, said: str, alias: str) -> bool:
        """Whether a mention that is no alias reaches the entity only by way of these words."""
        own, theirs = _terms(said), _terms(words)
        if _are_same(words, said) or own == theirs:
            return True
        if _places(theirs, own):
            return not alias or _likeness(said, alias) <= _likeness(words, alias)
        is_found_so = alias == words or not self._free_keys
        return is_found_so and self._free_terms.isdisjoint(own)


def _are_same(one: str, other: str) -> bool:
    return key_of(one) == key_of(other) and not differ_in_sign(one, other)


def _terms(text: str) -> Tokens:
    return tuple(map(term_of, plain_words(text)))


def _places(part: Sequence[str], whole: Sequence[str]) -> list[int]:
    starts = range(len(whole) - len(part) + 1 if part else 0)
    return [start for start in starts if whole[start : start + len(part)] == part]


def _likeness(one: str, other: str) -> float:
    return fuzz.ratio(key_of(one), key_of(other))
