"""A mention with a few candidates, and how a reader sees each one written into the text."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.state import NAME_SHAPE, Marker, Markup
from spacy_he2eel.episode.text import Pieces, Shape

# Strings, and the most pieces to keep of each, to those pieces.
Tokenize = Callable[[Sequence[str], int], list[Pieces]]

_LEAD, _BEFORE, _MENTION, _AFTER, _NAME, _DESCRIPTION = 12, 20, 12, 14, 12, 12  # In pieces.
REACH_CHARS = 120  # More than those pieces take, on either side.


class Written(NamedTuple):
    """A link that was made: where its mention ends, and its entity's name."""

    end_char: int
    name: str


class CloseCall(NamedTuple):
    """All are parts of one passage. `lead` is its start, unless `before` begins there."""

    lead: str
    before: Sequence[str]  # Text and the names of links, in turn, with text at both ends.
    mention: str
    after: Sequence[str]
    candidates: Sequence[Entity]
    shows_descriptions: bool

    @classmethod
    def at(
        cls,
        chars: str,
        passage: range,
        mention: range,
        links: Sequence[Written],
        candidates: Sequence[Entity],
    ) -> "CloseCall":
        """`passage` and `mention` are offsets in `chars`. `links` are in order, and others' own.

        Descriptions are read only if all have one, since having one would give the answer away.
        """
        start = max(mention.start - REACH_CHARS, passage.start)
        stop = min(mention.stop + REACH_CHARS, passage.stop)

        def with_links(first: int, last: int) -> Iterator[str]:
            for end_char, name in (link for link in links if first < link.end_char <= last):
                yield from (chars[first:end_char], name)
                first = end_char
            yield chars[first:last]

        return cls(
            chars[passage.start : min(start, passage.start + REACH_CHARS)],
            list(with_links(start, mention.start)),
            chars[mention.start : mention.stop],
            list(with_links(mention.stop, stop)),
            candidates,
            all(entity.description for entity in candidates),
        )


def write_in(call: CloseCall, tokenize: Tokenize, opening: Pieces, closing: Pieces) -> list[Markup]:
    """For each candidate, `lead | before [ mention ] ( name : description ) after`.

    The candidate's own pieces have `NAME_SHAPE`, and their places are the `first_pieces`.
    """

    def pieces(string: str, most: int) -> Pieces:
        return tokenize([" " + " ".join(string.split())], most)[0] if string.strip() else ()

    def marked(parts: Sequence[str]) -> Iterator[int]:
        for place, part in enumerate(parts):
            if place % 2:
                yield from (Marker.NAME_START, *pieces(part, _NAME), Marker.NAME_END)
            else:
                yield from pieces(part, REACH_CHARS)

    before = list(marked(call.before))
    # With no lead, the passage starts within reach, and its first words are worth as much.
    lead = pieces(call.lead, _LEAD) or before[:-_BEFORE][:_LEAD]
    left = [*opening, *lead, *(closing if lead else ()), *before[-_BEFORE:], Marker.MENTION_START]
    left += [*pieces(call.mention, _MENTION), Marker.MENTION_END, Marker.NAME_START]
    right, markups = [Marker.NAME_END, *list(marked(call.after))[:_AFTER], *closing], []
    for entity in call.candidates:
        about = f": {entity.description}" * call.shows_descriptions
        own = [*pieces(entity.name or entity.id, _NAME), *pieces(about, _DESCRIPTION)]
        shapes = [Shape.OTHER] * len(left) + [NAME_SHAPE] * len(own) + [Shape.OTHER] * len(right)
        places = list(range(len(left), len(left) + len(own)))
        markups.append(Markup([*left, *own, *right], shapes, places, [0]))
    return markups
