"""Sorting a large KB's vectors into lists of similar ones, by spherical k-means.

Every product is of 8-bit integers, and so exact in float32: neither the processor nor the number of
threads can change a list.
"""

from collections.abc import Iterator
from math import isqrt
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.episode.vectors import VECTOR_WIDTH
from spacy_he2eel.kb.arrays import Array, spread
from spacy_he2eel.kb.products import Codes, Searched, top_of_all

# Up to this many entities, a product with all of them costs about as much as a search of the lists.
COMPARED_WHOLE = 50_000
_SEARCHED_ROWS, _MAX_LISTS = 2_500, 64
_LISTS_PER_ROOT, _SAMPLE_PER_LIST, _ROUNDS = 4, 16, 4
_CENTROID_LENGTH = 320  # As long as can be while few values are clipped.
_PRODUCTS_AT_ONCE = 2_000_000


class Lists(NamedTuple):
    """An inverted file: the rows lie in lists, each around a centroid."""

    centroids: Codes  # [lists, vector width], all of one length
    starts: Array  # [lists + 1]

    def rows_near(self, queries: Codes) -> Iterator[Array]:
        """For each of the `[queries, vector width]`, the `[rows]` of its nearest lists."""
        count = len(self.centroids)
        centroids = Searched(self.centroids, np.ones(count, np.float32), np.zeros(count, bool))
        nearest = top_of_all(centroids, queries, _MAX_LISTS)[1].reshape(-1, min(_MAX_LISTS, count))
        for starts, sizes in zip(self.starts[nearest], np.diff(self.starts)[nearest], strict=True):
            enough = sizes.cumsum().searchsorted(_SEARCHED_ROWS) + 1
            yield spread(starts[:enough], sizes[:enough])[1]


def cluster(codes: Codes) -> tuple[Codes, NDArray[np.intp]]:
    """Sorts `[codes, vector width]` into lists. Those that are compared whole make one.

    Returns:
        The `[lists, vector width]` centroids, and the `[codes]` list of each.
    """
    if len(codes) <= COMPARED_WHOLE:
        return np.zeros((1, VECTOR_WIDTH), np.int8), np.zeros(len(codes), np.intp)
    n_lists = _LISTS_PER_ROOT * isqrt(len(codes))
    size = min(_SAMPLE_PER_LIST * n_lists, len(codes))
    sample = codes[Random(0).sample(range(len(codes)), size)]
    centroids = _of_one_length(sample[:n_lists])
    for _ in range(_ROUNDS):
        lists = _nearest(sample, centroids)
        order = lists.argsort(kind="stable")
        filled, starts = np.unique(lists[order], return_index=True)
        centroids[filled] = _of_one_length(np.add.reduceat(sample[order], starts, dtype=np.int32))
    filled, lists = np.unique(_nearest(codes, centroids), return_inverse=True)
    return centroids[filled], lists


def _nearest(codes: Codes, centroids: Codes) -> NDArray[np.intp]:
    """`[codes]`: each one's nearest of the `[lists, vector width]` centroids."""
    columns, step = centroids.T.astype(np.float32), max(_PRODUCTS_AT_ONCE // len(centroids), 512)
    pages = (codes[start : start + step].astype(np.float32) for start in range(0, len(codes), step))
    return np.concatenate([(page @ columns).argmax(1) for page in pages])


def _of_one_length(sums: NDArray[np.integer]) -> Codes:
    """`[lists, vector width]`, so that the greatest product is the greatest cosine."""
    lengths = np.sqrt((sums.astype(np.int64) ** 2).sum(1, keepdims=True).clip(min=1))
    return np.rint(_CENTROID_LENGTH * (sums / lengths)).clip(-127, 127).astype(np.int8)
