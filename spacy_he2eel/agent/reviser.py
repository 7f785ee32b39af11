"""The reviser: what to add to the first round's logits, once the text's other links are known."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_N_FEATURES = 163  # The columns of evidence/coherence.py.
_N_OWN = 25  # The first of them, which no other link changes.
_HIDDEN = 64


class Reviser(nn.Module):
    """A small network that corrects each outcome's logit. Untrained, it changes nothing.

    With `links_only`, it adds just what the other links tell. So it leaves a lone link as it is,
    and cannot learn the first round's job anew from its own few tables.
    """

    def __init__(self, *, links_only: bool = False) -> None:
        super().__init__()
        self.links_only = links_only
        self.mean = nn.Buffer(torch.zeros(_N_FEATURES))
        self.deviation = nn.Buffer(torch.ones(_N_FEATURES))
        self.hidden = nn.Sequential(nn.Linear(2 * _N_FEATURES, _HIDDEN), nn.GELU(), nn.Dropout(0.1))
        self.output = nn.Linear(_HIDDEN + _N_FEATURES, 1)
        for weights in self.output.parameters():
            nn.init.zeros_(weights)
        self.output.bias.requires_grad_(not links_only)  # There it cancels out.

    def standardise(self, features: Tensor) -> None:
        """Fix the inputs' mean and scale by all the training `features`, `[outcomes, features]`.

        A rare feature is not blown up.
        """
        self.mean.copy_(features.mean(0))
        self.deviation.copy_(features.std(0, correction=0).clamp(min=0.1))

    def forward(self, features: Tensor, chances: Tensor, owners: Tensor) -> Tensor:
        """Score each outcome by itself, and against what the first round expected of its link.

        Args:
            features: `[outcomes, features]`: how each agrees with the text and its other links.
            chances: `[outcomes]`: the first round's probabilities, if the span is a mention.
            owners: `[outcomes]`: each one's link.

        Returns:
            What to add to each logit, `[outcomes]`.
        """
        changes = self._score(features, chances, owners)
        if not self.links_only:
            return changes
        alone = functional.pad(features[:, :_N_OWN], (0, _N_FEATURES - _N_OWN))
        return changes - self._score(alone, chances, owners)

    def _score(self, features: Tensor, chances: Tensor, owners: Tensor) -> Tensor:
        features = (features - self.mean) / self.deviation
        expected = torch.zeros_like(features).index_add(0, owners, features * chances[:, None])
        lead = features - expected[owners]
        return self.output(torch.cat([self.hidden(torch.cat([features, lead], 1)), lead], 1))[:, 0]
