"""The windows in which a text is encoded."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from spacy_he2eel.episode.text import Window


def plan_windows(
    piece_counts: Sequence[int],
    proposed: Iterable[range],
    *,
    max_pieces: int,
    max_mention_words: int,
    breaks: Sequence[int] = (),
) -> list[Window]:
    """Fit the proposed word ranges to the encoder, and give every word one owner.

    Args:
        piece_counts: How many pieces each word has.
        proposed: The span getter's ranges of words. Words that none covers get a window of their
            own.
        max_pieces: A range with more is split into windows that overlap.
        max_mention_words: Sets that overlap, and the room that a window keeps after the words it
            owns.
        breaks: The first words of passages. No window crosses one.

    Returns:
        The windows, in the text's order.
    """
    ranges: list[range] = []
    for words in _within_passages(list(_covering(proposed, len(piece_counts))), breaks):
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


def _within_passages(ranges: Sequence[range], breaks: Sequence[int]) -> Iterator[range]:
    """A passage that is no longer than the longest of the rising `ranges` is read whole."""
    if not breaks:
        yield from ranges
        return
    starts, stops = [words.start for words in ranges], [words.stop for words in ranges]
    longest = max(map(len, ranges))
    for start, stop in pairwise([0, *breaks, stops[-1]]):
        if stop - start <= longest:
            yield range(start, stop)
        else:
            for words in ranges[bisect_right(stops, start) : bisect_left(starts, stop)]:
                yield range(max(words.start, start), min(words.stop, stop))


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
