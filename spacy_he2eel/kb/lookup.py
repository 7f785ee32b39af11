"""A knowledge base as one document sees it."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from spacy.kb import KnowledgeBase
from spacy.tokens import Span

from spacy_he2eel.episode.entities import NIL, AliasRow, AliasTotal, Entity
from spacy_he2eel.episode.lookup import Candidate
from spacy_he2eel.episode.state import State
from spacy_he2eel.episode.text import Bounds, Pieces, Text, Window
from spacy_he2eel.episode.trie import NameTrie
from spacy_he2eel.kb.keys import alias_key, can_name
from spacy_he2eel.kb.link_evidence import split_words
from spacy_he2eel.kb.span_evidence import SpanEvidence, span_evidence
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.survey import DocumentSurvey

_Row = TypeVar("_Row", AliasRow, AliasTotal)
_MAX_ALIAS_ROWS = 500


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
    has_priors = True

    def __init__(self, text: Text, *, max_candidates: int, max_mention_words: int) -> None:
        self.text = text
        self._max_candidates, self._max_mention_words = max_candidates, max_mention_words

    @abstractmethod
    def matches(self, bounds: Bounds) -> list[Candidate]:
        """The entities that have these words as an alias, likeliest first."""

    @abstractmethod
    def entities(self, ids: Iterable[str]) -> dict[str, Entity]: ...

    @abstractmethod
    def span_evidence(self, window: Window) -> NDArray[np.float32]: ...

    @abstractmethod
    def name_trie(self) -> NameTrie: ...

    def linked_entities(self, ids: Mapping[Bounds, str]) -> dict[Bounds, Entity]:
        entities = self.entities(ids.values())
        return {bounds: entities[id] for bounds, id in ids.items() if id in entities}

    def without_priors(self) -> Self:
        return self

    def survey(self, state: State, mentions: Iterable[Bounds]) -> DocumentSurvey:
        return DocumentSurvey(self, state, mentions)

    @cached_property
    def text_words(self) -> set[str]:
        return set(split_words(self.text.chars))


class StoreLookup(DocumentLookup):
    """`own_links` are (alias, id) pairs that this document itself added to the store's counts.

    They are taken out again: otherwise gold would always be among the candidates in training.
    """

    def __init__(
        self,
        text: Text,
        store: Store,
        names: NameIndex,
        *,
        own_links: Sequence[tuple[str, str]] = (),
        max_candidates: int,
        max_mention_words: int,
    ) -> None:
        super().__init__(text, max_candidates=max_candidates, max_mention_words=max_mention_words)
        self._store, self._names, self.has_priors = store, names, store.has_priors
        self._own_links = Counter(own_links)
        self._own_aliases = Counter(alias for alias, _ in own_links)
        self._own_entities = Counter(entity_id for _, entity_id in own_links)
        self._matches: dict[str, list[Candidate]] = {}
        self._span_evidence: dict[Window, NDArray[np.float32]] = {}

    def matches(self, bounds: Bounds) -> list[Candidate]:
        surface = self.text.surface(*bounds)
        if surface not in self._matches:
            self._matches[surface] = self._search(surface)
        return self._matches[surface]

    def entities(self, ids: Iterable[str]) -> dict[str, Entity]:
        entities = self._store.entities(ids)
        for id in entities.keys() & self._own_entities.keys():
            count = max(entities[id].corpus_count - self._own_entities[id], 0)
            entities[id] = entities[id]._replace(corpus_count=count)
        return entities

    def span_evidence(self, window: Window) -> NDArray[np.float32]:
        if window not in self._span_evidence:
            evidence = span_evidence(
                self.text,
                window,
                self._max_mention_words,
                self._totals,
                kb_has_priors=self.has_priors,
            )
            self._span_evidence[window] = evidence
        return self._span_evidence[window]

    def name_trie(self) -> NameTrie:
        return self._names.trie(self._store)

    def without_priors(self) -> Self:
        return self._twin_without_priors if self.has_priors else self

    @cached_property
    def _twin_without_priors(self) -> Self:
        twin = copy.copy(self)
        twin.has_priors, twin._matches, twin._span_evidence = False, {}, {}
        return twin

    def _visible(self, rows: Iterable[tuple[_Row, int]]) -> list[_Row]:
        """Each row less its own count, paired with it, unless nothing of the row is then left."""
        reduced = (
            row._replace(
                corpus_count=max(row.corpus_count - own, 0), prior=row.prior * self.has_priors
            )
            for row, own in rows
        )
        return [row for row in reduced if row.listed or row.corpus_count or row.prior]

    def _totals(self, keys: Iterable[str]) -> dict[str, list[AliasTotal]]:
        return {
            key: self._visible((row, self._own_aliases[row.alias]) for row in rows)
            for key, rows in self._store.alias_totals(keys).items()
        }

    def _search(self, surface: str) -> list[Candidate]:
        rows = self._visible(
            (row, self._own_links[row.alias, row.entity_id])
            for row in self._store.match(alias_key(surface), _MAX_ALIAS_ROWS)
            if can_name(surface, row.alias)
        )
        by_entity: dict[str, list[AliasRow]] = {}
        for row in rows:
            by_entity.setdefault(row.entity_id, []).append(row)
        entities = self.entities(by_entity)
        candidates = [
            Candidate(
                entities[id],
                by_alias=True,
                exact=any(row.alias == surface for row in rows),
                table_count=sum(row.table_count for row in rows),
                corpus_count=sum(row.corpus_count for row in rows),
                prior=max(row.prior for row in rows),
                exact_prior=sum(row.prior for row in rows if row.alias == surface),
            )
            for id, rows in by_entity.items()
        ]
        # An entity that bears the very name must not be crowded out by counted ones.
        kept = sorted(candidates, key=lambda c: (c.entity.name != surface, -c.weight))[
            : self._max_candidates
        ]
        return sorted(kept, key=lambda candidate: -candidate.weight)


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

    def entities(self, ids: Iterable[str]) -> dict[str, Entity]:
        return {}

    def linked_entities(self, ids: Mapping[Bounds, str]) -> dict[Bounds, Entity]:
        """Such a KB shows that it has an id only by offering it."""
        offers = ((bounds, match.entity) for bounds in ids for match in self.matches(bounds))
        return {bounds: entity for bounds, entity in offers if entity.id == ids[bounds]}

    def span_evidence(self, window: Window) -> NDArray[np.float32]:
        shape = (len(window.words), self._max_mention_words, len(SpanEvidence._fields))
        return np.zeros(shape, dtype=np.float32)

    def name_trie(self) -> NameTrie:
        return NameTrie(())
