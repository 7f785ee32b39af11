"""What speaks for a candidate, in terms that carry over to entities and KBs never seen."""

from functools import lru_cache
from typing import NamedTuple

import regex

from spacy_he2eel.kb.keys import alias_key, words_of

_QUALIFIER = regex.compile(r" \(|, ")


class MentionEvidence(NamedTuple):
    """Shared by all of a mention's outcomes. The orders here are part of a saved model's format."""

    is_nil: float
    log_candidates: float
    has_vectors: float
    best_closeness: float
    has_alias: float
    has_exact_alias: float
    kb_has_priors: float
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


def base_name(name: str) -> str:
    """Without a qualifier such as "(river)" or ", Texas"."""
    return _QUALIFIER.split(name, maxsplit=1)[0]


@lru_cache(maxsize=100_000)
def name_evidence(mention: str, name: str) -> NameEvidence:
    said, named, base = words_of(mention), words_of(name), words_of(base_name(name))
    key, base_key = "".join(said), "".join(base)
    shared = len(set(said) & set(named))
    capitals = alias_key("".join(char for char in base_name(name) if char.isupper()))
    return NameEvidence(
        same_name=key == "".join(named),
        same_base_name=key == base_key,
        has_qualifier=base != named,
        starts_with_mention=base[: len(said)] == said,
        ends_with_mention=base[-len(said) :] == said,
        mention_words_in_name=shared / max(len(set(said)), 1),
        name_words_in_mention=shared / max(len(set(named)), 1),
        trigram_overlap=max(_dice(said, base), _dice(said, named)),
        initials_match=len(base) > 1 and key in (capitals, "".join(word[:1] for word in base)),
        same_numbers=regex.findall(r"\d+", mention) == regex.findall(r"\d+", name),
    )


def _dice(left: tuple[str, ...], right: tuple[str, ...]) -> float:
    ours, theirs = (
        {f" {word} "[start : start + 3] for word in words for start in range(len(word))}
        for words in (left, right)
    )
    return 2 * len(ours & theirs) / max(len(ours) + len(theirs), 1)
