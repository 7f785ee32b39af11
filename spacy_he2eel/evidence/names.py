"""Features of an entity's name, beside the span and the text, where the word index is not used."""

import re
from collections.abc import Set
from functools import lru_cache
from operator import contains
from typing import NamedTuple

import numpy as np

from spacy_he2eel.caching import kept_for_strings
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.evidence.candidates import Candidates
from spacy_he2eel.kb.arrays import Array, Bags, Coded, Tally
from spacy_he2eel.kb.keys import alias_key, base_of, split_words, words_of

_NUMBER = re.compile(r"\d+")


class NameEvidence(NamedTuple):
    """Of one surface and one name."""

    same_name: float
    same_base_name: float
    has_qualifier: float
    starts_with_mention: float
    ends_with_mention: float
    mention_words_in_name: float
    name_words_in_mention: float
    trigram_overlap: float
    initials_match: float
    same_numbers: float


class QualifierEvidence(NamedTuple):
    """`[candidates]` each. The qualifier is the words of the name that the span lacks."""

    name_is_another_mention: Array
    qualifier_in_text: Array
    whole_qualifier_in_text: Array
    description_in_text: Array
    qualifier_in_links: Array
    qualifier_link_share: Array


def of_names(batch: Candidates) -> Array:
    """`[features of NameEvidence, candidates]`"""
    names = batch.scope.names(batch.found["number"])
    return (
        batch.surfaces.map_with(names, name_evidence, np.float32)
        .reshape(-1, len(NameEvidence._fields))
        .T
    )


def of_qualifiers(batch: Candidates) -> QualifierEvidence:
    """Of each candidate's entity."""
    context, (entities, of_entity), linked = batch.context, batch.entities, batch.context.linked
    documents, (surfaces, of_surface) = batch.documents, batch.surfaces.used()
    phrases = [
        [dict.fromkeys(words_of(phrase)) for phrase in column]
        for column in (
            *((e.name for e in entities), (e.description for e in entities)),
            *(surfaces, (e.name for e in linked.entities)),
        )
    ]
    words = Coded.of(word for column in phrases for phrase in column for word in phrase)
    every = Bags.of(words.codes, [len(phrase) for column in phrases for phrase in column])
    firsts = np.cumsum(list(map(len, phrases)))
    names, descriptions = every.take(of_entity), every.take(firsts[0] + of_entity)
    said, of_links = every.take(firsts[1] + of_surface), every.take(np.arange(*firsts[2:]))
    qualifiers = names.where(Tally(said.owners, said.items)(names.owners, names.items) == 0)
    texts = Coded(list(map(_words_in, batch.scope.lookups)), documents)

    def share_in_text(bags: Bags) -> Array:
        is_there = texts.take(bags.owners).map_with(Coded(words.values, bags.items), contains)
        return bags.total(is_there) / bags.sizes.clip(min=1)

    # An entity that is linked already must not count as its own neighbour.
    is_linked = Tally(linked.documents, batch.scope.identities(linked.numbers))
    neighbours = Tally(linked.documents[of_links.owners], of_links.items)(
        documents[qualifiers.owners], qualifiers.items
    )
    meets_links = qualifiers.total(neighbours) > 0
    neighbours = neighbours - is_linked(documents, batch.identities)[qualifiers.owners]
    most = neighbours.max(initial=0)
    fewest, n_linked = (
        (most - qualifiers.best(most - neighbours)) * meets_links,
        np.bincount(linked.documents, minlength=len(texts.values)),
    )
    bases = Coded([_parse_name(entity.name).base for entity in entities], of_entity)
    base_forms = Coded(range(len(texts.values)), documents).map_with(
        bases, context.mentioned, np.int64
    )
    return QualifierEvidence(
        name_is_another_mention=(base_forms >= 0) & (base_forms != batch.spans.forms[batch.owners]),
        qualifier_in_text=(in_text := share_in_text(qualifiers)),
        whole_qualifier_in_text=in_text == 1,
        description_in_text=share_in_text(descriptions),
        qualifier_in_links=qualifiers.total(neighbours > 0) / qualifiers.sizes.clip(min=1),
        qualifier_link_share=3 * fewest / (n_linked[documents] + 2),
    )


def _words_in(lookup: Lookup) -> Set[str]:
    if "words" not in lookup.text_cache:
        lookup.text_cache["words"] = set(split_words(lookup.text.chars))
    return lookup.text_cache["words"]


class _Name(NamedTuple):
    """What is compared of a name or a mention. Its base lacks a qualifier such as "(river)"."""

    words: tuple[str, ...]
    distinct_words: frozenset[str]
    trigrams: frozenset[str]
    base: tuple[str, ...]
    base_trigrams: frozenset[str]
    acronyms: tuple[str, ...]
    numbers: list[str]


@lru_cache(maxsize=20_000)
def _parse_name(name: str) -> _Name:
    base_text = base_of(name)
    words = split_words(name)
    trigrams = _trigrams(words)
    base = words if base_text == name else split_words(base_text)
    acronyms: tuple[str, ...] = ()
    if len(base) > 1:
        capitals = alias_key("".join(filter(str.isupper, base_text)))
        acronyms = (capitals, "".join([word[:1] for word in base]))
    base_trigrams = trigrams if base == words else _trigrams(base)
    return _Name(
        words, frozenset(words), trigrams, base, base_trigrams, acronyms, _NUMBER.findall(name)
    )


@kept_for_strings
def name_evidence(surface: str, entity_name: str) -> NameEvidence:
    """Compares a span's characters with an entity's name."""
    mention, name = _parse_name(surface), _parse_name(entity_name)
    said, base = mention.words, name.base
    key = "".join(said)
    shared = len(mention.distinct_words & name.distinct_words)
    overlap = _dice(mention.trigrams, name.trigrams)
    if base != name.words:
        overlap = max(overlap, _dice(mention.trigrams, name.base_trigrams))
    return NameEvidence(
        same_name=key == "".join(name.words),
        same_base_name=key == "".join(base),
        has_qualifier=base != name.words,
        starts_with_mention=base[: len(said)] == said,
        ends_with_mention=base[-len(said) :] == said,
        mention_words_in_name=shared / (len(mention.distinct_words) or 1),
        name_words_in_mention=shared / (len(name.distinct_words) or 1),
        trigram_overlap=overlap,
        initials_match=key in name.acronyms,
        same_numbers=mention.numbers == name.numbers,
    )


def _trigrams(words: tuple[str, ...]) -> frozenset[str]:
    return frozenset().union(*map(_word_trigrams, words))


@kept_for_strings
def _word_trigrams(word: str) -> tuple[str, ...]:
    padded = f" {word} "
    return tuple([padded[start : start + 3] for start in range(len(word))])


def _dice(ours: frozenset[str], theirs: frozenset[str]) -> float:
    return 2 * len(ours & theirs) / (len(ours) + len(theirs) or 1)
