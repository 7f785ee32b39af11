"""How work is cut to fit a device."""

from collections.abc import Callable, Sequence
from math import inf
from typing import TypeVar

import torch

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def batch_by_length(
    lengths: Sequence[int], max_pieces: int, max_padding: float = inf
) -> list[list[int]]:
    """Indices of `lengths`, in batches of at most `max_pieces` with padding, or of one."""
    batches, n_pieces = list[list[int]](), 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        n_pieces += lengths[index]
        padded = (len(batches[-1]) + 1) * lengths[index] if batches else inf
        if padded > min(max_pieces, n_pieces + max_padding):
            batches.append([])
            n_pieces = lengths[index]
        batches[-1].append(index)
    return batches


def in_halves_if_need_be(
    run: Callable[[Sequence[_Item]], list[_Result]], batch: Sequence[_Item]
) -> list[_Result]:
    """`run(batch)`, or where the GPU has no room for it, its halves' results joined."""
    try:
        return run(batch)
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    # Out here, the traceback no longer keeps the failed attempt's tensors alive.
    middle = len(batch) // 2
    return in_halves_if_need_be(run, batch[:middle]) + in_halves_if_need_be(run, batch[middle:])
