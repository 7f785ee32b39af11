"""A document as the agent sees it: words, their pieces and case, and its passages."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from spacy_he2eel.episode.acronyms import long_forms
from spacy_he2eel.episode.language import ENGLISH, commonness

Pieces = tuple[int, ...]

_LONGEST_ACRONYM = 3
# Caches count their entries and not their size, and each mention reads the words around it.
_MAX_WORD_CHARS = 1_000
_PILED_MARKS = regex.compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]")
_LINE_WORDS, _SHARE_OF_LINES = 22, 0.8
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")


class Bounds(NamedTuple):
    """A run of words, end exclusive. A word is a token, or a part of one, but no white space."""

    start_word: int
    end_word: int

    @property
    def words(self) -> range:
        """The indices of its words in the text."""
        return range(self.start_word, self.end_word)

    def overlaps(self, other: "Bounds") -> bool:
        """Whether the two share a word."""
        return self.start_word < other.end_word and other.start_word < self.end_word


class Window(NamedTuple):
    """Words that are encoded together.

    Windows overlap, but each word is `owned` by one, which alone may start a mention there.
    """

    words: range
    owned: range

    def span(self, start: int, extent: int) -> Bounds:
        """The bounds in the text of the span at `[start word, length - 1]` of its logits."""
        return Bounds(self.words.start + start, self.words.start + start + extent + 1)


@dataclass(frozen=True, eq=False)
class Text:
    """A document's characters, each word's offsets, piece ids and `Shape`, and its windows.

    `breaks` has the first word of each passage but the first. `language` is spaCy's code.
    """

    chars: str
    start_chars: Sequence[int]
    end_chars: Sequence[int]
    pieces: Sequence[Pieces]
    shapes: Sequence[int]
    windows: Sequence[Window]
    breaks: Sequence[int] = ()
    language: str = ENGLISH

    def __len__(self) -> int:
        return len(self.pieces)

    def surface(self, start_word: int, end_word: int) -> str:
        """The characters of these words, end exclusive. Huge words may be cut, as in `words`."""
        start, end = self.start_chars[start_word], self.end_chars[end_word - 1]
        if end - start > _MAX_WORD_CHARS * max(end_word - start_word, 1):
            return " ".join(self.words[start_word:end_word])
        return self.chars[start:end]

    def offsets(self, start_word: int, end_word: int) -> tuple[int, int]:
        """The start and end characters of these words."""
        return self.start_chars[start_word], self.end_chars[end_word - 1]

    def touching(self, start_char: int, end_char: int) -> Bounds:
        """The words that have any of these characters."""
        first = bisect_right(self.end_chars, start_char)
        return Bounds(first, bisect_left(self.start_chars, end_char))

    @cached_property
    def words(self) -> list[str]:
        """Each word's characters, up to the first thousand."""
        ends = zip(self.start_chars, self.end_chars, strict=True)
        return [self.chars[start : min(end, start + _MAX_WORD_CHARS)] for start, end in ends]

    @cached_property
    def commonness(self) -> NDArray[np.float32]:
        """`[words]`: of each in the text's language, from 0 to 1."""
        return np.array([commonness(word, self.language) for word in self.words], np.float32)

    @cached_property
    def long_forms(self) -> dict[str, Bounds]:
        """What the text's acronyms stand for. An acronym's words are joined with no spaces."""
        return {short: Bounds(*bounds) for short, bounds in long_forms(self.words).items()}

    def passage_at(self, word: int) -> range:
        """The words of the passage that holds this one."""
        place = bisect_right(self.breaks, word)
        stop = self.breaks[place] if place < len(self.breaks) else len(self)
        return range(self.breaks[place - 1] if place else 0, stop)

    @cached_property
    def is_list(self) -> bool:
        """Whether its passages are short lines, which may have nothing to do with each other."""
        sizes = [stop - start for start, stop in pairwise([0, *self.breaks, len(self)])]
        n_lines = sum(size <= _LINE_WORDS for size in sizes)
        return len(sizes) > 1 and n_lines >= _SHARE_OF_LINES * len(sizes)

    @cached_property
    def line_starts(self) -> list[int]:
        """The words after a new line."""
        following = {
            bisect_right(self.end_chars, at.start()) for at in re.finditer("\n", self.chars)
        }
        return sorted(following - {len(self)})

    @cached_property
    def paragraph_ends(self) -> frozenset[int]:
        """The words before a blank line. The encoder sees no white space, and reads on."""
        blanks = _BLANK_LINE.finditer(self.chars)
        return frozenset(bisect_right(self.start_chars, blank.start()) - 1 for blank in blanks)


def without_long_tails(chars: str, start_chars: Sequence[int], end_chars: Sequence[int]) -> str:
    """`chars` at the same length, with spaces for all but the start of each huge word.

    `start_chars` and `end_chars` are the words' offsets.
    """
    parts, done = [], 0
    for start, end in zip(start_chars, end_chars, strict=True):
        if (tail := start + _MAX_WORD_CHARS) < end:
            parts += [chars[done:tail], " " * (end - tail)]
            done = end
    return "".join([*parts, chars[done:]])


def stream_safe(chars: str) -> str:
    """`chars` at the same length, with a joiner for the 31st of a row of combining marks.

    Unicode normalisation is quadratic in such a row.
    """
    return chars if chars.isascii() else _PILED_MARKS.sub("\\1\N{COMBINING GRAPHEME JOINER}", chars)


class Shape(IntEnum):
    """Given to the encoder beside each piece, since many tokenizers fold case."""

    OTHER = 0
    LOWER = 1
    CAPITALISED = 2
    UPPER = 3
    MIXED = 4


def shape_of(word: str) -> Shape:
    """The word's pattern of upper and lower case, or `OTHER` if it has no cased letter."""
    if word.islower():
        return Shape.LOWER
    if word.isupper():
        return Shape.UPPER
    if word[:1].isupper():
        return Shape.CAPITALISED
    return Shape.OTHER if word.lower() == word else Shape.MIXED


def respell_capitals(words: Sequence[str]) -> list[str]:
    """Respell capitalised headlines, which a cased tokenizer would break into many pieces.

    A word takes the spelling it has elsewhere in the text, else title case.
    """
    spellings = {word.upper(): word for word in words if not word.isupper()}

    def respell(index: int, word: str) -> str:
        if not word.isupper():
            return word
        if len(word) > _LONGEST_ACRONYM:
            in_headline = sum(other.isupper() for other in words[max(index - 1, 0) : index + 2]) > 1
            return spellings.get(word, word.title() if in_headline else word)
        return word

    return [respell(index, word) for index, word in enumerate(words)]
