"""The steps that inference and training share. Each takes a batch, and returns plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.discriminator import Bags, Outcomes, PieceBags
from spacy_he2eel.agent.encoder import Encoding, pad_arrays, scatter_rows
from spacy_he2eel.agent.mention_policy import NearestMatches, doubtful_spans
from spacy_he2eel.agent.name_policy import Prefixes, Trajectories
from spacy_he2eel.agent.sentence_encoder import read_topic
from spacy_he2eel.agent.vector_generator import Queries, similarities
from spacy_he2eel.candidates import words
from spacy_he2eel.candidates.alias import allowed, likeliest
from spacy_he2eel.candidates.lookup import Candidate, Lookup, Subtask
from spacy_he2eel.candidates.vector import query_inputs, vectors_of
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.state import NIL_ENTITY, State, mark_up
from spacy_he2eel.episode.text import Bounds, Pieces, Window
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.evidence.spans import look_up_together, nearest_match, span_evidence
from spacy_he2eel.inference.generation import add_generated

SHORTLIST_SIZE = 5
# Most of the nearest vectors are far off, and the sentence encoder would cost double with them.
_LEAST_CLOSENESS = 0.6


class View(NamedTuple):
    """One window of one state: the unit that is encoded."""

    state: State
    window: Window
    lookup: Lookup


class SpanScores(NamedTuple):
    views: Sequence[View]
    encoding: Encoding
    evidence: Tensor  # [windows, words, max mention words, features]
    legal: Tensor  # [windows, words, max mention words]
    nearest: NearestMatches
    logits: Tensor  # as `legal`


@dataclass(frozen=True)
class LinkScores:
    """Subtasks' outcomes: each one's candidates, then NIL. Flat tensors hold them in order."""

    entities: list[list[Entity]]
    owners: Tensor  # [outcomes]: the subtask of each
    present: Tensor  # [subtasks, most outcomes]
    vector_logits: Tensor  # [outcomes]
    logits: Tensor  # [outcomes]: the discriminator's, or the selector's

    def by_subtask(self, values: Tensor) -> Tensor:
        """`[outcomes]` to `[subtasks, most outcomes]`."""
        return scatter_rows(values, self.present)

    def log_probs(self, name_weight: float) -> Tensor:
        return self.by_subtask(self.logits).log_softmax(1)


@dataclass(frozen=True)
class NamedScores(LinkScores):
    """With the low-level policy's."""

    mentions: list[Pieces]
    names: list[Pieces]
    roots: Prefixes
    trajectories: Trajectories

    def log_probs(self, name_weight: float) -> Tensor:
        """By subtask, from D's logit and the name's log-probability together."""
        scores = self.logits + name_weight * self.trajectories.step_log_probs.sum(1)
        return self.by_subtask(scores).log_softmax(1)


def score_spans(
    agent: Agent, views: Sequence[View], hide_evidence: Sequence[bool] = ()
) -> SpanScores:
    """Encode the views, and run the high-level policy over their legal spans."""
    device, policy = agent.encoder.device, agent.mention_policy
    max_words, features = agent.architecture.max_mention_words, agent.architecture.span_features
    encoding = agent.encoder([mark_up(view.state, view.window, agent.frame) for view in views])
    # A GPU is still encoding, until the first copy to it. So the KB's work comes first.
    if agent.selector:
        words.propose_for(view.lookup for view in views)
    look_up_together(((view.lookup, view.window) for view in views), max_words)
    by_kb = [span_evidence(view.lookup, view.window, max_words, features) for view in views]
    by_state = [view.state.legal_spans(view.window, max_words) for view in views]
    legal, evidence = pad_arrays(by_state, device), pad_arrays(by_kb, device)
    if any(hide_evidence):
        evidence[[row for row, hide in enumerate(hide_evidence) if hide]] = 0
    logits = policy(encoding, evidence, legal)
    places, matches = [], []
    # To search for every span would take too long.
    for row, start, extent in doubtful_spans(logits) if policy.memory else ():
        state, window, lookup = views[row]
        if lookup.vectors is not None:
            places.append((row, start, extent))
            matches.append(nearest_match(lookup, state.text.surface(*window.span(start, extent))))
    indices = torch.tensor(places, dtype=torch.long, device=device).view(-1, 3)
    nearest = NearestMatches(indices, logits.new_tensor(matches))
    return SpanScores(views, encoding, evidence, legal, nearest, policy.reconsider(logits, nearest))


def span_vectors(agent: Agent, scores: SpanScores, spans: Sequence[tuple[int, Bounds]]) -> Tensor:
    """`[spans, span width]` for (view, bounds) pairs: the two ends, and the window's mean."""
    places, (starts, ends, means) = [], scores.encoding
    for row, bounds in spans:
        read = scores.views[row].window.words
        # A mention given from upstream may run past its window.
        last_word = min(bounds.end_word, read.stop) - 1
        places.append((row, bounds.start_word - read.start, last_word - read.start))
    rows, first, last = torch.tensor(places, dtype=torch.long, device=means.device).view(-1, 3).T
    return agent.dropout(torch.cat([starts[rows, first], ends[rows, last], means[rows]], dim=1))


def generate_queries(agent: Agent, spans: Tensor, subtasks: Sequence[Subtask]) -> Queries:
    return agent.vector_generator(spans, torch.from_numpy(query_inputs(subtasks)).to(spans.device))


def has_shortlist(subtask: Subtask) -> bool:
    matches = subtask.matches
    return subtask.context.lookup.uses_aliases and bool(matches) and matches[0].source == "alias"


def find_candidates(
    subtasks: Sequence[Subtask], queries: Queries, shortlisted: Sequence[bool]
) -> list[list[Candidate]]:
    """From every source. A shortlist has only the likeliest matches, and takes no search."""
    candidates, vectors = [], queries.vectors.numpy(force=True)
    for subtask, query, is_short in zip(subtasks, vectors, shortlisted, strict=True):
        lookup = subtask.context.lookup
        found = list(subtask.matches) if lookup.uses_aliases else []
        if is_short:
            found = likeliest(found, subtask.surface, SHORTLIST_SIZE)
        for source in lookup.sources:
            if hasattr(source, "find"):
                found = source.find(subtask, found, None if is_short else query)
        candidates.append(allowed(lookup, subtask.bounds, found))
    return candidates


def with_generated(
    agent: Agent, spans: Tensor, subtasks: Sequence[Subtask], found: Sequence[list[Candidate]]
) -> Sequence[list[Candidate]]:
    """Beam search names entities for each mention that no alias matches and no vector can."""
    rows = [
        row
        for row, (subtask, offered) in enumerate(zip(subtasks, found, strict=True))
        if subtask.context.lookup.vectors is None and all(c.source != "alias" for c in offered)
    ]
    return add_generated(agent, spans, subtasks, found, rows) if rows else found


def score_candidates(
    agent: Agent,
    spans: Tensor,
    subtasks: Sequence[Subtask],
    queries: Queries,
    candidates: Sequence[list[Candidate]],
    evidence: Vectors,
) -> LinkScores:
    """Run the selector, or the low-level policy and the discriminator, over every outcome."""
    device, nil = spans.device, Candidate(NIL_ENTITY, source="")
    entities = [[*[c.entity for c in found], NIL_ENTITY] for found in candidates]
    sizes = np.array(list(map(len, entities)))
    present = torch.from_numpy(np.arange(sizes.max()) < sizes[:, None]).to(device)
    owner_rows = np.arange(len(sizes)).repeat(sizes)
    owners, features = (torch.from_numpy(array).to(device) for array in (owner_rows, evidence))

    vectors = torch.from_numpy(vectors_of(subtasks, candidates)).to(device)
    vector_logits = agent.vector_generator.logits(queries, vectors, owners)
    vector_logits = vector_logits.index_copy(0, present.sum(1).cumsum(0) - 1, queries.nil_logits)
    vector_log_probs = scatter_rows(vector_logits, present).log_softmax(1)[present]
    has_vectors = spans.new_tensor([task.context.lookup.vectors is not None for task in subtasks])
    likeness = similarities(queries, vectors, owners, vector_log_probs) * has_vectors[owners, None]
    if agent.selector:
        logits = agent.selector(spans, torch.cat([features, likeness], dim=1), owners)
        return LinkScores(entities, owners, present, vector_logits, logits)

    flat = [candidate for found in candidates for candidate in (*found, nil)]
    mentions = agent.tokenizer.names([subtask.surface for subtask in subtasks])
    names = agent.tokenizer.names([candidate.entity.name for candidate in flat])
    roots = agent.name_policy.begin(spans, mentions)
    trajectories = agent.name_policy.follow(roots, names, owners, agent.encoder.piece_table)
    states, bags, topic = [subtask.context.state for subtask in subtasks], None, None
    if "piece_bags" in agent.architecture.parts:
        said = [mentions[row] for row in owner_rows]
        bags = _piece_bags(agent, states, said, names, [candidate.entity for candidate in flat])
    if agent.sentence_encoder:
        places = [(subtask.context.state, subtask.bounds) for subtask in subtasks]
        near = [nil if c.source == "vector" and c.closeness < _LEAST_CLOSENESS else c for c in flat]
        topic = read_topic(agent.sentence_encoder, places, [c.entity for c in near], owners)
    outcomes = Outcomes(owners, features, likeness, trajectories.final_states)
    logits = agent.discriminator(spans, outcomes, bags, topic)
    return NamedScores(
        entities, owners, present, vector_logits, logits, mentions, names, roots, trajectories
    )


def _piece_bags(
    agent: Agent,
    states: Sequence[State],
    mentions: Sequence[Pieces],
    names: Sequence[Pieces],
    entities: Sequence[Entity],
) -> PieceBags:
    """`states` has one for each subtask, and the rest one for each outcome."""

    def embed(bags: Sequence[Pieces]) -> Bags:
        distinct = {bag: row for row, bag in enumerate(dict.fromkeys(bags))}
        rows = torch.tensor([distinct[bag] for bag in bags], device=agent.encoder.device)
        return Bags(agent.encoder.bags(list(distinct)), rows)

    distinct = {state: row for row, state in enumerate(dict.fromkeys(states))}
    rows = [distinct[state] for state in states]
    qualifiers = [
        tuple([piece for piece in name if piece not in mention])
        for name, mention in zip(names, mentions, strict=True)
    ]
    described = [" ".join((*entity.types, entity.description)).strip() for entity in entities]
    return PieceBags(
        agent.encoder.bags([state.text.distinct_pieces for state in distinct])[rows],
        agent.encoder.bags([state.linked_pieces for state in distinct])[rows],
        *map(embed, (names, qualifiers, agent.tokenizer.names(described))),
    )
