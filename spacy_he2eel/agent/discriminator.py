"""The discriminator D: is this entity, or NIL, right for this mention?"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from spacy_he2eel.agent.topic import N_LINK_CONTEXTS, N_PASSAGES, N_TOPIC_FEATURES, Topic
from spacy_he2eel.agent.vector_generator import N_SIMILARITIES


class Bags(NamedTuple):
    """Candidates often share a bag, and then share the work on it."""

    distinct: Tensor  # [bags, piece width]
    rows: Tensor  # [candidates]


class MentionInputs(NamedTuple):
    span: Tensor  # [mentions, span width]
    document: Tensor  # [mentions, piece width]: the bag of the document's pieces
    links: Tensor  # [mentions, piece width]: the bag of the names linked so far


class CandidateInputs(NamedTuple):
    owners: Tensor  # [candidates]: the row of each one's mention
    evidence: Tensor  # [candidates, features]
    similarities: Tensor  # [candidates, similarities]
    name_state: Tensor  # [candidates, name width]: the LSTM's, after the name
    name: Bags
    qualifier: Bags  # The name less the mention.
    description: Bags


class _TopicLayers(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.lead, self.entity, self.remainder = (
            nn.Linear(width, hidden, bias=False) for _ in range(3)
        )
        self.features = nn.Linear(N_TOPIC_FEATURES, hidden, bias=False)
        # Straight to the logit: familiar entities are learned sooner by heart than by their fit.
        self.fit_weights = nn.Parameter(torch.tensor([3.0] * N_PASSAGES + [0.5] * N_LINK_CONTEXTS))
        self.scale = width**0.5 / 2


class Discriminator(nn.Module):
    """`topic_width` is the sentence encoder's, or 0 where there is none."""

    def __init__(
        self,
        *,
        span_width: int,
        piece_width: int,
        name_width: int,
        topic_width: int,
        hidden: int,
        n_features: int,
    ) -> None:
        super().__init__()
        self.context = nn.Linear(span_width + 2 * piece_width, hidden)
        self.evidence = nn.Linear(n_features + N_SIMILARITIES + 6, hidden)
        self.gate = nn.Linear(hidden, hidden)
        self.name_state = nn.Linear(name_width, hidden)
        self.bags = nn.ModuleList(nn.Linear(piece_width, hidden, bias=False) for _ in range(3))
        self.output = nn.Sequential(nn.Linear(5 * hidden, hidden), nn.GELU(), nn.Linear(hidden, 1))
        self.topic = _TopicLayers(topic_width, hidden) if topic_width else None

    def forward(
        self, mentions: MentionInputs, candidates: CandidateInputs, topic: Topic | None
    ) -> Tensor:
        """The logit of D, `[candidates]`."""
        owners = candidates.owners
        # Bags have unit length, while the encoder's components are near unit size.
        scale = mentions.document.shape[1] ** 0.5 / 2
        context = self.context(
            torch.cat([mentions.span, mentions.document * scale, mentions.links * scale], dim=1)
        )
        bags = (candidates.name, candidates.qualifier, candidates.description)
        surroundings = [bag.index_select(0, owners) for bag in (mentions.document, mentions.links)]
        spread = (bag.distinct.index_select(0, bag.rows) for bag in bags)
        similarities = torch.stack(
            [(bag * other).sum(1) for bag in spread for other in surroundings], dim=1
        )
        features = [candidates.evidence, candidates.similarities, 4 * similarities]
        evidence = self.evidence(torch.cat(features, dim=1))
        name, qualifier, description = (
            (project(bag.distinct) * scale).index_select(0, bag.rows)
            for project, bag in zip(self.bags, bags, strict=True)
        )
        identity = name + self.name_state(candidates.name_state)
        fit: Tensor | float = 0.0
        if (layers := self.topic) is not None and topic is not None:
            context = context + layers.scale * layers.lead(topic.leads)
            evidence = evidence + layers.features(topic.features)
            identity = identity + layers.scale * layers.entity(topic.entities)
            qualifier = qualifier + layers.scale * layers.remainder(topic.remainders)
            fit = topic.fit @ layers.fit_weights
        evidence = functional.gelu(evidence)
        if self.training:
            # Knowing an entity by heart is no use on a new one, so hide it half of the time.
            identity = identity * (torch.rand_like(context[:, :1]) < 0.5).index_select(0, owners)
        else:
            identity = identity * 0.5
        gate = self.gate(context).tanh().index_select(0, owners)
        context = context.index_select(0, owners)
        parts = (
            evidence,
            evidence * gate,
            *(context * v for v in (identity, qualifier, description)),
        )
        return self.output(torch.cat(parts, dim=1))[:, 0] + fit
