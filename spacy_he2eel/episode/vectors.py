"""The layout of an entity vector, which the index and the networks share."""

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

# An entity vector is its mention vector, then its context vector.
MENTION_WIDTH, CONTEXT_WIDTH = 128, 64
VECTOR_WIDTH = MENTION_WIDTH + CONTEXT_WIDTH
# A mention's vector is generated from these. The first two are mention vectors.
QUERY_INPUTS = ("mention", "fuller_form", "sentence", "document", "links")
