"""Features of every span's own words, for the high-level policy. They hold in any language."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spacy_he2eel.candidates.lexicon import Lexicon
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.candidates.proposals import resembling
from spacy_he2eel.episode.acronyms import MAX_SHORT_WORDS
from spacy_he2eel.episode.language import has_frequencies
from spacy_he2eel.episode.text import Text
from spacy_he2eel.evidence.grid import Grid
from spacy_he2eel.kb.arrays import Array
from spacy_he2eel.kb.keys import plain_words

_WHOLE, _NONE = 0.85, 99
_SENTENCE_ENDS = frozenset('.!?:"“•*|。')


class WordEvidence(NamedTuple):
    """`[words, lengths]` each, or `[words, 1]` where the first word or the window decides."""

    first_commonness: Array
    last_commonness: Array
    least_commonness: Array
    most_commonness: Array
    previous_commonness: Array
    next_commonness: Array
    has_frequencies: Array
    unlisted_share: Array
    first_has_capital: Array
    last_has_capital: Array
    capital_share: Array
    previous_has_capital: Array
    next_has_capital: Array
    capitals_in_window: Array
    first_is_sign: Array
    last_is_sign: Array
    holds_sign: Array
    first_is_cut_short: Array
    starts_sentence: Array
    touches_previous: Array
    touches_next: Array
    fills_passage: Array
    is_acronym: Array  # The text has what it stands for.
    is_long_form: Array


class WordsInTableEvidence(NamedTuple):
    """Likewise."""

    any_cosine: Array  # Of every run that resembles an alias, however unlikely a mention.
    any_cosine_around: Array
    any_cosine_inside: Array
    first_in_table: Array  # How many entities have the word, or one like it.
    last_in_table: Array
    least_in_table: Array
    previous_in_table: Array
    next_in_table: Array
    most_like_the_table: Array
    least_like_the_table: Array
    long_form_cosine: Array
    ends_a_match_elsewhere: Array  # As a surname does.
    starts_a_match_elsewhere: Array


def by_own_words(grid: Grid) -> tuple[WordEvidence, WordsInTableEvidence]:
    """Of all the grid's spans. Its table must have a word index."""
    tokens, owners, cosines = grid.tokens, grid.owners, _cosines(grid)
    texts = [lookup.text for lookup, _ in grid.windows]
    common = np.concatenate(
        [x.text.commonness[w.words.start : w.words.stop] for x, w in grid.windows]
    )
    capital, is_alpha = tokens.map(lambda token: token[:1].isupper()), tokens.map(str.isalpha)
    is_sign = tokens.map(lambda token: not any(map(str.isalnum, token)))
    is_cut = tokens.map(lambda token: token[:1].isupper() and (len(token) == 1 or token[-1] == "."))
    in_table, likeness = _against_the_table(grid)
    starts, ends = (
        np.concatenate([offsets(x.text)[w.words.start : w.words.stop] for x, w in grid.windows])
        for offsets in (lambda text: text.start_chars, lambda text: text.end_chars)
    )
    touches = (grid.previous(ends) == starts[:, None])[:, 0] & (starts > 0)
    passages = [x.text.passage_at(w.words.start) for x, w in grid.windows]
    first, stop = np.array([(passage.start, passage.stop) for passage in passages])[owners].T
    opens, lengths = (grid.in_text == first)[:, None], np.arange(1, grid.shape[1] + 1)
    is_acronym, long_cosines, is_long = _acronyms(grid)

    def share_of_window(flags: Array) -> Array:
        return (np.bincount(owners, flags & is_alpha) / (np.bincount(owners, is_alpha) + 2))[
            owners, None
        ]

    def least(values: Array) -> Array:
        return np.where(
            (lowest := np.minimum.accumulate(grid.last(np.where(is_sign, _NONE, values)), axis=1))
            == _NONE,
            0,
            lowest,
        )

    def most(values: Array) -> Array:
        return np.maximum.accumulate(grid.last(values), axis=1)

    def elsewhere(which: Callable[[Text, int, int], str]) -> Array:
        known = [_ends_of_matches(lookup, which) for lookup, _ in grid.windows]
        flags = [
            token in known[own] for token, own in zip(tokens.tolist(), owners.tolist(), strict=True)
        ]
        return np.array(flags)[:, None] & (lengths == 1)

    of_words = WordEvidence(
        first_commonness=2 * common[:, None],
        last_commonness=2 * grid.last(common),
        least_commonness=2 * least(common),
        most_commonness=2 * most(common),
        previous_commonness=2 * grid.previous(common),
        next_commonness=2 * grid.next(common),
        has_frequencies=np.array([has_frequencies(text.language) for text in texts])[owners, None],
        unlisted_share=3 * share_of_window(common == 0),
        first_has_capital=capital[:, None],
        last_has_capital=grid.last(capital),
        capital_share=grid.last(capital).cumsum(1) / lengths,
        previous_has_capital=grid.previous(capital),
        next_has_capital=grid.next(capital),
        capitals_in_window=2 * share_of_window(capital),
        first_is_sign=is_sign[:, None],
        last_is_sign=grid.last(is_sign),
        holds_sign=most(is_sign),
        first_is_cut_short=is_cut[:, None],
        starts_sentence=opens | grid.previous(tokens.map(_SENTENCE_ENDS.__contains__)),
        touches_previous=touches[:, None] & ~grid.previous(is_sign),
        touches_next=grid.next(touches & ~is_sign),
        fills_passage=opens & ((stop - first)[:, None] == lengths),
        is_acronym=is_acronym,
        is_long_form=is_long,
    )
    return of_words, WordsInTableEvidence(
        any_cosine=2 * cosines**2,
        any_cosine_around=2 * grid.best_around(cosines) ** 2,
        any_cosine_inside=2 * grid.best_inside(cosines) ** 2,
        first_in_table=in_table[:, None],
        last_in_table=grid.last(in_table),
        least_in_table=least(in_table),
        previous_in_table=grid.previous(in_table),
        next_in_table=grid.next(in_table),
        most_like_the_table=most(likeness),
        least_like_the_table=least(likeness),
        long_form_cosine=2 * long_cosines,
        ends_a_match_elsewhere=elsewhere(_last_word),
        starts_a_match_elsewhere=elsewhere(_first_word),
    )


def _cosines(grid: Grid) -> Array:
    """`[words, lengths]`"""
    return grid.of_runs([resembling(lookup, all_runs=True) for lookup, _ in grid.windows])


def _against_the_table(grid: Grid) -> tuple[Array, Array]:
    """`[words]` each: how many entities have the word, and how like their names its meaning is."""
    index = grid.scope.words
    assert index is not None
    lexicon = Lexicon(index, list(map(plain_words, grid.tokens.values)))
    words, size = lexicon.phrases, index.table.size
    shares = (
        np.minimum(lexicon.frequencies, 1) / 2
        + np.log1p(1000 * lexicon.frequencies / (size + 20)) / 5
    )
    # A matrix product would round by the batch's size.
    likeness = 3 * (words.direction(lexicon.meanings) * index.table.names).sum(1)
    return words.best(shares[words.items])[grid.tokens.codes], likeness[grid.tokens.codes]


def _acronyms(grid: Grid) -> Array:
    """`[3, words, lengths]`: whether it is one, its long form's cosine, and whether it is that."""
    found = np.zeros((3, *grid.shape))
    for first, (lookup, window) in zip(grid.firsts.tolist(), grid.windows, strict=True):
        if not (long_forms := lookup.text.long_forms):
            continue
        words, (starts, ends, cosines) = lookup.text.words, resembling(lookup, all_runs=True)
        for row, start in enumerate(window.words, first):
            for extent in range(min(MAX_SHORT_WORDS, window.words.stop - start, grid.shape[1])):
                if bounds := long_forms.get("".join(words[start : start + extent + 1])):
                    own = slice(*starts.searchsorted([bounds[0] - 2, bounds[0] + 2]))
                    found[:2, row, extent] = 1, cosines[own][ends[own] == bounds[1]].max(initial=0)
                    if bounds[0] in window.words and len(bounds.words) <= grid.shape[1]:
                        found[2, row + bounds[0] - start, len(bounds.words) - 1] = 1
    return found


def _first_word(text: Text, start: int, end: int) -> str:
    return text.words[start]


def _last_word(text: Text, start: int, end: int) -> str:
    return text.words[end - 1]


def _ends_of_matches(lookup: Lookup, which: Callable[[Text, int, int], str]) -> set[str]:
    """The first or last words of the text's runs of several that match an alias whole."""
    if which not in lookup.text_cache:
        starts, ends, cosines = resembling(lookup, all_runs=True)
        runs = zip(starts.tolist(), ends.tolist(), cosines.tolist(), strict=True)
        words = (
            which(lookup.text, a, b) for a, b, cosine in runs if cosine >= _WHOLE and b > a + 1
        )
        lookup.text_cache[which] = {word for word in words if not word.islower()}
    return lookup.text_cache[which]
