"""Linking names that stand alone. One may be a mention, or hold one, as an address does."""

from collections.abc import Sequence
from itertools import chain, islice
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import BATCH_PIECES
from spacy_he2eel.candidates.document import in_context, matches_of, prepare_matches
from spacy_he2eel.candidates.lookup import Candidate, Lookup, Subtask
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.state import Link, State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.inference import decisions, steps
from spacy_he2eel.inference.decisions import Calibration, Proposal, Rule
from spacy_he2eel.inference.loop import batch_by_pieces, in_halves_if_need_be, link_spans
from spacy_he2eel.kb.keys import differ_in_sign
from spacy_he2eel.kb.scripts import may_be_another_word

Ranking = list[tuple[Entity, float]]

# The scores are calibrated for running text. A name that is an alias, word for word, is hardly
# ever NIL, and a long one is likelier to hold a link than a sentence is.
_SAME_WORDS, _NIL_BESIDE_AN_ALIAS = 0.97, 0.008
_LONG_NAME_WORDS, _ODDS_OF_A_PART, _LEAST_LOGIT_OF_A_PART = 5, 4, -6
IF_RESPELT = 0.85  # Enough for a link, and never a sure one.


class Name(NamedTuple):
    """The first words of a text. The rest is its context."""

    lookup: Lookup
    n_words: int


class _Job(NamedTuple):
    subtask: Subtask
    vector: Tensor
    logit: float  # The mention policy's. For a whole name that it passes over, minus infinity.


@torch.no_grad()
def rank_entities(
    agent: Agent, names: Sequence[Name], rule: Rule, calibration: Calibration
) -> list[Ranking]:
    """Best first. The whole name is linked, and so is each part that may be a mention."""
    if agent.training:
        agent.eval()
    states = [State(name.lookup.text) for name in names]
    proposed = _propose(agent, names, states, rule)
    prepare_matches((name.lookup, Bounds(0, name.n_words)) for name in names)
    pairs = list(zip(names, proposed := list(map(_worth_linking, names, proposed)), strict=True))
    prepare_matches((name.lookup, p.bounds) for name, own in pairs for p in own)
    jobs = list(map(_jobs, names, states, proposed))
    subtasks, vectors, _ = zip(*chain.from_iterable(jobs), strict=True)
    links = iter(link_spans(agent, torch.stack(vectors), subtasks, shortlist_first=False))
    return [_ranking(own, list(islice(links, len(own))), calibration) for own in jobs]


def _worth_linking(name: Name, proposed: dict[Proposal, Tensor]) -> dict[Proposal, Tensor]:
    """The whole, the context's mentions, and the likelier parts unless the whole is an alias."""
    whole = Bounds(0, name.n_words)
    least = inf if _is_alias(matches_of(name.lookup, whole)) else _LEAST_LOGIT_OF_A_PART
    return {
        p: vector
        for p, vector in proposed.items()
        if p.bounds == whole or p.bounds.start_word >= name.n_words or p.logit > least
    }


def _jobs(name: Name, state: State, proposed: dict[Proposal, Tensor]) -> list[_Job]:
    """The whole name first."""
    whole, lookup = Proposal(Bounds(0, name.n_words)), name.lookup
    others = [p for p in proposed if p != whole]
    logits = dict(others)
    parts = [p for p in others if p.bounds.end_word <= name.n_words and p.bounds != whole.bounds]
    said = lookup.text.surface(*whole.bounds)
    parts = [p for p in parts if not differ_in_sign(lookup.text.surface(*p.bounds), said)]
    mentions, spans = decisions.likely_mentions(lookup, others), [whole, *parts]
    subtasks = in_context(
        lookup, state, mentions, [p.bounds for p in spans], logits | dict([whole])
    )
    return [
        _Job(subtask, proposed[span], logits.get(span.bounds, -inf))
        for subtask, span in zip(subtasks, spans, strict=True)
    ]


def _is_alias(matches: Sequence[Candidate]) -> bool:
    return any(c.source == "alias" or c.closeness >= _SAME_WORDS for c in matches)


def _ranking(jobs: Sequence[_Job], links: Sequence[Link], calibration: Calibration) -> Ranking:
    whole, *parts = links
    if _is_alias(jobs[0].subtask.matches):
        whole = whole._replace(mention_logit=inf, nil_score=whole.nil_score * _NIL_BESIDE_AN_ALIAS)
    elif jobs[0].logit > -inf:  # Otherwise it may be no name at all, as "Other" is.
        whole = whole._replace(mention_logit=inf)
    best = dict(calibration.apply(whole).ranking)
    is_long = len(whole.bounds.words) >= _LONG_NAME_WORDS
    for job, link in zip(jobs[1:], parts, strict=True):
        if link.mention_logit == inf:  # No selector has judged it.
            link = link._replace(mention_logit=job.logit)
        # As "Norvik Bank" is in "Norvik Bank AB".
        is_full_name = len(link.bounds.words) > 1 and _is_alias(job.subtask.matches)
        odds = _ODDS_OF_A_PART if is_long or is_full_name else 1
        for entity, score in calibration.apply(link).ranking:
            best[entity] = max(best.get(entity, 0), odds * score / (odds * score + 1 - score))
    for entity in _respelt(jobs) & best.keys():
        best[entity] *= IF_RESPELT
    return sorted(best.items(), key=lambda pair: -pair[1])


def _respelt(jobs: Sequence[_Job]) -> set[Entity]:
    """The entities that their longest match finds only by transliteration, or the like."""
    tasks = sorted((job.subtask for job in jobs), key=lambda task: len(task.bounds.words))
    said = {c.entity: (task.surface, c.alias) for task in tasks for c in task.matches if c.alias}
    return {entity for entity, pair in said.items() if may_be_another_word(*pair)}


def _propose(
    agent: Agent, names: Sequence[Name], states: Sequence[State], rule: Rule
) -> list[dict[Proposal, Tensor]]:
    owners = [row for row, name in enumerate(names) for _ in name.lookup.text.windows]
    views = [
        steps.View(state, window, name.lookup)
        for name, state in zip(names, states, strict=True)
        for window in state.text.windows
    ]
    proposed = [dict[Proposal, Tensor]() for _ in names]

    def propose(batch: Sequence[int]) -> list[None]:
        scores, found = steps.score_spans(agent, [views[index] for index in batch]), []
        for row, (index, own) in enumerate(zip(batch, rule.propose(scores), strict=True)):
            whole = Proposal(Bounds(0, names[owners[index]].n_words))
            found += [(row, p) for p in ([whole, *own] if 0 in views[index].window.owned else own)]
        vectors = steps.span_vectors(agent, scores, [(row, p.bounds) for row, p in found])
        for (row, proposal), vector in zip(found, vectors, strict=True):
            proposed[owners[batch[row]]][proposal] = vector
        return []

    for batch in batch_by_pieces(agent, views, BATCH_PIECES[agent.device.type]):
        in_halves_if_need_be(propose, batch)
    return proposed
