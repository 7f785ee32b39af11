"""A document as the agent sees it: words, their pieces, and the windows over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

Pieces = tuple[int, ...]


class Bounds(NamedTuple):
    """A run of words, end exclusive. Words are the Doc's tokens other than white space."""

    start_word: int
    end_word: int

    @property
    def words(self) -> range:
        return range(self.start_word, self.end_word)


class Window(NamedTuple):
    """Words that are encoded together.

    Windows overlap, but each word is `owned` by one, which alone may start a mention there.
    """

    words: range
    owned: range

    def span(self, start: int, extent: int) -> Bounds:
        """The words of the span at `[start, extent]` in this window's logits."""
        return Bounds(self.words.start + start, self.words.start + start + extent + 1)


@dataclass(frozen=True, eq=False)
class Text:
    chars: str
    start_chars: Sequence[int]
    end_chars: Sequence[int]
    pieces: Sequence[Pieces]
    shapes: Sequence[int]
    windows: Sequence[Window]

    def __len__(self) -> int:
        return len(self.pieces)

    def surface(self, start_word: int, end_word: int) -> str:
        return self.chars[self.start_chars[start_word] : self.end_chars[end_word - 1]]

    @cached_property
    def distinct_pieces(self) -> Pieces:
        return tuple(sorted({piece for word in self.pieces for piece in word}))
