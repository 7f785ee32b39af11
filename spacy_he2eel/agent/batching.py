"""Batches that hold little padding, and that fit in the device's memory."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from spacy_he2eel.agent.agent import Agent, View
from spacy_he2eel.episode.markup import marked_length

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def batch_by_pieces(agent: Agent, views: Sequence[View], max_pieces: int) -> list[list[int]]:
    """Indices of the views, in batches of at most `max_pieces` with padding, or of one view."""
    lengths = [marked_length(view.state, view.window, agent.frame) for view in views]
    batches: list[list[int]] = []
    for index in sorted(range(len(views)), key=lengths.__getitem__):
        if not batches or (len(batches[-1]) + 1) * lengths[index] > max_pieces:
            batches.append([])
        batches[-1].append(index)
    return batches


def in_halves_if_need_be(
    run: Callable[[Sequence[_Item]], list[_Result]], batch: Sequence[_Item]
) -> list[_Result]:
    """Split a batch for which the GPU has no room, and join the halves' results."""
    try:
        return run(batch)
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    # Out here, the traceback no longer keeps the failed attempt's tensors alive.
    middle = len(batch) // 2
    return in_halves_if_need_be(run, batch[:middle]) + in_halves_if_need_be(run, batch[middle:])
