"""What set one candidate above another, found by scoring their span again with inputs changed."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.link_policy import Discriminator, LinkInputs
from spacy_he2eel.candidates.batch import Document, Spans
from spacy_he2eel.candidates.found import Source
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.state import Link, State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.evidence.catalogue import ground_of
from spacy_he2eel.inference import high_level
from spacy_he2eel.inference.loop import Scoring
from spacy_he2eel.inference.low_level import find_outcomes, link_spans, read_outcomes
from spacy_he2eel.pauses import pause

_SPANS_AT_ONCE = 256


class Match(NamedTuple):
    """How a candidate was found. `alias` is empty where none was used."""

    alias: str
    source: Source


class Contest(NamedTuple):
    """A span as it was scored, and the ids of two candidates to compare."""

    bounds: Bounds
    scoring: Scoring
    winner: str | None
    rival: str | None


class Attribution(NamedTuple):
    """`lead` is the winner's logit less the rival's, and `grounds` has each one's part in it."""

    matches: Mapping[str, Match]
    lead: float | None
    grounds: Mapping[str, float]


class Probe(NamedTuple):
    """A span that was never scored, scored as if it were given."""

    scoring: Scoring
    link: Link
    mention_logit: float  # The high-level policy's. Minus infinity where it may not propose it.


@torch.no_grad()
def attribute(agent: Agent, contests: Sequence[Contest]) -> list[Attribution]:
    """For each contest, in order."""
    found = dict[int, Attribution]()

    def document(place: int) -> int:
        return id(contests[place].scoring.document)

    for _, run in groupby(sorted(range(len(contests)), key=document), document):
        places = list(run)
        for first in range(0, len(places), _SPANS_AT_ONCE):
            pause()
            some = places[first : first + _SPANS_AT_ONCE]
            found.update(zip(some, _attribute(agent, [contests[n] for n in some]), strict=True))
    return [found[place] for place in range(len(contests))]


def _attribute(agent: Agent, contests: Sequence[Contest]) -> Iterator[Attribution]:
    """The contests share a document."""
    bounds, owners = np.array([c.bounds for c in contests]), np.zeros(len(contests), np.int64)
    spans = Spans.of([contests[0].scoring.document], owners, bounds)
    vectors = torch.stack([contest.scoring.vector for contest in contests])
    queries, outcomes = find_outcomes(agent, vectors, spans)
    rows, matches = dict[tuple[int, str | None], int](), [dict[str, Match]() for _ in contests]
    entities, sources = outcomes.entities(np.arange(len(outcomes))), outcomes.column("source")
    for row, (owner, alias) in enumerate(zip(outcomes.owners, outcomes.aliases(), strict=True)):
        if sources[row]:
            rows[owner, entities[row].id] = row
            matches[owner][entities[row].id] = Match(alias, Source(sources[row]))
    pairs = {
        owner: [rows[owner, winner], rows[owner, rival]]
        for owner, (*_, winner, rival) in enumerate(contests)
        if (owner, winner) in rows and (owner, rival) in rows
    }
    weighed = {}
    if pairs and isinstance(agent.low_level.discriminator, Discriminator):
        inputs = read_outcomes(agent, vectors, queries, outcomes).inputs
        weighed = dict(zip(pairs, _weigh(agent, inputs, list(pairs.values())), strict=True))
    for owner, own in enumerate(matches):
        yield Attribution(own, *weighed.get(owner, (None, {})))


def _weigh(
    agent: Agent, inputs: LinkInputs, pairs: Sequence[list[int]]
) -> Iterator[tuple[float, dict[str, float]]]:
    """Each pair of outcomes trades one ground's features at a time.

    The lead then loses that ground's part twice. Zeros in their place would be inputs that the
    model has never seen.
    """
    rows = torch.tensor(pairs, device=inputs.features.device)

    def leads(features: Tensor) -> Tensor:
        logits = agent.low_level.discriminator(inputs._replace(features=features))
        return logits[rows[:, 0]] - logits[rows[:, 1]]

    grounds = list(map(ground_of, agent.architecture.link_features))
    grounds += ["vector"] * (inputs.features.shape[1] - len(grounds))
    whole, parts = leads(inputs.features), {}
    for ground in dict.fromkeys(grounds):
        is_traded = torch.tensor([own == ground for own in grounds], device=rows.device)
        traded = inputs.features.clone()
        traded[rows] = torch.where(is_traded, inputs.features[rows.flip(1)], traded[rows])
        parts[ground] = ((whole - leads(traded)) / 2).tolist()
    for place, lead in enumerate(whole.tolist()):
        yield lead, {ground: own[place] for ground, own in parts.items()}


@torch.no_grad()
def nearest(agent: Agent, lookup: Lookup, contests: Sequence[Contest]) -> list[list[Entity]]:
    """For each contest's span, the entities with the nearest vectors, however far off they are."""
    if lookup.vectors is None or not contests:
        return [[] for _ in contests]
    bounds, owners = np.array([c.bounds for c in contests]), np.zeros(len(contests), np.int64)
    alone = Document(lookup.by_vectors(), State(lookup.text), bounds[:0], bounds[:0], np.zeros(0))
    vectors = torch.stack([contest.scoring.vector for contest in contests])
    links = link_spans(agent, vectors, Spans.of([alone], owners, bounds))
    return [[entity for entity, _ in links[row].ranking] for row in range(len(contests))]


@torch.no_grad()
def probe(agent: Agent, lookup: Lookup, start: State, end: State, bounds: Bounds) -> Probe:
    """Score these words beside the links of `end`. Mentions were detected in the state `start`."""
    window = next(w for w in lookup.text.windows if bounds.start_word in w.owned)
    scores, _ = high_level.propose(agent, [high_level.View(start, window, lookup)])
    view, span = np.zeros(1, np.int64), np.array([bounds])
    is_short = len(bounds.words) <= agent.architecture.max_mention_words
    logit = scores.host_logits[scores.cells(view, span)].item() if is_short else -inf
    vectors = high_level.span_vectors(agent, scores, view, span)
    others = State(end.text).after(x for x in end.links.values() if not x.bounds.overlaps(bounds))
    scoring = Scoring(Document(lookup, others, span, span[:0], np.zeros(0)), vectors[0])
    return Probe(scoring, rescore(agent, scoring, bounds), logit)


@torch.no_grad()
def rescore(agent: Agent, scoring: Scoring, bounds: Bounds) -> Link:
    """The span's link, however unlikely it is to be a mention."""
    spans = Spans.of([scoring.document], np.zeros(1, np.int64), np.array([bounds]))
    return link_spans(agent, scoring.vector[None], spans)[0]
