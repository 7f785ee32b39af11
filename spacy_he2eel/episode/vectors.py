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

    mention: Vectors  # [mention width]
    fuller_form: Vectors  # [mention width]
    sentence: Vectors  # [context width]
    document: Vectors  # [context width]
    links: Vectors  # [context width]: of the entities linked so far

    def laid_out(self) -> Vectors:
        """`[cues, vector width]`, each in the part of an entity vector that it resembles."""
        rows = np.zeros((len(self), VECTOR_WIDTH), np.float32)
        rows[:2, :MENTION_WIDTH], rows[2:, MENTION_WIDTH:] = self[:2], self[2:]
        return rows


NO_VECTOR: Vectors = np.zeros(VECTOR_WIDTH, np.float32)
NO_CUES = Cues(*[NO_VECTOR[:MENTION_WIDTH]] * 2, *[NO_VECTOR[MENTION_WIDTH:]] * 3)


class Familiarity(NamedTuple):
    """How well a span matches something in the KB. The order is part of a saved model's format."""

    best_cosine: float
    best_closeness: float


def unit(vectors: Vectors) -> Vectors:
    """Along the last axis. Zeros stay zeros."""
    return vectors / np.sqrt((vectors * vectors).sum(-1, keepdims=True) + 1e-12)
