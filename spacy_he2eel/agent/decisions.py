"""From the agent's scores to mentions and links. Inference and rollouts both decide here."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent, Reading, Subtask
from spacy_he2eel.agent.mention_policy import TERMINAL_LOGIT
from spacy_he2eel.episode.state import Link
from spacy_he2eel.episode.text import Bounds, Window

_SUBTASKS_AT_ONCE = 48


class Proposal(NamedTuple):
    bounds: Bounds
    logit: float = torch.inf  # A mention given from upstream is certain.


def proposals(reading: Reading, windows: Sequence[Window]) -> list[list[Proposal]]:
    """Each window's spans that beat the terminal action, best first, none overlapping."""
    likely = reading.span_logits > TERMINAL_LOGIT
    found: list[list[Proposal]] = [[] for _ in windows]
    places, logits = likely.nonzero().tolist(), reading.span_logits[likely].tolist()
    for (row, start, extent), logit in zip(places, logits, strict=True):
        found[row].append(Proposal(windows[row].span(start, extent), logit))
    return [without_overlaps(options) for options in found]


def without_overlaps(options: Iterable[Proposal]) -> list[Proposal]:
    kept, taken = [], set[int]()
    for proposal in sorted(options, key=lambda proposal: -proposal.logit):
        if taken.isdisjoint(proposal.bounds.words):
            kept.append(proposal)
            taken.update(proposal.bounds.words)
    return kept


@torch.no_grad()
def execute(
    agent: Agent, spans: Tensor, subtasks: Sequence[Subtask], mention_logits: Sequence[float]
) -> list[Link]:
    """Carry out each subtask: choose its entity, or NIL, and its type."""
    links = []
    for start in range(0, len(subtasks), _SUBTASKS_AT_ONCE):
        chunk = slice(start, start + _SUBTASKS_AT_ONCE)
        links += _execute_chunk(agent, spans[chunk], subtasks[chunk], mention_logits[chunk])
    return links


def _execute_chunk(
    agent: Agent, spans: Tensor, subtasks: Sequence[Subtask], mention_logits: Sequence[float]
) -> list[Link]:
    queries, found = agent.retrieve(spans, subtasks)
    weighing = agent.weigh(spans, subtasks, queries, agent.with_generated(spans, subtasks, found))
    if subtasks[0].survey.lookup.uses_aliases:
        log_probs = agent.outcome_log_probs(weighing)
    else:  # Tabasi's method by itself: the nearest entity, unless NIL is nearer.
        log_probs = weighing.by_subtask(weighing.vector_logits).log_softmax(1)
    is_mention = spans.new_tensor(mention_logits).sigmoid()
    # In single precision, a mention's scores could add up to more than 1.
    all_scores = (log_probs.double().softmax(1) * is_mention[:, None]).tolist()
    credences = weighing.credence_logits.sigmoid().tolist()
    labels: Sequence[str | None] = [None] * len(subtasks)
    if agent.labels:
        labels = [agent.labels[row] for row in agent.label_logits(spans).argmax(1).tolist()]
    links, first_outcome = [], 0
    for subtask, entities, scores, label in zip(
        subtasks, weighing.entities, all_scores, labels, strict=True
    ):
        nil = len(entities) - 1
        order = sorted(range(len(entities)), key=scores.__getitem__, reverse=True)
        best = order[0]
        links.append(
            Link(
                subtask.bounds,
                entities[best],
                weighing.names[first_outcome + best],
                label=label,
                score=scores[best],
                nil_score=scores[nil],
                ranking=tuple((entities[index], scores[index]) for index in order if index != nil),
                credence=credences[first_outcome + best],
            )
        )
        first_outcome += len(entities)
    return links
