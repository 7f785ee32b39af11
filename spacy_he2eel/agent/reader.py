"""The reader: a second encoder, which scores a candidate by reading it in the text."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from spacy_he2eel.agent.encoder import Encoder
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.episode.close_call import CloseCall, write_in
from spacy_he2eel.episode.state import Markup

_COSINE_WEIGHT = 10


class Reader(nn.Module):
    """`weights` multiply the log of a candidate's score so far, and the reader's own score."""

    def __init__(self, transformer: Any, tokenizer: PieceTokenizer) -> None:
        super().__init__()
        self.tokenizer, self.encoder = tokenizer, Encoder(transformer, piece_dropout=0)
        self.head = nn.Linear(self.encoder.width, 1)
        nn.init.zeros_(self.head.weight)
        self.weights = nn.Buffer(torch.tensor([1.0, 0.5]))
        # So that an encoder which has not been trained as a reader can read the markers.
        brackets = tokenizer.words("[]()", [True] * 4)
        self.encoder.markers.data = self.encoder.piece_table[[own[-1] for own in brackets]].clone()

    def write_in(self, call: CloseCall) -> list[Markup]:
        """The call's text, once with each candidate."""
        return write_in(call, self.tokenizer.starts, self.tokenizer.opening, self.tokenizer.closing)

    def forward(self, markups: Sequence[Markup]) -> Tensor:
        """`[markups]`: how well each one's candidate suits its text, as a logit."""
        states, _, means = self.encoder(markups)
        sizes = means.new_tensor([(len(m.first_pieces), len(m.pieces)) for m in markups])
        is_own = torch.arange(states.shape[1], device=means.device) < sizes[:, :1]
        own = (states * is_own[..., None]).sum(1)
        rest = means * sizes[:, 1:] - own
        fit = functional.cosine_similarity(own, rest)
        return self.head(own / sizes[:, :1].clamp(min=1))[:, 0] + _COSINE_WEIGHT * fit
