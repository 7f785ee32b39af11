"""Fitting the calibration, by the likelihood of each best candidate's, and NIL's, being right."""

from collections.abc import Sequence
from math import inf

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.encoder import pad_arrays
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.state import Link
from spacy_he2eel.inference.decisions import Calibration

# Holds the fit near no change until a few dozen mentions say otherwise.
_PULL_TO_NO_CHANGE = 2.0
_LEAST_SCORE, _LEAST_DOUBT = 1e-12, 1e-30


def fit_calibration(links: Sequence[Link], gold_ids: Sequence[str | None]) -> Calibration:
    """The calibration under which the links' scores best predict which of them are right.

    `gold_ids` has the gold id at each link's place, or None where there is no mention. Text that
    labels no NIL says nothing of NIL. With no links, the result changes nothing.
    """
    if not links:
        return Calibration()
    scores = [np.array([link.nil_score, *(s for _, s in link.ranking)]) for link in links]
    padded = pad_arrays([np.maximum(row, _LEAST_SCORE) for row in scores], torch.device("cpu"))
    padded = functional.pad(padded, (0, 1))  # So that a first candidate has a column.
    present, log_scores = padded > 0, padded.clamp(min=_LEAST_SCORE).log()
    logits = torch.tensor([link.mention_logit for link in links], dtype=torch.float64)
    is_given = logits == inf
    is_right = torch.tensor(
        [
            (gold == NIL, bool(link.ranking) and gold == link.ranking[0][0].id)
            for link, gold in zip(links, gold_ids, strict=True)
        ]
    )
    labels_nil = NIL in gold_ids
    counted = present[:, :2] & torch.tensor([labels_nil, True])
    changes = logits.new_zeros(5, requires_grad=True)

    def values() -> tuple[Tensor, ...]:
        slope, shift, sharpness, nil_shift, share = changes
        return slope.exp(), shift, sharpness.exp(), nil_shift * labels_nil, (-(share**2)).exp()

    def loss() -> Tensor:
        slope, shift, sharpness, nil_shift, share = values()
        is_mention = functional.logsigmoid(slope * logits.masked_fill(is_given, 0) + shift)
        outcomes = sharpness * log_scores + nil_shift * (torch.arange(padded.shape[1]) == 0)
        # In logarithms, so that a link which is all but certain, and wrong, has a gradient.
        log_right = outcomes.masked_fill(~present, -inf).log_softmax(1)[:, :2]
        log_right = log_right + is_mention.masked_fill(is_given, 0)[:, None]
        log_right = (log_right + functional.pad(share.log()[None], (0, 1)))[counted]
        log_wrong = (-log_right.expm1()).clamp(min=_LEAST_DOUBT).log()
        total = -torch.where(is_right[counted], log_right, log_wrong).sum()
        optimizer.zero_grad()
        total = total + _PULL_TO_NO_CHANGE * changes.square().sum()
        total.backward()
        return total

    with torch.no_grad():
        changes[-1] = 0.3 * labels_nil  # The share has no gradient at 1.
    optimizer = torch.optim.LBFGS([changes], max_iter=100, line_search_fn="strong_wolfe")
    optimizer.step(loss)
    return Calibration(*(round(value.item(), 4) for value in values()))
