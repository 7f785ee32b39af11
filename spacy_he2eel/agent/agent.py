"""The agent: its networks, and the two things it does with them, reading and weighing."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from spacy_he2eel.agent.beam_search import search_names
from spacy_he2eel.agent.discriminator import Bags, CandidateInputs, Discriminator, MentionInputs
from spacy_he2eel.agent.encoder import Encoder, Encoding
from spacy_he2eel.agent.mention_policy import MentionPolicy, Recollection, shortlist
from spacy_he2eel.agent.name_policy import NamePolicy, Prefixes, Trajectories
from spacy_he2eel.agent.sentence_encoder import SentenceEncoder
from spacy_he2eel.agent.tensors import pad_arrays, scatter_rows
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.agent.topic import read_topic
from spacy_he2eel.agent.vector_generator import Queries, VectorGenerator, similarities
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.lookup import Candidate, Lookup, Survey
from spacy_he2eel.episode.markup import Frame, mark_up
from spacy_he2eel.episode.state import NIL_ENTITY, State
from spacy_he2eel.episode.text import Bounds, Pieces, Window
from spacy_he2eel.episode.trie import NameTrie
from spacy_he2eel.episode.vectors import NO_VECTOR

_MAX_NAMESAKES = 10


@dataclass(frozen=True)
class Architecture:
    max_pieces: int
    max_mention_words: int
    max_candidates: int
    n_nearest: int
    hidden_width: int
    name_width: int
    name_weight: float
    beam_width: int
    dropout: float
    n_span_features: int
    n_link_features: int


class View(NamedTuple):
    """One window of one state: the unit that is encoded."""

    state: State
    window: Window
    lookup: Lookup


class Reading(NamedTuple):
    encoding: Encoding
    evidence: Tensor  # [windows, words, max mention words, features]
    legal: Tensor  # [windows, words, max mention words]
    recollection: Recollection
    span_logits: Tensor  # as `legal`


class Subtask(NamedTuple):
    """A mention to link."""

    bounds: Bounds
    survey: Survey

    @property
    def surface(self) -> str:
        return self.survey.state.text.surface(*self.bounds)

    @property
    def allows_glance(self) -> bool:
        return self.survey.lookup.uses_aliases and bool(self.survey.glance(self.bounds))


class Weighing(NamedTuple):
    """Subtasks' outcomes: each one's candidates, then NIL. Flat tensors hold them in order."""

    entities: list[list[Entity]]
    mentions: list[Pieces]
    names: list[Pieces]
    owners: Tensor  # [outcomes]: the subtask of each
    present: Tensor  # [subtasks, most outcomes]
    roots: Prefixes
    trajectories: Trajectories
    credence_logits: Tensor  # [outcomes]
    vector_logits: Tensor  # [outcomes]

    def by_subtask(self, values: Tensor) -> Tensor:
        """`[outcomes]` to `[subtasks, most outcomes]`."""
        return scatter_rows(values, self.present)


class Agent(nn.Module):
    def __init__(
        self,
        transformer: Any,
        tokenizer: PieceTokenizer,
        architecture: Architecture,
        labels: Sequence[str] = (),
        sentence_encoder: SentenceEncoder | None = None,
    ) -> None:
        super().__init__()
        self.tokenizer, self.architecture, self.labels = tokenizer, architecture, list(labels)
        # RoBERTa's family keeps two positions for itself.
        positions = getattr(transformer.config, "max_position_embeddings", np.inf) - 2
        capacity = int(min(architecture.max_pieces, positions))
        self.frame = Frame(tokenizer.opening, tokenizer.closing, capacity)
        self.encoder = Encoder(transformer, piece_dropout=architecture.dropout / 2)
        self.sentence_encoder = sentence_encoder
        self.span_width = 3 * self.encoder.width
        self.dropout = nn.Dropout(architecture.dropout)
        self.mention_policy = MentionPolicy(
            width=self.encoder.width,
            hidden=architecture.hidden_width,
            max_words=architecture.max_mention_words,
            n_features=architecture.n_span_features,
        )
        self.label_weights = nn.Parameter(torch.zeros(len(labels), self.span_width))
        self.name_policy = self.new_name_policy()
        self.vector_generator = VectorGenerator(span_width=self.span_width)
        self.discriminator = Discriminator(
            span_width=self.span_width,
            piece_width=self.encoder.piece_table.shape[1],
            name_width=architecture.name_width,
            topic_width=sentence_encoder.width if sentence_encoder else 0,
            hidden=architecture.hidden_width,
            n_features=architecture.n_link_features,
        )

    @property
    def device(self) -> torch.device:
        return self.label_weights.device

    def new_name_policy(self) -> NamePolicy:
        return NamePolicy(
            span_width=self.span_width,
            piece_width=self.encoder.piece_table.shape[1],
            hidden=self.architecture.name_width,
        )

    def set_labels(self, labels: Sequence[str]) -> None:
        """Predict these mention types from now on, keeping what is known of each."""
        weights = self.label_weights.new_zeros(len(labels), self.span_width)
        for row, label in enumerate(labels):
            if label in self.labels:
                weights[row] = self.label_weights[self.labels.index(label)].detach()
        self.labels, self.label_weights = list(labels), nn.Parameter(weights)

    def read(self, views: Sequence[View], *, hide_aliases: Sequence[bool] = ()) -> Reading:
        """Encode the views and score their legal spans."""
        max_words = self.architecture.max_mention_words
        encoding = self.encoder([mark_up(view.state, view.window, self.frame) for view in views])
        legal = pad_arrays([v.state.legal_spans(v.window, max_words) for v in views], self.device)
        evidence = pad_arrays([v.lookup.span_evidence(v.window) for v in views], self.device)
        if any(hide_aliases):
            evidence[[row for row, hide in enumerate(hide_aliases) if hide]] = 0
        logits = self.mention_policy(encoding, evidence, legal)
        recollection = self._recollect(views, logits)
        logits = self.mention_policy.reconsider(logits, recollection)
        return Reading(encoding, evidence, legal, recollection, logits)

    def span_vectors(
        self, reading: Reading, views: Sequence[View], spans: Sequence[tuple[int, Bounds]]
    ) -> Tensor:
        """`[spans, span width]` for (view, bounds) pairs: the two ends, and the window's mean."""
        places = []
        for row, bounds in spans:
            words = views[row].window.words
            # A mention given from upstream may run past its window.
            last_word = min(bounds.end_word, words.stop) - 1
            places.append((row, bounds.start_word - words.start, last_word - words.start))
        rows, first, last = torch.tensor(places, dtype=torch.long, device=self.device).view(-1, 3).T
        starts, ends, means = reading.encoding
        return self.dropout(torch.cat([starts[rows, first], ends[rows, last], means[rows]], dim=1))

    def label_logits(self, spans: Tensor) -> Tensor:
        return spans @ self.label_weights.T

    def generate_vectors(self, spans: Tensor, subtasks: Sequence[Subtask]) -> Queries:
        cues = [
            survey.cues([subtask.bounds for subtask in group])
            for survey, group in groupby(subtasks, key=lambda subtask: subtask.survey)
        ]
        return self.vector_generator(spans, torch.from_numpy(np.concatenate(cues)).to(self.device))

    def retrieve(
        self, queries: Queries, subtasks: Sequence[Subtask], at_a_glance: Sequence[bool]
    ) -> list[list[Candidate]]:
        """Each mention's candidates: the few of a glance, or all that aliases and vectors give."""
        found = []
        vectors = queries.vectors.numpy(force=True)
        for (bounds, survey), query, is_glance in zip(subtasks, vectors, at_a_glance, strict=True):
            lookup = survey.lookup
            if is_glance:
                found.append(survey.glance(bounds))
                continue
            known = survey.candidates(bounds) if lookup.uses_aliases else []
            found.append(
                lookup.search.with_nearest(bounds, known, query) if lookup.search else known
            )
        return found

    @torch.no_grad()
    def with_generated(
        self, spans: Tensor, subtasks: Sequence[Subtask], found: Sequence[list[Candidate]]
    ) -> list[list[Candidate]]:
        """Add the entities that beam search names to each list that no alias or vector fed."""
        candidates = list(found)
        rows_by_trie: dict[NameTrie, list[int]] = {}  # A training batch may span several KBs.
        for row, (subtask, offered) in enumerate(zip(subtasks, found, strict=True)):
            if not (subtask.survey.lookup.search or any(c.by_alias for c in offered)):
                rows_by_trie.setdefault(subtask.survey.lookup.name_trie(), []).append(row)
        table, width = self.encoder.piece_table, self.architecture.beam_width
        for trie, rows in rows_by_trie.items():
            mentions = self.tokenizer.names([subtasks[row].surface for row in rows])
            roots = self.name_policy.begin(spans[rows], mentions)
            results = search_names(self.name_policy, roots, trie, table, width=width)
            for row, nodes in zip(rows, results, strict=True):
                known = {candidate.entity.id for candidate in found[row]}
                ids = [i for n in nodes for i in trie.ids(n, _MAX_NAMESAKES) if i not in known]
                entities = subtasks[row].survey.lookup.entities(ids)
                candidates[row] = found[row] + [Candidate(entities[i], generated=True) for i in ids]
        return candidates

    def weigh(
        self,
        spans: Tensor,
        subtasks: Sequence[Subtask],
        queries: Queries,
        candidates: Sequence[list[Candidate]],
    ) -> Weighing:
        """Run the low-level policy and the discriminator over every outcome of every subtask."""
        entities = [[*(c.entity for c in options), NIL_ENTITY] for options in candidates]
        flat = [entity for outcomes in entities for entity in outcomes]
        present = pad_arrays([np.ones(len(outcomes), bool) for outcomes in entities], self.device)
        owner_rows = [row for row, outcomes in enumerate(entities) for _ in outcomes]
        owners = torch.tensor(owner_rows, device=self.device)
        mentions = self.tokenizer.names([subtask.surface for subtask in subtasks])
        names = self.tokenizer.names([entity.name for entity in flat])
        roots = self.name_policy.begin(spans, mentions)
        trajectories = self.name_policy.follow(roots, names, owners, self.encoder.piece_table)

        stacked = [v for options in candidates for v in (*(c.vector for c in options), NO_VECTOR)]
        vectors = torch.from_numpy(np.array(stacked)).to(self.device)
        vector_logits = self.vector_generator.logits(queries, vectors, owners)
        vector_logits = vector_logits.index_copy(
            0, present.sum(1).cumsum(0) - 1, queries.nil_logits
        )
        vector_log_probs = scatter_rows(vector_logits, present).log_softmax(1)[present]
        has_vectors = spans.new_tensor([bool(task.survey.lookup.search) for task in subtasks])
        likeness = similarities(queries, vectors, owners, vector_log_probs)

        evidence = [
            subtask.survey.evidence(subtask.bounds, options)
            for subtask, options in zip(subtasks, candidates, strict=True)
        ]
        qualifiers = [
            tuple([piece for piece in name if piece not in mentions[owner]])
            for name, owner in zip(names, owner_rows, strict=True)
        ]
        descriptions = self.tokenizer.names(
            [" ".join((*e.types, e.description)).strip() for e in flat]
        )
        topic = None
        if self.sentence_encoder:
            places = [(task.survey.state, task.bounds) for task in subtasks]
            topic = read_topic(self.sentence_encoder, places, candidates, owners)
        logits = self.discriminator(
            MentionInputs(spans, *self._state_bags([task.survey.state for task in subtasks])),
            CandidateInputs(
                owners,
                torch.from_numpy(np.concatenate(evidence)).to(self.device),
                likeness * has_vectors[owners, None],
                trajectories.final_states,
                *map(self._distinct_bags, (names, qualifiers, descriptions)),
            ),
            topic,
        )
        return Weighing(
            entities, mentions, names, owners, present, roots, trajectories, logits, vector_logits
        )

    def outcome_log_probs(self, weighing: Weighing) -> Tensor:
        """`[subtasks, most outcomes]`, from the name's log-probability and D's logit together."""
        name_log_probs = weighing.trajectories.step_log_probs.sum(1)
        scores = weighing.credence_logits + self.architecture.name_weight * name_log_probs
        return weighing.by_subtask(scores).log_softmax(1)

    def _recollect(self, views: Sequence[View], logits: Tensor) -> Recollection:
        """Ask the KB's memory about the spans that are in doubt: all would be too many."""
        places, answers = [], []
        for row, start, extent in shortlist(logits):
            if search := views[row].lookup.search:
                places.append((row, start, extent))
                answers.append(search.familiarity(views[row].window.span(start, extent)))
        indices = torch.tensor(places, dtype=torch.long, device=self.device).view(-1, 3)
        return Recollection(indices, logits.new_tensor(answers))

    def _distinct_bags(self, bags: Sequence[Pieces]) -> Bags:
        distinct = {bag: row for row, bag in enumerate(dict.fromkeys(bags))}
        rows = torch.tensor([distinct[bag] for bag in bags], device=self.device)
        return Bags(self.encoder.bags(list(distinct)), rows)

    def _state_bags(self, states: Sequence[State]) -> tuple[Tensor, Tensor]:
        distinct = {state: row for row, state in enumerate(dict.fromkeys(states))}
        rows = [distinct[state] for state in states]
        documents = self.encoder.bags([state.text.distinct_pieces for state in distinct])
        links = self.encoder.bags([state.linked_pieces for state in distinct])
        return documents[rows], links[rows]
