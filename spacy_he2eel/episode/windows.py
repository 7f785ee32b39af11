"""Cutting a text into overlapping windows, so that no text is too long for the encoder."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from spacy_he2eel.episode.text import Window


def plan_windows(
    piece_counts: Sequence[int],
    proposed: Iterable[range],
    *,
    max_pieces: int,
    max_mention_words: int,
) -> list[Window]:
    """Fit the proposed word ranges to the encoder, and give every word one owner.

    `piece_counts` has one entry per word. Words that no range covers get a window of their own.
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
