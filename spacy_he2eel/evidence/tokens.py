"""The tokens of a context's documents as arrays, where the word index is used."""

from collections.abc import Iterable
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from spacy_he2eel.caching import kept_for_strings
from spacy_he2eel.candidates.context import Context
from spacy_he2eel.candidates.lexicon import Lexicon
from spacy_he2eel.kb.arrays import Array, Bags, Coded, Tally, as_rows, spread
from spacy_he2eel.kb.embedding import unit
from spacy_he2eel.kb.keys import plain_words

NEAR_WORDS, _MAX_TWINS = 16, 40
_OPENERS = frozenset('.!?:"“•-–—*|')


class _Token(NamedTuple):
    has_capital: Any
    is_lower: Any
    is_alpha: Any
    is_opener: Any
    is_joiner: Any
    starts_with_mark: Any
    ends_with_mark: Any
    is_comma: Any
    opens_brackets: Any
    closes_brackets: Any
    lower_case: Any  # Its hash.


@kept_for_strings
def _token(token: str) -> _Token:
    return _Token(
        *(token[:1].isupper(), token.islower(), token.isalpha(), token in _OPENERS),
        *(token in ("-", "/"), not token[:1].isalnum(), not token[-1:].isalnum()),
        *(token == ",", token == "(", token == ")", hash(token.lower())),
    )


class Tokens:
    """The documents end to end, with enough blank tokens between that no span sees another's.

    Attributes:
        firsts: `[documents]`: the place of each one's first token.
        are_lower: `[documents]`
        meaning: `[documents, mention width]`, of length 1.
        capitalised: The terms of each document's names.
        passages: `[tokens]`: each one's, counted through all the documents.
        fences, stops: `[passages]`: the place of each one's first token, and that after its last.
        kinds: `[tokens]`: each one's place among the distinct ones.
        flags: `[tokens]` each.
        is_joined: `[tokens]`: whether no space parts it from the one before.
        opens: `[tokens]`: whether it may start a sentence.
        pieces: `[tokens]`: how many it has.
        piece_ranks: `[tokens]`: the id of its rarest piece.
        lengths: `[kinds]`: of their meanings.
        meanings: `[kinds, mention width]`
        telling: `[kinds, mention width]`: those at length 1, and zeros for one that says little.
    """

    def __init__(self, context: Context) -> None:
        assert context.scope.words is not None
        texts, margin = [document.state.text for document in context.documents], [""] * NEAR_WORDS
        tokens = [*chain.from_iterable((*margin, *text.words) for text in texts), *margin]
        kinds, self.kinds = Coded.of(tokens)
        sizes = np.array(list(map(len, texts)))
        self.firsts = (sizes + NEAR_WORDS).cumsum() - sizes
        owners, places = spread(self.firsts, sizes)
        self.fences, self.stops = np.array(
            [
                (first + start, first + stop)
                for first, text in zip(self.firsts.tolist(), texts, strict=True)
                for start, stop in pairwise([0, *text.breaks, len(text)])
            ]
        ).T
        self.passages = self.fences.searchsorted(np.arange(len(tokens)), "right") - 1
        *flags, lower_case = as_rows(list(map(_token, kinds)), np.int64)[self.kinds].T
        self.flags = _Token._make([*np.array(flags, bool), lower_case])
        self.are_lower = np.array([text.chars.islower() for text in texts])

        def by_token(values: Iterable[int]) -> Array:
            (array := np.zeros(len(tokens), np.int64))[places] = np.fromiter(values, np.int64)
            return array

        starts, ends = (
            by_token(chain(*(getattr(t, name) for t in texts)))
            for name in ("start_chars", "end_chars")
        )
        self.is_joined = np.zeros(len(tokens), bool)
        self.is_joined[places] = starts[places] == ends[places - 1]
        self.opens = np.roll(self.flags.is_opener, 1)
        for first, text in zip(self.firsts.tolist(), texts, strict=True):
            self.opens[[first + word for word in text.line_starts]] = True
        self.opens[self.firsts], self.is_joined[self.firsts] = True, False
        pieces = list(chain.from_iterable(text.pieces for text in texts))
        self.pieces = by_token(map(len, pieces))
        self.piece_ranks = by_token(map(max, pieces))

        lexicon = Lexicon(context.scope.words, list(map(plain_words, kinds)))
        self._terms = lexicon.phrases._replace(items=lexicon.terms[lexicon.phrases.items])
        self.lengths = lexicon.phrases.best(lexicon.lengths[lexicon.phrases.items])
        directions = lexicon.phrases.direction(lexicon.meanings)
        self.telling = directions * (self.lengths > 0.5)[:, None]
        self.meanings = directions * self.lengths[:, None].astype(np.float32)
        own = np.split(self.kinds[places], sizes.cumsum()[:-1])
        self.meaning = unit(np.array([self.meanings[rows].sum(0) for rows in own]))
        is_name = self.flags.has_capital[places] | self.are_lower[owners]
        self.capitalised = self.terms_of(owners[is_name], places[is_name])
        keys = (owners << 32) + (lower_case[places] & 0xFFFFFFFF)
        order = np.argsort(keys, kind="stable")
        self._twin_keys, self._twin_places = keys[order], places[order]
        self._sums = np.append(0, lower_case.cumsum())

    def near(self, starts: Array, ends: Array) -> Array:
        """`[spans, 2 * NEAR_WORDS]`: the tokens beside the `[spans]`, in their passages."""
        return self.in_passage(beside(starts, ends, NEAR_WORDS), starts)

    def in_passage(self, places: Array, starts: Array) -> Array:
        """The `[spans, tokens]` places, with a blank's for those outside the span's passage."""
        return np.where(self.passages[places] == self.passages[starts, None], places, 0)

    def terms_of(self, owners: Array, places: Array) -> Tally:
        """The terms of the tokens at some `[places]`, by their `[places]` owners."""
        terms = self._terms.take(self.kinds[places])
        return Tally(owners[terms.owners], terms.items)

    def twins(self, owners: Array, starts: Array, ends: Array) -> Bags:
        """`[spans]`: where else in its document each one's tokens stand, in any letter case.

        The arguments are `[spans]`: documents, and places among these tokens.
        """
        keys = (owners << 32) + (self.flags.lower_case[starts] & 0xFFFFFFFF)
        firsts = self._twin_keys.searchsorted(keys)
        sizes = (self._twin_keys.searchsorted(keys, "right") - firsts).clip(max=_MAX_TWINS)
        spans, rows = spread(firsts, sizes)
        places, sums = self._twin_places[rows], self._sums
        stops = (places + (ends - starts)[spans]).clip(max=len(self.kinds) - 1)
        is_same = sums[stops] - sums[places] == (sums[ends] - sums[starts])[spans]
        return Bags.of(places, sizes).where(is_same & (places != starts[spans]))


def beside(starts: Array, ends: Array, count: int) -> Array:
    """`[spans, 2 * count]`: the tokens before each of the `[spans]`, and those after it."""
    return np.hstack([starts[:, None] + np.arange(-count, 0), ends[:, None] + np.arange(count)])
