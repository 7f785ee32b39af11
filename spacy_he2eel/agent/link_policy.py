"""The low-level policy: which entity a span names, or NIL, or that it is no mention."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from spacy_he2eel.agent.architecture import Architecture
from spacy_he2eel.agent.name_generator import NameGenerator
from spacy_he2eel.agent.reader import Reader
from spacy_he2eel.agent.reviser import Reviser
from spacy_he2eel.agent.vector_generator import N_SIMILARITIES, VectorGenerator

_SPAN_RANK, _SPAN_HIDDEN = 32, 0.3


class LinkInputs(NamedTuple):
    """All that the discriminator reads. An outcome is a candidate of a span, or its NIL."""

    spans: Tensor  # [spans, span width]: the encoder's
    mention_logits: Tensor  # [spans]: the high-level policy's, and 0 for a given mention
    owners: Tensor  # [outcomes]: each one's span
    features: Tensor  # [outcomes, link features + similarities]
    name_states: Tensor  # [outcomes, name width or 0]: the generator's, after each name


class Discriminator(nn.Module):
    """The paper's D, with one more outcome: a logit for each, against 0 for "no mention".

    So the sum over a span's outcomes gives the odds that it is a mention at all.
    """

    def __init__(self, *, span_width: int, hidden: int, n_features: int, name_width: int) -> None:
        super().__init__()
        self.span = nn.Linear(span_width, _SPAN_RANK)
        self.evidence = nn.Linear(n_features, hidden + _SPAN_RANK)
        self.usage = nn.Linear(2 * _SPAN_RANK, hidden)
        self.own = nn.Linear(hidden, hidden)
        self.rivals = nn.Linear(hidden, hidden, bias=False)
        self.output = nn.Sequential(
            nn.GELU(), nn.Linear(hidden, hidden // 2), nn.GELU(), nn.Linear(hidden // 2, 1)
        )
        self.mention_weight = nn.Parameter(torch.ones(1))
        self.name_fit = _NameFit(span_width, name_width, hidden) if name_width else None

    def forward(self, inputs: LinkInputs) -> Tensor:
        """A logit for each outcome, `[outcomes]`, against 0 for "no mention".

        Each outcome is compared with the best that any outcome of its span has. `LinkInputs` gives
        the inputs' shapes.
        """
        spans, owners = inputs.spans, inputs.owners
        usage = self.span(functional.layer_norm(spans, spans.shape[1:]))
        if self.training:
            # What the encoder says of a word is soon learned by heart, and then suits one table.
            usage = usage * (torch.rand_like(usage[:, :1]) >= _SPAN_HIDDEN) / (1 - _SPAN_HIDDEN)
        usage = usage.index_select(0, owners)
        hidden, kind = self.evidence(inputs.features).split([self.own.in_features, _SPAN_RANK], 1)
        hidden = hidden + self.usage(torch.cat([usage, usage * kind.tanh()], dim=1))
        hidden = functional.gelu(hidden + self.name_fit(inputs) if self.name_fit else hidden)
        best = hidden.new_zeros(len(spans), hidden.shape[1])
        best = best.scatter_reduce(0, owners[:, None].expand_as(hidden), hidden, "amax")
        logits = self.output(self.own(hidden) + self.rivals(best).index_select(0, owners))[:, 0]
        return logits + self.mention_weight * inputs.mention_logits.index_select(0, owners)


class _NameFit(nn.Module):
    """Whether this very entity suits the context, which only one that training showed can say."""

    def __init__(self, span_width: int, name_width: int, hidden: int) -> None:
        super().__init__()
        self.context = nn.Linear(span_width, name_width)
        self.name = nn.Linear(name_width, name_width)
        self.output = nn.Linear(name_width, hidden, bias=False)

    def forward(self, inputs: LinkInputs) -> Tensor:
        """How each name suits its span, `[outcomes, hidden]`, to add to the hidden layer."""
        context = self.context(inputs.spans)
        # Knowing an entity by heart is no use on a new one, so hide it half of the time.
        context = context * (torch.rand_like(context[:, :1]) < 0.5 if self.training else 0.5)
        return self.output(context.index_select(0, inputs.owners) * self.name(inputs.name_states))


class LinkPolicy(nn.Module):
    """The discriminator decides. The other parts find its candidates, feed it, and revise it."""

    def __init__(self, architecture: Architecture, span_width: int, piece_width: int) -> None:
        super().__init__()
        parts, name_width = architecture.parts, architecture.name_width
        has_vectors = "entity_vectors" in parts
        self.n_features = len(architecture.link_features) + N_SIMILARITIES * has_vectors
        self.discriminator: nn.Module = Discriminator(
            span_width=span_width,
            hidden=2 * architecture.hidden_width,
            n_features=self.n_features,
            name_width=name_width * ("name_states" in parts),
        )
        self.vector_generator = VectorGenerator(span_width=span_width) if has_vectors else None
        self.name_generator = None
        if "name_generator" in parts:
            self.name_generator = NameGenerator(
                span_width=span_width, piece_width=piece_width, hidden=name_width
            )
        links_only = architecture.revises_by_links_only
        self.reviser = Reviser(links_only=links_only) if "reviser" in parts else None
        self.reader: Reader | None = None  # It brings an encoder, so `Agent.set_reader` sets it.
