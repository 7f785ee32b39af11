"""A Doc as the steps see it: its words and windows, and its view of the knowledge base."""

import copy
import hashlib
import warnings
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import log

from spacy.attrs import IDX, IS_SPACE, LENGTH
from spacy.kb import KnowledgeBase
from spacy.tokens import Doc, Span

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.candidates import all_sources
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.episode.text import (
    Bounds,
    Text,
    plan_windows,
    respell_capitals,
    shape_of,
    stream_safe,
    without_long_tails,
)
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb import table_index
from spacy_he2eel.kb.embedding import Subwords
from spacy_he2eel.kb.index import EntityVectors
from spacy_he2eel.kb.indexing import require_indexes
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.word_index import UNKNOWN_TABLE, WordIndex, caught_up, digest_of, open_words
from spacy_he2eel.pipeline.settings import Settings

SpanGetter = Callable[[list[Doc]], list[list[Span]]]

UNTYPED = "ENTITY"
# In a table of one field, an alias is nearly always meant. In an encyclopedia, most words are one.
_SMALL_KB, _LARGE_KB = 20_000, 400_000


class AlignedDoc:
    """The one place where tokens and words are converted."""

    def __init__(self, doc: Doc, agent: Agent, window_spans: Sequence[Span]) -> None:
        self.doc = doc
        starts, lengths, is_space = doc.to_array([IDX, LENGTH, IS_SPACE]).T
        self._token_indices = (is_space == 0).nonzero()[0].tolist()
        starts, ends = (offsets[is_space == 0].tolist() for offsets in (starts, starts + lengths))
        chars = stream_safe(doc.text)
        words = [chars[start:end] for start, end in zip(starts, ends, strict=True)]
        after_space = [not start or chars[start - 1].isspace() for start in starts]
        # A word may take a quarter of a window at most, or a tiny encoder could not hold it.
        longest = max(agent.frame.plain_pieces // 4, 1)
        pieces = [p[:longest] for p in agent.tokenizer.words(respell_capitals(words), after_space)]
        windows = plan_windows(
            [len(word) for word in pieces],
            (self.bounds(span).words for span in window_spans),
            max_pieces=agent.frame.plain_pieces,
            max_mention_words=agent.architecture.max_mention_words,
        )
        self.text = Text(
            without_long_tails(chars, starts, ends),
            start_chars=starts,
            end_chars=ends,
            pieces=pieces,
            shapes=[shape_of(word) for word in words],
            windows=windows,
        )

    def bounds(self, span: Span) -> Bounds:
        """The words of a span of this Doc. A span of white space has none."""
        return Bounds(*(bisect_left(self._token_indices, i) for i in (span.start, span.end)))

    def span(self, bounds: Bounds, label: str = "", kb_id: str = "") -> Span:
        """The Doc's span of these words, with any white space between them."""
        start, last = (
            self._token_indices[bounds.start_word],
            self._token_indices[bounds.end_word - 1],
        )
        return Span(self.doc, start, last + 1, label=label, kb_id=kb_id)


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
        self._vectors: EntityVectors | None = None
        self._words: WordIndex | None = None
        self._types: tuple[Store | None, int, frozenset[str]] = None, 0, frozenset()

    def align(self, doc: Doc, kb: KnowledgeBase | Store) -> tuple[AlignedDoc, Lookup]:
        """The Doc's words and windows, and its view of `kb`, which is indexed if need be."""
        aligned, limits = (
            AlignedDoc(doc, self.agent, self._get_spans([doc])[0]),
            self.agent.architecture,
        )
        lookup = partial(
            Lookup, aligned.text, self._sources, limits.max_candidates, limits.n_nearest
        )
        if isinstance(kb, Store):
            size = min(max(len(kb), _SMALL_KB), _LARGE_KB)
            return aligned, lookup(
                kb,
                self.vectors(kb),
                uses_aliases=self._candidates != "vectors",
                has_priors=kb.has_priors,
                words=self.words(kb),
                kb_size=log(size / _SMALL_KB, _LARGE_KB / _SMALL_KB),
            )
        if self._candidates == "vectors":
            raise He2eelError(
                f"A {type(kb).__name__} cannot list its entities, so it has no entity vectors. "
                "Set he2eel's `candidates` to 'all', or use a DiskKB."
            )
        words = WordIndex(self._subwords, UNKNOWN_TABLE) if self._matches_words else None
        return aligned, lookup(offers=lambda b: kb.get_candidates(aligned.span(b)), words=words)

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
                vectors = self._vectors = EntityVectors(store, self._subwords)
            vectors.catch_up()
        return vectors

    def words(self, store: Store, *, afresh: bool = False) -> WordIndex | None:
        """Likewise, for a model that matches words."""
        if not self._matches_words:
            return None
        with store.lock:
            if afresh or (index := self._words) is None or index.store is not store:
                self._index(store, afresh)
                index = open_words(store, self._subwords)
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
