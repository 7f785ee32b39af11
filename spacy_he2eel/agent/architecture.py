"""What an agent is made of, reads, and decides by. It is saved with the weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from spacy_he2eel.errors import He2eelError

# Those that a config may ask for.
OPTIONAL_PARTS = ("word_matches", "entity_vectors", "name_generator")
PARTS = (*OPTIONAL_PARTS, "name_states", "reviser", "reader")
# The settings that an `Architecture` keeps as its `origin`.
ORIGIN = ("name", "transformer_config", "parts")


@dataclass(frozen=True)
class Margins:
    """Where a link's score changes what is done with it."""

    least_score: float = 0.1  # Below it, the span is no mention.
    confident: float = 0.9  # From it, the link is made without waiting for the others.
    # A close call has a best score between these, or two above the first.
    least_in_doubt: float = 0.15
    most_in_doubt: float = 0.6
    # F1 takes no notice of a NIL, so it has to be much the likelier to keep a link out.
    nil_worth: float = 0.5
    least_revised: float = 0.001  # A candidate with less of its mention's chance is past saving.
    # A reader reads so many candidates at most, each with this share of all the candidates' score.
    most_read: int = 4
    least_read: float = 0.05


@dataclass(frozen=True)
class Architecture:
    """The model's settings, as docs/training.md lists them, and the names of its inputs."""

    max_pieces: int
    max_mention_words: int
    max_candidates: int
    n_nearest: int
    hidden_width: int
    name_width: int
    name_weight: float
    beam_width: int
    dropout: float
    reread: bool
    span_cost: float
    span_budget: float
    parts: Sequence[str]
    sources: Sequence[str]
    span_features: Sequence[str]
    link_features: Sequence[str]
    margins: Margins = Margins()
    segments_text: bool = False  # Whether it was trained on our own words and passages.
    revises_by_links_only: bool = False
    layers: Sequence[int] = ()  # Those that are left of the encoder's, if some were dropped.
    origin: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Build one from what `dataclasses.asdict` made of it, as saved with the weights."""
        return cls(**{**saved, "margins": Margins(**saved["margins"])})

    def require(self, **known: Sequence[str]) -> None:
        """Check that this release has every part, source or feature that the weights list.

        Args:
            known: For fields such as `parts` or `sources`, the names that this release has.

        Raises:
            He2eelError: The weights list another, and so are from a newer release.
        """
        for kind, names in known.items():
            if unknown := set(getattr(self, kind)).difference(names):
                raise He2eelError(
                    f"These weights are from a newer release: their {kind} include "
                    f"{min(unknown)!r}. Upgrade spacy-he2eel."
                )
