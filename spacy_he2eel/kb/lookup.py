"""A knowledge base as one document sees it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from math import log
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from spacy.kb import KnowledgeBase
from spacy.tokens import Span

from spacy_he2eel.episode.entities import NIL, AliasRow, AliasTotal, Entity
from spacy_he2eel.episode.lookup import Candidate, likeliest
from spacy_he2eel.episode.state import State
from spacy_he2eel.episode.text import Bounds, Pieces, Text, Window
from spacy_he2eel.episode.trie import NameTrie
from spacy_he2eel.kb.aliases import Aliases
from spacy_he2eel.kb.keys import alias_key, can_name, split_words
from spacy_he2eel.kb.own_links import OwnLinks
from spacy_he2eel.kb.span_evidence import SpanEvidence, span_evidence
from spacy_he2eel.kb.spelling import names_another
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.survey import DocumentSurvey
from spacy_he2eel.kb.vectors.memory import EntityMemory
from spacy_he2eel.kb.vectors.search import DocumentSearch

_Row = TypeVar("_Row", AliasRow, AliasTotal)
_MAX_MISSPELT = 5
_NO_NAMES = NameTrie(())
# In a table of one field, an alias is nearly always meant. In an encyclopedia, most words are one.
_NARROW_KB, _BROAD_KB = 20_000, 400_000


class NameIndex:
    """A store's names in one tokenizer's pieces, built when first needed and after each change."""

    def __init__(self, tokenize: Callable[[Sequence[str]], list[Pieces]]) -> None:
        self._tokenize = tokenize
        self._built_from: tuple[Store, int] | None = None
        self._trie = NameTrie(())

    def trie(self, store: Store) -> NameTrie:
        if self._built_from != (store, store.revision):
            rows, names = store.names(), list[tuple[Pieces, str]]()
            while batch := list(islice(rows, 20_000)):
                ids, strings = zip(*batch, strict=True)
                names += zip(self._tokenize(strings), ids, strict=True)
            self._trie, self._built_from = NameTrie(names), (store, store.revision)
        return self._trie


class DocumentLookup(ABC):
    has_priors = uses_aliases = True
    breadth = 0.0  # From 0 to 1, by the number of entities.
    search: DocumentSearch | None = None

    def __init__(self, text: Text, *, max_candidates: int, max_mention_words: int) -> None:
        self.text = text
        self._max_candidates, self._max_mention_words = max_candidates, max_mention_words

    @abstractmethod
    def matches(self, bounds: Bounds) -> list[Candidate]:
        """The entities that have these words as an alias, or failing that nearly so."""

    def match_key(self, bounds: Bounds) -> Hashable:
        """Equal for mentions that have the same words and the same `matches`."""
        return self.text.surface(*bounds)

    @abstractmethod
    def entities(self, ids: Iterable[str]) -> dict[str, Entity]: ...

    def span_evidence(self, window: Window) -> NDArray[np.float32]:
        shape = (len(window.words), self._max_mention_words, len(SpanEvidence._fields))
        return np.zeros(shape, dtype=np.float32)

    @abstractmethod
    def name_trie(self) -> NameTrie: ...

    def linked_entities(self, ids: Mapping[Bounds, str]) -> dict[Bounds, Entity]:
        entities = self.entities(ids.values())
        return {bounds: entities[id] for bounds, id in ids.items() if id in entities}

    def without_priors(self) -> Self:
        return self

    def without_vectors(self) -> Self:
        return self

    def forgetting(self, ids: Collection[str]) -> Self:
        return self

    def survey(self, state: State, mentions: Iterable[Bounds]) -> DocumentSurvey:
        return DocumentSurvey(self, state, mentions)

    @cached_property
    def text_words(self) -> set[str]:
        return set(split_words(self.text.chars))


class StoreLookup(DocumentLookup):
    """With no `memory`, candidates come from aliases alone."""

    def __init__(
        self,
        text: Text,
        aliases: Aliases,
        names: NameIndex,
        memory: EntityMemory | None,
        own: OwnLinks,
        *,
        uses_aliases: bool,
        max_candidates: int,
        max_mention_words: int,
        n_nearest: int,
    ) -> None:
        super().__init__(text, max_candidates=max_candidates, max_mention_words=max_mention_words)
        self._aliases, self._store = aliases, aliases.store
        self._names, self._memory, self._own = names, memory, own
        self.uses_aliases, self.has_priors = uses_aliases, self._store.has_priors
        size = min(max(len(self._store), _NARROW_KB), _BROAD_KB)
        self.breadth = log(size / _NARROW_KB, _BROAD_KB / _NARROW_KB)
        if memory is not None:
            self.search = DocumentSearch(text, memory, own, n_nearest=n_nearest)
        self._matches: dict[str, list[Candidate]] = {}
        self._span_evidence: dict[Window, NDArray[np.float32]] = {}

    def matches(self, bounds: Bounds) -> list[Candidate]:
        surface = self.text.surface(*bounds)
        if surface not in self._matches:
            found = self._by_keys(surface, [alias_key(surface)], misspelt=False)
            if not found and self._memory is not None:
                keys = self._aliases.one_letter_off(alias_key(surface), self._memory.alphabet)
                found = self._by_keys(surface, keys, misspelt=True)
            self._matches[surface] = found
        return self._matches[surface]

    def entities(self, ids: Iterable[str]) -> dict[str, Entity]:
        return {id: self._own.entity(entity) for id, entity in self._store.entities(ids).items()}

    def span_evidence(self, window: Window) -> NDArray[np.float32]:
        if not self.uses_aliases:
            return super().span_evidence(window)
        if window not in self._span_evidence:
            self._span_evidence[window] = span_evidence(
                self.text,
                window,
                self._max_mention_words,
                self._aliases,
                self._visible_totals,
                blank=SpanEvidence(kb_has_priors=self.has_priors, kb_breadth=self.breadth),
            )
        return self._span_evidence[window]

    def name_trie(self) -> NameTrie:
        return self._names.trie(self._store)

    def without_priors(self) -> Self:
        return self._twin_without_priors if self.has_priors else self

    def without_vectors(self) -> Self:
        return self._twin_without_vectors if self.search and self.uses_aliases else self

    def forgetting(self, ids: Collection[str]) -> Self:
        twin = self._twin()
        twin._own = self._own.forgetting(ids)
        twin.search = self.search and self.search.forgetting(ids)
        return twin

    @cached_property
    def _twin_without_priors(self) -> Self:
        twin = self._twin()
        twin.has_priors, twin._span_evidence = False, {}
        return twin

    @cached_property
    def _twin_without_vectors(self) -> Self:
        twin = self._twin()
        twin.search = twin._memory = None
        return twin

    def _twin(self) -> Self:
        twin = copy.copy(self)
        twin._matches, twin.text_words = {}, self.text_words
        for name in ("_twin_without_priors", "_twin_without_vectors"):
            vars(twin).pop(name, None)
        return twin

    def _visible(self, rows: Iterable[_Row]) -> list[_Row]:
        """Less the rows of which nothing is left."""
        if not self.has_priors:
            rows = (row._replace(prior=0) if row.prior else row for row in rows)
        return [row for row in rows if row.listed or row.corpus_count or row.prior]

    def _visible_totals(self, totals: Iterable[AliasTotal]) -> list[AliasTotal]:
        return self._visible(map(self._own.total, totals))

    def _by_keys(self, surface: str, keys: Iterable[str], *, misspelt: bool) -> list[Candidate]:
        matched = [
            (row, entity)
            for key in keys
            for row, entity in self._aliases.rows(key)
            if can_name(surface, row.alias) and not (misspelt and names_another(surface, row.alias))
        ]
        entities = {entity.id: entity for _, entity in matched}
        by_entity: dict[str, list[AliasRow]] = {}
        for row in self._visible(self._own.row(row) for row, _ in matched):
            by_entity.setdefault(row.entity_id, []).append(row)
        candidates = [
            _by_alias(surface, self._own.entity(entities[id]), rows, misspelt)
            for id, rows in by_entity.items()
        ]
        return likeliest(candidates, surface, _MAX_MISSPELT if misspelt else self._max_candidates)


def _by_alias(surface: str, entity: Entity, rows: list[AliasRow], misspelt: bool) -> Candidate:
    exact, corpus_count = False, 0
    table_count = prior = exact_prior = 0.0
    for row in rows:
        table_count += row.table_count
        corpus_count += row.corpus_count
        prior = max(prior, row.prior)
        if row.alias == surface:
            exact, exact_prior = True, row.prior
    return Candidate(
        entity,
        by_alias=not misspelt,
        misspelt=misspelt,
        exact=exact,
        table_count=table_count,
        corpus_count=corpus_count,
        prior=prior,
        exact_prior=exact_prior,
    )


class ForeignLookup(DocumentLookup):
    """Any other KnowledgeBase, which offers `get_candidates` and nothing to list its contents."""

    def __init__(
        self,
        text: Text,
        kb: KnowledgeBase,
        span_of: Callable[[Bounds], Span],
        *,
        max_candidates: int,
        max_mention_words: int,
    ) -> None:
        super().__init__(text, max_candidates=max_candidates, max_mention_words=max_mention_words)
        self._kb, self._span_of = kb, span_of
        self._matches: dict[Bounds, list[Candidate]] = {}

    def matches(self, bounds: Bounds) -> list[Candidate]:
        if bounds not in self._matches:
            span, found = self._span_of(bounds), dict[str, Candidate]()
            for offer in sorted(self._kb.get_candidates(span), key=lambda c: -c.prior_prob):
                entity = Entity(offer.entity_, name=offer.alias_ or offer.entity_)
                prior = offer.prior_prob if offer.prior_prob > 0 else 0.0
                exact = entity.name == span.text
                if entity.id not in found and entity.id != NIL:
                    found[entity.id] = Candidate(
                        entity, by_alias=True, exact=exact, prior=prior, exact_prior=prior * exact
                    )
            self._matches[bounds] = list(found.values())[: self._max_candidates]
        return self._matches[bounds]

    def match_key(self, bounds: Bounds) -> Hashable:
        return bounds  # It is given the Span, and may answer by its context.

    def entities(self, ids: Iterable[str]) -> dict[str, Entity]:
        return {}

    def linked_entities(self, ids: Mapping[Bounds, str]) -> dict[Bounds, Entity]:
        """Such a KB shows that it has an id only by offering it."""
        offers = ((bounds, match.entity) for bounds in ids for match in self.matches(bounds))
        return {bounds: entity for bounds, entity in offers if entity.id == ids[bounds]}

    def name_trie(self) -> NameTrie:
        return _NO_NAMES
