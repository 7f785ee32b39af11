"""The agent: an encoder, a high-level policy over spans, and a low-level policy over entities."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from math import inf
from typing import Any

import torch
from torch import Tensor, nn

from spacy_he2eel.agent.architecture import PARTS, Architecture
from spacy_he2eel.agent.encoder import Encoder
from spacy_he2eel.agent.hugging_face import describe_encoder
from spacy_he2eel.agent.link_policy import LinkPolicy
from spacy_he2eel.agent.mention_policy import MentionPolicy
from spacy_he2eel.agent.reader import Reader
from spacy_he2eel.agent.reviser import Reviser
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.episode.state import Frame
from spacy_he2eel.episode.vectors import MENTION_WIDTH


class Agent(nn.Module):
    """All the weights. `word_vectors`, `[pieces, mention width]`, are what a KB is indexed with."""

    LAYOUT = "agent 2"
    KNOWN_PARTS: Sequence[str] = PARTS

    def __init__(
        self,
        transformer: Any,
        tokenizer: PieceTokenizer,
        architecture: Architecture,
        labels: Sequence[str] = (),
    ) -> None:
        super().__init__()
        architecture.require(parts=self.KNOWN_PARTS)
        self.tokenizer, self.architecture, self.labels = tokenizer, architecture, list(labels)
        # RoBERTa's family keeps two positions for itself.
        positions = getattr(transformer.config, "max_position_embeddings", inf) - 2
        capacity = int(min(architecture.max_pieces, positions))
        self.frame = Frame(tokenizer.opening, tokenizer.closing, capacity)
        self.encoder = Encoder(transformer, piece_dropout=architecture.dropout / 2)
        n_pieces, piece_width = self.encoder.piece_table.shape
        self.span_width = 3 * self.encoder.width
        self.dropout = nn.Dropout(architecture.dropout)
        self.high_level = MentionPolicy(architecture, width=self.encoder.width)
        self.low_level = LinkPolicy(architecture, self.span_width, piece_width)
        self.label_weights = nn.Parameter(torch.zeros(len(labels), self.span_width))
        self.word_vectors = nn.Buffer(torch.zeros(n_pieces, MENTION_WIDTH, dtype=torch.float16))

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.encoder.device

    @cached_property
    def meanings(self) -> Tensor:
        """`[pieces, width]`, on the host: the vectors that the reviser's evidence sums."""
        return self.word_vectors.cpu().float()

    def describe(self) -> dict[str, Any]:
        """For JSON: its layout, architecture, labels and reader, but not its own encoder."""
        architecture = asdict(self.architecture)
        description: dict[str, Any] = {
            "layout": self.LAYOUT,
            "architecture": architecture,
            "labels": self.labels,
        }
        if reader := self.low_level.reader:
            description["reader"] = describe_encoder(reader.encoder.transformer, reader.tokenizer)
        return description

    def require_trainable(self) -> None:
        """Raise He2eelError if these weights can only link, as an old layout's do."""

    def set_precision(self, *, bf16: bool) -> None:
        """Encode in bf16 from now on, or in fp32. The policies are always in fp32."""
        self.encoder.use_bf16 = bf16
        if self.low_level.reader:
            self.low_level.reader.encoder.use_bf16 = bf16

    def set_word_vectors(self, vectors: Tensor) -> None:
        """Replace the word vectors by `[pieces, mention width]`. A KB must be indexed anew."""
        self.word_vectors.copy_(vectors)
        vars(self).pop("meanings", None)

    def keep_layers(self, layers: Sequence[int]) -> None:
        """Keep only these of the encoder's present layers, counted from 0, and record which."""
        self.encoder.keep_layers(layers)
        left = self.architecture.layers
        layers = [left[number] for number in layers] if left else list(layers)
        self.architecture = replace(self.architecture, layers=layers)

    def set_reviser(self, reviser: Reviser) -> None:
        """Give the low-level policy this reviser, in place of any that it had."""
        self._add_part("reviser")
        self.architecture = replace(self.architecture, revises_by_links_only=reviser.links_only)
        self.low_level.reviser = reviser.to(self.device)

    def set_reader(self, reader: Reader) -> None:
        """Likewise, this reader."""
        self._add_part("reader")
        self.low_level.reader = reader.to(self.device).train(self.training)
        reader.encoder.use_bf16 = self.encoder.use_bf16

    def _add_part(self, name: str) -> None:
        parts = list(dict.fromkeys([*self.architecture.parts, name]))
        self.architecture = replace(self.architecture, parts=parts)

    def set_labels(self, labels: Sequence[str]) -> None:
        """Predict these mention types from now on, keeping what is known of each."""
        weights = self.label_weights.new_zeros(len(labels), self.span_width)
        for row, label in enumerate(labels):
            if label in self.labels:
                weights[row] = self.label_weights[self.labels.index(label)].detach()
        self.labels, self.label_weights = list(labels), nn.Parameter(weights)
