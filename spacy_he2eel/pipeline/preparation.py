"""Pairing each Doc with its own view of the knowledge base."""

import copy
import hashlib
from collections import Counter
from functools import cache, cached_property
from random import Random

from spacy.kb import KnowledgeBase
from spacy.tokens import Doc
from spacy.training import Example

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.episode.text import Text
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.aliases import Aliases
from spacy_he2eel.kb.lookup import DocumentLookup, ForeignLookup, NameIndex, StoreLookup
from spacy_he2eel.kb.own_links import OwnLinks
from spacy_he2eel.kb.vectors.memory import EntityMemory
from spacy_he2eel.kb.vectors.subwords import Subwords
from spacy_he2eel.learning.lessons import LabelledText
from spacy_he2eel.learning.typos import with_typos
from spacy_he2eel.pipeline.alignment import AlignedDoc
from spacy_he2eel.pipeline.shim import SpanGetter

_NO_LINKS = OwnLinks()


class Preparer:
    """`sources` is the `candidates` setting."""

    def __init__(self, agent: Agent, get_spans: SpanGetter, sources: str) -> None:
        self.agent, self._get_spans, self._sources = agent, get_spans, sources
        self._names = NameIndex(agent.tokenizer.names)
        self._memory: EntityMemory | None = None
        self._aliases: Aliases | None = None

    @cached_property
    def subwords(self) -> Subwords:
        encoder, tokenizer = self.agent.encoder, self.agent.tokenizer
        digest = hashlib.sha256(tokenizer.to_dict()["definition"].encode())
        for tensor in (encoder.piece_table, encoder.principal_axes):
            digest.update(tensor.numpy(force=True).tobytes())
        table = encoder.reduced_piece_table().numpy()
        return Subwords(table, tokenizer.names, digest.hexdigest()[:16])

    def for_another_kb(self) -> "Preparer":
        """With caches of its own, so that the two KBs do not push each other out."""
        twin = copy.copy(self)
        twin.subwords, twin._names = self.subwords, NameIndex(self.agent.tokenizer.names)
        return twin

    def memory(self, kb: KnowledgeBase) -> EntityMemory | None:
        """The KB's entity vectors, where they are used. They are indexed now if they never were."""
        if self._sources == "aliases" or not isinstance(kb, DiskKB):
            return None
        if self._memory is None or self._memory.store is not kb.store:
            self._memory = EntityMemory(kb.store, self.subwords)
        self._memory.catch_up()
        return self._memory

    def unlabelled(
        self, doc: Doc, kb: KnowledgeBase, own: OwnLinks = _NO_LINKS
    ) -> tuple[AlignedDoc, DocumentLookup]:
        aligned = AlignedDoc(doc, self.agent, self._get_spans([doc])[0])
        architecture = self.agent.architecture
        limits = {
            "max_candidates": architecture.max_candidates,
            "max_mention_words": architecture.max_mention_words,
        }
        if isinstance(kb, DiskKB):
            aliases, store = self._aliases, kb.store
            if aliases is None or (aliases.store, aliases.revision) != (store, store.revision):
                aliases = self._aliases = Aliases(store)
            return aligned, StoreLookup(
                aligned.text,
                aliases,
                self._names,
                self.memory(kb),
                own,
                uses_aliases=self._sources != "vectors",
                n_nearest=architecture.n_nearest,
                **limits,
            )
        if self._sources == "vectors":
            raise He2eelError(
                f"A {type(kb).__name__} cannot list its entities, so it has no entity vectors. "
                "Set he2eel's `candidates` to 'all', or use a DiskKB."
            )
        return aligned, ForeignLookup(aligned.text, kb, aligned.span, **limits)

    def labelled(self, example: Example, kb: KnowledgeBase, problems: Counter[str]) -> LabelledText:
        reference, text = example.reference, example.reference.text
        if example.predicted.text != text:
            raise He2eelError(
                f"An example's two Docs have different texts, so its offsets cannot be matched: "
                f"{text[:60]!r} and {example.predicted.text[:60]!r}."
            )
        own = _NO_LINKS
        if isinstance(kb, DiskKB) and kb.store.has_counted(text):
            own = OwnLinks(text, [(e.text, e.kb_id_) for e in reference.ents if e.kb_id_ in kb])
        doc = example.predicted
        aligned, lookup = self.unlabelled(doc, kb, own)

        gold = aligned.gold(reference, lookup, problems)

        def respelt(words: list[str]) -> tuple[Text, DocumentLookup]:
            spaces = [bool(token.whitespace_) for token in doc]
            variant, its_lookup = self.unlabelled(Doc(doc.vocab, words, spaces), kb, own)
            return variant.text, its_lookup

        @cache
        def lower_cased() -> tuple[Text, DocumentLookup]:
            return respelt([token.lower_ for token in doc])

        @cache
        def misspelt() -> tuple[Text, DocumentLookup]:
            mentions = (range(span.start, span.end) for span in map(aligned.span, gold.mentions))
            # Seeded by the text, so that a resumed run sees the same typos.
            return respelt(with_typos([token.text for token in doc], mentions, Random(text)))

        return LabelledText(aligned.text, gold, lookup, lower_cased, misspelt)
