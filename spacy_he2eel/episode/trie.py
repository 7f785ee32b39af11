"""The KB's names as a trie of pieces: the low-level policy's legal actions."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.episode.text import Pieces

END_OF_NAME = -1


class Node(NamedTuple):
    """The sorted names `start:stop`, which share their first `depth` pieces."""

    start: int
    stop: int
    depth: int


class NameTrie:
    """Sorted names in two flat arrays, far smaller than a dict for each node."""

    def __init__(self, names: Iterable[tuple[Pieces, str]]) -> None:
        ordered = sorted(name for name in names if name[0])
        self._ids = [entity_id for _, entity_id in ordered]
        self._pieces = np.fromiter(
            (piece for name, _ in ordered for piece in (*name, END_OF_NAME)), dtype=np.int32
        )
        self._offsets = np.cumsum([0, *(len(name) + 1 for name, _ in ordered)])
        self.root = Node(0, len(ordered), 0)
        self._from_root = self._branch(self.root)

    def branches(self, node: Node) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """The ways in which the names at `node` go on.

        Returns:
            The next pieces, `[branches]`, sorted, and fences, `[branches + 1]`. Piece `i` leads to
            the names `fences[i]:fences[i + 1]`.
        """
        return self._from_root if node == self.root else self._branch(node)

    def ids(self, node: Node, limit: int) -> list[str]:
        """The ids of up to `limit` entities that bear the name which ends at `node`."""
        return self._ids[node.start : min(node.stop, node.start + limit)]

    def _branch(self, node: Node) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        column = self._pieces[self._offsets[node.start : node.stop] + node.depth]
        pieces, firsts = np.unique(column, return_index=True)
        return pieces, np.append(firsts + node.start, node.stop)
