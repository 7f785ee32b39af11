"""The candidates' names as trees of pieces, so that a shared prefix is generated once."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.episode.text import Pieces
from spacy_he2eel.episode.trie import END_OF_NAME

Indices = NDArray[np.int64]


class PrefixTree(NamedTuple):
    """Nodes are numbered from the roots on, a depth at a time. Edges are sorted by their parent.

    Each edge that does not end a name leads to a node, and those nodes are in the edges' order.
    """

    parents: Indices  # [edges]
    pieces: Indices  # [edges]
    level_sizes: list[int]  # The number of nodes at each depth, from the roots'.
    paths: Indices  # [names, steps]: each step's edge, -1 past the end of the name
    ends: Indices  # [names]: the node at which each ends

    @classmethod
    def of(cls, names: Sequence[Pieces], roots: Indices, n_roots: int) -> Self:
        """`roots` has the root of each name."""
        lengths = np.fromiter(map(len, names), np.int64, len(names))
        steps = np.full((len(names), lengths.max() + 1), END_OF_NAME)
        steps[np.arange(steps.shape[1]) < lengths[:, None]] = list(chain.from_iterable(names))
        base = steps.max() - END_OF_NAME + 1
        paths, nodes, level_sizes = np.full(steps.shape, -1), roots.copy(), [n_roots]
        edges: list[Indices] = []
        for depth in range(steps.shape[1]):
            rows = np.flatnonzero(lengths >= depth)
            codes = nodes[rows] * base + steps[rows, depth] - END_OF_NAME
            distinct, which = np.unique(codes, return_inverse=True)
            paths[rows, depth] = sum(map(len, edges)) + which
            goes_on = distinct % base > 0
            children = sum(level_sizes) + goes_on.cumsum() - 1
            nodes[rows] = np.where(goes_on[which], children[which], nodes[rows])
            edges.append(distinct)
            level_sizes.append(int(goes_on.sum()))
        parents, pieces = np.divmod(np.concatenate(edges), base)
        return cls(parents, pieces + END_OF_NAME, level_sizes[:-1], paths, nodes)
