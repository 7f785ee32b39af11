"""The vectors that have the greatest products with some queries.

Entity vectors are 8-bit integers, so neither the processor nor the batch can change a result.
"""

from typing import NamedTuple

import numkong
import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.kb.arrays import NO_ROWS, Array, ranks
from spacy_he2eel.pauses import pause

Codes = NDArray[np.int8]

_QUERIES_AT_ONCE, _PRODUCTS_AT_ONCE = 256, 1 << 18


class Searched(NamedTuple):
    """Vectors to search."""

    codes: Codes  # [rows, width]
    lengths: Vectors  # [rows]: what each one's products are divided by
    is_gone: Array  # [rows]: those to pass over


class Products:
    """The searches, on the host. A model on a GPU brings its own.

    A KB of up to `compared_whole` entities is compared whole, even if its index has lists.
    """

    compared_whole: float = 0

    def top(self, searched: Searched, queries: Codes, count: int) -> tuple[Array, Array]:
        """As `top_of_all`."""
        return top_of_all(searched, queries, count)

    def above(self, vectors: Vectors, queries: Vectors, least: float) -> tuple[Array, Array, Array]:
        """The products of `[rows, width]` and `[queries, width]` that are at least `least`.

        Returns:
            `[pairs]` each, in no order: a query, a row, and their product.
        """
        found = [(NO_ROWS, NO_ROWS, np.zeros(0, np.float32))]
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            pause()
            asked = queries[start : start + _QUERIES_AT_ONCE]
            for first in range(0, len(vectors), step := _PRODUCTS_AT_ONCE // len(asked)):
                block = (vectors[first : first + step] @ asked.T).ravel()
                rows, owners = np.divmod(cells := np.flatnonzero(block >= least), len(asked))
                found.append((start + owners, first + rows, block[cells]))
        owners, rows, products = map(np.concatenate, zip(*found, strict=True))
        return owners, rows, products


def quantise(vectors: Vectors) -> Codes:
    """Rounds `[..., width]` vectors to 8 bits, in their shape. Only the direction is kept."""
    return np.rint(127 * vectors / (np.abs(vectors).max(-1, keepdims=True) + 1e-9)).astype(np.int8)


def lengths_of(codes: Codes) -> Vectors:
    """`[codes]`: the length of each of the `[codes, width]`, which is never 0."""
    return np.sqrt(np.einsum("ij,ij->i", codes, codes, dtype=np.int32) + 1e-12).astype(np.float32)


def top_of_all(searched: Searched, queries: Codes, count: int) -> tuple[Array, Array]:
    """A matrix product and top-k, in blocks.

    Args:
        searched: The vectors.
        queries: `[queries, width]`
        count: How many each query keeps. Of equals, the first.

    Returns:
        `[pairs]` each: a query, rising, and a row. A query's best comes first.
    """
    found = [(NO_ROWS, NO_ROWS)]
    for first in range(0, len(queries), _QUERIES_AT_ONCE) if len(searched.codes) else ():
        owners, rows = _top_of_blocks(searched, queries[first : first + _QUERIES_AT_ONCE], count)
        found.append((first + owners, rows))
    owners, rows = np.hstack(found)
    return owners, rows


def top_among(searched: Searched, rows: Array, query: Codes, count: int) -> Array:
    """At most `[count]` of these `[rows]`: the best for one `[width]` query."""
    if len(rows := rows[~searched.is_gone[rows]]) <= count:
        return rows
    products = np.asarray(numkong.dot(searched.codes.take(rows, axis=0), query[None])).reshape(-1)
    scores = products / searched.lengths[rows]
    # `argpartition` would break ties by the processor.
    places = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return rows[places[(-scores[places]).argsort(kind="stable")[:count]]]


def _top_of_blocks(searched: Searched, queries: Codes, count: int) -> tuple[Array, Array]:
    """As `top_of_all`, for a few `[queries, width]`."""
    packed, step = numkong.dots_pack(queries, dtype="int8"), _PRODUCTS_AT_ONCE // len(queries)
    owners, rows, scores = NO_ROWS, NO_ROWS, np.zeros(0, np.float32)
    least = np.full(len(queries), -np.inf, np.float32)
    for first in range(0, len(searched.codes), step):
        pause()
        part = slice(first, first + step)
        block = np.asarray(numkong.dots_packed(searched.codes[part], packed)).astype(np.float32)
        block /= searched.lengths[part, None]
        block[searched.is_gone[part]] = -np.inf
        if not first and len(block) > count:
            least = np.nextafter(np.partition(block, -count, axis=0)[-count], least)
        cells = np.flatnonzero(block > least)
        new_rows, new_owners = np.divmod(cells, len(queries))
        owners, rows = np.append(owners, new_owners), np.append(rows, first + new_rows)
        scores = np.append(scores, block.ravel()[cells])
        # Sorting raises the bar for later blocks, and is worth it only now and then.
        if len(rows) > 2 * count * len(queries) or first + step >= len(searched.codes):
            order = np.lexsort((-scores, owners))
            places = ranks(owners[order])
            least[owners[order[places == count - 1]]] = scores[order[places == count - 1]]
            owners, rows, scores = (a[order[places < count]] for a in (owners, rows, scores))
    return owners, rows
