"""The state of the decision process: its legal actions, its transition, and its markup."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.text import Bounds, Pieces, Shape, Text, Window

NIL_ENTITY = Entity(NIL, name="")
MAX_NAME_PIECES = 8


class Link(NamedTuple):
    """A finished subtask. One that came from outside the agent is taken as certain."""

    bounds: Bounds
    entity: Entity
    name_pieces: Pieces
    label: str | None = None
    score: float = 1.0
    nil_score: float = 0.0
    ranking: tuple[tuple[Entity, float], ...] = ()
    mention_logit: float = inf
    round_number: int = 0
    rule: str = ""  # The words of the `always` that made it.

    @property
    def is_from_outside(self) -> bool:
        """Whether another component or the labels made it, so that it has none of our scores."""
        return not (self.ranking or self.nil_score)


@dataclass(frozen=True, eq=False)
class State:
    """A text and the links made so far, by start word and in the order they were made."""

    text: Text
    links: Mapping[int, Link] = field(default_factory=dict)
    closed_words: frozenset[int] = frozenset()

    def after(self, links: Iterable[Link]) -> "State":
        """The transition: a new state with these links, less any whose words are already taken."""
        made, closed = dict(self.links), set(self.closed_words)
        for link in links:
            if closed.isdisjoint(link.bounds.words):
                made[link.bounds.start_word] = link
                closed.update(link.bounds.words)
        return State(self.text, made, frozenset(closed))

    def closing(self, spans: Iterable[Bounds]) -> "State":
        """A new state in which these spans' words are in no new mention, and are not marked up."""
        words = (word for bounds in spans for word in bounds.words)
        return State(self.text, self.links, self.closed_words.union(words))

    def is_open(self, bounds: Bounds) -> bool:
        """Whether none of these words is linked or closed, so that they may be a new mention."""
        return self.closed_words.isdisjoint(bounds.words)

    def are_open(self, spans: NDArray[np.int64]) -> NDArray[np.bool_]:
        """`[spans]`, for `[spans, 2]`: whether none of each one's words is taken."""
        before = np.searchsorted(sorted(self.closed_words), spans)
        return before[:, 0] == before[:, 1]

    def legal_spans(self, window: Window, max_words: int) -> NDArray[np.bool_]:
        """Flags, `[start word in window, length - 1]`: the spans that may be a new mention.

        A legal span has at most `max_words` words, all open and in one paragraph, and starts at a
        word that the window owns.
        """
        room, rooms = 0, []  # How many open words stand in a row from each.
        closed, paragraph_ends = self.closed_words, self.text.paragraph_ends
        for word in reversed(window.words):
            room = 0 if word in closed else 1 if word in paragraph_ends else room + 1
            rooms.append(room if word in window.owned else 0)
        return np.arange(max_words) < np.array(rooms[::-1])[:, None]

    @cached_property
    def entity_links(self) -> list[Link]:
        """The links that are not NIL, in the text's order."""
        return [link for _, link in sorted(self.links.items()) if link.entity.id != NIL]


def word_runs(flags: NDArray[np.bool_], max_words: int) -> NDArray[np.bool_]:
    """`[words]` to `[words, max_words]`: each word's flag and the next ones, false past the end."""
    return np.lib.stride_tricks.sliding_window_view(np.pad(flags, (0, max_words - 1)), max_words)


class Marker(IntEnum):
    """Negative ids, which no text can produce, so none can pose as an earlier link."""

    MENTION_START = -1
    MENTION_END = -2
    NAME_START = -3
    NAME_END = -4


NAME_SHAPE = len(Shape)
N_SHAPES = len(Shape) + 1


class Frame(NamedTuple):
    """What the encoder puts around a sequence, and how many pieces it takes in all."""

    opening: Pieces
    closing: Pieces
    capacity: int

    @property
    def lead_pieces(self) -> int:
        """Room for a passage's first words, which tell a later window what it is about."""
        return min(16, self.capacity // 16)

    @property
    def plain_pieces(self) -> int:
        """The most pieces that a window may hold before its links are marked up."""
        return self.capacity * 5 // 8


class Markup(NamedTuple):
    """`first_pieces` and `last_pieces` give each of the window's words its place in `pieces`."""

    pieces: list[int]
    shapes: list[int]
    first_pieces: list[int]
    last_pieces: list[int]


def mark_up(state: State, window: Window, frame: Frame) -> Markup:
    """A window as the encoder reads it, each link as `[ mention ] ( entity name )`."""
    text = state.text
    markup = Markup([], [], [], [])

    def write(pieces: Pieces, shape: int = Shape.OTHER) -> None:
        markup.pieces.extend(pieces)
        markup.shapes.extend([shape] * len(pieces))

    lead, links, name_length, _ = _plan(state, window, frame)
    write(frame.opening)
    if window.words.start > lead.start:
        for word in lead:
            write(text.pieces[word], text.shapes[word])
        write(frame.closing)
    opened = {link.bounds.start_word for link in links}
    closed = {link.bounds.end_word - 1: link for link in links}
    for word in window.words:
        if word in opened:
            write((Marker.MENTION_START,))
        markup.first_pieces.append(len(markup.pieces))
        write(text.pieces[word], text.shapes[word])
        markup.last_pieces.append(len(markup.pieces) - 1)
        if word in closed:
            write((Marker.MENTION_END, Marker.NAME_START))
            write(closed[word].name_pieces[:name_length], NAME_SHAPE)
            write((Marker.NAME_END,))
    write(frame.closing)
    return markup


def marked_length(state: State, window: Window, frame: Frame) -> int:
    """The number of pieces that `mark_up` would give."""
    _, links, name_length, unmarked = _plan(state, window, frame)
    return unmarked + sum(len(Marker) + len(link.name_pieces[:name_length]) for link in links)


def _plan(state: State, window: Window, frame: Frame) -> tuple[range, list[Link], int, int]:
    """The lead's words, the links to mark, their names' length, and the pieces without them."""
    pieces, used = state.text.pieces, len(frame.opening)
    first = stop = state.text.passage_at(window.words.start).start
    if window.words.start > first:
        while stop < window.words.start and used + len(pieces[stop]) <= frame.lead_pieces:
            used += len(pieces[stop])
            stop += 1
        used += len(frame.closing)
    used += sum(map(len, pieces[window.words.start : window.words.stop])) + len(frame.closing)
    return range(first, stop), *_links_that_fit(state, window, frame.capacity - used), used


def _links_that_fit(state: State, window: Window, room: int) -> tuple[list[Link], int]:
    """In a crowded window, shorten the names first, and then leave the last links unmarked."""
    links = [state.links[word] for word in window.words if word in state.links]
    links = [link for link in links if link.bounds.end_word <= window.words.stop]
    for length in range(MAX_NAME_PIECES, 2, -1):
        if sum(len(Marker) + len(link.name_pieces[:length]) for link in links) <= room:
            return links, length
    return links[: room // (len(Marker) + length)], length
