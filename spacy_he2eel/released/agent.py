"""The agent that releases 0.1 and 0.1.1 trained from scratch. It links, and no longer learns."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.architecture import PARTS, Architecture
from spacy_he2eel.agent.hugging_face import describe_encoder
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.episode.text import Pieces
from spacy_he2eel.episode.vectors import MENTION_WIDTH
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.released.discriminator import Discriminator
from spacy_he2eel.released.sentence_encoder import SentenceEncoder


class FirstAgent(Agent):
    """Its high-level policy alone says what is a mention. `released/inference.py` runs it."""

    LAYOUT = "agent 1"
    KNOWN_PARTS = (*PARTS, "span_memory", "piece_bags", "sentence_encoder")

    def __init__(
        self,
        transformer: Any,
        tokenizer: PieceTokenizer,
        architecture: Architecture,
        labels: Sequence[str],
        sentence_encoder: SentenceEncoder | None,
    ) -> None:
        super().__init__(transformer, tokenizer, architecture, labels)
        hidden, piece_width = architecture.hidden_width, self.encoder.piece_table.shape[1]
        self.sentence_encoder, self.span_memory = sentence_encoder, None
        if "span_memory" in architecture.parts:
            self.span_memory = nn.Sequential(nn.Linear(3, hidden), nn.GELU(), nn.Linear(hidden, 1))
        self.low_level.discriminator = Discriminator(
            span_width=self.span_width,
            bag_width=piece_width * ("piece_bags" in architecture.parts),
            name_width=architecture.name_width,
            topic_width=sentence_encoder.width if sentence_encoder else 0,
            hidden=hidden,
            n_features=len(architecture.link_features),
        )
        self.mean_piece = nn.Buffer(torch.zeros(piece_width))
        self.principal_axes = nn.Buffer(torch.zeros(piece_width, MENTION_WIDTH))
        self.word_vectors = nn.Buffer(self.word_vectors.float(), persistent=False)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        """Load the weights as torch does, and derive the word vectors, which are not saved."""
        report = super().load_state_dict(state_dict, *args, **options)
        self.set_word_vectors(self.meanings @ self.principal_axes.cpu())
        return report

    @cached_property
    def meanings(self) -> Tensor:
        """The piece embeddings less their mean, `[pieces, piece width]`, on the host."""
        return self.encoder.piece_table.cpu() - self.mean_piece.cpu()

    def describe(self) -> dict[str, Any]:
        """What `Agent.describe` gives, and the sentence encoder's description, or None."""
        frozen = self.sentence_encoder
        its = frozen and describe_encoder(frozen.transformer, frozen.tokenizer)
        return {**super().describe(), "sentence_encoder": its}

    def require_trainable(self) -> None:
        """Raise He2eelError, since these weights can only link."""
        raise He2eelError(
            "Release 0.1 or 0.1.1 trained this pipeline from scratch. It still links, but cannot "
            "be trained further. Set he2eel's `pretrained` to null or 'starter', and train anew."
        )

    def set_precision(self, *, bf16: bool) -> None:
        """Run both the encoder and the sentence encoder in bf16 from now on, or in fp32."""
        super().set_precision(bf16=bf16)
        if self.sentence_encoder:
            self.sentence_encoder.use_bf16 = bf16

    def bags(self, bags: Sequence[Pieces]) -> Tensor:
        """`[bags, piece width]`: each bag's direction from the mean piece, zero if it is empty."""
        device, lengths = self.device, [len(bag) for bag in bags]
        pieces = torch.from_numpy(np.fromiter(chain.from_iterable(bags), np.int64)).to(device)
        offsets = torch.tensor([0, *accumulate(lengths[:-1])], device=device)
        sums = functional.embedding_bag(pieces, self.encoder.piece_table, offsets, mode="sum")
        centres = torch.tensor(lengths, device=device)[:, None] * self.mean_piece
        return functional.normalize(sums - centres, dim=-1)
