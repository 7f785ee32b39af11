"""Grouping windows of like length, so that little of a batch is padding."""

from collections.abc import Sequence

from spacy_he2eel.agent.agent import Agent, View
from spacy_he2eel.episode.markup import mark_up


def batch_by_pieces(agent: Agent, views: Sequence[View], max_pieces: int) -> list[list[int]]:
    """Indices of the views, in batches of at most `max_pieces` with padding, or of one view."""
    lengths = [len(mark_up(view.state, view.window, agent.frame).pieces) for view in views]
    batches: list[list[int]] = []
    for index in sorted(range(len(views)), key=lengths.__getitem__):
        if not batches or (len(batches[-1]) + 1) * lengths[index] > max_pieces:
            batches.append([])
        batches[-1].append(index)
    return batches
