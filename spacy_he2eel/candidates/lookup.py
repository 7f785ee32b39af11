"""How one document sees its KB."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, Self

from spacy_he2eel.candidates.withheld import Withheld
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.language import ENGLISH, stem_in
from spacy_he2eel.episode.text import Bounds, Text
from spacy_he2eel.kb.index import EntityVectors, Entry
from spacy_he2eel.kb.keys import words_of
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.word_index import WordIndex

Words = tuple[str, ...]
# The indexes know no types, so a search for some goes this many times as deep.
DEPTH_FOR_TYPES = 8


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
    words: WordIndex | None = None  # Where the word index is used.
    # The types, in lower case, that a span's entity may have. Under None, for every other span.
    types: Mapping[Bounds | None, frozenset[str] | None] = field(default_factory=dict)
    # Only in training, with the entities whose vectors that changes.
    withheld: Withheld | None = None
    altered: Mapping[str, Entry] = field(default_factory=dict)
    # Answers that depend on the entities withheld, and those that do not.
    cache: dict[Hashable, Any] = field(default_factory=dict)
    text_cache: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def reads_forms(self) -> bool:
        """Whether the model knows a word's variants and stem, and a text's acronyms."""
        return self.words is not None and self.words.reads_forms

    def form(self, start: int, end: int) -> Words:
        """These words of the text, as they are compared with its other mentions."""
        words, language = words_of(self.text.surface(start, end)), self.text.language
        if language == ENGLISH or not self.reads_forms:  # "Williams" is no form of "William".
            return words
        return tuple([stem_in(word, language) for word in words])

    def by_vectors(self) -> Self:
        """The same view, in which only the entity vectors find candidates."""
        return replace(self, uses_aliases=False, cache={}, text_cache={})

    def allows(self, bounds: Bounds, entity: Entity) -> bool:
        """Whether the entity is of a type that these words may have."""
        return has_type(self.types.get(bounds, self.types.get(None)), entity.types)

    @property
    def withholds(self) -> bool:
        """Whether it sees less than its KB holds."""
        if self.withheld is None or self.store is None:
            return False
        hides_priors = self.store.has_priors and not self.has_priors
        return bool(self.withheld.links or self.withheld.forgotten or hides_priors)


def has_type(wanted: frozenset[str] | None, types: tuple[str, ...]) -> bool:
    """Whether any of an entity's `types` is `wanted`. None wants any."""
    return wanted is None or not wanted.isdisjoint(map(str.casefold, types))
