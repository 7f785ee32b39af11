"""Ragged Python and NumPy data to tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def pad_ids(rows: Sequence[Sequence[int]], fill: int, device: torch.device) -> Tensor:
    """`[rows, longest]`"""
    padded = np.full((len(rows), max(map(len, rows))), fill, dtype=np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(padded).to(device)


def pad_arrays(arrays: Sequence[NDArray[Any]], device: torch.device) -> Tensor:
    """`[arrays, longest, ...]`, padded with zeros."""
    shape = (len(arrays), max(map(len, arrays)), *arrays[0].shape[1:])
    padded = np.zeros(shape, dtype=arrays[0].dtype)
    for target, array in zip(padded, arrays, strict=True):
        target[: len(array)] = array
    return torch.from_numpy(padded).to(device)


def scatter_rows(values: Tensor, present: Tensor) -> Tensor:
    """Flat logits to the shape of `present`, with minus infinity in the gaps."""
    return values.new_full(present.shape, -torch.inf).masked_scatter(present, values)
