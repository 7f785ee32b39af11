"""Finding the runs of words in a text that resemble an alias of the word index."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from spacy_he2eel.candidates.lexicon import Lexicon
from spacy_he2eel.candidates.word_search import may_hold, postings_of
from spacy_he2eel.episode.language import ENGLISH, commonness
from spacy_he2eel.kb.arrays import (
    Array,
    Coded,
    as_rows,
    encode,
    greatest,
    paired,
    places_of,
    spread,
)
from spacy_he2eel.kb.keys import plain_words, term_of
from spacy_he2eel.kb.word_index import Segment, WordIndex, holds_terms
from spacy_he2eel.pauses import pause

_WORDS_AT_ONCE = 512  # Each may meet hundreds of aliases through each of its neighbours.
# A proposal has up to `_REACH` words on either side of the one that led to its alias.
_REACH, _RUNS_AT_ONCE, _LEAST_PROPOSED, _LEAST_OF_SEVERAL = 6, 2048, 0.55, 0.68
_LIGHT, _LEAST_LENGTH, _SURE = 0.35, 0.42, 0.95
_FILTER_BITS = 18
_BREAKS = frozenset('.;:!?()[]•|"“”«»')
_OFFSETS = np.arange(-_REACH, _REACH + 1)
# The runs of two to eight words that hold the middle one.
_FIRSTS, _LASTS = np.array(
    [(a, b) for a, b in combinations(range(len(_OFFSETS)), 2) if a <= _REACH <= b <= a + _REACH + 1]
).T


class Runs:
    """Tokens as plain words. The arrays have one row for each, and `_REACH` blanks at both ends.

    No run reaches back from a token in `breaks`.
    """

    def __init__(self, index: WordIndex, tokens: Sequence[str], breaks: Sequence[int]) -> None:
        self._index, (kinds, self._kinds) = index, Coded.of(tokens)
        lexicon = Lexicon(index, list(map(plain_words, kinds)))
        self._plain = plain = lexicon.phrases.take(self._kinds)
        flags = [(t in _BREAKS, t.isupper(), t != t.lower(), t.islower(), "," in t) for t in kinds]
        is_break, is_upper, self._has_capital, self._is_lower, self._has_comma = as_rows(
            flags, bool
        )[self._kinds].T
        shapes = [(w.isalpha(), len(w) > 1, term_of(w) == w) for w in lexicon.words]
        rows, self._owners = np.pad(plain.items, _REACH), np.pad(plain.owners, _REACH)
        is_alpha, is_long, is_its_term = as_rows(shapes, bool)[rows].T
        self._lengths, self._squares = lexicon.lengths[rows], lexicon.weights[rows] ** 2
        # Synonyms are costly to find, and one of a word in lower case is seldom in a name.
        is_asked = self._has_capital[self._owners] | holds_terms(index)
        # The terms are English stems, which an ordinary English word has reached already.
        may_vary = is_asked | np.array([not commonness(w, ENGLISH) for w in lexicon.words])[rows]
        self._hashes, self._similarities = lexicon.with_synonyms(rows * is_asked, rows * may_vary)
        self._hashes[:, 0], self._similarities[:, 0] = lexicon.terms[rows], rows > 0
        self._synonyms = np.asfortranarray(self._hashes), np.asfortranarray(self._similarities)
        is_break[list(breaks)] = True
        self._clauses = np.where(rows > 0, is_break.cumsum()[self._owners], -1)
        self._says_something = is_alpha & (
            is_upper[self._owners] | is_long & (self._lengths > _LEAST_LENGTH)
        )
        # No run starts or ends with a word such as "of".
        self._may_end = (rows > 0) & ~(is_alpha & is_its_term & (self._lengths < _LIGHT))

    def resembling(self) -> tuple[Array, Array, Array, Array]:
        """The runs that resemble an alias. Most are ordinary words, or lie in a better one.

        Returns:
            `[runs]` each, in order: the first token, the one after the last, the cosine, and
            whether it is a promising one.
        """
        parts = [part for s in self._index.segments for part in (self._lone(s), *self._longer(s))]
        firsts, lasts, found = map(np.concatenate, zip(*parts, strict=True))
        keys, rows = encode(paired(self._owners[firsts], self._owners[lasts] + 1))
        cosines = greatest(rows, found, len(keys)).round(4)
        starts, ends = np.divmod(keys.astype(np.int64), 1 << 32)

        def n_tokens(flags: Array) -> Array:
            return (totals := np.append(0, flags.cumsum()))[ends] - totals[starts]

        is_lower = (n_tokens(self._is_lower) > 0) & (n_tokens(self._has_capital) == 0)
        least = np.where(is_lower, 0.85, _LEAST_PROPOSED)
        least = np.where((sizes := n_tokens(self._plain.sizes)) > 1, _LEAST_OF_SEVERAL, least)
        if not holds_terms(self._index):
            least = np.where(is_lower, 0.9, least)
        first = self._plain.starts[starts] + _REACH
        edges = np.minimum(self._lengths[first], self._lengths[first + sizes - 1] + 0.1)
        is_kept = (cosines >= least) & (n_tokens(self._has_comma) == 0) & (edges >= _LEAST_LENGTH)
        nearest = starts.searchsorted(starts - _REACH)
        own, other = spread(nearest, starts.searchsorted(starts, "right") - nearest)
        holds = (other != own) & (ends[other] >= ends[own])
        is_kept &= greatest(own, cosines[other] * holds, len(keys)) < cosines - 0.02
        is_kept |= cosines > _SURE
        return starts, ends, cosines, is_kept

    def _lone(self, segment: Segment) -> tuple[Array, Array, Array]:
        """`[runs]` first words, last words and cosines, of runs of one word.

        A term's first posting is the alias that it is most of.
        """
        is_whole = self._says_something & (self._plain.sizes[self._owners] == 1)
        words, columns = (self._similarities * is_whole[:, None]).nonzero()
        starts, sizes = postings_of(segment, terms := self._hashes[words, columns])
        words, columns, starts, terms = (a[sizes > 0] for a in (words, columns, starts, terms))
        cosines = np.sqrt(_share(segment, segment.postings[starts], terms))
        cosines *= self._similarities[words, columns]
        is_kept = cosines >= _LEAST_PROPOSED
        return words[is_kept], words[is_kept], cosines[is_kept]

    def _longer(self, segment: Segment) -> Iterator[tuple[Array, Array, Array]]:
        """Likewise, for each alias with two terms near each other, the run most like it."""
        for anchors, rows in self._shared_pairs(segment):
            for first in range(0, len(rows), _RUNS_AT_ONCE):
                part = slice(first, first + _RUNS_AT_ONCE)
                yield self._best_runs(anchors[part, None] + _OFFSETS, segment, rows[part])

    def _shared_pairs(self, segment: Segment) -> Iterator[tuple[Array, Array]]:
        """`[pairs]` words, and aliases they lead to, of which the words around have much more."""
        words, columns = (self._similarities * self._may_end[:, None]).nonzero()
        terms, alike = self._hashes[words, columns], self._similarities[words, columns]
        distinct, width = np.unique(terms), segment.shares.shape[1]
        leads, places = spread(*postings_of(segment, distinct))
        rows = segment.postings[places]
        alias_terms = segment.alias_terms[rows]
        is_met = may_hold(distinct, alias_terms) & (alias_terms != distinct[leads, None])
        postings, slots = np.divmod(np.flatnonzero(is_met), width)
        keys = paired(distinct[leads[postings]], alias_terms[postings, slots])
        order = np.argsort(keys, kind="stable")
        keys, rows, slots = keys[order], rows[postings[order]], slots[order]
        (may_have := np.zeros(1 << _FILTER_BITS, bool))[_hashed(keys)] = True

        nearest, clauses = words.searchsorted(words - _REACH), self._clauses[words]
        sizes = words.searchsorted(words + _REACH, "right") - nearest
        for first in range(0, len(words), _WORDS_AT_ONCE):
            pause()
            own, other = spread(*(a[first : first + _WORDS_AT_ONCE] for a in (nearest, sizes)))
            own += first
            is_pair = (words[own] != words[other]) & (clauses[own] == clauses[other])
            own, other = own[is_pair], other[is_pair]
            wanted = paired(terms[own], terms[other])
            asked = np.flatnonzero(may_have[_hashed(wanted)])
            pairs, places = places_of(keys, wanted[asked])
            pairs = asked[pairs]
            own, met = own[pairs], rows[places]
            gains = segment.shares[met, slots[places]] * alike[other[pairs]]
            _, firsts, groups = np.unique(paired(own, met), return_index=True, return_inverse=True)
            own, met = own[firsts], met[firsts]
            most = (
                np.bincount(groups, gains, len(met)) + _share(segment, met, terms[own]) * alike[own]
            )
            is_kept = most >= 0.9 * _LEAST_OF_SEVERAL**2
            yield words[own[is_kept]], met[is_kept]

    def _best_runs(
        self, around: Array, segment: Segment, rows: Array
    ) -> tuple[Array, Array, Array]:
        """As `_lone`, for the aliases at `[rows]` and the `[rows, 2 * reach + 1]` words around."""
        terms, shares = segment.alias_terms[rows], segment.shares[rows].astype(np.float32)
        hashes, similarities = (a.T.take(around, 1) for a in self._synonyms)
        clauses = self._clauses[around]
        similarities = similarities * (clauses == clauses[:, [_REACH]])
        similar, gains = np.zeros((2, *around.shape), np.float32)
        for column in range(terms.shape[1]):
            some = np.flatnonzero(terms[:, column])
            # `take` keeps the rows together, which indexing along this axis would not.
            is_same = hashes.take(some, 1) == terms[some, column, None]
            hits = (is_same * similarities.take(some, 1)).max(0)
            similar[some] = np.maximum(similar[some], hits)
            # An alias's term counts once, where it is nearest.
            nearest = (hits * (1 - np.abs(_OFFSETS) / 100)).argmax(1)
            gains[some, nearest] += hits[np.arange(len(some)), nearest] * shares[some, column]
        is_edge = (gains > 0) & self._may_end[around]
        which, runs = (is_edge[:, _FIRSTS] & is_edge[:, _LASTS]).nonzero()
        squares, firsts, lasts = self._squares[around], _FIRSTS[runs], _LASTS[runs]
        values = np.stack(
            [gains, squares * similar * (gains > 0), squares, self._says_something[around]]
        )
        totals = values.cumsum(2)
        of_alias, matched, whole, said = (
            totals[:, which, lasts] - totals[:, which, firsts] + values[:, which, firsts]
        )
        cosines = np.sqrt((of_alias * matched).clip(0) / (whole + 1e-6))
        is_best = cosines == greatest(which, cosines, len(rows))[which]
        kept = is_best & (cosines >= _LEAST_PROPOSED) & (said > 0)
        which = which[kept]
        return around[which, firsts[kept]], around[which, lasts[kept]], cosines[kept].clip(max=1)


def _hashed(keys: Array) -> Array:
    """`[keys]`: places in a filter, from `[keys]` that each pair two hashes."""
    return (keys >> np.uint64(33) ^ keys).astype(np.int64) & (1 << _FILTER_BITS) - 1


def _share(segment: Segment, rows: Array, terms: Array) -> Array:
    """`[rows]`: the share that each of the `[rows]` terms has of its row's alias."""
    slots = (segment.alias_terms[rows] == terms[:, None]).argmax(1)
    return segment.shares[rows, slots].astype(np.float32)
