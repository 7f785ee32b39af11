"""The searches of a KB's vectors as matrix products on a GPU, which keeps a copy of them."""

import weakref
from math import inf

import numpy as np
import torch
from torch import Tensor

from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.kb.arrays import NO_ROWS, Array
from spacy_he2eel.kb.products import Codes, Products, Searched
from spacy_he2eel.pauses import pause

_QUERIES_AT_ONCE, _ROWS_AT_ONCE = 512, 1 << 15
_LAST_ROW = 2**32 - 1


def products_on(device: torch.device) -> Products:
    """What searches vectors for a model on this device."""
    return Products() if device.type == "cpu" else DeviceProducts(device)


class DeviceProducts(Products):
    """Products of 8-bit codes are exact in float32, so they are the same as the host's."""

    compared_whole = inf

    def __init__(self, device: torch.device) -> None:
        self._device, self._copies = device, dict[int, Tensor]()

    def top(self, searched: Searched, queries: Codes, count: int) -> tuple[Array, Array]:
        """As the host's."""
        if not (len(queries) and len(searched.codes)):
            return NO_ROWS, NO_ROWS
        asked = torch.from_numpy(queries).to(self._device).float()
        tables = [self._copy(array) for array in searched]
        keys = [
            _best_keys(*tables, queries=part, count=count) for part in asked.split(_QUERIES_AT_ONCE)
        ]
        rows = _LAST_ROW - (torch.cat(keys).numpy(force=True) & _LAST_ROW)
        owners, places = (~searched.is_gone[rows]).nonzero()
        return owners, rows[owners, places]

    def above(self, vectors: Vectors, queries: Vectors, least: float) -> tuple[Array, Array, Array]:
        """As the host's."""
        table, cells, products = self._copy(vectors), list[Tensor](), list[Tensor]()
        for number, part in enumerate(
            torch.from_numpy(queries).to(self._device).split(_QUERIES_AT_ONCE)
        ):
            block = (part @ table.T).flatten()
            hits = (block >= least).nonzero()[:, 0]
            cells.append(hits + number * _QUERIES_AT_ONCE * len(table))
            products.append(block[hits])
        owners, rows = np.divmod(torch.cat(cells).numpy(force=True), len(table) or 1)
        return owners, rows, torch.cat(products).numpy(force=True)

    def _copy(self, array: Array) -> Tensor:
        """It stays on the device for as long as the array lives, which must not change."""
        if (key := id(array)) not in self._copies:
            self._copies[key] = torch.tensor(array, device=self._device)
            weakref.finalize(array, _forget, weakref.ref(self), key)
        return self._copies[key]


def _forget(owner: "weakref.ref[DeviceProducts]", key: int) -> None:
    if products := owner():
        products._copies.pop(key, None)


def _best_keys(
    codes: Tensor, lengths: Tensor, is_gone: Tensor, *, queries: Tensor, count: int
) -> Tensor:
    """`[queries, at most count]`, falling. A key has a score's bits above those of its row.

    `topk` leaves the order of equal scores open, and no two keys are equal.
    """
    best = queries.new_zeros(len(queries), 0, dtype=torch.int64)
    for first in range(0, len(codes), _ROWS_AT_ONCE):
        pause()
        part = slice(first, first + _ROWS_AT_ONCE)
        scores = (queries @ codes[part].float().T / lengths[part]).masked_fill(is_gone[part], -inf)
        bits = (scores + 0.0).view(torch.int32).long()  # The sum turns -0 into 0.
        rows = torch.arange(first, first + scores.shape[1], device=codes.device)
        keys = torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits) * 2**32 + (_LAST_ROW - rows)
        best = torch.cat([best, keys], dim=1)
        best = best.topk(min(count, best.shape[1])).values
    return best
