"""A document as the agent sees it: words, their pieces and case, and the windows over them."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import regex

Pieces = tuple[int, ...]

_LONGEST_ACRONYM = 3
# Caches count their entries and not their size, and each mention reads the words around it.
_MAX_WORD_CHARS = 1_000
_PILED_MARKS = regex.compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]")
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")


class Bounds(NamedTuple):
    """A run of words, end exclusive. Words are the Doc's tokens other than white space."""

    start_word: int
    end_word: int

    @property
    def words(self) -> range:
        """The indices of its words in the text."""
        return range(self.start_word, self.end_word)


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
    """A document's characters, each word's offsets, piece ids and `Shape`, and its windows."""

    chars: str
    start_chars: Sequence[int]
    end_chars: Sequence[int]
    pieces: Sequence[Pieces]
    shapes: Sequence[int]
    windows: Sequence[Window]

    def __len__(self) -> int:
        return len(self.pieces)

    def surface(self, start_word: int, end_word: int) -> str:
        """The characters of these words, end exclusive. Huge words may be cut, as in `words`."""
        start, end = self.start_chars[start_word], self.end_chars[end_word - 1]
        if end - start > _MAX_WORD_CHARS * max(end_word - start_word, 1):
            return " ".join(self.words[start_word:end_word])
        return self.chars[start:end]

    @cached_property
    def words(self) -> list[str]:
        """Each word's characters, up to the first thousand."""
        ends = zip(self.start_chars, self.end_chars, strict=True)
        return [self.chars[start : min(end, start + _MAX_WORD_CHARS)] for start, end in ends]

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


def plan_windows(
    piece_counts: Sequence[int],
    proposed: Iterable[range],
    *,
    max_pieces: int,
    max_mention_words: int,
) -> list[Window]:
    """Fit the proposed word ranges to the encoder, and give every word one owner.

    Args:
        piece_counts: How many pieces each word has.
        proposed: The span getter's ranges of words. Words that none covers get a window of their
            own.
        max_pieces: A range with more is split into windows that overlap.
        max_mention_words: Sets that overlap, and the room that a window keeps after the words it
            owns.

    Returns:
        The windows, in the text's order.
    """
    ranges: list[range] = []
    for words in _covering(proposed, len(piece_counts)):
        for part in _split(words, piece_counts, max_pieces, overlap=2 * max_mention_words):
            while ranges and ranges[-1].start >= part.start and ranges[-1].stop <= part.stop:
                ranges.pop()
            if not ranges or part.stop > ranges[-1].stop:
                ranges.append(part)
    handovers = [0]
    for before, after in pairwise(ranges):
        middle = (after.start + before.stop) // 2
        last_with_room = before.stop - max_mention_words + 1
        handovers.append(max(min(middle, last_with_room), after.start, handovers[-1]))
    handovers.append(len(piece_counts))
    owned = [range(start, stop) for start, stop in pairwise(handovers)]
    return [Window(*pair) for pair in zip(ranges, owned, strict=False) if pair[1]]


def _covering(proposed: Iterable[range], n_words: int) -> Iterator[range]:
    covered = 0
    for words in sorted(filter(None, proposed), key=lambda words: words.start):
        if words.start > covered:
            yield range(covered, words.start)
        if words.stop > covered:
            yield words
            covered = words.stop
    if covered < n_words:
        yield range(covered, n_words)


def _split(
    words: range, piece_counts: Sequence[int], max_pieces: int, *, overlap: int
) -> Iterator[range]:
    start = words.start
    while True:
        stop, used = start + 1, piece_counts[start]
        while stop < words.stop and used + piece_counts[stop] <= max_pieces:
            used += piece_counts[stop]
            stop += 1
        yield range(start, stop)
        if stop == words.stop:
            return
        start = stop - min(overlap, (stop - start) // 2)
