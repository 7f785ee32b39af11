"""From the agent's scores to mentions and links. Inference and rollouts both decide here."""

from collections.abc import Iterable, Sequence
from functools import partial
from math import tanh
from typing import NamedTuple

import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent, Reading, Subtask
from spacy_he2eel.agent.batching import in_halves_if_need_be
from spacy_he2eel.agent.mention_policy import TERMINAL_LOGIT
from spacy_he2eel.agent.vector_generator import Queries
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.state import Link
from spacy_he2eel.episode.text import Bounds, Window

_SUBTASKS_AT_ONCE = {"cpu": 128, "cuda": 1024}
# The chance, given that it is a mention, from which a glance's choice of entity stands.
_SURE_AT_A_GLANCE = 0.9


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
    agent: Agent,
    spans: Tensor,
    subtasks: Sequence[Subtask],
    mention_logits: Sequence[float],
    *,
    glance_first: bool = True,
) -> list[Link]:
    """Carry out each subtask: choose its entity, or NIL, and its type.

    Most names are settled by a glance at their commonest entities. The rest get a full search.
    """
    if not subtasks:
        return []
    queries, links = agent.generate_vectors(spans, subtasks), dict[int, Link]()

    def choose(rows: Sequence[int], *, at_a_glance: bool) -> list[Link]:
        chosen, tasks = torch.tensor(rows, device=spans.device), [subtasks[row] for row in rows]
        return _choose(agent, spans[chosen], tasks, queries.take(chosen), at_a_glance)

    def choose_all(rows: list[int], *, at_a_glance: bool) -> None:
        size = _SUBTASKS_AT_ONCE[spans.device.type]
        for chunk in (rows[start : start + size] for start in range(0, len(rows), size)):
            found = in_halves_if_need_be(partial(choose, at_a_glance=at_a_glance), chunk)
            links.update(zip(chunk, found, strict=True))

    rows = range(len(subtasks))
    if glance_first:
        choose_all([row for row in rows if subtasks[row].allows_glance], at_a_glance=True)
    choose_all([row for row in rows if not _is_sure(links.get(row))], at_a_glance=False)
    return [_as_mention(links[row], mention_logits[row]) for row in rows]


def _is_sure(link: Link | None) -> bool:
    """At a glance, NIL means only that it is none of these few."""
    return link is not None and link.entity.id != NIL and link.score >= _SURE_AT_A_GLANCE


def _as_mention(link: Link, logit: float) -> Link:
    """Its scores times the chance that it is a mention at all."""
    chance = (1 + tanh(logit / 2)) / 2
    return link._replace(
        mention_logit=logit,
        score=link.score * chance,
        nil_score=link.nil_score * chance,
        ranking=tuple([(entity, score * chance) for entity, score in link.ranking]),
    )


def _choose(
    agent: Agent, spans: Tensor, subtasks: Sequence[Subtask], queries: Queries, at_a_glance: bool
) -> list[Link]:
    """Scored as if each were certain to be a mention."""
    found = agent.retrieve(queries, subtasks, [at_a_glance] * len(subtasks))
    weighing = agent.weigh(spans, subtasks, queries, agent.with_generated(spans, subtasks, found))
    if subtasks[0].survey.lookup.uses_aliases:
        log_probs = agent.outcome_log_probs(weighing)
    else:  # Tabasi's method by itself: the nearest entity, unless NIL is nearer.
        log_probs = weighing.by_subtask(weighing.vector_logits).log_softmax(1)
    # In single precision, a mention's scores could add up to more than 1.
    all_scores = log_probs.double().softmax(1).tolist()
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
