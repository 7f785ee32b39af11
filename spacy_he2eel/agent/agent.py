"""The agent: its networks, and the names of what it is made of and reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any, Self

import torch
from torch import nn

from spacy_he2eel.agent.discriminator import Discriminator
from spacy_he2eel.agent.encoder import Encoder
from spacy_he2eel.agent.mention_policy import MentionPolicy, Selector
from spacy_he2eel.agent.name_policy import NamePolicy
from spacy_he2eel.agent.reviser import Reviser
from spacy_he2eel.agent.sentence_encoder import SentenceEncoder
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.agent.vector_generator import N_SIMILARITIES, VectorGenerator
from spacy_he2eel.episode.state import Frame
from spacy_he2eel.episode.vectors import MENTION_WIDTH
from spacy_he2eel.errors import He2eelError

# Those that a model can do without.
PARTS = ("span_memory", "piece_bags", "sentence_encoder")
# The settings that an `Architecture` keeps as its `origin`.
ORIGIN = ("name", "transformer_config", "sentence_encoder", "leave_out")
# What weights that list nothing are made of, but for a sentence encoder. Never change it.
_FIRST_RELEASE = {
    "parts": "span_memory piece_bags",
    "sources": "alias spelling document vector",
    "span_features": """asked kb_has_priors kb_size is_alias is_exact_alias log_count
        log_corpus_count in_corpus has_prior has_exact_prior inside_longer_alias""",
    "link_features": """is_nil log_candidates has_vectors best_closeness has_alias
        has_exact_alias kb_has_priors kb_size has_priors has_exact_priors log_total_count
        log_total_corpus_count log_words is_upper has_fuller_form fuller_form_is_unknown
        is_defined_here same_text_was_linked same_text_was_nil fuller_form_was_linked
        fuller_form_was_nil by_alias exact generated misspelt nearest closeness is_closest
        has_prior has_exact_prior prior log_prior count_share log_count_share has_count
        log_count corpus_share log_corpus_count log_entity_count log_entity_corpus_count
        same_name same_base_name has_qualifier starts_with_mention ends_with_mention
        mention_words_in_name name_words_in_mention trigram_overlap initials_match same_numbers
        name_is_another_mention qualifier_in_text whole_qualifier_in_text description_in_text
        other_mentions_support other_mentions_allow fuller_form_support definition_support
        is_linked same_text_link_share fuller_form_link qualifier_in_links qualifier_link_share""",
}


@dataclass(frozen=True)
class Architecture:
    max_pieces: int
    max_mention_words: int
    max_candidates: int
    n_nearest: int
    hidden_width: int
    name_width: int
    name_weight: float
    beam_width: int
    dropout: float
    parts: Sequence[str]
    sources: Sequence[str]
    span_features: Sequence[str]
    link_features: Sequence[str]
    origin: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any], *, has_sentence_encoder: bool) -> Self:
        lists: dict[str, Any] = {kind: names.split() for kind, names in _FIRST_RELEASE.items()}
        lists["parts"] += ["sentence_encoder"] * has_sentence_encoder
        counts = ("n_span_features", "n_link_features")  # They stood in place of the lists.
        return cls(**(lists | {key: value for key, value in saved.items() if key not in counts}))

    def made_with(self, settings: Mapping[str, Any]) -> Self:
        """For weights of the first release, which do not say."""
        origin = {"leave_out": [], **{key: settings[key] for key in ORIGIN if key in settings}}
        return replace(self, origin=self.origin or origin)

    def require(self, **known: Sequence[str]) -> None:
        """That this release has all that the weights list, of each kind given."""
        for kind, names in known.items():
            if unknown := set(getattr(self, kind)).difference(names):
                raise He2eelError(
                    f"These weights are from a newer release: their {kind} include "
                    f"{min(unknown)!r}. Upgrade spacy-he2eel."
                )


class Agent(nn.Module):
    def __init__(
        self,
        transformer: Any,
        tokenizer: PieceTokenizer,
        architecture: Architecture,
        labels: Sequence[str] = (),
        sentence_encoder: SentenceEncoder | None = None,
    ) -> None:
        super().__init__()
        architecture.require(parts=(*PARTS, "selector", "reviser"))
        self.tokenizer, self.architecture, self.labels = tokenizer, architecture, list(labels)
        # RoBERTa's family keeps two positions for itself.
        positions = getattr(transformer.config, "max_position_embeddings", inf) - 2
        capacity = int(min(architecture.max_pieces, positions))
        self.frame = Frame(tokenizer.opening, tokenizer.closing, capacity)
        self.encoder = Encoder(transformer, piece_dropout=architecture.dropout / 2)
        self.sentence_encoder = sentence_encoder
        self.span_width = 3 * self.encoder.width
        self.dropout = nn.Dropout(architecture.dropout)
        self.mention_policy = MentionPolicy(
            width=self.encoder.width,
            hidden=architecture.hidden_width,
            max_words=architecture.max_mention_words,
            n_features=len(architecture.span_features),
            has_memory="span_memory" in architecture.parts,
        )
        self.label_weights = nn.Parameter(torch.zeros(len(labels), self.span_width))
        self.name_policy = self.new_name_policy()
        self.vector_generator = VectorGenerator(span_width=self.span_width)
        self.reviser = Reviser() if "reviser" in architecture.parts else None
        self.selector: Selector | None = None
        if "selector" in architecture.parts:  # It takes the discriminator's place.
            self.selector = Selector(
                span_width=self.span_width,
                hidden=2 * architecture.hidden_width,
                n_features=len(architecture.link_features) + N_SIMILARITIES,
            )
            shape = (len(self.encoder.piece_table), MENTION_WIDTH)
            self.word_vectors = nn.Buffer(torch.zeros(shape, dtype=torch.float16))
            return
        self.discriminator = Discriminator(
            span_width=self.span_width,
            bag_width=self.encoder.piece_table.shape[1] * ("piece_bags" in architecture.parts),
            name_width=architecture.name_width,
            topic_width=sentence_encoder.width if sentence_encoder else 0,
            hidden=architecture.hidden_width,
            n_features=len(architecture.link_features),
        )

    @property
    def device(self) -> torch.device:
        return self.encoder.device

    def new_name_policy(self) -> NamePolicy:
        return NamePolicy(
            span_width=self.span_width,
            piece_width=self.encoder.piece_table.shape[1],
            hidden=self.architecture.name_width,
        )

    def set_reviser(self, reviser: Reviser) -> None:
        parts = list(dict.fromkeys([*self.architecture.parts, "reviser"]))
        self.architecture = replace(self.architecture, parts=parts)
        self.reviser = reviser.to(self.device)

    def set_labels(self, labels: Sequence[str]) -> None:
        """Predict these mention types from now on, keeping what is known of each."""
        weights = self.label_weights.new_zeros(len(labels), self.span_width)
        for row, label in enumerate(labels):
            if label in self.labels:
                weights[row] = self.label_weights[self.labels.index(label)].detach()
        self.labels, self.label_weights = list(labels), nn.Parameter(weights)
