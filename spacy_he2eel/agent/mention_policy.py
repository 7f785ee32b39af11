"""The high-level policy: which spans are mentions (Eq. 2), and which are worth linking."""

from math import log

import torch
from torch import Tensor, nn
from torch.nn import functional

from spacy_he2eel.agent.architecture import Architecture
from spacy_he2eel.agent.encoder import Encoding

# Fixed, so that a span's logit is also the log-odds that it is a mention.
TERMINAL_LOGIT = 0.0
_INITIAL_LOGIT = -5.0


class MentionPolicy(nn.Module):
    """The network f, over every span at once: its first layer is split by the span's two ends."""

    def __init__(self, architecture: Architecture, *, width: int) -> None:
        super().__init__()
        hidden, n_features = architecture.hidden_width, len(architecture.span_features)
        self.start = nn.Linear(width, hidden)
        self.end = nn.Linear(width, hidden)
        self.inside = nn.Linear(width, hidden)
        self.lengths = nn.Parameter(torch.zeros(architecture.max_mention_words, hidden))
        self.evidence = nn.Linear(n_features, hidden)
        self.output = nn.Linear(hidden, 1)
        nn.init.constant_(self.output.bias, _INITIAL_LOGIT)
        self.lift = nn.Linear(hidden, 1)
        self.lift_by_evidence = nn.Parameter(torch.zeros(n_features))
        nn.init.zeros_(self.lift.weight)
        nn.init.constant_(self.lift.bias, -log(architecture.span_cost))

    def forward(self, encoding: Encoding, evidence: Tensor, legal: Tensor) -> tuple[Tensor, Tensor]:
        """Score every span.

        Args:
            encoding: Of some windows.
            evidence: `[windows, start word, length - 1, features]`: the table's matches.
            legal: `[windows, start word, length - 1]`.

        Returns:
            The log-odds of a mention, minus infinity where it is not legal, and a lift, both in the
            shape of `legal`. Their sum is above 0 where linking should gain more than it costs.
        """
        max_words = legal.shape[2]

        def at_each_end(values: Tensor) -> Tensor:
            """`[windows, words, hidden]` to a view of it by span."""
            padded = functional.pad(values, (0, 0, 0, max_words - 1))
            return padded.unfold(1, max_words, 1).transpose(2, 3)

        inside = self.inside(encoding.first_pieces)
        running = inside.cumsum(1)
        shares = 1 / torch.arange(1, max_words + 1, device=legal.device)[:, None]
        # In place: this is the largest tensor outside the encoder.
        hidden = functional.linear(evidence, self.evidence.weight)
        hidden += self.lengths + self.evidence.bias
        hidden += self.start(encoding.first_pieces)[:, :, None]
        hidden += at_each_end(self.end(encoding.last_pieces))
        hidden.addcmul_(at_each_end(running), shares)
        hidden.addcmul_((inside - running)[:, :, None], shares)
        logits = self.output(hidden.relu_())[..., 0].masked_fill(~legal, -torch.inf)
        # The lift's loss weighs a few spans very heavily, which would unsettle the layers below.
        return logits, self.lift(hidden.detach())[..., 0] + evidence @ self.lift_by_evidence


def action_log_probs(span_logits: Tensor) -> Tensor:
    """Eq. 2, from `[windows, start word, length - 1]` to `[windows, spans + 1]`.

    The spans are flattened, and the terminal action is last.
    """
    return functional.pad(span_logits.flatten(1), (0, 1), value=TERMINAL_LOGIT).log_softmax(1)
