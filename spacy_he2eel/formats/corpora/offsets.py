"""Offsets that count something other than code points. The quoted text shows which they count."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.corpora.records import Mention, check_mention

# From an offset in a file to one in the text.
ToChars = Callable[[int], int]
Unit = Callable[[str], ToChars]

_SPACES = re.compile(r"(?:\s|\\n)+")


class Quoted(NamedTuple):
    """A mention, with its words if the file gives them."""

    mention: Mention
    words: str | None
    place: str


def in_code_points(
    text: str, spans: Sequence[Quoted], units: Mapping[str, Unit], findings: Findings
) -> list[Mention]:
    """The mentions of `spans`, with offsets in characters, whatever the file counted.

    `units` are what else the offsets may count, by the name that a finding gives them.
    """

    def reading(name: str) -> list[Quoted]:
        to_chars = units[name](text)
        return [
            moved(s, to_chars(s.mention.start_char), to_chars(s.mention.end_char)) for s in spans
        ]

    return best_reading(text, spans, ((name, reading(name)) for name in units), findings)


def best_reading(
    text: str,
    spans: Sequence[Quoted],
    others: Iterable[tuple[str, Sequence[Quoted]]],
    findings: Findings,
) -> list[Mention]:
    """The mentions of the reading of the offsets in which most spans hold their quoted words.

    `spans` is the reading as stated. The named `others` are tried only if it has a fault.
    """

    def n_true(reading: Sequence[Quoted]) -> int:
        return sum(holds_its_words(span, text) for span in reading)

    if n_true(spans) < len(spans):
        name, spans = max([("", spans), *others], key=lambda other: n_true(other[1]))
        if name:
            findings.note(
                f"Offsets converted: a text whose offsets count {name}", spans[0].place, text
            )
    for span in spans:
        words = None if holds_its_words(span, text) else span.words
        check_mention(span.mention, text, words, span.place, findings)
    return [span.mention for span in spans]


def moved(span: Quoted, start_char: int, end_char: int) -> Quoted:
    """A copy of `span` with these offsets, and the same quoted words."""
    return span._replace(mention=span.mention._replace(start_char=start_char, end_char=end_char))


def utf8_bytes(text: str) -> ToChars:
    """A function from offsets in the text's UTF-8 bytes to offsets in its characters."""
    return _by_widths(len(char.encode()) for char in text)


def utf16_units(text: str) -> ToChars:
    """A function from offsets in the text's UTF-16 units to offsets in its characters."""
    return _by_widths(1 + (char > "\uffff") for char in text)


def crlf_as_one(text: str) -> ToChars:
    """A function to the text's character offsets from those that count each CRLF as one."""
    feeds = {pair.end() - 1 for pair in re.finditer("\r\n", text)}
    return _by_widths(index not in feeds for index in range(len(text)))


def holds_its_words(span: Quoted, text: str) -> bool:
    """Whether the span lies within `text`, and covers the words that it quotes, if any."""
    start, end = span.mention.start_char, span.mention.end_char
    if not 0 <= start < end <= len(text):
        return False
    return span.words is None or _plain(text[start:end]) == _plain(span.words)


def _plain(words: str) -> str:
    """Tools quote a line break as a space, or as a backslash and an n."""
    return _SPACES.sub(" ", words)


def _by_widths(widths: Iterable[int]) -> ToChars:
    starts = list(accumulate(widths, initial=0))
    # An offset outside the text stays outside it.
    return lambda offset: bisect_right(starts, offset) - 1 + max(0, offset - starts[-1])
