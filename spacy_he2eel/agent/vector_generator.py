"""From a mention and its context, the vector that its entity should have (Tabasi)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from spacy_he2eel.episode.vectors import CONTEXT_WIDTH, MENTION_WIDTH, QUERY_INPUTS, VECTOR_WIDTH

# What the inputs after the mention's own are worth, until training says otherwise.
_INITIAL_GATES = (0.3, 0.2, 0.5, 0.1)
_INITIAL_SHARPNESS, _INITIAL_NIL_COSINE = 20.0, 0.6
# A span vector is some twenty times as long as an entity vector.
_SPAN_SCALE = 0.01
N_SIMILARITIES = len(QUERY_INPUTS) + 5


class Queries(NamedTuple):
    """The entity vector generated for each mention, its inputs, and the logit of NIL."""

    vectors: Tensor  # [mentions, vector width], of length 1
    inputs: Tensor  # [mentions, inputs, vector width], each in its own part
    nil_logits: Tensor  # [mentions]


class VectorGenerator(nn.Module):
    """A gated sum of the inputs, which carries over to any KB, and a learned correction."""

    def __init__(self, *, span_width: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(VECTOR_WIDTH + len(_INITIAL_GATES) + 1, span_width))
        self.gates = nn.Parameter(torch.tensor(_INITIAL_GATES))
        self.log_sharpness = nn.Parameter(torch.tensor([_INITIAL_SHARPNESS]).log())
        self.nil_cosine = nn.Parameter(torch.tensor([_INITIAL_NIL_COSINE]))

    def forward(self, spans: Tensor, inputs: Tensor) -> Queries:
        """Generate the vector that each span's entity should have.

        Args:
            spans: The encoder's vectors, `[spans, span width]`.
            inputs: `[spans, inputs, vector width]`, in the order of `QUERY_INPUTS`.

        Returns:
            Unit vectors, `[spans, vector width]`, with `inputs` and NIL's logits, `[spans]`.
        """
        outputs = _SPAN_SCALE * spans @ self.weights.T
        correction, gates, nil = outputs.split([VECTOR_WIDTH, len(_INITIAL_GATES), 1], dim=1)
        gates = functional.pad(self.gates + gates, (1, 0), value=1)
        vectors = functional.normalize((gates[..., None] * inputs).sum(1) + correction, dim=1)
        return Queries(vectors, inputs, self.log_sharpness.exp() * (self.nil_cosine + nil[:, 0]))

    def logits(self, queries: Queries, vectors: Tensor, owners: Tensor) -> Tensor:
        """Each entity vector's scaled product with its span's generated vector, `[entities]`.

        `vectors` are `[entities, vector width]`, and `owners`, `[entities]`, their rows in
        `queries`.
        """
        return self.log_sharpness.exp() * (queries.vectors.index_select(0, owners) * vectors).sum(1)


@torch.no_grad()
def similarities(queries: Queries, vectors: Tensor, owners: Tensor, log_probs: Tensor) -> Tensor:
    """Features for the discriminator: how near each outcome's entity vector is to its span's.

    Args:
        vectors: The entities' vectors, `[outcomes, vector width]`.
        owners: `[outcomes]`: each one's row in `queries`.
        log_probs: `[outcomes]`: each one's log-probability by the vectors alone.

    Returns:
        `[outcomes, N_SIMILARITIES]`, with no gradient.
    """
    parts = _unit_parts(vectors)
    to_inputs = (queries.inputs.index_select(0, owners) @ parts[..., None])[..., 0]
    products = _unit_parts(queries.vectors).index_select(0, owners) * parts
    to_generated = [part.sum(1) for part in products.split([MENTION_WIDTH, CONTEXT_WIDTH], dim=1)]
    best = to_inputs.new_zeros(len(queries.vectors)).scatter_reduce(
        0, owners, to_inputs[:, 0], "amax"
    )
    others = (*to_generated, best[owners], log_probs.exp(), log_probs.clamp(min=-12) / 8)
    return 2 * torch.cat([to_inputs, torch.stack(others, dim=1)], dim=1)


def _unit_parts(vectors: Tensor) -> Tensor:
    """`[rows, vector width]`, with the mention part and the context part each of length 1."""
    parts = vectors.split([MENTION_WIDTH, CONTEXT_WIDTH], dim=1)
    return torch.cat([functional.normalize(part, dim=1) for part in parts], dim=1)
