"""A training example as the losses see it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
from spacy.kb import KnowledgeBase
from spacy.tokens import Doc, Span
from spacy.training import Example

from spacy_he2eel.candidates.alias import linked_entities
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.candidates.withheld import Withheld
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.gold import Gold, GoldMention
from spacy_he2eel.episode.state import NIL_ENTITY
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.verdicts import rejected_in
from spacy_he2eel.kb.store import Store
from spacy_he2eel.learning.samples import LabelledText, altered_entries
from spacy_he2eel.learning.typos import with_typos
from spacy_he2eel.pipeline.alignment import UNTYPED, Aligner

_MISSING_IOB = 0
_INSIDE_A_WORD = "start or end inside a word, and are not trained on"


def labelled_text(
    aligner: Aligner,
    example: Example,
    kb: KnowledgeBase | Store,
    links: Iterable[Span],
    problems: Counter[str],
    *,
    is_in_group: bool = False,
    split_tokens: bool = True,
) -> LabelledText:
    """`links` are spans of the reference. `problems` tallies those that cannot be used."""
    doc, reference, text = example.predicted, example.reference, example.reference.text
    if doc.text != text:
        raise He2eelError(
            f"An example's two Docs have different texts, so its offsets cannot be matched: "
            f"{text[:60]!r} and {doc.text[:60]!r}."
        )
    ((aligned, lookup),) = aligner.align([doc], kb, split_tokens=split_tokens)
    if lookup.store is not None:
        counted = reference.ents if lookup.store.has_counted(text) else ()
        known = lookup.store.numbers_of(ent.kb_id_ for ent in counted)
        own = Withheld.of(text, [(ent.text, ent.kb_id_) for ent in counted if ent.kb_id_ in known])
        lookup = replace(lookup, withheld=own)
        lookup = replace(lookup, altered=altered_entries(lookup, own.entities))
    gold = _gold(lookup, reference, links, problems, is_in_group)

    def respelt(words: list[str]) -> Lookup:
        ((_, variant),) = aligner.align([aligned.rewritten(words)], kb, split_tokens=False)
        return replace(variant, withheld=lookup.withheld, altered=lookup.altered)

    @cache
    def lower_cased() -> Lookup:
        return respelt([word.lower() for word in aligned.text.words])

    @cache
    def misspelt() -> Lookup:
        mentions = (bounds.words for bounds in gold.mentions)
        # Seeded by the text, so that a resumed run sees the same typos.
        return respelt(with_typos(aligned.text.words, mentions, Random(text)))

    return LabelledText(aligned.text, gold, lookup, lower_cased, misspelt)


def _gold(
    lookup: Lookup, reference: Doc, links: Iterable[Span], problems: Counter[str], is_in_group: bool
) -> Gold:
    """The reference's labels on our words, by characters."""
    text = lookup.text
    annotated = np.ones(len(text), dtype=bool)
    # Labels in a span group cannot say what is missing, so they are taken as whole.
    for token in () if is_in_group else reference:
        if token.ent_iob == _MISSING_IOB and not token.is_space:
            annotated[text.touching(token.idx, token.idx + len(token)).words] = False
    ents = {}
    for ent in links:
        bounds = text.touching(ent.start_char, ent.end_char)
        if not bounds.words or text.surface(*bounds) != ent.text.strip():
            problems[_INSIDE_A_WORD] += 1
            annotated[bounds.words] = False
        else:
            ents[bounds] = ent
    entities = linked_entities(lookup, {bounds: ent.kb_id_ for bounds, ent in ents.items()})
    mentions = {}
    for bounds, ent in ents.items():
        entity = NIL_ENTITY if ent.kb_id_ == NIL else entities.get(bounds)
        if ent.kb_id_ and entity is None:
            problems["have an id that is not in the KB, and teach only where a mention is"] += 1
        label = None if ent.label_ == UNTYPED else ent.label_
        mentions[bounds] = GoldMention(entity, label)
    rejected, chars = dict[Bounds, list[str]](), reference.text
    for start_char, end_char, kb_id, _ in rejected_in(reference):
        bounds = text.touching(start_char, end_char)
        if bounds.words and text.surface(*bounds) == chars[start_char:end_char]:
            rejected.setdefault(bounds, []).append(kb_id)
        else:
            problems[_INSIDE_A_WORD] += 1
    return Gold(mentions, annotated, rejected)
