"""The high-level step, for linking and training alike: from windows to the spans worth linking."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, singledispatch
from itertools import chain
from math import inf
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import BATCH_PIECES, Encoding, pad_arrays
from spacy_he2eel.candidates.lexicon import Array
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.episode.state import State, mark_up, marked_length
from spacy_he2eel.episode.text import Bounds, Window
from spacy_he2eel.evidence.catalogue import TABLE_FEATURES
from spacy_he2eel.evidence.spans import find_span_evidence, span_evidence
from spacy_he2eel.inference.batching import batch_by_length, in_halves_if_need_be
from spacy_he2eel.pauses import pause

_LONGEST_BY_CHANCE, _BATCHES_LOOKED_UP = 3, 6
_MAX_PADDING = {"cpu": 128, "cuda": inf}  # Pieces. More cost as much as another batch.
_FUNCTION_WORD = 1.5  # The least "first_commonness" of a word such as "in" or "when".
_SPANS_OUTSIDE_THE_BUDGET = 8  # Or a name or a headline would have next to none.


class View(NamedTuple):
    """One window of one state: the unit that is encoded."""

    state: State
    window: Window
    lookup: Lookup


@dataclass(frozen=True)
class SpanScores:
    """What the high-level policy read and gave. A *grid* is `[views, start word, length - 1]`."""

    views: Sequence[View]
    encoding: Encoding
    evidence: Tensor  # A grid of span features.
    host_evidence: Array
    legal: Tensor  # A grid.
    logits: Tensor  # A grid: the log-odds of a mention.
    lifts: Tensor  # A grid: added to the logits, they say what is worth linking.

    @cached_property
    def host_logits(self) -> Array:
        """The grid of logits, copied to the host."""
        return self.logits.numpy(force=True)

    @cached_property
    def first_words(self) -> Array:
        """`[views]`: where in its text each one starts."""
        return np.array([view.window.words.start for view in self.views], np.int64)

    @cached_property
    def is_owned(self) -> Array:
        """`[views, start word]`: whether a mention that starts there is that view's."""
        words = self.first_words[:, None] + np.arange(self.logits.shape[1])
        starts, stops = np.array(
            [(v.window.owned.start, v.window.owned.stop) for v in self.views]
        ).T
        return (starts[:, None] <= words) & (words < stops[:, None])

    def spans_at(self, grid: Array) -> tuple[Array, Array]:
        """The spans that are flagged in `grid`, `[views, start word, length - 1]`.

        Returns:
            Each one's view, `[spans]`, and its start and end words in its text, `[spans, 2]`.
        """
        views, starts, extents = grid.nonzero()
        starts = starts + self.first_words[views]
        return views, np.stack([starts, starts + extents + 1], axis=1)

    def cells(self, views: Array, bounds: Array) -> tuple[Array, Array, Array]:
        """The inverse of `spans_at`: three `[spans]` indices into a grid.

        `views` is `[spans]`, and `bounds` is `[spans, 2]`. A span too long for the grid is cut.
        """
        extents = (bounds[:, 1] - bounds[:, 0]).clip(max=self.logits.shape[2]) - 1
        return views, bounds[:, 0] - self.first_words[views], extents


class Proposals(NamedTuple):
    """Spans to link, with all that the encoder and the high-level policy say of them."""

    views: Array  # [spans], rising
    bounds: Array  # [spans, 2]
    logits: Array  # [spans]: infinite for a given mention
    vectors: Tensor  # [spans, span width]

    def take(self, rows: Array) -> "Proposals":
        """The proposals in `rows`, which are `[rows]` indices."""
        if self.vectors.is_cpu and np.array_equal(rows, np.arange(len(self.views))):
            return self
        vectors = self.vectors.index_select(0, torch.from_numpy(rows).to(self.vectors.device))
        return Proposals(self.views[rows], self.bounds[rows], self.logits[rows], vectors)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> "Proposals":
        """The rows of all the parts as one, sorted by view."""
        *arrays, by_part = zip(*parts, strict=True)
        views, bounds, logits = map(np.concatenate, arrays)
        vectors = torch.cat(by_part) if len(parts) > 1 else by_part[0]
        return cls(views, bounds, logits, vectors).take(views.argsort(kind="stable"))


def score_spans(
    agent: Agent, views: Sequence[View], hide_aliases: Sequence[bool] = ()
) -> SpanScores:
    """Encode the views, and run the high-level policy over their legal spans.

    In training, `hide_aliases` says of each view whether its evidence of the table is withheld.
    """
    max_words, features = agent.architecture.max_mention_words, agent.architecture.span_features
    encoding = agent.encoder([mark_up(view.state, view.window, agent.frame) for view in views])
    # A GPU is still encoding, until the first copy to it. So the table's work comes first.
    by_table = span_evidence(*_asked(agent, views))
    for row in np.flatnonzero(hide_aliases):
        by_table[row] *= [name not in TABLE_FEATURES for name in features]
    by_state = [view.state.legal_spans(view.window, max_words) for view in views]
    legal, evidence = (
        pad_arrays(by_state, agent.device),
        torch.from_numpy(by_table).to(agent.device),
    )
    return SpanScores(
        views, encoding, evidence, by_table, legal, *agent.high_level(encoding, evidence, legal)
    )


def _asked(
    agent: Agent, views: Sequence[View]
) -> tuple[list[tuple[Lookup, Window]], int, Sequence[str]]:
    """The arguments of `span_evidence`."""
    windows, architecture = [(view.lookup, view.window) for view in views], agent.architecture
    return windows, architecture.max_mention_words, architecture.span_features


def _own_names(scores: SpanScores, features: Sequence[str]) -> Array:
    """A grid: the entities' own names, but those that a sentence may open with by chance.

    "In Paris" has its capital whether or not it is the album of that name.
    """
    is_name, opens, is_line, commonness = (
        scores.host_evidence[..., features.index(name)]
        for name in ("is_own_name", "starts_sentence", "fills_passage", "first_commonness")
    )
    by_chance = (opens > is_line) & (commonness > _FUNCTION_WORD) & (scores.host_logits < 0)
    by_chance[:, :, _LONGEST_BY_CHANCE:] = False
    return (is_name > 0) & ~by_chance


def _within(scores: SpanScores, flags: Array) -> Array:
    """A grid: the spans that are part of a longer legal one, flagged in the grid `flags`."""
    within = np.zeros_like(flags)
    # A name that another window owns is not legal here, and yet it is one.
    is_open = (scores.host_logits > -np.inf) | ~scores.is_owned[:, :, None]
    for view, start, extent in np.argwhere((flags & is_open)[:, :, 1:]).tolist():
        for first in range(start, start + extent + 2):
            within[view, first, : start + extent + 2 - max(first, start + 1)] = True
    return within


def worth_linking(agent: Agent, scores: SpanScores) -> Array:
    """Flags, `[views, start word, length - 1]`: the spans that should gain more than they cost.

    Where a view has more of them than its budget allows, the best are kept. A model that reads the
    entities' own names never takes a part of one, such as "Norvik" in "Norvik Cargo".
    """
    # The lift is for what the table's aliases can achieve.
    has_lift = np.array([view.lookup.uses_aliases for view in scores.views])[:, None, None]
    worth = scores.host_logits + scores.lifts.numpy(force=True) * has_lift
    is_worth = worth > 0
    if "is_own_name" in (features := agent.architecture.span_features):
        is_worth &= ~_within(scores, _own_names(scores, features))
    n_words = np.array([len(view.window.owned) for view in scores.views])
    budgets = (agent.architecture.span_budget * n_words).astype(int) + _SPANS_OUTSIDE_THE_BUDGET
    for row in np.flatnonzero(is_worth.sum((1, 2)) > budgets):
        is_worth[row].flat[(-worth[row].ravel()).argsort(kind="stable")[budgets[row] :]] = False
    return is_worth


@singledispatch
def propose(agent: Agent, views: Sequence[View]) -> tuple[SpanScores, Array]:
    """Score the views' spans, and choose those to link.

    Returns:
        The scores, and flags on the chosen spans, `[views, start word, length - 1]`.
    """
    return (scores := score_spans(agent, views)), worth_linking(agent, scores)


def span_vectors(agent: Agent, scores: SpanScores, views: Array, bounds: Array) -> Tensor:
    """Each span's encoding: its first piece, its last piece, and its window's mean.

    Args:
        views: `[spans]`: each one's row in `scores`.
        bounds: `[spans, 2]`: its start and end words in its text.

    Returns:
        `[spans, span width]`, with dropout in training.
    """
    starts, ends, means = scores.encoding
    # A mention given from upstream may run past its window.
    stops = np.array([view.window.words.stop for view in scores.views])[views]
    inner = (
        np.stack([bounds[:, 0], np.minimum(bounds[:, 1], stops) - 1]) - scores.first_words[views]
    )
    rows, first, last = torch.from_numpy(np.vstack([views, inner])).to(means.device)
    return agent.dropout(torch.cat([starts[rows, first], ends[rows, last], means[rows]], dim=1))


def read(
    agent: Agent, views: Sequence[View], given: Sequence[Sequence[Bounds]], detect: Sequence[bool]
) -> Proposals:
    """Any number of views' proposals, encoded in batches that suit the device.

    Args:
        views: At least one.
        given: For each view, the spans that are certain mentions. They come first.
        detect: For each view, whether the policy's own proposals are wanted.

    Returns:
        The given and the proposed spans, sorted by view.
    """

    def read_batch(batch: Sequence[int]) -> list[Proposals]:
        scores, is_chosen = propose(agent, [views[index] for index in batch])
        is_chosen &= np.array([detect[index] for index in batch])[:, None, None]
        rows, bounds = scores.spans_at(is_chosen)
        certain = [(row, *span) for row, index in enumerate(batch) for span in given[index]]
        table = np.vstack([np.array(certain, np.int64).reshape(-1, 3), np.c_[rows, bounds]])
        logits = np.append(np.full(len(certain), np.inf, np.float32), scores.host_logits[is_chosen])
        vectors = span_vectors(agent, scores, table[:, 0], table[:, 1:])
        return [Proposals(np.array(batch)[table[:, 0]], table[:, 1:], logits, vectors)]

    parts, kind = list[Proposals](), agent.device.type
    batches = batch_by_pieces(agent, views, BATCH_PIECES[kind], _MAX_PADDING[kind])
    for number, batch in enumerate(batches):
        pause()
        # A CPU's batches are too small for the table's work. A GPU's get it while they are encoded.
        if kind == "cpu" and number % _BATCHES_LOOKED_UP == 0:
            ahead = chain(*batches[number : number + _BATCHES_LOOKED_UP])
            find_span_evidence(*_asked(agent, [views[index] for index in ahead]))
        parts += in_halves_if_need_be(read_batch, batch)
    return Proposals.joined(parts)


def batch_by_pieces(
    agent: Agent, views: Sequence[View], max_pieces: int, max_padding: float = inf
) -> list[list[int]]:
    """Indices of views, in batches of at most `max_pieces` with their markup and padding."""
    lengths = [marked_length(view.state, view.window, agent.frame) for view in views]
    return batch_by_length(lengths, max_pieces, max_padding)
