"""Mentions in `doc.spans`, which may overlap. They are linked in layers that do not."""

from collections.abc import Iterable, Mapping, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from spacy.tokens import Doc, Span


class Layer(NamedTuple):
    """Given mentions by their places. The first layer may gain others, but not on `closed`."""

    spans: dict[int, Span]
    closed: Sequence[Span] = ()
    is_first: bool = True


def layers(doc: Doc, key: str) -> list[Layer]:
    """Split the span group `key` into as few layers as can be, with no overlap within one.

    Of spans that start together, the longest is in the earliest layer.
    """
    spans = sorted(enumerate(doc.spans.get(key, ())), key=lambda p: (p[1].start, -p[1].end))
    members, free, busy = [dict[int, Span]()], [0], list[tuple[int, int]]()
    for place, span in spans:
        while busy and busy[0][0] <= span.start:
            heappush(free, heappop(busy)[1])
        if not free:
            free.append(len(members))
            members.append({})
        members[number := heappop(free)][place] = span
        heappush(busy, (span.end, number))
    first, *others = members
    left_over = _tokens(span for _, span in spans) - _tokens(first.values())
    closed = [doc[index : index + 1] for index in left_over]
    return [Layer(first, closed), *(Layer(own, is_first=False) for own in others)]


def write(doc: Doc, key: str, linked: Mapping[int, Span], found: Iterable[Span]) -> None:
    """Put linked spans into the span group `key`, which is made if need be.

    `linked` are given spans by their places, which they keep, since spancat's scores go by them.
    `found` are our own, and come after them.
    """
    if key not in doc.spans:
        doc.spans[key] = []
    for place, span in linked.items():
        doc.spans[key][place] = span
    doc.spans[key].extend(sorted(found, key=lambda span: span.start))


def _tokens(spans: Iterable[Span]) -> set[int]:
    return {index for span in spans for index in range(span.start, span.end)}
