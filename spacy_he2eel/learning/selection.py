"""What a selector learns from: every proposal linked, and judged by the labels."""

from collections.abc import Sequence
from math import inf
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import pad_arrays
from spacy_he2eel.candidates.document import in_context, prepare_matches
from spacy_he2eel.candidates.lookup import Subtask
from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.gold import Gold, GoldMention
from spacy_he2eel.episode.state import State
from spacy_he2eel.evidence.links import link_evidence
from spacy_he2eel.inference import steps
from spacy_he2eel.inference.decisions import Proposal, all_proposals, likely_mentions
from spacy_he2eel.inference.steps import LinkScores, SpanScores
from spacy_he2eel.learning.samples import Sample

_REWARD_SCALE = 0.3


class Verdicts(NamedTuple):
    """`[subtasks, 1 + most outcomes]`, where the first column is "no mention"."""

    allowed: Tensor  # A given mention cannot be none.
    right: Tensor  # Any of these will do.
    is_link: Tensor  # Neither that nor NIL.


def selector_losses(
    agent: Agent,
    samples: Sequence[Sample],
    span_scores: SpanScores,
    rng: Random,
    *,
    reward_weight: float,
) -> dict[str, Tensor]:
    if not (judged := judge_proposals(agent, samples, span_scores, rng)):
        return {}
    _, scores, verdicts = judged
    return outcome_losses(
        log_chances(scores.by_subtask(scores.logits), verdicts), verdicts, reward_weight
    )


def judge_proposals(
    agent: Agent,
    samples: Sequence[Sample],
    span_scores: SpanScores,
    rng: Random,
    given_share: float = 0.12,
) -> tuple[list[Subtask], LinkScores, Verdicts] | None:
    """Some gold mentions are also linked as if they were given."""
    by_state: dict[State, list[tuple[int, Proposal]]] = {}
    for row, found in enumerate(everywhere := all_proposals(span_scores)):
        by_state.setdefault(samples[row].view.state, []).extend((row, p) for p in found)
    views = zip(span_scores.views, everywhere, strict=True)
    prepare_matches((view.lookup, p.bounds) for view, found in views for p in found)
    places, subtasks, golds = [], list[Subtask](), list[Gold]()
    for state, proposed in by_state.items():
        rows = [row for row, sample in enumerate(samples) if sample.view.state is state]
        lookup, logits = samples[rows[0]].view.lookup, dict(proposal for _, proposal in proposed)
        judged = [(row, p.bounds) for row, p in proposed if samples[row].gold.judges(p.bounds)]
        given = [
            (row, bounds)
            for row in rows
            for bounds, mention in samples[row].gold.mentions.items()
            if mention.entity and bounds.start_word in samples[row].view.window.owned
            if state.is_open(bounds) and rng.random() < given_share
        ]
        mentions = likely_mentions(lookup, (proposal for _, proposal in proposed))
        for chosen, proposals in ((judged, logits), (given, {})):
            if spans := [bounds for _, bounds in chosen]:
                subtasks += in_context(lookup, state, mentions, spans, proposals)
                golds += [samples[row].gold for row, _ in chosen]
                places += chosen
    if not subtasks:
        return None
    vectors = steps.span_vectors(agent, span_scores, places)
    queries = steps.generate_queries(agent, vectors, subtasks)
    candidates = steps.find_candidates(subtasks, queries, [False] * len(subtasks))
    evidence = link_evidence(subtasks, candidates, agent.architecture.link_features)
    scores = steps.score_candidates(agent, vectors, subtasks, queries, candidates, evidence)
    tables = [
        verdicts_on(
            entities,
            gold.mentions.get(subtask.bounds),
            subtask.context.proposals.get(subtask.bounds, inf) == inf,
        )
        for subtask, gold, entities in zip(subtasks, golds, scores.entities, strict=True)
    ]
    return subtasks, scores, Verdicts(*pad_arrays(tables, vectors.device).unbind(2))


def verdicts_on(
    entities: Sequence[Entity], mention: GoldMention | None, is_given: bool
) -> NDArray[np.bool_]:
    """One span's `[1 + outcomes, verdicts]`. The last of its entities is NIL."""
    meant = mention.entity.id if mention and mention.entity else None
    right = [meant is None, *(entity.id == meant for entity in entities)]
    if not any(right):  # Gold is no candidate, and any answer but a link will do.
        right[0], right[-1] = not is_given, True
    is_link = [False, *(entity.id != NIL for entity in entities)]
    return np.array([[not is_given] + [True] * len(entities), right, is_link]).T


def log_chances(logits: Tensor, verdicts: Verdicts) -> Tensor:
    """From the selector's `[subtasks, most outcomes]` to the shape of the verdicts."""
    return functional.pad(logits, (1, 0)).masked_fill(~verdicts.allowed, -inf).log_softmax(1)


def outcome_losses(
    log_probs: Tensor, verdicts: Verdicts, reward_weight: float
) -> dict[str, Tensor]:
    """The reward is the F1 to expect of both levels, were each outcome drawn from the selector."""
    losses = {"selection": -log_probs.masked_fill(~verdicts.right, -inf).logsumexp(1).mean()}
    if reward_weight:
        links = log_probs.exp() * verdicts.is_link
        n_gold = (verdicts.right & verdicts.is_link).any(1).sum()
        f1 = 2 * (links * verdicts.right).sum() / (links.sum() + n_gold + 1)
        losses["reward"] = -_REWARD_SCALE * reward_weight * f1
    return losses
