"""The policy gradient of both levels, with a reward that follows F1.

It is summed over the spans that are linked and their outcomes, in place of sampling one. So it
needs no critic, and can be let into the encoder. Alone it drifts, so supervised losses go with it.
"""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.inference.steps import SpanScores, score_spans
from spacy_he2eel.learning.samples import Noise, Sample
from spacy_he2eel.learning.selection import selector_losses
from spacy_he2eel.learning.supervised import (
    JudgedLinks,
    Losses,
    discriminator_loss,
    judge_links,
    mention_losses,
)

# With F1 near 0.9, a right link raises it about as much as a wrong one lowers it.
_RIGHT_LINK, _WRONG_LINK = 1.0, -0.8


def reward_losses(
    agent: Agent, samples: Sequence[Sample], noise: Noise, rng: Random, *, reward_weight: float
) -> Losses:
    hide_aliases = [rng.random() < noise.drop_span_aliases for _ in samples if agent.selector]
    span_scores = score_spans(agent, [sample.view for sample in samples], hide_aliases)
    losses = mention_losses(agent, samples, span_scores)
    if agent.selector:
        return losses | selector_losses(
            agent, samples, span_scores, rng, reward_weight=reward_weight
        )
    if judged := judge_links(agent, samples, span_scores, noise, rng):
        scores = judged.scores
        chances = scores.log_probs(agent.architecture.name_weight).exp()[scores.present]
        taken = _chances_of_mentions(samples, span_scores, judged)[scores.owners]
        reward = (taken * chances * _rewards(judged)).sum() / len(judged.places)
        losses["reward"] = -reward_weight * reward
        losses["discriminator"] = discriminator_loss(judged)
        losses["vector"] = judged.vector_loss
    return losses


def _rewards(judged: JudgedLinks) -> Tensor:
    """`[outcomes]`. F1 takes no notice of a NIL."""
    is_link = [e.id != NIL for outcomes in judged.scores.entities for e in outcomes]
    rewards = torch.where(judged.is_right, _RIGHT_LINK, _WRONG_LINK)
    return rewards * rewards.new_tensor(is_link)


def _chances_of_mentions(
    samples: Sequence[Sample], span_scores: SpanScores, judged: JudgedLinks
) -> Tensor:
    """`[subtasks]`. A gold mention that is too long to be picked has none."""
    logits = functional.pad(span_scores.logits, (0, 1), value=-torch.inf)
    rows = [row for row, _ in judged.places]
    starts = [b.start_word - samples[row].view.window.words.start for row, b in judged.places]
    extents = [min(len(b.words), logits.shape[2]) - 1 for _, b in judged.places]
    return logits[rows, starts, extents].sigmoid()
