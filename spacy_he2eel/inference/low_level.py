"""The low-level step, for linking and training alike: from spans to their outcomes' scores."""

from collections.abc import Sequence
from functools import singledispatch
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import scatter_rows
from spacy_he2eel.agent.link_policy import LinkInputs
from spacy_he2eel.agent.name_generator import Trajectories
from spacy_he2eel.agent.vector_generator import Queries, similarities
from spacy_he2eel.candidates.batch import Outcomes, Spans
from spacy_he2eel.episode.state import Link
from spacy_he2eel.episode.text import Pieces
from spacy_he2eel.episode.vectors import VECTOR_WIDTH
from spacy_he2eel.evidence.links import link_evidence
from spacy_he2eel.inference.batching import in_halves_if_need_be
from spacy_he2eel.inference.decisions import links_of
from spacy_he2eel.inference.generation import with_generated
from spacy_he2eel.pauses import pause

_SPANS_AT_ONCE = {"cpu": 1024, "cuda": 65536}
_LOGIT_RANGE = (-14, 10)  # Beyond it, the high-level policy is no more often right.


class Names(NamedTuple):
    """What the name generator made of each outcome."""

    mentions: list[Pieces]  # [spans]
    pieces: list[Pieces]  # [outcomes]
    trajectories: Trajectories


class Reading(NamedTuple):
    """Outcomes on the device. A *table* is `[spans, most outcomes]`."""

    outcomes: Outcomes
    inputs: LinkInputs
    present: Tensor  # A table of flags: the places that hold an outcome.
    vector_logits: Tensor  # [outcomes]
    names: Names | None

    def table(self, values: Tensor) -> Tensor:
        """`[outcomes]` as a table, with minus infinity in the gaps."""
        return scatter_rows(values, self.present)


class LinkScores(NamedTuple):
    """The discriminator's logits, `[outcomes]`, with what it read."""

    reading: Reading
    logits: Tensor

    def decided(self, name_weight: float) -> tuple[Tensor, Tensor]:
        """What the decisions go by: which outcome each span has, and whether it is a mention.

        Where a table's aliases are not used, this is Tabasi's method by itself.

        Args:
            name_weight: The weight of the name generator's log-probability, beside the logit.

        Returns:
            Log-probabilities if the span is a mention, `[spans, most outcomes]`, and the log-odds
            that it is one, `[spans]`.
        """
        reading, logits = self
        if not (spans := reading.outcomes.spans).documents[0].lookup.uses_aliases:
            own = torch.from_numpy(spans.logits).to(logits.device)
            return reading.table(reading.vector_logits).log_softmax(1), own
        mention_logits = reading.table(logits).logsumexp(1)
        if reading.names is not None:
            logits = logits + name_weight * reading.names.trajectories.step_log_probs.sum(1)
        return reading.table(logits).log_softmax(1), mention_logits


def find_outcomes(
    agent: Agent, vectors: Tensor, spans: Spans, shortlist: int = 0
) -> tuple[Queries | None, Outcomes]:
    """Generate each span's entity vector, and find its candidates.

    Args:
        vectors: `[spans, span width]`.
        shortlist: If above 0, only so many of the likeliest matches are kept, and no vectors are
            searched.

    Returns:
        The generated vectors, if the model has them, and each span's candidates and NIL.
    """
    queries, searched = None, np.zeros((len(spans), VECTOR_WIDTH), np.float32)
    if (generator := agent.low_level.vector_generator) is not None:
        queries = generator(vectors, torch.from_numpy(spans.query_inputs()).to(vectors.device))
        searched = queries.vectors.numpy(force=True)
    outcomes = Outcomes.find(spans, searched, shortlist)
    return queries, with_generated(agent, vectors, outcomes)


def read_outcomes(
    agent: Agent,
    vectors: Tensor,
    queries: Queries | None,
    outcomes: Outcomes,
    *,
    mention_logits: Tensor | None = None,
    with_names: bool = False,
) -> Reading:
    """Gather the discriminator's inputs.

    Args:
        vectors: `[spans, span width]`.
        queries: The spans' generated vectors.
        mention_logits: `[spans]`, in place of the spans' own, where a gradient must reach them.
        with_names: Whether the name generator runs even if no score depends on it.

    Returns:
        The inputs on the device of `vectors`, with the entity vectors' logits, `[outcomes]`.
    """
    device, policy, architecture = vectors.device, agent.low_level, agent.architecture
    spans, sizes = outcomes.spans, outcomes.sizes
    flags = [outcomes.is_nil, spans.has_vectors[outcomes.owners]]
    columns = [link_evidence(outcomes, architecture.link_features), outcomes.vectors()]
    features, entities, is_nil, has_vectors = (
        torch.from_numpy(np.column_stack([*columns, *flags]))
        .to(device)
        .split([*(column.shape[1] for column in columns), 1, 1], dim=1)
    )
    owners = torch.from_numpy(outcomes.owners).to(device)
    present = torch.from_numpy(np.arange(sizes.max()) < sizes[:, None]).to(device)
    if mention_logits is None:
        mention_logits = torch.from_numpy(spans.logits).to(device)
    mention_logits = mention_logits.nan_to_num(posinf=0).clamp(*_LOGIT_RANGE)

    vector_logits, likeness = features.new_zeros(len(owners)), features[:, :0]
    if policy.vector_generator is not None and queries is not None:
        to_entities = policy.vector_generator.logits(queries, entities, owners)
        vector_logits = torch.where(is_nil[:, 0] > 0, queries.nil_logits[owners], to_entities)
        vector_log_probs = scatter_rows(vector_logits, present).log_softmax(1)[present]
        likeness = similarities(queries, entities, owners, vector_log_probs) * has_vectors

    names, states, reads_states = None, features[:, :0], "name_states" in architecture.parts
    if policy.name_generator and (with_names or reads_states or architecture.name_weight):
        mentions, pieces = map(agent.tokenizer.names, (spans.surfaces, outcomes.names()))
        roots, table = policy.name_generator.begin(vectors, mentions), agent.encoder.piece_table
        followed = policy.name_generator.follow(roots, pieces, outcomes.owners, table)
        names = Names(mentions, pieces, followed)
        states = followed.final_states if reads_states else states
    inputs = LinkInputs(vectors, mention_logits, owners, torch.cat([features, likeness], 1), states)
    return Reading(outcomes, inputs, present, vector_logits, names)


@singledispatch
def link_spans(
    agent: Agent,
    vectors: Tensor,
    spans: Spans,
    *,
    least_logit: float = -inf,
    judge_given: bool = False,
) -> dict[int, Link]:
    """Link any spans, each by itself.

    Args:
        vectors: `[spans, span width]`.
        least_logit: A span that is less likely than this to be a mention gets no link.
        judge_given: Whether a given span is also asked to be a mention.

    Returns:
        The links, by their spans' rows.
    """

    def link(rows: Sequence[int]) -> list[tuple[int, Link]]:
        first, stop = rows[0], rows[-1] + 1
        own, some = vectors[first:stop], spans.take(np.arange(first, stop))
        reading = read_outcomes(agent, own, *find_outcomes(agent, own, some))
        scores = LinkScores(reading, agent.low_level.discriminator(reading.inputs))
        log_probs, judged = scores.decided(agent.architecture.name_weight)
        logits = np.where((some.logits < inf) | judge_given, judged.numpy(force=True), inf)
        links = links_of(agent, own, reading.outcomes, log_probs, logits, least_logit)
        return [(first + row, link) for row, link in links.items()]

    links, size = dict[int, Link](), _SPANS_AT_ONCE[vectors.device.type]
    for start in range(0, len(spans), size):
        pause()
        links.update(in_halves_if_need_be(link, range(len(spans))[start : start + size]))
    return links
