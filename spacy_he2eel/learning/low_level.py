"""Fitting the discriminator alone, with everything before it frozen and its inputs kept."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from math import inf
from random import Random
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.lr_scheduler import OneCycleLR
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import BATCH_PIECES, scatter_rows
from spacy_he2eel.learning.judging import judge
from spacy_he2eel.learning.lessons import Lessons
from spacy_he2eel.learning.samples import LabelledText, Noise, Sample, draw_sample
from spacy_he2eel.learning.supervised import read_samples

# Little, since each text is read once.
_NOISE = Noise(
    **{setting.name: 0.0 for setting in fields(Noise)}
    | {
        "marked_up": 0.3,
        "wrong_link": 0.1,
        "lower_case": 0.04,
        "misspell": 0.03,
        "drop_vectors": 0.03,
    }
)
# The features that start so are hidden for this share of the spans: they soon give a table away.
_HIDDEN_GROUPS = {"policy_": 0.1, "kind_": 0.3, "table_is_": 0.15, "log_table_": 0.3}
_DROPOUT, _WEIGHT_DECAY, _AVERAGE_DECAY = 0.15, 0.5, 0.995


@torch.no_grad()
def lessons_from(agent: Agent, texts: Sequence[LabelledText], rng: Random) -> Iterator[Lessons]:
    """Read each text once, with light noise, and yield the judged spans of each batch.

    All the windows of a text are read in one state. The agent is left in evaluation mode.
    """
    for samples in _batches(agent.eval(), texts, rng):
        if judged := judge(agent, samples, *read_samples(agent, samples, _NOISE, rng), _NOISE, rng):
            outcomes, inputs, *_ = judged.scores.reading
            is_mention = np.array([answer is not None for answer in judged.answers])
            is_given = outcomes.spans.logits == inf
            yield Lessons.of(inputs, outcomes.sizes, is_mention, is_given, judged.is_gold)


def _batches(agent: Agent, texts: Sequence[LabelledText], rng: Random) -> Iterator[list[Sample]]:
    batch: list[Sample] = []
    # By length, or much of a batch would be padding.
    for labelled in sorted((t for t in texts if t.text.windows), key=_first_window_words):
        view, _ = draw_sample(agent, labelled, labelled.text.windows[0], _NOISE, rng)
        for window in view.state.text.windows:
            batch.append(Sample(view._replace(window=window), labelled.gold))
            longest = max(len(sample.view.window.words) for sample in batch)
            if longest * len(batch) > BATCH_PIECES[agent.device.type]:
                yield batch
                batch = []
    if batch:
        yield batch


def _first_window_words(labelled: LabelledText) -> int:
    return len(labelled.text.windows[0].words)


def fit_discriminator(
    agent: Agent,
    lessons: Lessons,
    weights: Tensor,
    *,
    shape: tuple[int, int, int],
    learn_rate: float,
) -> float:
    """Train the agent's discriminator further, and leave it with its weights' moving average.

    Args:
        weights: `[spans]`: how likely each span of `lessons` is to be drawn.
        shape: The epochs, the steps in each, and the spans in a step.
        learn_rate: The peak of a one-cycle schedule.

    Returns:
        The last epoch's mean loss.
    """
    network, (epochs, steps, batch_size) = agent.low_level.discriminator.train(), shape
    average = AveragedModel(
        network, multi_avg_fn=get_ema_multi_avg_fn(min(_AVERAGE_DECAY, 1 - 1 / steps))
    )
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = OneCycleLR(
        optimizer, learn_rate, max(epochs * steps, 20), pct_start=0.1, final_div_factor=10
    )
    names = list(agent.architecture.link_features)
    names += [""] * (agent.low_level.n_features - len(names))
    members = torch.tensor([[n.startswith(start) for n in names] for start in _HIDDEN_GROUPS])
    losses = list[float]()
    for rows in torch.multinomial(weights, epochs * steps * batch_size, True).split(batch_size):
        batch = _partly_hidden(lessons.take(rows), members.float())
        inputs, targets = batch.inputs(agent.device), batch.targets(agent.device)
        logits = scatter_rows(network(inputs), targets.allowed[:, 1:])
        (loss := targets.loss(targets.log_chances(logits))).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        average.update_parameters(network)
        losses.append(loss.item())
    network.eval().load_state_dict(average.module.state_dict())
    return fmean(losses[-steps:])


def _partly_hidden(batch: Lessons, members: Tensor) -> Lessons:
    """`members`, `[hidden groups, features]`, is 1 for the features that are hidden together."""
    n_spans = len(batch.sizes)
    hidden = torch.rand(n_spans, len(members)) < torch.tensor([*_HIDDEN_GROUPS.values()])
    shown = functional.dropout((hidden.float() @ members == 0).float(), _DROPOUT)
    return batch._replace(
        spans=batch.spans * (torch.rand(n_spans, 1) >= _DROPOUT),
        mention_logits=batch.mention_logits * ~hidden[:, 0],
        features=batch.features.float() * shown[batch.owners],
    )
