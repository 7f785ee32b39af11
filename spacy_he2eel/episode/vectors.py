"""The layout of an entity vector, and what a mention's own is generated from."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

# An entity vector is its mention vector, then its context vector.
MENTION_WIDTH, CONTEXT_WIDTH = 128, 64
VECTOR_WIDTH = MENTION_WIDTH + CONTEXT_WIDTH


class Cues(NamedTuple):
    """Unit vectors, or zeros where there is nothing to average."""

    mention: Vectors  # [mentions, mention width]
    fuller_form: Vectors  # [mentions, mention width]
    sentence: Vectors  # [mentions, context width]
    document: Vectors  # [context width]
    links: Vectors  # [context width]: of the entities linked so far

    def laid_out(self) -> Vectors:
        """`[mentions, cues, vector width]`, each in its own part of an entity vector."""
        rows = np.zeros((len(self.mention), len(self), VECTOR_WIDTH), np.float32)
        for row, cue in enumerate(self):
            rows[:, row, slice(MENTION_WIDTH) if row < 2 else slice(MENTION_WIDTH, None)] = cue
        return rows


NO_VECTOR: Vectors = np.zeros(VECTOR_WIDTH, np.float32)


class Familiarity(NamedTuple):
    """How well a span matches something in the KB. The order is part of a saved model's format."""

    best_cosine: float
    best_closeness: float


def unit(vectors: Vectors) -> Vectors:
    """Along the last axis. Zeros stay zeros."""
    return vectors / np.sqrt((vectors * vectors).sum(-1, keepdims=True) + 1e-12)
