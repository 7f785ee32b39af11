"""A reader's loss, and the fit of its weight beside the first pass."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.encoder import pad_arrays, scatter_rows
from spacy_he2eel.agent.reader import Reader
from spacy_he2eel.episode.close_call import CloseCall
from spacy_he2eel.kb.arrays import Array

_PULL_TO_NO_CHANGE = 1.0


def reading_losses(reader: Reader, calls: Sequence[CloseCall]) -> dict[str, Tensor]:
    """The scalar cross-entropy of choosing each call's first candidate, as "reading"."""
    logits = reader(list(chain.from_iterable(map(reader.write_in, calls))))
    present = pad_arrays([np.ones(len(call.candidates), bool) for call in calls], logits.device)
    return {"reading": -scatter_rows(logits, present).log_softmax(1)[:, 0].mean()}


def fit_weights(inputs: Sequence[Array], answers: Sequence[int]) -> Tensor:
    """`Reader.weights`, `[2]`, under which the `answers` are likeliest.

    Args:
        inputs: For each close call, `[candidates, 2]`: the log-scores so far, and the reader's.
        answers: The place of each one's right candidate.
    """
    cpu, unchanged = torch.device("cpu"), torch.tensor([1.0, 0.0], dtype=torch.float64)
    padded, sizes = pad_arrays(inputs, cpu), torch.tensor(list(map(len, inputs)))
    is_gap = torch.arange(padded.shape[1]) >= sizes[:, None]
    weights = unchanged.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        logits = (padded @ weights).masked_fill(is_gap, -torch.inf)
        total = functional.cross_entropy(logits, torch.tensor(answers), reduction="sum")
        total = total + _PULL_TO_NO_CHANGE * (weights - unchanged).square().sum()
        optimizer.zero_grad()
        total.backward()
        return total

    optimizer.step(loss)
    return weights.detach().float()
