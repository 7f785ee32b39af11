"""Fitting the discriminator alone, with everything before it frozen and its inputs kept."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from random import Random
from statistics import fmean
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.lr_scheduler import OneCycleLR
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import BATCH_PIECES, scatter_rows
from spacy_he2eel.agent.link_policy import LinkInputs
from spacy_he2eel.learning.judging import judge
from spacy_he2eel.learning.samples import LabelledText, Noise, Sample, draw_sample
from spacy_he2eel.learning.supervised import read_samples
from spacy_he2eel.learning.verdicts import Verdicts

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


class Lessons(NamedTuple):
    """Judged spans on the host, with the discriminator's inputs in half precision."""

    spans: Tensor  # [spans, span width]
    mention_logits: Tensor  # [spans]
    sizes: Tensor  # [spans]: how many outcomes each has
    is_mention: Tensor  # [spans]
    is_given: Tensor  # [spans]
    features: Tensor  # [outcomes, features]
    name_states: Tensor  # [outcomes, name width or 0]
    is_gold: Tensor  # [outcomes]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The spans of all the parts as one, in order."""
        return cls(*map(torch.cat, zip(*parts, strict=True)))


@torch.no_grad()
def lessons_from(agent: Agent, texts: Sequence[LabelledText], rng: Random) -> Iterator[Lessons]:
    """Read each text once, with light noise, and yield the judged spans of each batch.

    All the windows of a text are read in one state. The agent is left in evaluation mode.
    """
    for samples in _batches(agent.eval(), texts, rng):
        if judged := judge(agent, samples, *read_samples(agent, samples, _NOISE, rng), _NOISE, rng):
            outcomes, inputs, *_ = judged.scores.reading
            yield Lessons(
                inputs.spans.half().cpu(),
                inputs.mention_logits.cpu(),
                torch.from_numpy(outcomes.sizes),
                torch.tensor([answer is not None for answer in judged.answers]),
                ~judged.verdicts.allowed[:, 0].cpu(),
                inputs.features.half().cpu(),
                inputs.name_states.half().cpu(),
                torch.from_numpy(judged.is_gold),
            )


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
    firsts, losses = lessons.sizes.cumsum(0) - lessons.sizes, list[float]()
    for rows in torch.multinomial(weights, epochs * steps * batch_size, True).split(batch_size):
        inputs, verdicts = _draw(lessons, firsts, rows, members.float(), agent.device)
        logits = scatter_rows(network(inputs), verdicts.allowed[:, 1:])
        (loss := verdicts.loss(verdicts.log_chances(logits))).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        average.update_parameters(network)
        losses.append(loss.item())
    network.eval().load_state_dict(average.module.state_dict())
    return fmean(losses[-steps:])


def _draw(
    lessons: Lessons, firsts: Tensor, rows: Tensor, members: Tensor, device: torch.device
) -> tuple[LinkInputs, Verdicts]:
    """One step's inputs, some of them hidden at random, and its right answers, on `device`.

    Args:
        firsts: `[spans]`: where each span's outcomes start in `lessons`.
        rows: `[batch]`: the spans that were drawn.
        members: `[hidden groups, features]`: 1 for the features that are hidden together.
    """
    sizes = lessons.sizes[rows]
    owners = torch.arange(len(rows)).repeat_interleave(sizes)
    outcomes = torch.arange(len(owners)) + (firsts[rows] - sizes.cumsum(0) + sizes)[owners]
    hidden = torch.rand(len(rows), len(members)) < torch.tensor([*_HIDDEN_GROUPS.values()])
    shown = functional.dropout((hidden.float() @ members == 0).float(), _DROPOUT)
    inputs = (
        lessons.spans[rows].float() * (torch.rand(len(rows), 1) >= _DROPOUT),
        lessons.mention_logits[rows] * ~hidden[:, 0],
        owners,
        lessons.features[outcomes].float() * shown[owners],
        lessons.name_states[outcomes].float(),
    )
    flags = (sizes, lessons.is_gold[outcomes], lessons.is_mention[rows], lessons.is_given[rows])
    sizes_, is_gold, is_mention, is_given = (tensor.numpy() for tensor in flags)
    verdicts = Verdicts.of(sizes_, is_gold, is_mention, is_given, device)
    return LinkInputs(*(tensor.to(device) for tensor in inputs)), verdicts
