"""Pairing each Doc with its own view of the knowledge base."""

from collections import Counter
from collections.abc import Sequence

from spacy.kb import KnowledgeBase
from spacy.tokens import Doc
from spacy.training import Example

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.lookup import DocumentLookup, ForeignLookup, NameIndex, StoreLookup
from spacy_he2eel.learning.lessons import LabelledText
from spacy_he2eel.pipeline.alignment import AlignedDoc
from spacy_he2eel.pipeline.shim import SpanGetter


class Preparer:
    def __init__(self, agent: Agent, get_spans: SpanGetter) -> None:
        self.agent, self._get_spans = agent, get_spans
        self._names = NameIndex(agent.tokenizer.names)

    def unlabelled(
        self, doc: Doc, kb: KnowledgeBase, own_links: Sequence[tuple[str, str]] = ()
    ) -> tuple[AlignedDoc, DocumentLookup]:
        aligned = AlignedDoc(doc, self.agent, self._get_spans([doc])[0])
        limits = {
            "max_candidates": self.agent.architecture.max_candidates,
            "max_mention_words": self.agent.architecture.max_mention_words,
        }
        if isinstance(kb, DiskKB):
            lookup = StoreLookup(aligned.text, kb.store, self._names, own_links=own_links, **limits)
            return aligned, lookup
        return aligned, ForeignLookup(aligned.text, kb, aligned.span, **limits)

    def labelled(self, example: Example, kb: KnowledgeBase, problems: Counter[str]) -> LabelledText:
        reference, text = example.reference, example.reference.text
        if example.predicted.text != text:
            raise He2eelError(
                f"An example's two Docs have different texts, so its offsets cannot be matched: "
                f"{text[:60]!r} and {example.predicted.text[:60]!r}."
            )
        own_links = []
        if isinstance(kb, DiskKB) and kb.store.has_counted(text):
            own_links = [(ent.text, ent.kb_id_) for ent in reference.ents if ent.kb_id_ in kb]
        aligned, lookup = self.unlabelled(example.predicted, kb, own_links)
        return LabelledText(aligned.text, aligned.gold(reference, lookup, problems), lookup)
