"""The steps in which a `FirstAgent` differs. Importing this registers them for that class."""

from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np
import torch
from torch import Tensor

from spacy_he2eel.candidates.batch import Document, Spans
from spacy_he2eel.candidates.lexicon import Array
from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.state import NIL_ENTITY, Link
from spacy_he2eel.episode.text import Bounds, Pieces
from spacy_he2eel.inference import high_level, loop, low_level
from spacy_he2eel.inference.decisions import links_of
from spacy_he2eel.inference.high_level import SpanScores, View
from spacy_he2eel.inference.loop import Episode, Procedure
from spacy_he2eel.pauses import pause
from spacy_he2eel.released.agent import FirstAgent
from spacy_he2eel.released.discriminator import Bags, Outcomes, PieceBags
from spacy_he2eel.released.nearest import nearest_matches
from spacy_he2eel.released.sentence_encoder import read_topic

_CONFIDENT, _SHORTLIST, _SPANS_AT_ONCE = 0.9, 5, 128
_DOUBTFUL_LOGIT, _MAX_DOUBTFUL = 2.0, 64
# Most of the nearest vectors are far off, and the sentence encoder would cost double with them.
_LEAST_CLOSENESS = 0.6


@high_level.propose.register
def _propose(agent: FirstAgent, views: Sequence[View]) -> tuple[SpanScores, Array]:
    """Each window's spans that beat the terminal action, none overlapping."""
    scores = high_level.score_spans(agent, views)
    logits = scores.host_logits
    asked = list[tuple[int, ...]]()
    for row, view in enumerate(views):
        if agent.span_memory and view.lookup.vectors is not None:
            margins = np.abs(logits[row]).ravel()
            doubtful = margins.argsort(kind="stable")[:_MAX_DOUBTFUL]
            doubtful = doubtful[margins[doubtful] < _DOUBTFUL_LOGIT]
            asked += [(row, *divmod(cell, logits.shape[2])) for cell in doubtful.tolist()]
    if agent.span_memory and asked:
        spans, places = (
            [views[row].window.span(*at) for row, *at in asked],
            tuple(np.array(asked).T),
        )
        matches = nearest_matches([views[row].lookup for row, *_ in asked], np.array(spans))
        belief = torch.from_numpy(logits[places]).sigmoid()[:, None]
        inputs = torch.cat([torch.from_numpy(matches).float(), belief], dim=1).to(agent.device)
        logits[places] += agent.span_memory(4 * inputs - 2)[:, 0].numpy(force=True)
    chosen = np.zeros(logits.shape, bool)
    for own, its_logits in zip(chosen, logits, strict=True):
        cells = np.argwhere(its_logits > 0)
        bounds = np.stack([cells[:, 0], cells.sum(1) + 1], axis=1)
        own[tuple(cells[_without_overlaps(bounds, its_logits[its_logits > 0])].T)] = True
    return scores, chosen


def _without_overlaps(bounds: Array, logits: Array) -> list[int]:
    """The rows, best first, of the spans that overlap no better one that is kept.

    `bounds` is `[spans, 2]`, and `logits` is `[spans]`.
    """
    kept, taken = [], set[int]()
    for row in (-logits).argsort(kind="stable").tolist():
        if taken.isdisjoint(words := range(*bounds[row])):
            kept.append(row)
            taken.update(words)
    return kept


@low_level.link_spans.register
def _link_spans(
    agent: FirstAgent, vectors: Tensor, spans: Spans, *, shortlist_first: bool = False, **_: object
) -> dict[int, Link]:
    """Link every span, from `vectors` of `[spans, span width]`, and return the links by row.

    With `shortlist_first`, a few candidates settle most spans, and only the rest get a search.
    """
    links = dict[int, Link]()

    def link_all(rows: Array, shortlist: int) -> None:
        for start in range(0, len(rows), _SPANS_AT_ONCE):
            pause()
            some = rows[start : start + _SPANS_AT_ONCE]
            made = _link(agent, vectors[some.tolist()], spans.take(some), shortlist)
            links.update(zip(some.tolist(), made, strict=True))

    if shortlist_first:
        link_all(np.flatnonzero(spans.has_alias), _SHORTLIST)
    # After a shortlist, NIL means only that it is none of those few.
    settled = [row for row, link in links.items() if _is_sure_if_a_mention(link)]
    link_all(np.setdiff1d(np.arange(len(spans)), settled), 0)
    return dict(sorted(links.items()))


def _is_sure_if_a_mention(link: Link) -> bool:
    total = link.nil_score + sum(score for _, score in link.ranking)
    return link.entity.id != NIL and link.score >= _CONFIDENT * total


def _link(agent: FirstAgent, vectors: Tensor, spans: Spans, shortlist: int) -> list[Link]:
    """A link for each span, from `vectors` of `[spans, span width]`.

    `shortlist` is as in `find_outcomes`.
    """
    queries, outcomes = low_level.find_outcomes(agent, vectors, spans, shortlist)
    read = low_level.read_outcomes(agent, vectors, queries, outcomes, with_names=True)
    inputs, names, bags, topic = read.inputs, read.names, None, None
    assert names is not None
    entities = outcomes.entities(np.arange(len(outcomes)))
    states = [spans.documents[owner].state for owner in spans.owners]
    if "piece_bags" in agent.architecture.parts:
        said = [names.mentions[row] for row in outcomes.owners]
        links = [document.state.links.values() for document in spans.documents]
        bags = PieceBags(
            agent.bags([_distinct(d.state.text.pieces) for d in spans.documents])[spans.owners],
            agent.bags([_distinct(x.name_pieces for x in own) for own in links])[spans.owners],
            *_entity_bags(agent, said, names.pieces, entities),
        )
    if agent.sentence_encoder:
        is_far = outcomes.is_from("vector") & (outcomes.closeness < _LEAST_CLOSENESS)
        near = [NIL_ENTITY if far else e for e, far in zip(entities, is_far, strict=True)]
        places = list(zip(states, map(Bounds._make, spans.bounds.tolist()), strict=True))
        topic = read_topic(agent.sentence_encoder, places, near, inputs.owners)
    n_features = len(agent.architecture.link_features)
    evidence, likeness = inputs.features[:, :n_features], inputs.features[:, n_features:]
    own = Outcomes(inputs.owners, evidence, likeness, names.trajectories.final_states)
    scores = low_level.LinkScores(read, agent.low_level.discriminator(vectors, own, bags, topic))
    log_probs, _ = scores.decided(agent.architecture.name_weight)
    return list(links_of(agent, vectors, outcomes, log_probs, spans.logits).values())


def _distinct(words: Iterable[Pieces]) -> Pieces:
    return tuple(sorted({piece for word in words for piece in word}))


def _entity_bags(
    agent: FirstAgent, mentions: Sequence[Pieces], names: Sequence[Pieces], entities: list[Entity]
) -> list[Bags]:
    """Of each outcome's name, that less its mention, and its description."""
    qualifiers = [
        tuple([piece for piece in name if piece not in mention])
        for name, mention in zip(names, mentions, strict=True)
    ]
    described = [" ".join((*entity.types, entity.description)).strip() for entity in entities]
    found = []
    for bags in (names, qualifiers, agent.tokenizer.names(described)):
        distinct = {bag: row for row, bag in enumerate(dict.fromkeys(bags))}
        rows = torch.tensor([distinct[bag] for bag in bags], device=agent.device)
        found.append(Bags(agent.bags(list(distinct)), rows))
    return found


@loop.run_rounds.register
def _run_rounds(agent: FirstAgent, episodes: Sequence[Episode], procedure: Procedure) -> None:
    """Each round encodes the windows that still hold doubt, and commits their surest links."""
    windows, is_exact = loop.open_windows(episodes), procedure.max_rounds is None
    for round_number in count(1):
        if not windows:
            return
        found = loop.read_windows(agent, windows, may_recall=round_number == 1)
        documents, owners, rows = list[Document](), list[int](), list[int]()
        for episode, own in (by_episode := loop.by_episode(windows, found.views)).items():
            # Neighbouring windows may propose mentions that overlap.
            kept = own[_without_overlaps(found.bounds[own], found.logits[own])]
            bounds, firsts = found.bounds[kept], np.unique(found.views[kept], return_index=True)[1]
            chosen = (kept[firsts] if is_exact else kept).tolist()
            rows, owners = rows + chosen, owners + [len(documents)] * len(chosen)
            documents.append(
                Document(episode.lookup, episode.state, bounds, bounds, found.logits[kept])
            )
        spans = Spans.of(documents, np.array(owners, np.int64), found.bounds[rows])
        loop.keep_scorings(list(by_episode), spans, found.vectors[rows])
        made = _link_spans(
            agent, found.vectors[rows], spans, shortlist_first=procedure.shortlist_first
        )
        linked = [list[Link]() for _ in windows]
        for row, link in made.items():
            linked[found.views[rows[row]]].append(link._replace(round_number=round_number))
        for window, links in zip(windows, linked, strict=True):
            taken = links if round_number == procedure.max_rounds else _surest(links)
            window.episode.state = window.episode.state.after(taken)
        proposing = set(found.views.tolist())
        windows = [
            window
            for number, (window, links) in enumerate(zip(windows, linked, strict=True))
            if (is_exact and number in proposing)
            or any(window.episode.state.is_open(link.bounds) for link in links)
        ]


def _surest(links: list[Link]) -> list[Link]:
    """The confident links, or failing that the best one, so that every round makes progress."""
    ranked = sorted(links, key=lambda link: -link.score)
    return [link for link in ranked if link.score >= _CONFIDENT] or ranked[:1]


@loop.in_order_of_standing.register
def _in_order_of_standing(agent: FirstAgent, links: list[Link]) -> list[Link]:
    """Its links never overlap, and every one stands."""
    return links
