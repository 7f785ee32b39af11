"""What the agent may ask of a knowledge base while it reads a document."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.state import State
from spacy_he2eel.episode.text import Bounds, Window
from spacy_he2eel.episode.trie import NameTrie
from spacy_he2eel.episode.vectors import NO_VECTOR, Familiarity, Vectors

# The candidates by alias that a glance takes in.
GLANCE_SIZE = 5


class Candidate(NamedTuple):
    """An entity that a mention may name, and how it was found."""

    entity: Entity
    by_alias: bool = False
    exact: bool = False
    table_count: float = 0.0
    corpus_count: int = 0
    prior: float = 0.0  # The highest under any spelling that matches the mention.
    exact_prior: float = 0.0
    generated: bool = False
    misspelt: bool = False  # An alias is one letter off.
    nearest: bool = False
    closeness: float = 0.0  # Of the mention to the entity's closest alias.
    vector: Vectors = NO_VECTOR

    @property
    def weight(self) -> float:
        """For ranking where no model does it."""
        return self.table_count + self.corpus_count + self.prior


def likeliest(candidates: Iterable[Candidate], surface: str, count: int) -> list[Candidate]:
    """By weight. An entity that bears the very name must not be crowded out by counted ones."""
    kept = sorted(candidates, key=lambda c: (c.entity.name != surface, -c.weight))[:count]
    return sorted(kept, key=lambda candidate: -candidate.weight)


class Survey(Protocol):
    """One state of a document, with all the mentions that are known or suspected in it."""

    state: State

    @property
    def lookup(self) -> "Lookup": ...

    def candidates(self, bounds: Bounds) -> list[Candidate]: ...

    def glance(self, bounds: Bounds) -> list[Candidate]:
        """The likeliest of `candidates`, with their vectors. Empty where no alias matches."""

    def cues(self, mentions: Sequence[Bounds]) -> Vectors:
        """`[mentions, cues, vector width]`"""

    def evidence(self, bounds: Bounds, candidates: Sequence[Candidate]) -> NDArray[np.float32]:
        """`[candidates + 1, features]`. The last row is NIL's."""


class Search(Protocol):
    """A knowledge base's entity vectors, as one document sees them."""

    def with_nearest(
        self, bounds: Bounds, found: Sequence[Candidate], query: Vectors
    ) -> list[Candidate]: ...

    def familiarity(self, bounds: Bounds) -> Familiarity: ...

    def vector(self, entity_id: str) -> Vectors: ...


class Lookup(Protocol):
    """A knowledge base, as one document sees it."""

    uses_aliases: bool

    @property
    def search(self) -> Search | None:
        """None where vectors are not used."""

    def span_evidence(self, window: Window) -> NDArray[np.float32]:
        """`[words, max mention words, features]`: what the aliases say of each span."""

    def survey(self, state: State, mentions: Iterable[Bounds]) -> Survey: ...

    def without_priors(self) -> "Lookup":
        """The same, as if the KB had been built with no table of priors."""

    def without_vectors(self) -> "Lookup": ...

    def forgetting(self, ids: Collection[str]) -> "Lookup":
        """The same, as if these entities had no description and no labelled text showed them."""

    def name_trie(self) -> NameTrie: ...

    def entities(self, ids: Iterable[str]) -> dict[str, Entity]: ...

    def linked_entities(self, ids: Mapping[Bounds, str]) -> dict[Bounds, Entity]:
        """The entities of links made elsewhere, less those that the KB does not have."""
