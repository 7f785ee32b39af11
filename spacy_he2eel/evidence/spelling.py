"""Features of a span's letters beside an alias's, in the text's language."""

import re
from collections.abc import Callable, Iterable
from math import inf, log1p
from typing import Any, NamedTuple

import numpy as np
import regex
from rapidfuzz import fuzz
from rapidfuzz.distance import Prefix

from spacy_he2eel.caching import kept_for_strings
from spacy_he2eel.episode.language import commonness, stem_in
from spacy_he2eel.evidence.candidates import Candidates
from spacy_he2eel.evidence.wording import Wording
from spacy_he2eel.kb.arrays import Array, Coded
from spacy_he2eel.kb.keys import is_short_for

_WORD = regex.compile(r"([\p{L}\p{M}]+|\p{N}+)(\.?)")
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
    letters: int


class _Name(NamedTuple):
    words: tuple[_Word, ...]
    letters: str
    numbers: list[str]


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


@kept_for_strings
def _name(name: str, language: str) -> _Name:
    words = [
        _word(word, has_stop, number, language)
        for number, part in enumerate(filter(None, _PARTS.split(name)))
        for word, has_stop in _WORD.findall(part)
    ][:_MAX_WORDS]
    return _Name(tuple(words), "".join([word.lower for word in words]), _NUMBER.findall(name))


@kept_for_strings
def _word(word: str, stop: str, part: int, language: str) -> _Word:
    lower, has_capital = word.casefold(), word[0].isupper()
    is_short = len(lower) <= (_LONGEST_CUT if stop else 2) and lower.isalpha()
    facts = stem_in(lower, language), commonness(lower, language), has_capital
    return _Word(lower, *facts, is_short and bool(stop or has_capital), part, len(lower))


@kept_for_strings
def _compared(surface: str, alias: str, language: str) -> SpellingEvidence:
    said, written = _name(surface, language), _name(alias, language)
    extra, omitted = dict(enumerate(said.words)), dict(enumerate(written.words))
    same = _pair(extra, omitted, _has_stem)
    cut, respelt = _pair(extra, omitted, _is_cut), _pair(extra, omitted, _is_respelt)
    partners = [b for _, b in sorted([*same, *cut, *respelt])]
    parts = {written.words[b].part for b in partners}
    ours, theirs = _summary(extra.values()), _summary(omitted.values())
    is_part = not extra and len(parts) == 1 and parts.isdisjoint([w.part for w in omitted.values()])
    n_said, n_written = len(said.letters) or 1, len(written.letters) or 1
    ratio, start, common, common_in_alias = (
        _respelling([(said.words[a], written.words[b]) for a, b in respelt])
        if respelt
        else (0, 0, 0, 0)
    )
    return SpellingEvidence(
        mention_in_stems=sum([said.words[a].letters for a, _ in same]) / n_said,
        alias_in_stems=sum([written.words[b].letters for _, b in same]) / n_written,
        mention_in_any_form=1 - ours[0] / n_said,
        alias_in_any_form=1 - theirs[0] / n_written,
        all_mention_in_any_form=not extra,
        all_alias_in_any_form=not omitted,
        words_cut_short=log1p(len(cut)),
        words_respelt=log1p(len(respelt)),
        words_in_order=partners == sorted(partners),
        least_word_ratio=ratio / 20,
        respelt_shared_start=start,
        respelt_word_commonness=3 * common,
        respelt_alias_commonness=3 * common_in_alias,
        rarest_extra=2 * ours[1],
        rarest_omitted=2 * theirs[1],
        extra_has_capital=ours[2],
        omitted_has_capital=theirs[2],
        is_head_of_alias=is_part and 0 in parts,
        is_part_of_alias=is_part,
        log_head_omitted=log1p(theirs[3]),
        letters_alike=2 * (fuzz.ratio(said.letters, written.letters) / 100) ** 3,
        same_whole_numbers=said.numbers == written.numbers,
    )


def _summary(words: Iterable[_Word]) -> tuple[int, float, bool, int]:
    """Their letters, the greatest rarity, whether any has a capital, and how many are the head."""
    letters, least, any_capital, in_head = 0, inf, False, 0
    for _, _, common, has_capital, _, part, size in words:
        letters, in_head = letters + size, in_head + (not part)
        least, any_capital = common if common < least else least, any_capital or has_capital
    return letters, 1 - least if letters else 0, any_capital, in_head


def _respelling(pairs: list[tuple[_Word, _Word]]) -> tuple[float, float, float, float]:
    """The least ratio less 100, the least shared start, and each side's commonest word."""
    return (
        min([fuzz.ratio(a.lower, b.lower) for a, b in pairs]) - 100,
        min([Prefix.similarity(a.lower, b.lower) / min(a.letters, b.letters) for a, b in pairs]),
        max([a.commonness for a, _ in pairs]),
        max([b.commonness for _, b in pairs]),
    )


def _pair(
    left: dict[int, _Word], free: dict[int, _Word], suits: Callable[[_Word, _Word], bool]
) -> list[tuple[int, int]]:
    """Gives each word that is `left` the first `free` one that suits it, and takes both out."""
    pairs = []
    for place, word in list(left.items()) if free else ():
        for other, partner in free.items():
            if suits(word, partner):
                pairs.append((place, other))
                del left[place], free[other]
                break
    return pairs


def _has_stem(word: _Word, other: _Word) -> bool:
    return word.stem == other.stem


def _is_cut(word: _Word, other: _Word) -> bool:
    return (word.may_be_cut and is_short_for(word.lower, other.lower)) or (
        other.may_be_cut and is_short_for(other.lower, word.lower)
    )


def _is_respelt(word: _Word, other: _Word) -> bool:
    ours, theirs, shorter = word.lower, other.lower, min(word.letters, other.letters)
    return (shorter > 2 and ours.isalpha()) and (
        fuzz.ratio(ours, theirs) >= _LEAST_RATIO
        or Prefix.similarity(ours, theirs) >= max(shorter - 1, 2) - shorter // 7
    )
