"""Every span of some windows, as a grid of start words and lengths."""

from collections.abc import Sequence

import numpy as np

from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.candidates.proposals import Resembling
from spacy_he2eel.candidates.scope import Scope, Surfaces
from spacy_he2eel.episode.text import Window
from spacy_he2eel.kb.arrays import Array, Coded, spread


class Grid:
    """The words of some windows that share a table, end to end. A span is a word and an extent.

    Attributes:
        firsts: `[windows]`: each one's first word.
        owners: `[words]`: each one's window, which is also its document in the scope.
        in_text: `[words]`: its place in its text.
        room: `[words]`: how many its window has from it on.
        tokens: `[words]`
    """

    def __init__(self, windows: Sequence[tuple[Lookup, Window]], max_words: int) -> None:
        self.windows, self.scope = windows, Scope([lookup for lookup, _ in windows])
        starts, stops = np.array([(w.words.start, w.words.stop) for _, w in windows]).T
        self.owners, self.in_text = spread(starts, sizes := stops - starts)
        self.firsts, self.room = sizes.cumsum() - sizes, stops[self.owners] - self.in_text
        parts = (x.text.words[w.words.start : w.words.stop] for x, w in windows)
        self.tokens = Coded.of(token for part in parts for token in part)
        self.shape = len(self.owners), max_words

    def surfaces(self, starts: Array, extents: Array) -> Surfaces:
        """Of the spans at `[spans]` words, with `[spans]` further ones."""
        bounds = np.column_stack([self.in_text[starts], self.in_text[starts] + extents + 1])
        return Surfaces.of(self.scope, self.owners[starts], bounds)

    def best_around(self, values: Array) -> Array:
        """`[words, lengths]`: the greatest of these values of a longer span that holds each."""
        best, around = values.copy(), np.zeros_like(values)
        follows = self.room[:-1] > 1
        for extent in reversed(range(self.shape[1] - 1)):
            around[:, extent] = best[:, extent + 1]
            around[1:, extent] = np.maximum(around[1:, extent], best[:-1, extent + 1] * follows)
            best[:, extent] = np.maximum(best[:, extent], around[:, extent])
        return around

    def best_inside(self, values: Array) -> Array:
        """`[words, lengths]`: the greatest of these values of a shorter span that each holds."""
        best, inside = values.copy(), np.zeros_like(values)
        for extent in range(1, self.shape[1]):
            inside[:, extent] = np.maximum(best[:, extent - 1], np.append(best[1:, extent - 1], 0))
            best[:, extent] = np.maximum(best[:, extent], inside[:, extent])
        return inside

    def last(self, values: Array) -> Array:
        """`[words, lengths]`: of these `[words]` values, that of each span's last word."""
        return self._at(values, np.arange(self.shape[1]))

    def next(self, values: Array) -> Array:
        """Likewise, that of the word after it. Past its window's end, that is 0."""
        return self._at(values, np.arange(self.shape[1]) + 1)

    def previous(self, values: Array) -> Array:
        """`[words, 1]`: likewise, that of the word before it."""
        (shifted := np.roll(values, 1))[self.firsts] = 0
        return shifted[:, None]

    def of_runs(self, runs: Sequence[Resembling]) -> Array:
        """`[words, lengths]`: the cosines of each window's text's runs, where it owns them."""
        cosines = np.zeros(self.shape)
        for first, (_, window), (starts, ends, found) in zip(
            self.firsts, self.windows, runs, strict=True
        ):
            own = np.arange(*starts.searchsorted([window.owned.start, window.owned.stop]))
            own = own[ends[own] - starts[own] <= self.shape[1]]
            cosines[starts[own] + first - window.words.start, ends[own] - starts[own] - 1] = found[
                own
            ]
        return cosines

    def _at(self, values: Array, offsets: Array) -> Array:
        places = np.arange(len(values))[:, None] + offsets
        return values.take(places, mode="clip") * (offsets < self.room[:, None])
