"""Linking names that stand alone. One may be a mention, or hold one, as an address does."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np
import torch

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.candidates.batch import Document, Spans, likely_mentions
from spacy_he2eel.candidates.lexicon import Array
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.state import Link, State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.inference import high_level
from spacy_he2eel.inference.decisions import Calibration
from spacy_he2eel.inference.high_level import Proposals, View
from spacy_he2eel.inference.low_level import link_spans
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


@torch.no_grad()
def rank_entities(agent: Agent, names: Sequence[Name], calibration: Calibration) -> list[Ranking]:
    """For each name, its candidate entities with their calibrated scores, best first.

    The whole name is linked, and so is each likely part of it. An entity keeps its best score.
    """
    if agent.training:
        agent.eval()
    states, each = [State(name.lookup.text) for name in names], np.arange(len(names))
    found = _propose(agent, names, states)
    fences = found.views.searchsorted(np.arange(len(names) + 1))
    nothing = found.bounds[:0]
    alone = [
        Document(n.lookup, s, nothing, nothing, found.logits[:0])
        for n, s in zip(names, states, strict=True)
    ]
    is_alias = Spans.of(alone, each, found.bounds[fences[:-1]]).is_named(_SAME_WORDS)
    plans = [
        _plan(name, state, found, np.arange(start, stop), is_alias=bool(is_named))
        for name, state, start, stop, is_named in zip(
            names, states, fences[:-1], fences[1:], is_alias, strict=True
        )
    ]
    chosen = found.take(np.concatenate([plan.rows for plan in plans]))
    spans = Spans.of([plan.document for plan in plans], chosen.views, chosen.bounds)
    links = link_spans(agent, chosen.vectors, spans, judge_given=True)
    are_aliases, rankings = spans.is_named(_SAME_WORDS), []
    for plan, first in zip(plans, chosen.views.searchsorted(each).tolist(), strict=True):
        rows = np.arange(first, first + len(plan.rows))
        own = [links[row] for row in rows.tolist()]
        best = _scores(own, are_aliases[rows], plan.is_proposed, calibration)
        respelt = _respelt(spans, rows)
        scored = (
            (e, score * IF_RESPELT if e.id in respelt else score) for e, score in best.items()
        )
        rankings.append(sorted(scored, key=lambda pair: -pair[1]))
    return rankings


class _Plan(NamedTuple):
    document: Document
    rows: Array  # Of the proposals to link: the whole name, and then its parts.
    is_proposed: bool  # Whether the high-level policy takes the whole for a possible mention.


def _propose(agent: Agent, names: Sequence[Name], states: Sequence[State]) -> Proposals:
    """`views` are indices of `names`. Each one's first is the whole name, as a given mention."""
    owners, views, given = list[int](), list[View](), list[list[Bounds]]()
    for row, (name, state) in enumerate(zip(names, states, strict=True)):
        for window in state.text.windows:
            owners.append(row)
            views.append(View(state, window, name.lookup))
            given.append([Bounds(0, name.n_words)] if 0 in window.owned else [])
    found = high_level.read(agent, views, given, [True] * len(views))
    return found._replace(views=np.array(owners)[found.views])


def _plan(name: Name, state: State, found: Proposals, rows: Array, *, is_alias: bool) -> _Plan:
    """Choose what to link of one name: the whole and, unless that is an alias, its likelier parts.

    `rows`, `[rows]`, are the name's own in `found`, with the whole name first.
    """
    whole, others, surface = rows[:1], rows[1:], name.lookup.text.surface
    (starts, ends), least = found.bounds[others].T, inf if is_alias else _LEAST_LOGIT_OF_A_PART
    is_whole = (starts == 0) & (ends == name.n_words)
    is_kept = ~is_whole & ((starts >= name.n_words) | (found.logits[others] > least))
    known, offered = others[is_kept | is_whole], np.append(whole, others[is_kept])
    mentions = likely_mentions(name.lookup, found.bounds[known], found.logits[known])
    document = Document(name.lookup, state, mentions, found.bounds[offered], found.logits[offered])
    parts, said = others[is_kept & (ends <= name.n_words)], surface(0, name.n_words)
    agree = [not differ_in_sign(surface(*bounds), said) for bounds in found.bounds[parts].tolist()]
    return _Plan(document, np.append(whole, parts[np.array(agree, bool)]), bool(is_whole.any()))


def _scores(
    links: Sequence[Link], are_aliases: Array, is_proposed: bool, calibration: Calibration
) -> dict[Entity, float]:
    """Each entity's best score, from the whole name's link and then those of its parts.

    `are_aliases`, `[links]`, flags the links whose words are an alias.
    """
    whole, *parts = links
    if are_aliases[0]:
        whole = whole._replace(mention_logit=inf, nil_score=whole.nil_score * _NIL_BESIDE_AN_ALIAS)
    elif is_proposed:  # Otherwise it may be no name at all, as "Other" is.
        whole = whole._replace(mention_logit=inf)
    best = dict(calibration.apply(whole).ranking)
    is_long = len(whole.bounds.words) >= _LONG_NAME_WORDS
    for link, is_alias in zip(parts, are_aliases[1:], strict=True):
        # As "Norvik Bank" is in "Norvik Bank AB".
        is_full_name = len(link.bounds.words) > 1 and is_alias
        odds = _ODDS_OF_A_PART if is_long or is_full_name else 1
        for entity, score in calibration.apply(link).ranking:
            best[entity] = max(best.get(entity, 0), odds * score / (odds * score + 1 - score))
    return best


def _respelt(spans: Spans, rows: Array) -> set[str]:
    """The ids that their longest match finds only by transliteration or the like.

    `rows`, `[rows]`, are one name's spans.
    """
    bounds, said = spans.bounds[rows], dict[str, tuple[str, str]]()
    for row in rows[(bounds[:, 1] - bounds[:, 0]).argsort(kind="stable")].tolist():
        said |= {id: (spans.surfaces[row], alias) for id, alias in spans.aliases(row).items()}
    return {id for id, pair in said.items() if may_be_another_word(*pair)}
