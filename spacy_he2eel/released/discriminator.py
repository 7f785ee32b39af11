"""The discriminator D: is this entity, or NIL, right for this mention?"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from spacy_he2eel.agent.vector_generator import N_SIMILARITIES
from spacy_he2eel.released.sentence_encoder import (
    N_LINK_CONTEXTS,
    N_PASSAGES,
    N_TOPIC_FEATURES,
    Topic,
)


class Bags(NamedTuple):
    """Candidates often share a bag, and then share the work on it."""

    distinct: Tensor  # [bags, piece width]
    rows: Tensor  # [outcomes]


class PieceBags(NamedTuple):
    document: Tensor  # [mentions, piece width]
    links: Tensor  # [mentions, piece width]: of the names linked so far
    name: Bags
    qualifier: Bags  # The name less the mention.
    description: Bags


class Outcomes(NamedTuple):
    owners: Tensor  # [outcomes]: the row of each one's mention
    evidence: Tensor  # [outcomes, features]
    similarities: Tensor  # [outcomes, similarities]
    name_state: Tensor  # [outcomes, name width]: the LSTM's, after the name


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
    """`bag_width` and `topic_width` are 0 without the piece bags, and the sentence encoder."""

    def __init__(
        self,
        *,
        span_width: int,
        bag_width: int,
        name_width: int,
        topic_width: int,
        hidden: int,
        n_features: int,
    ) -> None:
        super().__init__()
        n_bags = 3 if bag_width else 0
        n_parts = 3 + bool(bag_width or topic_width) + bool(bag_width)
        self.context = nn.Linear(span_width + 2 * bag_width, hidden)
        self.evidence = nn.Linear(n_features + N_SIMILARITIES + 2 * n_bags, hidden)
        self.gate = nn.Linear(hidden, hidden)
        self.name_state = nn.Linear(name_width, hidden)
        self.bags = nn.ModuleList(nn.Linear(bag_width, hidden, bias=False) for _ in range(n_bags))
        self.output = nn.Sequential(
            nn.Linear(n_parts * hidden, hidden), nn.GELU(), nn.Linear(hidden, 1)
        )
        self.topic = _TopicLayers(topic_width, hidden) if topic_width else None

    def forward(
        self, spans: Tensor, outcomes: Outcomes, bags: PieceBags | None, topic: Topic | None
    ) -> Tensor:
        """The logit of D for each outcome, `[outcomes]`.

        Args:
            spans: The encoder's vectors, `[mentions, span width]`.
            bags: None for weights without piece bags.
            topic: None for weights without a sentence encoder.
        """
        owners, features = outcomes.owners, [outcomes.evidence, outcomes.similarities]
        entity: dict[str, Tensor] = {}  # What is known of each, to be multiplied by the context.
        if bags is not None:
            # Bags have unit length, while the encoder's components are near unit size.
            scale = bags.document.shape[1] ** 0.5 / 2
            spans = torch.cat([spans, bags.document * scale, bags.links * scale], dim=1)
            own = {"name": bags.name, "qualifier": bags.qualifier, "description": bags.description}
            around = [bag.index_select(0, owners) for bag in (bags.document, bags.links)]
            spread = (bag.distinct.index_select(0, bag.rows) for bag in own.values())
            cosines = [(bag * other).sum(1) for bag in spread for other in around]
            features.append(4 * torch.stack(cosines, dim=1))
            for project, (key, bag) in zip(self.bags, own.items(), strict=True):
                entity[key] = (project(bag.distinct) * scale).index_select(0, bag.rows)
        context, evidence = self.context(spans), self.evidence(torch.cat(features, dim=1))
        entity["name"] = entity.get("name", 0) + self.name_state(outcomes.name_state)
        fit: Tensor | float = 0.0
        if (layers := self.topic) is not None and topic is not None:
            context = context + layers.scale * layers.lead(topic.leads)
            evidence = evidence + layers.features(topic.features)
            entity["name"] = entity["name"] + layers.scale * layers.entity(topic.entities)
            remainder = layers.scale * layers.remainder(topic.remainders)
            entity["qualifier"] = entity.get("qualifier", 0) + remainder
            fit = topic.fit @ layers.fit_weights
        evidence = functional.gelu(evidence)
        entity["name"] = entity["name"] * 0.5  # Training hid it half of the time.
        gate = self.gate(context).tanh().index_select(0, owners)
        context = context.index_select(0, owners)
        parts = (evidence, evidence * gate, *(context * known for known in entity.values()))
        return self.output(torch.cat(parts, dim=1))[:, 0] + fit
