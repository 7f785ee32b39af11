"""The plain data that sources are given, and that they return."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

from spacy_he2eel.candidates.withheld import Withheld
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.state import State
from spacy_he2eel.episode.text import Bounds, Text
from spacy_he2eel.episode.vectors import NO_VECTOR, Vectors
from spacy_he2eel.kb.index import EntityVectors, Entry
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.word_index import WordIndex

Words = tuple[str, ...]
# The indexes know no types, so a search for some goes this many times as deep.
DEPTH_FOR_TYPES = 8


class Candidate(NamedTuple):
    """An entity that a mention may name, and how it was found."""

    entity: Entity
    source: str
    exact: bool = False
    table_count: float = 0.0
    corpus_count: int = 0
    prior: float = 0.0  # The highest under any spelling that matches the mention.
    exact_prior: float = 0.0
    weight: float = 0.0  # The counts and the prior together, for ranking where no model does it.
    closeness: float = 0.0  # Of the mention to the entity's closest alias.
    vector: Vectors = NO_VECTOR
    alias: str = ""  # That it was found by.


@dataclass(frozen=True, eq=False)
class Lookup:
    """One version of a KB, as one document sees it.

    A KnowledgeBase that is not ours has no `store`, only the `offers` of its `get_candidates`.
    """

    text: Text
    sources: Sequence[ModuleType]
    max_candidates: int
    n_nearest: int
    store: Store | None = None
    vectors: EntityVectors | None = None
    offers: Callable[[Bounds], Iterable[Any]] | None = None
    uses_aliases: bool = True
    has_priors: bool = True
    kb_size: float = 0.0  # From 0, for a table of one field, to 1 for an encyclopedia.
    words: WordIndex | None = None  # For a model with a selector.
    # The types, in lower case, that a span's entity may have. Under None, for every other span.
    types: Mapping[Bounds | None, frozenset[str] | None] = field(default_factory=dict)
    # Only in training, with the entities whose vectors that changes.
    withheld: Withheld | None = None
    altered: Mapping[str, Entry] = field(default_factory=dict)
    # Answers that depend on the entities withheld, and those that do not.
    cache: dict[Hashable, Any] = field(default_factory=dict)
    text_cache: dict[Hashable, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Context:
    """One state of a document, with the mentions that are known or suspected in it."""

    lookup: Lookup
    state: State
    matches: Mapping[Words, list[Candidate]]  # Of each distinct mention.
    definitions: Mapping[Words, Words]  # What an abbreviation in brackets stands for.
    links: Mapping[Words, Counter[str]]  # The ids, NIL too, that these words were linked to.
    linked: Mapping[str, Entity]
    proposals: Mapping[Bounds, float]  # With the mention policy's logits.
    cache: dict[Hashable, Any] = field(default_factory=dict)


class Subtask(NamedTuple):
    """A span to link. It may overlap any other."""

    context: Context
    bounds: Bounds
    surface: str
    words: Words
    fuller_forms: list[Words]  # Its definition, and the mentions that contain its words.
    matches: list[Candidate]
