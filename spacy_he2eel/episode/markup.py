"""A window of the state as encoder input: `[ mention ] ( entity name )`."""

from enum import IntEnum
from typing import NamedTuple

from spacy_he2eel.episode.casing import Shape
from spacy_he2eel.episode.state import Link, State
from spacy_he2eel.episode.text import Pieces, Window

MAX_NAME_PIECES = 8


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
        """Room for the text's first words, which tell a later window what the text is about."""
        return min(16, self.capacity // 16)

    @property
    def plain_pieces(self) -> int:
        """The most that a window may hold before markup."""
        return self.capacity * 5 // 8


class Markup(NamedTuple):
    """`first_pieces` and `last_pieces` give each of the window's words its place in `pieces`."""

    pieces: list[int]
    shapes: list[int]
    first_pieces: list[int]
    last_pieces: list[int]


def mark_up(state: State, window: Window, frame: Frame) -> Markup:
    text = state.text
    markup = Markup([], [], [], [])

    def write(pieces: Pieces, shape: int = Shape.OTHER) -> None:
        markup.pieces.extend(pieces)
        markup.shapes.extend([shape] * len(pieces))

    lead, links, name_length, _ = _plan(state, window, frame)
    write(frame.opening)
    if window.words.start:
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
    pieces, used, n_lead = state.text.pieces, len(frame.opening), 0
    if window.words.start:
        while n_lead < window.words.start and used + len(pieces[n_lead]) <= frame.lead_pieces:
            used += len(pieces[n_lead])
            n_lead += 1
        used += len(frame.closing)
    used += sum(map(len, pieces[window.words.start : window.words.stop])) + len(frame.closing)
    return range(n_lead), *_links_that_fit(state, window, frame.capacity - used), used


def _links_that_fit(state: State, window: Window, room: int) -> tuple[list[Link], int]:
    """In a crowded window, shorten the names first, and then leave the last links unmarked."""
    links = [state.links[word] for word in window.words if word in state.links]
    links = [link for link in links if link.bounds.end_word <= window.words.stop]
    for length in range(MAX_NAME_PIECES, 2, -1):
        if sum(len(Marker) + len(link.name_pieces[:length]) for link in links) <= room:
            return links, length
    return links[: room // (len(Marker) + length)], length
