"""The labels of a training text, and the rewards that follow from them (Eq. 1 and 3)."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.state import Link, word_runs
from spacy_he2eel.episode.text import Bounds, Window


class GoldMention(NamedTuple):
    """`entity` is None where the link is unknown, which is not the same as NIL."""

    entity: Entity | None
    label: str | None = None


class Gold(NamedTuple):
    """A text's gold mentions, and which of its words were labelled at all.

    `annotated`, `[words]`, says of each word whether it is known to be in, or outside, a mention.
    `rejected` has the ids that a verdict called wrong, by their spans.
    """

    mentions: Mapping[Bounds, GoldMention]
    annotated: NDArray[np.bool_]
    rejected: Mapping[Bounds, Sequence[str]] = MappingProxyType({})

    def around(self, window: Window, reach_words: int) -> "Gold":
        """A copy with only the mentions that start in `window`, or within `reach_words` of it."""
        words = range(window.words.start - reach_words, window.words.stop + reach_words)
        near = {bounds: m for bounds, m in self.mentions.items() if bounds.start_word in words}
        return self._replace(mentions=near)

    def judged_spans(self, window: Window, max_words: int) -> NDArray[np.bool_]:
        """Flags, `[start word in window, length - 1]`: the spans with any annotated word.

        Those are known to be mentions or known not to be. The layout is that of
        `State.legal_spans`.
        """
        runs = word_runs(self.annotated[window.words.start : window.words.stop], max_words)
        return np.logical_or.accumulate(runs, axis=1)

    def judges(self, bounds: Bounds) -> bool:
        """Whether the labels can tell a right link on these words from a wrong one."""
        if bounds in self.mentions:
            return self.mentions[bounds].entity is not None
        return bool(self.annotated[bounds.start_word : bounds.end_word].any())

    def confirms(self, bounds: Bounds, entity: Entity) -> bool:
        """Whether a gold mention has exactly these words, and links to this entity."""
        mention = self.mentions.get(bounds)
        return bool(mention and mention.entity and mention.entity.id == entity.id)


def high_level_reward(link: Link | None, gold: Gold, *, wrong: float) -> float:
    """Eq. 1: 1 for a right link, `wrong` (δʰ) for any other, and 0 for the terminal action.

    `link` is None for the terminal action.
    """
    if link is None:
        return 0.0
    return 1.0 if gold.confirms(link.bounds, link.entity) else wrong


def low_level_return(is_right: bool, *, wrong: float) -> float:
    """Eq. 3: 1 for the right name, and `wrong` (δˡ) for any other.

    Only the end of a name is rewarded, so this is every step's return.
    """
    return 1.0 if is_right else wrong
