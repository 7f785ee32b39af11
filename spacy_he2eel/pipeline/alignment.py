"""What the steps need of a Doc: its words, and its view of the knowledge base."""

import copy
import hashlib
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from math import log

from spacy.kb import KnowledgeBase
from spacy.tokens import Doc, Span

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.candidates import all_sources
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.inference.device_products import products_on
from spacy_he2eel.kb import table_index
from spacy_he2eel.kb.embedding import Subwords
from spacy_he2eel.kb.index import EntityVectors
from spacy_he2eel.kb.indexing import require_indexes
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.word_index import UNKNOWN_TABLE, WordIndex, caught_up, digest_of, open_words
from spacy_he2eel.pipeline.aligned_doc import AlignedDoc
from spacy_he2eel.pipeline.settings import Settings

SpanGetter = Callable[[list[Doc]], list[list[Span]]]

UNTYPED = "ENTITY"
# In a table of one field, an alias is nearly always meant. In an encyclopedia, most words are one.
_SMALL_KB, _LARGE_KB = 20_000, 400_000


class Aligner:
    """For one agent. `candidates` is the setting."""

    def __init__(self, agent: Agent, get_spans: SpanGetter, candidates: str) -> None:
        if "entity_vectors" not in agent.architecture.parts:
            if candidates == "vectors":
                raise He2eelError(
                    "This model has no entity vectors, so `candidates` cannot be those."
                )
            candidates = "aliases"
        self.agent, self._get_spans, self._candidates = agent, get_spans, candidates
        self._sources = list(map(all_sources().__getitem__, agent.architecture.sources))
        self._matches_words = "word_matches" in agent.architecture.parts
        self._reads_forms = "short_forms" in agent.architecture.sources
        self._products = products_on(agent.device)
        self._vectors: EntityVectors | None = None
        self._words: WordIndex | None = None
        self._types: tuple[Store | None, int, frozenset[str]] = None, 0, frozenset()

    def align(
        self, docs: Sequence[Doc], kb: KnowledgeBase | Store, *, split_tokens: bool
    ) -> list[tuple[AlignedDoc, Lookup]]:
        """Each Doc's words and windows, and its view of `kb`, which is indexed if need be.

        With `split_tokens`, a word may be a part of a token.
        """
        store, view = kb if isinstance(kb, Store) else None, self._view_of(kb)
        aligned = [
            AlignedDoc(doc, self.agent, spans, store=store, split_tokens=split_tokens)
            for doc, spans in zip(docs, self._get_spans(list(docs)), strict=True)
        ]
        return [(own, view(own)) for own in aligned]

    def _view_of(self, kb: KnowledgeBase | Store) -> Callable[[AlignedDoc], Lookup]:
        limits, words = self.agent.architecture, None
        shared = self._sources, limits.max_candidates, limits.n_nearest
        if isinstance(kb, Store):
            vectors, words = self.vectors(kb), self.words(kb)
            size, has_priors = min(max(len(kb), _SMALL_KB), _LARGE_KB), kb.has_priors
            return lambda aligned: Lookup(
                aligned.text,
                *shared,
                kb,
                vectors,
                uses_aliases=self._candidates != "vectors",
                has_priors=has_priors,
                words=words,
                kb_size=log(size / _SMALL_KB, _LARGE_KB / _SMALL_KB),
            )
        if self._candidates == "vectors":
            raise He2eelError(
                f"A {type(kb).__name__} cannot list its entities, so it has no entity vectors. "
                "Set he2eel's `candidates` to 'all', or use a DiskKB."
            )
        if self._matches_words:
            words = WordIndex(self._subwords, UNKNOWN_TABLE, self._reads_forms, self._products)
        return lambda aligned: Lookup(
            aligned.text, *shared, offers=lambda b: kb.get_candidates(aligned.span(b)), words=words
        )

    def check_types(self, settings: Settings, kb: KnowledgeBase | Store) -> None:
        """A mistyped one would make every mention NIL. The KB is read for them once."""
        if not (wanted := frozenset[str]().union(*settings.types_by_label.values())):
            return
        if not isinstance(kb, Store):
            raise He2eelError(f"`types` needs a DiskKB or a table: a {type(kb).__name__} has none.")
        if self._types[0] is not kb or (wanted - self._types[2] and self._types[1] != kb.revision):
            self._types = kb, kb.revision, frozenset(map(str.casefold, kb.type_names()))
        if unknown := sorted(wanted - (known := self._types[2])):
            warnings.warn(
                f"No entity has the type {unknown[0]!r}, which `types` names. The KB's are: "
                f"{', '.join(sorted(known)[:20]) or 'none'}{', ...' * (len(known) > 20)}",
                stacklevel=2,
            )

    def vectors(self, store: Store, *, afresh: bool = False) -> EntityVectors | None:
        """Where they are used. They are indexed now if they never were, or `afresh`."""
        with store.lock:
            if self._candidates == "aliases":
                self._index(store, afresh)
                return None
            if afresh or (vectors := self._vectors) is None or vectors.store is not store:
                self._index(store, afresh)
                vectors = self._vectors = EntityVectors(store, self._subwords, self._products)
            vectors.catch_up()
        return vectors

    def words(self, store: Store, *, afresh: bool = False) -> WordIndex | None:
        """Likewise, for a model that matches words."""
        if not self._matches_words:
            return None
        with store.lock:
            if afresh or (index := self._words) is None or index.store is not store:
                self._index(store, afresh)
                index = open_words(
                    store, self._subwords, self._products, reads_forms=self._reads_forms
                )
            if index.revision != store.revision:
                index = caught_up(index)
            self._words = index
        return index

    def _index(self, store: Store, afresh: bool) -> None:
        """Every index that is used, since one pass over the KB builds them all."""
        digests = [table_index.DIGEST]
        digests += [self._subwords.digest] if self._candidates != "aliases" else []
        digests += [digest_of(self._subwords)] if self._matches_words else []
        for digest in digests if afresh else ():
            store.index_files.drop_unless_new(digest, store.revision)
        require_indexes(store, self._subwords, digests)

    def for_another_kb(self) -> "Aligner":
        """It keeps that KB's index open, so that the two do not push each other out."""
        twin = copy.copy(self)
        twin._subwords = self._subwords
        return twin

    @cached_property
    def _subwords(self) -> Subwords:
        tokenizer, table = self.agent.tokenizer, self.agent.word_vectors.numpy(force=True)
        digest = hashlib.sha256((definition := tokenizer.to_dict()["definition"]).encode())
        digest.update(table.tobytes())
        return Subwords(table.astype("f4"), tokenizer.names, digest.hexdigest()[:16], definition)
