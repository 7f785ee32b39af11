"""A training batch linked as inference would link it, and judged by its labels."""

from collections.abc import Sequence
from math import inf
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.vector_generator import Queries
from spacy_he2eel.candidates.batch import Document, Outcomes, Spans, likely_mentions
from spacy_he2eel.candidates.lexicon import Array
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.gold import GoldMention
from spacy_he2eel.episode.state import State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.inference.high_level import SpanScores, span_vectors, worth_linking
from spacy_he2eel.inference.low_level import LinkScores, find_outcomes, read_outcomes
from spacy_he2eel.learning.samples import Noise, Sample
from spacy_he2eel.learning.targets import Targets

_GIVEN_SHARE = 0.12  # Of the proposed gold mentions, those that are also linked as if given.


class Labels(NamedTuple):
    """Grids of flags on the host, `[samples, start word, length - 1]`."""

    is_known: Array  # To be a mention, or not to be one.
    is_mention: Array
    is_judged: Array  # The labels can also tell a right link there from a wrong one.


class Judged(NamedTuple):
    """The linked spans of some samples, with their scores and their answers."""

    scores: LinkScores
    targets: Targets
    queries: Queries | None
    cells: Tensor  # [3, spans]: their places in the high-level policy's grids
    counts: Array  # [spans]: false for the second reading of one, and for one too long to be picked
    answers: list[Entity | None]  # [spans]: None where there is no mention
    is_gold: Array  # [outcomes]

    @property
    def log_chances(self) -> Tensor:
        """`[spans, 1 + most outcomes]`: the discriminator's, of "no mention" and each outcome."""
        return self.targets.log_chances(self.scores.reading.table(self.scores.logits))


def open_mentions(sample: Sample) -> dict[Bounds, GoldMention]:
    """The gold mentions that start in its window and are not linked yet."""
    state, window, _ = sample.view
    return {
        bounds: mention
        for bounds, mention in sample.gold.mentions.items()
        if bounds.start_word in window.owned and state.is_open(bounds)
    }


def labels_of(samples: Sequence[Sample], max_words: int) -> Labels:
    """What the gold says of each span of up to `max_words` words in the samples' windows.

    The flags are `[samples, start word, length - 1]`, as the logits of `score_spans` are.
    """
    longest = max(len(sample.view.window.words) for sample in samples)
    known, mentions, unlinked = np.zeros((3, len(samples), longest, max_words), bool)
    for row, sample in enumerate(samples):
        window = sample.view.window
        known[row, : len(window.words)] = sample.gold.judged_spans(window, max_words)
        for (start, end), mention in open_mentions(sample).items():
            if end - start <= max_words:
                cell = row, start - window.words.start, end - start - 1
                mentions[cell], unlinked[cell] = True, mention.entity is None
    return Labels(known, mentions, (known | mentions) & ~unlinked)


def judge(
    agent: Agent,
    samples: Sequence[Sample],
    scores: SpanScores,
    labels: Labels,
    noise: Noise,
    rng: Random,
) -> Judged | None:
    """Link the policy's proposals and the gold mentions that it passed over, and judge them.

    The latter are linked as given: as proposals, they would teach that an unlikely span is always
    right.

    Args:
        scores: The high-level policy's, with a view for each sample.
        labels: What `labels_of` gave for the samples.
        noise: How often candidates, counts and descriptions are withheld.

    Returns:
        The spans' scores, with gradients, and their answers. None if there is no span to link.
    """
    is_proposed = worth_linking(agent, scores)
    views, bounds = scores.spans_at(is_proposed)
    logits, is_judged = scores.host_logits[is_proposed], labels.is_judged[is_proposed]
    by_state: dict[State, list[int]] = {}
    for row, sample in enumerate(samples):
        by_state.setdefault(sample.view.state, []).append(row)
    documents, tables = list[Document](), list[Array]()
    for state, rows in by_state.items():
        lookup, own = samples[rows[0]].view.lookup, np.isin(views, rows)
        given = _given([samples[row] for row in rows], rows, bounds[own], scores, rng)
        unread = _unread_mentions([samples[row] for row in rows])
        mentions = np.vstack([likely_mentions(lookup, bounds[own], logits[own]), unread])
        chosen = own & is_judged
        tables += [np.c_[views[chosen], bounds[chosen], np.ones(chosen.sum(), int)], given]
        documents += [
            Document(lookup, state, mentions, bounds[own], logits[own]),
            Document(lookup, state, np.vstack([mentions, given[:, 1:3]]), bounds[:0], logits[:0]),
        ]
    table = np.vstack(tables)
    if not len(table):
        return None
    views, bounds, counts = table[:, 0], table[:, 1:3], table[:, 3] > 0
    spans = Spans.of(documents, np.arange(len(tables)).repeat(list(map(len, tables))), bounds)
    answers = [
        samples[view].gold.mentions.get(Bounds(*span), GoldMention(None)).entity
        for view, span in zip(views.tolist(), bounds.tolist(), strict=True)
    ]
    ids, is_given = [answer and answer.id for answer in answers], spans.logits == inf
    cells = torch.from_numpy(np.stack(scores.cells(views, bounds))).to(agent.device)
    own_logits = scores.logits[tuple(cells)].masked_fill(
        torch.from_numpy(is_given).to(agent.device), 0
    )
    vectors = span_vectors(agent, scores, views, bounds)
    queries, outcomes = find_outcomes(agent, vectors, spans)
    outcomes = _poorer(outcomes, ids, noise, rng)
    reading = read_outcomes(agent, vectors, queries, outcomes, mention_logits=own_logits)
    is_gold, is_mention = outcomes.are(ids), np.array([id is not None for id in ids])
    targets = Targets.of(outcomes.sizes, is_gold, is_mention, is_given, agent.device)
    linked = LinkScores(reading, agent.low_level.discriminator(reading.inputs))
    return Judged(linked, targets, queries, cells, counts, answers, is_gold)


def _given(
    samples: Sequence[Sample],
    views: Sequence[int],
    proposed: Array,
    scores: SpanScores,
    rng: Random,
) -> Array:
    """The gold mentions to link as given: all that were not proposed, and a few that were.

    Args:
        views: Each sample's row in `scores`.
        proposed: `[proposals, 2]`: the start and end words of the policy's own spans.

    Returns:
        `[spans, 4]`: the view, start word and end word of each, and its flag in `Judged.counts`.
    """
    taken, longest = set(map(tuple, proposed.tolist())), scores.logits.shape[2]
    rows = [
        (view, *bounds, bounds not in taken and len(bounds.words) <= longest)
        for view, sample in zip(views, samples, strict=True)
        for bounds, mention in open_mentions(sample).items()
        if mention.entity and (bounds not in taken or rng.random() < _GIVEN_SHARE)
    ]
    return np.array(rows, np.int64).reshape(-1, 4)


def _unread_mentions(samples: Sequence[Sample]) -> Array:
    """`[mentions, 2]`: gold stands in for what would be found in the text's other windows."""
    read = {word for sample in samples for word in sample.view.window.owned}
    unread = [bounds for bounds in samples[0].gold.mentions if bounds.start_word not in read]
    return np.array(unread, np.int64).reshape(-1, 2)


def _poorer(outcomes: Outcomes, ids: Sequence[str | None], noise: Noise, rng: Random) -> Outcomes:
    """As a poorer table might have given them. `ids` has each span's gold."""
    by_span = (noise.drop_aliases, noise.drop_gold, noise.drop_counts)
    if not (any(by_span) or noise.drop_description):
        return outcomes
    draws = np.random.default_rng(rng.getrandbits(63))
    aliases, gold, counts = (draws.random((len(ids), 3)) < by_span)[outcomes.owners].T
    dropped = (aliases & outcomes.is_from("alias")) | (gold & outcomes.are(ids))
    return outcomes.withholding(dropped, counts, draws.random(len(gold)) < noise.drop_description)
