"""The discriminator's inputs, kept so that it can be fitted with everything before it frozen."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from spacy_he2eel.agent.link_policy import LinkInputs
from spacy_he2eel.candidates.lexicon import Array
from spacy_he2eel.learning.targets import Targets


class Lessons(NamedTuple):
    """Judged spans on the host, with the discriminator's inputs in half precision."""

    spans: Tensor  # [spans, span width]
    mention_logits: Tensor  # [spans]
    sizes: Tensor  # [spans]: how many outcomes each has
    is_mention: Tensor  # [spans]
    is_given: Tensor  # [spans]
    features: Tensor  # [outcomes, features]
    name_states: Tensor  # [outcomes, name width or 0]
    is_gold: Tensor  # [outcomes]

    @classmethod
    def of(
        cls, inputs: LinkInputs, sizes: Array, is_mention: Array, is_given: Array, is_gold: Array
    ) -> Self:
        """Copy `inputs` to the host. The arrays are the fields of their names."""
        return cls(
            inputs.spans.half().cpu(),
            inputs.mention_logits.cpu(),
            torch.from_numpy(sizes),
            torch.from_numpy(is_mention),
            torch.from_numpy(is_given),
            inputs.features.half().cpu(),
            inputs.name_states.half().cpu(),
            torch.from_numpy(is_gold),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The spans of all the parts as one, in order."""
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    @property
    def owners(self) -> Tensor:
        """`[outcomes]`: each one's span."""
        return torch.arange(len(self.sizes)).repeat_interleave(self.sizes)

    def take(self, rows: Tensor) -> "Lessons":
        """The spans in `[rows]`, with their outcomes."""
        sizes = self.sizes[rows]
        shifts = (self.sizes.cumsum(0)[rows] - sizes.cumsum(0)).repeat_interleave(sizes)
        outcomes = torch.arange(len(shifts)) + shifts
        return Lessons(*(x[rows] for x in self[:5]), *(x[outcomes] for x in self[5:]))

    def inputs(self, device: torch.device) -> LinkInputs:
        """On `device`, in single precision."""
        spans, features, states = (x.float() for x in (self.spans, self.features, self.name_states))
        columns = spans, self.mention_logits, self.owners, features, states
        return LinkInputs(*(column.to(device) for column in columns))

    def targets(self, device: torch.device) -> Targets:
        """The right answers, on `device`."""
        flags = self.sizes, self.is_gold, self.is_mention, self.is_given
        sizes, is_gold, is_mention, is_given = (tensor.numpy() for tensor in flags)
        return Targets.of(sizes, is_gold, is_mention, is_given, device)
