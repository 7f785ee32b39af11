"""The supervised losses, which `Pipe.update` and every stage of the custom loop share."""

from collections.abc import Sequence
from math import inf
from random import Random

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.inference.high_level import SpanScores, score_spans, span_vectors
from spacy_he2eel.learning.judging import Judged, Labels, judge, labels_of, open_mentions
from spacy_he2eel.learning.samples import Noise, Sample

Losses = dict[str, Tensor]

_RIVAL_PIECES = 512


def supervised_losses(
    agent: Agent,
    samples: Sequence[Sample],
    noise: Noise,
    rng: Random,
    *,
    label_smoothing: float = 0.0,
) -> Losses:
    """The scalar mean losses of all the agent's parts on a batch, by name.

    With no span to link, there are only those of `mention_losses`.
    """
    scores, labels = read_samples(agent, samples, noise, rng)
    losses = mention_losses(agent, samples, scores, labels)
    if judged := judge(agent, samples, scores, labels, noise, rng):
        losses |= link_losses(agent, scores, labels, judged, label_smoothing=label_smoothing)
        losses |= name_losses(agent, judged, label_smoothing=label_smoothing)
    return losses


def read_samples(
    agent: Agent, samples: Sequence[Sample], noise: Noise, rng: Random
) -> tuple[SpanScores, Labels]:
    """Run the high-level policy on the samples, and return its scores and the spans' labels.

    The evidence of aliases is withheld from a share `noise.drop_span_aliases` of the samples.
    """
    hide_aliases = [rng.random() < noise.drop_span_aliases for _ in samples]
    scores = score_spans(agent, [sample.view for sample in samples], hide_aliases)
    return scores, labels_of(samples, agent.architecture.max_mention_words)


def mention_losses(
    agent: Agent, samples: Sequence[Sample], scores: SpanScores, labels: Labels
) -> Losses:
    """The scalar losses of finding mentions, by name.

    "mention" is of whether each legal, labelled span is one. "type" is of the mentions' labels, and
    is there only if any has a label that the agent predicts.
    """
    is_known, is_mention = torch.from_numpy(np.stack(labels[:2])).to(agent.device)
    counted = scores.legal & is_known
    total = functional.binary_cross_entropy_with_logits(
        scores.logits[counted], is_mention[counted].float(), reduction="sum"
    )
    losses = {"mention": total / max(int(labels.is_mention.sum()), len(samples))}
    typed = [
        (row, *bounds, agent.labels.index(mention.label))
        for row, sample in enumerate(samples)
        for bounds, mention in open_mentions(sample).items()
        if mention.label is not None and mention.label in agent.labels
    ]
    if len(table := np.array(typed)):
        logits = span_vectors(agent, scores, table[:, 0], table[:, 1:3]) @ agent.label_weights.T
        losses["type"] = functional.cross_entropy(
            logits, torch.from_numpy(table[:, 3]).to(agent.device)
        )
    return losses


def link_losses(
    agent: Agent,
    scores: SpanScores,
    labels: Labels,
    judged: Judged,
    *,
    label_smoothing: float = 0.0,
) -> Losses:
    """The scalar losses of linking the judged spans, by name.

    "link" is of choosing an outcome, "vector" of the generated entity vector, and "worth" of the
    high-level policy's choice of spans to link.
    """
    return {
        "link": judged.targets.loss(judged.log_chances, label_smoothing=label_smoothing),
        **_vector_losses(agent, judged),
        "worth": _worth_loss(agent, scores, labels, judged),
    }


def _worth_loss(agent: Agent, scores: SpanScores, labels: Labels, judged: Judged) -> Tensor:
    """Each span costs `span_cost`, and a mention gains what the low level makes of it (Eq. 1, 8).

    This loss is least where logit and lift add up to the logarithm of expected gain over cost.
    """
    reading, targets, architecture = judged.scores.reading, judged.targets, agent.architecture
    chances = reading.table(judged.scores.logits.detach()).softmax(1) * targets.right[:, 1:]
    gains = (chances * torch.where(targets.is_link[:, 1:], 1, architecture.margins.nil_worth)).sum(
        1
    )
    gains = gains * torch.from_numpy(judged.counts).to(agent.device)
    worth = scores.logits.detach() + scores.lifts
    counted = scores.legal & torch.from_numpy(labels.is_judged).to(agent.device)
    costs = architecture.span_cost * functional.softplus(worth[counted]).sum()
    missed = gains @ functional.softplus(-worth[tuple(judged.cells)].nan_to_num(neginf=0))
    return (costs + missed) / max(int(labels.is_mention.sum()), len(scores.views))


def _vector_losses(agent: Agent, judged: Judged) -> Losses:
    """The generated vector must be nearer to gold's, found or not, than to any rival's."""
    if (generator := agent.low_level.vector_generator) is None or judged.queries is None:
        return {}
    reading, ids = judged.scores.reading, [answer and answer.id for answer in judged.answers]
    spans, is_nil = reading.outcomes.spans, np.array([id == NIL for id in ids])
    weights = spans.has_vectors & [id is not None for id in ids]
    vectors = spans.entity_vectors([None if id == NIL else id for id in ids])
    packed = torch.from_numpy(np.c_[vectors, is_nil, weights]).to(agent.device)
    owners = torch.arange(len(spans), device=agent.device)
    gold = generator.logits(judged.queries, packed[:, :-2], owners)
    gold = torch.where(packed[:, -2] > 0, judged.queries.nil_logits, gold)
    is_gold = torch.from_numpy(judged.is_gold).to(agent.device)
    rivals = reading.table(reading.vector_logits.masked_fill(is_gold, -inf))
    losses = torch.cat([gold[:, None], rivals], dim=1).logsumexp(1) - gold
    return {"vector": losses @ packed[:, -1] / max(int(weights.sum()), 1)}


def name_losses(agent: Agent, judged: Judged, *, label_smoothing: float) -> Losses:
    """The name generator's scalar losses, by name, or none if the agent has no generator.

    "name" is of the gold name against the other candidates', and "spelling" of each of its pieces
    against random ones.
    """
    reading, generator, losses = judged.scores.reading, agent.low_level.name_generator, Losses()
    if reading.names is not None:
        # Where no link is right, the name is NIL's.
        right, present = judged.targets.right[:, 1:].int(), reading.present
        targets = torch.where(right.any(1), right.argmax(1), present.sum(1) - 1)
        log_probs = reading.table(reading.names.trajectories.step_log_probs.sum(1))
        spread = -log_probs.masked_fill(~present, 0).sum(1) / present.sum(1)
        losses["name"] = functional.nll_loss(log_probs, targets).lerp(
            spread.mean(), label_smoothing
        )
    named = {
        row: answer.name for row, answer in enumerate(judged.answers) if answer and answer.name
    }
    if generator is not None and named:
        # Beam search meets pieces that no list offers. If nothing else reads the generator, it
        # must not pull at the encoder.
        vectors = reading.inputs.spans if reading.names else reading.inputs.spans.detach()
        surfaces, table = reading.outcomes.spans.surfaces, agent.encoder.piece_table
        mentions = agent.tokenizer.names([surfaces[row] for row in named])
        roots = generator.begin(vectors[torch.tensor(list(named), device=agent.device)], mentions)
        sample = torch.randint(len(table), (_RIVAL_PIECES,), device=agent.device)
        rivals = torch.cat([sample, roots.mention[:, 1:].flatten().clamp(min=-1)])
        names = agent.tokenizer.names(list(named.values()))
        # By the piece, or this loss would outweigh the others.
        losses["spelling"] = -generator.spell(roots, names, table, rivals=rivals).mean()
    return losses
