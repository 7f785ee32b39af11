"""What the labels say of each outcome of a span, and the low-level policy's loss against that."""

from math import inf
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.candidates.lexicon import Array


class Targets(NamedTuple):
    """Flags, `[spans, 1 + most outcomes]`, where the first column is "no mention"."""

    allowed: Tensor  # A given mention cannot be none.
    right: Tensor  # Any of these will do.
    is_link: Tensor  # Neither that nor NIL.

    @classmethod
    def of(
        cls, sizes: Array, is_gold: Array, is_mention: Array, is_given: Array, device: torch.device
    ) -> Self:
        """Lay out the right answers of some spans, on `device`.

        Args:
            sizes: `[spans]`: how many outcomes each has, NIL included.
            is_gold: `[outcomes]`, with each span's NIL last.
            is_mention: `[spans]`: whether the labels have a mention there.
            is_given: `[spans]`: whether it was given as one, which rules out "no mention".
        """
        columns = np.arange(sizes.max() + 1)
        present = (columns > 0) & (columns <= sizes[:, None])
        allowed, right = present.copy(), np.zeros_like(present)
        allowed[:, 0], right[:, 0], right[present] = ~is_given, ~is_mention, is_gold
        # Where gold is no candidate, any answer but a link will do.
        lost = np.flatnonzero(~right.any(1))
        right[lost, 0], right[lost, sizes[lost]] = ~is_given[lost], True
        is_link = present & (columns < sizes[:, None])
        return cls(*torch.from_numpy(np.stack([allowed, right, is_link])).to(device))

    def log_chances(self, logits: Tensor) -> Tensor:
        """Log-probabilities, `[spans, 1 + most outcomes]`, with "no mention" first.

        `logits` are the discriminator's, `[spans, most outcomes]`.
        """
        return functional.pad(logits, (1, 0)).masked_fill(~self.allowed, -inf).log_softmax(1)

    def loss(self, log_chances: Tensor, *, label_smoothing: float = 0.0) -> Tensor:
        """The mean cross-entropy of giving any right answer, as a scalar.

        `log_chances` is `[spans, 1 + most outcomes]`.
        """
        loss = -log_chances.masked_fill(~self.right, -inf).logsumexp(1)
        if label_smoothing:
            spread = -log_chances.masked_fill(~self.allowed, 0).sum(1) / self.allowed.sum(1)
            loss = loss.lerp(spread, label_smoothing)
        return loss.mean()

    def expected_f1(self, chances: Tensor) -> Tensor:
        """A scalar: the F1 of the expected counts, were each span's outcome drawn by `chances`.

        `chances` is `[spans, 1 + most outcomes]`.
        """
        links, n_gold = chances * self.is_link, (self.right & self.is_link).any(1).sum()
        return 2 * (links * self.right).sum() / (links.sum() + n_gold + 1)
