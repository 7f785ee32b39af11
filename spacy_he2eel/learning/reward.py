"""The policy gradient of both levels, with F1 as the reward.

It is summed over the spans that are linked and their outcomes, in place of sampling one. So it
needs no critic, and can be let into the encoder. Alone it drifts, so supervised losses go with it.
"""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.inference.high_level import SpanScores
from spacy_he2eel.learning.judging import Judged, judge
from spacy_he2eel.learning.samples import Noise, Sample
from spacy_he2eel.learning.supervised import Losses, link_losses, mention_losses, read_samples

_REWARD_SCALE = 0.3


def reward_losses(
    agent: Agent, samples: Sequence[Sample], noise: Noise, rng: Random, *, reward_weight: float
) -> Losses:
    """The scalar losses of one step of reinforcement learning, by name.

    "reward" is minus the expected F1, in proportion to `reward_weight`. The others are the
    supervised losses, but for the name generator's.
    """
    scores, labels = read_samples(agent, samples, noise, rng)
    losses = mention_losses(agent, samples, scores, labels)
    if judged := judge(agent, samples, scores, labels, noise, rng):
        losses |= link_losses(agent, scores, labels, judged)
        losses["reward"] = -_REWARD_SCALE * reward_weight * expected_f1(agent, scores, judged)
    return losses


def expected_f1(agent: Agent, scores: SpanScores, judged: Judged) -> Tensor:
    """The batch's F1 from expected counts, as a scalar with gradients to both policies.

    The high level is taken to draw which of the judged spans to link, and the low level an outcome
    for each.
    """
    counts = torch.from_numpy(judged.counts).to(agent.device)
    is_linked = (scores.logits + scores.lifts)[tuple(judged.cells)].sigmoid()
    log_probs, logits = judged.scores.decided(agent.architecture.name_weight)
    is_mention = torch.where(judged.targets.allowed[:, 0], logits.sigmoid(), 1)
    chances = functional.pad(log_probs.exp() * (is_linked * is_mention)[:, None], (1, 0))
    targets = judged.targets._replace(is_link=judged.targets.is_link & counts[:, None])
    return targets.expected_f1(chances)
