"""What speaks for a candidate, in terms that carry over to entities and KBs never seen."""

import re
from functools import lru_cache
from typing import NamedTuple

from spacy_he2eel.kb.keys import alias_key, split_words

_QUALIFIER = re.compile(r" \(|, ")
_NUMBER = re.compile(r"\d+")


class MentionEvidence(NamedTuple):
    """Shared by all of a mention's outcomes. The orders here are part of a saved model's format."""

    is_nil: float
    log_candidates: float
    has_vectors: float
    best_closeness: float
    has_alias: float
    has_exact_alias: float
    kb_has_priors: float
    kb_breadth: float
    has_priors: float
    has_exact_priors: float
    log_total_count: float
    log_total_corpus_count: float
    log_words: float
    is_upper: float
    has_fuller_form: float
    fuller_form_is_unknown: float
    is_defined_here: float
    same_text_was_linked: float
    same_text_was_nil: float
    fuller_form_was_linked: float
    fuller_form_was_nil: float


class AliasEvidence(NamedTuple):
    by_alias: float
    exact: float
    generated: float
    misspelt: float
    nearest: float
    closeness: float
    is_closest: float
    has_prior: float
    has_exact_prior: float
    prior: float
    log_prior: float
    count_share: float
    log_count_share: float
    has_count: float
    log_count: float
    corpus_share: float
    log_corpus_count: float
    log_entity_count: float
    log_entity_corpus_count: float


class NameEvidence(NamedTuple):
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


class DocumentEvidence(NamedTuple):
    name_is_another_mention: float
    qualifier_in_text: float
    whole_qualifier_in_text: float
    description_in_text: float
    other_mentions_support: float
    other_mentions_allow: float
    fuller_form_support: float
    definition_support: float
    is_linked: float
    same_text_link_share: float
    fuller_form_link: float
    qualifier_in_links: float
    qualifier_link_share: float


N_LINK_FEATURES = sum(
    len(group._fields) for group in (MentionEvidence, AliasEvidence, NameEvidence, DocumentEvidence)
)


class Name(NamedTuple):
    """What is compared of a name or a mention. Its base lacks a qualifier such as "(river)"."""

    words: tuple[str, ...]
    distinct_words: frozenset[str]
    trigrams: frozenset[str]
    base: tuple[str, ...]
    base_trigrams: frozenset[str]
    acronyms: tuple[str, ...]
    numbers: list[str]


@lru_cache(maxsize=20_000)
def parse_name(name: str) -> Name:
    base_text = _QUALIFIER.split(name, maxsplit=1)[0]
    words = split_words(name)
    trigrams = _trigrams(words)
    base = words if base_text == name else split_words(base_text)
    acronyms: tuple[str, ...] = ()
    if len(base) > 1:
        capitals = alias_key("".join(filter(str.isupper, base_text)))
        acronyms = (capitals, "".join([word[:1] for word in base]))
    base_trigrams = trigrams if base == words else _trigrams(base)
    return Name(
        words, frozenset(words), trigrams, base, base_trigrams, acronyms, _NUMBER.findall(name)
    )


@lru_cache(maxsize=100_000)
def name_evidence(surface: str, entity_name: str) -> NameEvidence:
    mention, name = parse_name(surface), parse_name(entity_name)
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


@lru_cache(maxsize=50_000)
def _word_trigrams(word: str) -> tuple[str, ...]:
    padded = f" {word} "
    return tuple([padded[start : start + 3] for start in range(len(word))])


def _dice(ours: frozenset[str], theirs: frozenset[str]) -> float:
    return 2 * len(ours & theirs) / (len(ours) + len(theirs) or 1)
