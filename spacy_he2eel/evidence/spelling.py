"""Features of a span's letters beside an alias's, in the text's language."""

import re
from functools import lru_cache
from itertools import pairwise
from math import log1p
from typing import Any, NamedTuple

import numpy as np
import regex
from rapidfuzz import fuzz
from rapidfuzz.distance import Prefix

from spacy_he2eel.episode.language import commonness, stem_in
from spacy_he2eel.evidence.candidates import Candidates
from spacy_he2eel.evidence.wording import Wording
from spacy_he2eel.kb.arrays import Array, Coded
from spacy_he2eel.kb.keys import is_short_for

_WORD = regex.compile(r"[\p{L}\p{M}]+|\p{N}+")
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)*")
_PARTS = re.compile(r" ?[(\[（]|[)\]）]|[,;:] |(?<=\w{4})\. | [-–—] ")
_MAX_WORDS, _LEAST_RATIO, _LONGEST_CUT = 12, 70, 5


class SpellingEvidence(NamedTuple):
    """`[candidates]` each: of the alias that the entity was found by. Shares are of letters."""

    mention_in_stems: Any
    alias_in_stems: Any
    mention_in_any_form: Any  # Cut short and respelt words count too.
    alias_in_any_form: Any
    all_mention_in_any_form: Any
    all_alias_in_any_form: Any
    words_cut_short: Any
    words_respelt: Any
    words_in_order: Any
    least_word_ratio: Any
    respelt_shared_start: Any
    respelt_word_commonness: Any  # A common word is no misspelling.
    respelt_alias_commonness: Any
    rarest_extra: Any
    rarest_omitted: Any
    extra_has_capital: Any
    omitted_has_capital: Any
    is_head_of_alias: Any  # All of what is before a comma, a colon or a bracket.
    is_part_of_alias: Any
    log_head_omitted: Any
    letters_alike: Any
    same_whole_numbers: Any  # "3.11" is not "3.1.1".


class _Word(NamedTuple):
    lower: str
    stem: str
    commonness: float
    has_capital: bool
    may_be_cut: bool
    part: int  # Of a name such as "Fever, unspecified".


def of_spellings(batch: Candidates) -> Array:
    """`[features of SpellingEvidence, candidates]`"""
    languages = [document.state.text.language for document in batch.context.documents]
    said, (codes, own) = batch.surfaces, Coded.of(languages).take(batch.documents)
    values = np.zeros((len(own), len(SpellingEvidence._fields)), np.float32)
    for code in np.unique(own).tolist():
        values[own == code] = said.take(own == code).map_with(
            batch.once(Wording).aliases.take(own == code),
            lambda surface, alias: _compared(surface, alias, codes[code]),  # noqa: B023
            np.float32,
        )
    return values.T


@lru_cache(maxsize=100_000)
def _words(name: str, language: str) -> tuple[_Word, ...]:
    words = []
    for number, part in enumerate(filter(None, _PARTS.split(name))):
        for word in _WORD.finditer(part):
            lower, has_stop = word[0].casefold(), part.startswith(".", word.end())
            may_be_cut = len(lower) <= (_LONGEST_CUT if has_stop else 2) and lower.isalpha()
            has_capital = word[0][0].isupper()
            facts = stem_in(lower, language), commonness(lower, language), has_capital
            words.append(_Word(lower, *facts, may_be_cut and (has_stop or has_capital), number))
    return tuple(words[:_MAX_WORDS])


@lru_cache(maxsize=100_000)
def _compared(surface: str, alias: str, language: str) -> SpellingEvidence:
    ours, theirs = _words(surface, language), _words(alias, language)
    same, cut, respelt = _paired(ours, theirs)
    pairs = same | cut | respelt
    extra = [word for n, word in enumerate(ours) if n not in pairs]
    omitted = [word for n, word in enumerate(theirs) if n not in pairs.values()]
    changed = [(ours[a], theirs[b]) for a, b in respelt.items()]
    parts = {theirs[b].part for b in pairs.values()}
    is_part = not extra and len(parts) == 1 and all(word.part not in parts for word in omitted)
    return SpellingEvidence(
        mention_in_stems=_share([ours[a] for a in same], ours),
        alias_in_stems=_share([theirs[b] for b in same.values()], theirs),
        mention_in_any_form=1 - _share(extra, ours),
        alias_in_any_form=1 - _share(omitted, theirs),
        all_mention_in_any_form=not extra,
        all_alias_in_any_form=not omitted,
        words_cut_short=log1p(len(cut)),
        words_respelt=log1p(len(respelt)),
        words_in_order=all(a < b for a, b in pairwise(b for _, b in sorted(pairs.items()))),
        least_word_ratio=min((fuzz.ratio(a.lower, b.lower) - 100 for a, b in changed), default=0)
        / 20,
        respelt_shared_start=min(
            (
                Prefix.similarity(a.lower, b.lower) / min(len(a.lower), len(b.lower))
                for a, b in changed
            ),
            default=0,
        ),
        respelt_word_commonness=3 * max((a.commonness for a, _ in changed), default=0),
        respelt_alias_commonness=3 * max((b.commonness for _, b in changed), default=0),
        rarest_extra=2 * max((1 - word.commonness for word in extra), default=0),
        rarest_omitted=2 * max((1 - word.commonness for word in omitted), default=0),
        extra_has_capital=any(word.has_capital for word in extra),
        omitted_has_capital=any(word.has_capital for word in omitted),
        is_head_of_alias=is_part and parts == {0},
        is_part_of_alias=is_part,
        log_head_omitted=log1p(sum(word.part == 0 for word in omitted)),
        letters_alike=(fuzz.ratio(*("".join([w.lower for w in x]) for x in (ours, theirs))) / 100)
        ** 3
        * 2,
        same_whole_numbers=_NUMBER.findall(surface) == _NUMBER.findall(alias),
    )


def _paired(ours: tuple[_Word, ...], theirs: tuple[_Word, ...]) -> list[dict[int, int]]:
    """Each word's partner in the alias: one of the same stem, cut short, or else respelt."""
    left, free, found = dict(enumerate(ours)), dict(enumerate(theirs)), []
    for suits in (_has_stem, _is_cut, _is_respelt):
        pairs = dict[int, int]()
        for place, word in list(left.items()):
            for other, partner in free.items():
                if suits(word, partner):
                    pairs[place] = other
                    del left[place], free[other]
                    break
        found.append(pairs)
    return found


def _has_stem(word: _Word, other: _Word) -> bool:
    return word.stem == other.stem


def _is_cut(word: _Word, other: _Word) -> bool:
    return (word.may_be_cut and is_short_for(word.lower, other.lower)) or (
        other.may_be_cut and is_short_for(other.lower, word.lower)
    )


def _is_respelt(word: _Word, other: _Word) -> bool:
    ours, theirs = word.lower, other.lower
    shorter = min(len(ours), len(theirs))
    return (shorter > 2 and ours.isalpha()) and (
        fuzz.ratio(ours, theirs) >= _LEAST_RATIO
        or Prefix.similarity(ours, theirs) >= max(shorter - 1, 2) - shorter // 7
    )


def _share(some: list[_Word], words: tuple[_Word, ...]) -> float:
    return sum([len(w.lower) for w in some]) / max(sum([len(w.lower) for w in words]), 1)
