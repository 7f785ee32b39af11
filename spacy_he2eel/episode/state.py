"""The state of the decision process, its legal actions and its one transition function."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.text import Bounds, Pieces, Text, Window

NIL_ENTITY = Entity(NIL, name="")


class Link(NamedTuple):
    """A finished subtask. One that came from outside the agent is taken as certain."""

    bounds: Bounds
    entity: Entity
    name_pieces: Pieces
    label: str | None = None
    score: float = 1.0
    nil_score: float = 0.0
    ranking: tuple[tuple[Entity, float], ...] = ()
    credence: float = 1.0  # The discriminator's D, for Eq. 8.
    mention_logit: float = inf
    round_number: int = 0

    @property
    def is_from_outside(self) -> bool:
        return not (self.ranking or self.nil_score)


@dataclass(frozen=True, eq=False)
class State:
    """A text and the links made so far, by start word and in the order they were made."""

    text: Text
    links: Mapping[int, Link] = field(default_factory=dict)
    closed_words: frozenset[int] = frozenset()

    def after(self, links: Iterable[Link]) -> "State":
        """The transition: write the links in, passing over any whose words are taken."""
        made, closed = dict(self.links), set(self.closed_words)
        for link in links:
            if closed.isdisjoint(link.bounds.words):
                made[link.bounds.start_word] = link
                closed.update(link.bounds.words)
        return State(self.text, made, frozenset(closed))

    def closing(self, spans: Iterable[Bounds]) -> "State":
        """Keep these words out of every new mention, without marking them up."""
        words = (word for bounds in spans for word in bounds.words)
        return State(self.text, self.links, self.closed_words.union(words))

    def is_open(self, bounds: Bounds) -> bool:
        return self.closed_words.isdisjoint(bounds.words)

    def legal_spans(self, window: Window, max_words: int) -> NDArray[np.bool_]:
        """The mention actions, `[start word in window, length - 1]`."""
        is_open = [word not in self.closed_words for word in window.words]
        runs = word_runs(np.array(is_open), max_words)
        owned = np.array([word in window.owned for word in window.words])
        return np.logical_and.accumulate(runs, axis=1) & owned[:, None]

    @cached_property
    def entity_links(self) -> list[Link]:
        """Those that are not NIL, in the text's order."""
        return [link for _, link in sorted(self.links.items()) if link.entity.id != NIL]

    @cached_property
    def linked_pieces(self) -> Pieces:
        return tuple(sorted({piece for link in self.links.values() for piece in link.name_pieces}))


def word_runs(flags: NDArray[np.bool_], max_words: int) -> NDArray[np.bool_]:
    """`[words]` to `[words, max_words]`: each word's flag and the next ones, false past the end."""
    return np.lib.stride_tricks.sliding_window_view(np.pad(flags, (0, max_words - 1)), max_words)
