"""The supervised losses, which `Pipe.update` and every stage of the custom loop share."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import pad_arrays, scatter_rows
from spacy_he2eel.agent.vector_generator import Queries
from spacy_he2eel.candidates.document import in_context
from spacy_he2eel.candidates.lookup import Candidate, Subtask
from spacy_he2eel.candidates.vector import entries
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.gold import GoldMention
from spacy_he2eel.episode.state import NIL_ENTITY
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.episode.vectors import VECTOR_WIDTH
from spacy_he2eel.evidence.links import link_evidence
from spacy_he2eel.inference import steps
from spacy_he2eel.inference.decisions import policy_proposals
from spacy_he2eel.inference.steps import NamedScores, SpanScores
from spacy_he2eel.learning.samples import Noise, Sample, withhold
from spacy_he2eel.learning.selection import selector_losses

Losses = dict[str, Tensor]

_MAX_SPURIOUS_PER_WINDOW = 4
_RIVAL_PIECES = 512


class JudgedLinks(NamedTuple):
    """The subtasks of a batch of samples, scored, with their answers."""

    places: list[tuple[int, Bounds]]  # Each one's sample and words.
    spans: Tensor  # [subtasks, span width]
    scores: NamedScores
    answers: list[GoldMention]
    targets: Tensor  # [subtasks]: the best outcome on offer, which is NIL where gold is not
    is_right: Tensor  # [outcomes]
    vector_loss: Tensor


def supervised_losses(
    agent: Agent,
    samples: Sequence[Sample],
    noise: Noise,
    rng: Random,
    *,
    label_smoothing: float,
) -> Losses:
    hide_aliases = [rng.random() < noise.drop_span_aliases for _ in samples]
    span_scores = steps.score_spans(agent, [sample.view for sample in samples], hide_aliases)
    losses = mention_losses(agent, samples, span_scores)
    if agent.selector:
        return losses | selector_losses(agent, samples, span_scores, rng, reward_weight=0)
    if judged := judge_links(agent, samples, span_scores, noise, rng):
        scores = judged.scores
        names = scores.by_subtask(scores.trajectories.step_log_probs.sum(1))
        losses["name"] = _smoothed_loss(names, judged.targets, label_smoothing)
        losses["spelling"] = _spelling_loss(agent, judged)
        losses["discriminator"] = discriminator_loss(judged, label_smoothing=label_smoothing)
        losses["vector"] = judged.vector_loss
    return losses


def open_mentions(sample: Sample) -> dict[Bounds, GoldMention]:
    state, window, _ = sample.view
    return {
        bounds: mention
        for bounds, mention in sample.gold.mentions.items()
        if bounds.start_word in window.owned and state.is_open(bounds)
    }


def mention_losses(agent: Agent, samples: Sequence[Sample], span_scores: SpanScores) -> Losses:
    """Whether each legal span is a mention, and each mention's type."""
    max_words = agent.architecture.max_mention_words
    judged = [sample.gold.judged_spans(sample.view.window, max_words) for sample in samples]
    counted = span_scores.legal & pad_arrays(judged, agent.device)
    is_mention = torch.zeros(counted.shape)
    typed = {}
    for row, sample in enumerate(samples):
        for bounds, mention in open_mentions(sample).items():
            if len(bounds.words) <= max_words:
                start = bounds.start_word - sample.view.window.words.start
                is_mention[row, start, len(bounds.words) - 1] = 1
            if mention.label is not None and mention.label in agent.labels:
                typed[row, bounds] = agent.labels.index(mention.label)
    total = functional.binary_cross_entropy_with_logits(
        span_scores.logits[counted], is_mention.to(agent.device)[counted], reduction="sum"
    )
    losses = {"mention": total / max(float(is_mention.sum()), len(samples))}
    if typed:
        spans = steps.span_vectors(agent, span_scores, list(typed))
        labels = torch.tensor(list(typed.values()), device=agent.device)
        losses["type"] = functional.cross_entropy(spans @ agent.label_weights.T, labels)
    return losses


def judge_links(
    agent: Agent, samples: Sequence[Sample], span_scores: SpanScores, noise: Noise, rng: Random
) -> JudgedLinks | None:
    """Score the gold mentions, and the agent's spurious ones, for which no outcome is right."""
    proposed = policy_proposals(span_scores)
    places, subtasks, answers = [], [], list[GoldMention]()
    for row, (view, gold) in enumerate(samples):
        spurious = [
            proposal.bounds
            for proposal in proposed[row]
            if proposal.bounds not in gold.mentions and gold.judges(proposal.bounds)
        ]
        known = {b: mention for b, mention in open_mentions(samples[row]).items() if mention.entity}
        known |= dict.fromkeys(spurious[:_MAX_SPURIOUS_PER_WINDOW], GoldMention(None))
        if known:
            places += [(row, bounds) for bounds in known]
            subtasks += in_context(view.lookup, view.state, list(gold.mentions), list(known))
            answers += known.values()
    if not subtasks:
        return None
    spans = steps.span_vectors(agent, span_scores, places)
    queries = steps.generate_queries(agent, spans, subtasks)
    shortlisted = [rng.random() < noise.glance and steps.has_shortlist(task) for task in subtasks]
    offered = steps.find_candidates(subtasks, queries, shortlisted)
    found = [
        withhold(candidates, (answer.entity or NIL_ENTITY).id, noise, rng)
        for candidates, answer in zip(offered, answers, strict=True)
    ]
    kept = steps.with_generated(agent, spans, subtasks, found)
    evidence = link_evidence(subtasks, kept, agent.architecture.link_features)
    scores = steps.score_candidates(agent, spans, subtasks, queries, kept, evidence)
    assert isinstance(scores, NamedScores)
    right = [
        [answer.entity is not None and entity.id == answer.entity.id for entity in entities]
        for answer, entities in zip(answers, scores.entities, strict=True)
    ]
    targets = [flags.index(True) if any(flags) else len(flags) - 1 for flags in right]
    return JudgedLinks(
        places,
        spans,
        scores,
        answers,
        torch.tensor(targets, device=agent.device),
        torch.tensor([flag for flags in right for flag in flags], device=agent.device),
        _vector_loss(agent, subtasks, answers, queries, offered),
    )


def discriminator_loss(judged: JudgedLinks, *, label_smoothing: float = 0.0) -> Tensor:
    """Binary cross-entropy, which Eq. 8 needs, and a softmax in which NIL competes."""
    logits = judged.scores.logits
    binary = functional.binary_cross_entropy_with_logits(
        logits, judged.is_right.float(), reduction="sum"
    )
    log_probs = judged.scores.by_subtask(logits).log_softmax(1)
    ranking = _smoothed_loss(log_probs, judged.targets, label_smoothing)
    return binary / len(judged.targets) + ranking


def _smoothed_loss(log_probs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    present = log_probs.isfinite()
    spread = -log_probs.masked_fill(~present, 0).sum(1) / present.sum(1)
    return (1 - smoothing) * functional.nll_loss(log_probs, targets) + smoothing * spread.mean()


def _vector_loss(
    agent: Agent,
    subtasks: Sequence[Subtask],
    answers: Sequence[GoldMention],
    queries: Queries,
    offered: Sequence[list[Candidate]],
) -> Tensor:
    """The generated vector must be nearer to gold's, found or not, than to any rival's."""
    rows, vectors, is_nil = [], [], []
    for row, (subtask, answer) in enumerate(zip(subtasks, answers, strict=True)):
        if (lookup := subtask.context.lookup).vectors and answer.entity:
            gold_id = answer.entity.id
            gold = [] if gold_id == NIL else [entries(lookup, [gold_id])[gold_id].vector]
            rivals = [c.vector for c in offered[row] if c.entity.id != gold_id]
            rows.append(row)
            vectors.append(np.array(gold + rivals, np.float32).reshape(-1, VECTOR_WIDTH))
            is_nil.append(not gold)
    if not rows:
        return queries.vectors.new_zeros(())
    present = pad_arrays([np.ones(len(some), bool) for some in vectors], agent.device)
    chosen = torch.tensor(rows, device=agent.device)
    flat = torch.from_numpy(np.concatenate(vectors)).to(agent.device)
    logits = agent.vector_generator.logits(queries, flat, chosen[present.nonzero()[:, 0]])
    table = torch.cat([scatter_rows(logits, present), queries.nil_logits[chosen, None]], dim=1)
    targets = torch.tensor(is_nil, device=agent.device) * present.shape[1]
    return functional.cross_entropy(table, targets)


def _spelling_loss(agent: Agent, judged: JudgedLinks) -> Tensor:
    """Gold names against a sample of the vocabulary: beam search meets pieces no list offers."""
    named = {
        row: answer.entity.name
        for row, answer in enumerate(judged.answers)
        if answer.entity and answer.entity.name
    }
    if not named:
        return judged.spans.new_zeros(())
    table = agent.encoder.piece_table
    roots = judged.scores.roots.take(torch.tensor(list(named), device=agent.device))
    sample = torch.randint(len(table), (_RIVAL_PIECES,), device=agent.device)
    step_log_probs = agent.name_policy.spell(
        roots,
        agent.tokenizer.names(list(named.values())),
        table,
        rivals=torch.cat([sample, roots.mention[:, 1:].flatten().clamp(min=-1)]),
    )
    # By the piece, or this loss would outweigh the others.
    return -step_log_probs.mean()
