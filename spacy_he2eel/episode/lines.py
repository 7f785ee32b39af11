"""Which line breaks end a passage, as after a headline, and which only wrap a paragraph."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import regex

_NEW_LINE = regex.compile(r"\r\n|[\n\r\f\x85\u2028\u2029]")
_SENTENCE_END = regex.compile(r"""[.!?…。！？:]["'”’»)\]]*$""")
_BULLET = regex.compile(r"[-–•*·▪●>]|\d{1,2}[.)]\s")
_FULL_WIDTH, _MOSTLY, _TAIL_CHARS = 0.7, 0.6, 8
# Lines are wrapped at fewer characters than this.
_WIDEST = 200


class _Line(NamedTuple):
    first_word: int
    chars: str
    opens_block: bool  # A blank line is before it.

    @property
    def ends_sentence(self) -> bool:
        return bool(_SENTENCE_END.search(self.chars[-_TAIL_CHARS:]))


def passage_starts(
    chars: str, starts: Sequence[int], ends: Sequence[int], is_in_name: Callable[[int], bool]
) -> list[int]:
    """The first word of each passage but the first.

    Args:
        chars: The text.
        starts: Its words' offsets.
        ends: Likewise.
        is_in_name: Whether a name runs on from the word before this one.
    """
    if not _NEW_LINE.search(chars):
        return []
    found = list[int]()
    for block in _blocks(chars, starts, ends):
        found.append(block[0].first_word)
        is_wrapped = _is_wrapped(block)
        for line, following in pairwise(block):
            goes_on = following.chars[0].islower() and not line.chars.islower()
            if _BULLET.match(following.chars) or not (
                is_wrapped
                or (not line.ends_sentence and (goes_on or is_in_name(following.first_word)))
            ):
                found.append(following.first_word)
    return found[1:]


def _blocks(chars: str, starts: Sequence[int], ends: Sequence[int]) -> Iterator[list[_Line]]:
    """The lines between blank ones."""
    breaks = [(0, 2)] if starts else []
    for word, (end, start) in enumerate(zip(ends, starts[1:], strict=False), 1):
        if start > end and (gap := chars[end:start]) != " " and (found := _NEW_LINE.findall(gap)):
            breaks.append((word, len(found)))
    block = list[_Line]()
    for (first, count), (stop, _) in pairwise([*breaks, (len(starts), 0)]):
        line = _Line(first, chars[starts[first] : ends[stop - 1]], count > 1)
        if line.opens_block and block:
            yield block
            block = []
        block.append(line)
    if block:
        yield block


def _is_wrapped(block: Sequence[_Line]) -> bool:
    """Most of its lines fill the width and stop within a sentence, and yet it is prose."""
    width, inner = max(len(line.chars) for line in block), list(pairwise(block))
    cut = [
        following
        for line, following in inner
        if not line.ends_sentence
        and len(line.chars) + len(following.chars.partition(" ")[0]) >= _FULL_WIDTH * width
    ]
    if not cut or width > _WIDEST or len(cut) < _MOSTLY * len(inner) - 0.5:
        return False
    # Headlines may be as even in length, but the next starts with a capital.
    if len(cut) > 2 and not block[0].chars.islower():
        return 3 * sum(line.chars[0].islower() for line in cut) >= len(cut)
    return block[-1].ends_sentence and "." in block[-1].chars[-_TAIL_CHARS:]
