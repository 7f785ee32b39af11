"""What the KB says of each span, for the high-level policy. It informs, and never forbids."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from math import log1p
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.candidates import words
from spacy_he2eel.candidates.document import matches_of
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.candidates.spelling import closeness
from spacy_he2eel.candidates.vector import nearest
from spacy_he2eel.episode.text import Window
from spacy_he2eel.episode.vectors import MENTION_WIDTH, NO_VECTOR
from spacy_he2eel.kb.keys import alias_key, can_name, words_of
from spacy_he2eel.kb.reader import AliasTotal
from spacy_he2eel.kb.store import Store

_NEIGHBOURS = 4
# A span is asked about before its context is known, and each entity has a context vector.
_BEST_COSINE_WITHOUT_CONTEXT = 0.9


class AliasEvidence(NamedTuple):
    """All zeros where the KB cannot be asked."""

    asked: float = 1.0
    kb_has_priors: float = 0.0
    kb_size: float = 0.0
    is_alias: float = 0.0
    is_exact_alias: float = 0.0
    log_count: float = 0.0
    log_corpus_count: float = 0.0
    in_corpus: float = 0.0
    has_prior: float = 0.0
    has_exact_prior: float = 0.0
    inside_longer_alias: float = 0.0


class ResemblanceEvidence(NamedTuple):
    """How the span's words match an alias's, in any order or form. It needs the word index."""

    is_partial_match: float
    is_whole_match: float  # An alias counts too, unless it is one word in lower case.
    is_whole_name_word: float  # A whole match of one word, in a table of names.
    is_whole_term_word: float
    match_cosine: float
    cosine_around: float  # The best of a longer span that holds it.
    table_holds_terms: float


_WHOLE = 0.9
_IS_ALIAS = AliasEvidence._fields.index("is_alias")
_key_of = lru_cache(maxsize=100_000)(alias_key)
_INSIDE = AliasEvidence._fields.index("inside_longer_alias")


def _look_up_together(windows: Iterable[tuple[Lookup, Window]], max_words: int) -> None:
    """So that `span_evidence` finds the KB's answers ready, after a few queries in all."""
    keys: dict[Store, list[str]] = {}
    for lookup, window in windows:
        is_new = (window, lookup.has_priors) not in lookup.text_cache
        if is_new and lookup.store is not None and lookup.uses_aliases:
            # No key has a space, so no span runs on into the next window.
            keys.setdefault(lookup.store, []).extend([*_word_keys(lookup, window), " "])
    for store, joined in keys.items():
        list(_spans_with_a_key(joined, max_words, store))


def _word_keys(lookup: Lookup, window: Window) -> list[str]:
    return list(map(_key_of, lookup.text.words[window.words.start : window.words.stop]))


def span_evidence(
    windows: Sequence[tuple[Lookup, Window]], max_words: int, features: Sequence[str]
) -> NDArray[np.float32]:
    """`[windows, start word, length - 1, features]`, padded with zeros."""
    words.propose_for(lookup for lookup, _ in windows if lookup.words is not None)
    _look_up_together(windows, max_words)
    longest = max(len(window.words) for _, window in windows)
    evidence = np.zeros((len(windows), longest, max_words, len(features)), np.float32)
    columns = [FEATURES.index(name) for name in features]
    for padded, (lookup, window) in zip(evidence, windows, strict=True):
        if (key := (window, lookup.has_priors)) not in lookup.text_cache:
            by_alias = _by_alias(lookup, window, max_words)
            by_words = _by_words(lookup, window, by_alias[..., _IS_ALIAS] > 0)
            lookup.text_cache[key] = np.concatenate([by_alias, by_words], 2)[..., columns]
        padded[: len(window.words)] = lookup.text_cache[key]
    return evidence


def nearest_match(lookup: Lookup, surface: str) -> tuple[float, float]:
    """For the span memory: the best cosine, and the best closeness, of any entity."""
    assert lookup.vectors is not None
    if (key := ("nearest", surface)) not in lookup.cache:
        query = NO_VECTOR.copy()
        query[:MENTION_WIDTH] = lookup.vectors.embedder.mentions([words_of(surface)])[0]
        near = nearest(lookup, surface, query, _NEIGHBOURS, trust_words=True)
        cosine = max((float(entry.vector @ query) for entry in near), default=0)
        closest = max((closeness(surface, entry) for entry in near), default=0)
        lookup.cache[key] = cosine / _BEST_COSINE_WITHOUT_CONTEXT, closest
    return lookup.cache[key]


def _by_alias(lookup: Lookup, window: Window, max_words: int) -> NDArray[np.float32]:
    evidence = np.zeros((len(window.words), max_words, len(AliasEvidence._fields)), np.float32)
    if lookup.store is None or not lookup.uses_aliases:
        return evidence
    evidence[...] = blank = AliasEvidence(kb_has_priors=lookup.has_priors, kb_size=lookup.kb_size)
    word_keys = _word_keys(lookup, window)
    hits, by_surface = [], dict[str, AliasEvidence | None]()
    for start, extent, totals in _spans_with_a_key(word_keys, max_words, lookup.store):
        surface = lookup.text.surface(*window.span(start, extent))
        if surface not in by_surface:
            if lookup.withheld:
                totals = lookup.withheld.totals(totals, with_priors=lookup.has_priors)
            by_surface[surface] = _of_alias(surface, totals, blank)
        found = by_surface[surface]
        # Keys ignore punctuation, so a trailing comma would otherwise match too.
        if found and (found.is_exact_alias or word_keys[start + extent]):
            evidence[start, extent] = found
            hits.append((start, extent))
    for start, extent in hits:
        for skipped in range(extent + 1 if extent else 0):
            evidence[start + skipped, : extent - skipped + (skipped > 0), _INSIDE] = 1
    return evidence


def _spans_with_a_key(
    word_keys: list[str], max_words: int, store: Store
) -> Iterator[tuple[int, int, list[AliasTotal]]]:
    """A span grows by a word only while some alias starts as it does."""
    growing = {start: key for start, key in enumerate(word_keys) if key}
    for extent in range(max_words):
        starts, longer = store.starting_with(growing.values()), {}
        for start, key in growing.items():
            if (totals := starts[key]) is not None:
                if totals:
                    yield start, extent, totals
                if start + extent + 1 < len(word_keys):
                    longer[start] = key + word_keys[start + extent + 1]
        if not (growing := longer):
            return


def _of_alias(surface: str, totals: list[AliasTotal], blank: AliasEvidence) -> AliasEvidence | None:
    if not (rows := [row for row in totals if can_name(surface, row.alias)]):
        return None
    exact = [row for row in rows if row.alias == surface]
    _, table_counts, corpus_counts, _, priors = zip(*rows, strict=True)
    return blank._replace(
        is_alias=1,
        is_exact_alias=bool(exact),
        log_count=log1p(sum(table_counts)) / 2,
        log_corpus_count=log1p(sum(corpus_counts)) / 2,
        in_corpus=any(corpus_counts),
        has_prior=any(priors),
        has_exact_prior=bool(exact and exact[0].prior),
    )


def _by_words(lookup: Lookup, window: Window, is_alias: NDArray[np.bool_]) -> NDArray[np.float32]:
    if lookup.words is None or not lookup.uses_aliases:
        return np.zeros((*is_alias.shape, len(ResemblanceEvidence._fields)), np.float32)
    text, first, proposed = lookup.text, window.words.start, words.propose(lookup)
    cosines, around = np.zeros((2, *is_alias.shape))
    for bounds in words.propose_in(lookup, window):
        start, extent = bounds.start_word - first, len(bounds.words) - 1
        if extent >= is_alias.shape[1]:
            continue
        cosine = proposed[bounds]
        # The index has a training text's own mentions, which a new text's would not be among.
        is_own = lookup.withheld and text.surface(*bounds) in lookup.withheld.aliases
        if is_own and not is_alias[start, extent]:
            cosine = max((c.closeness for c in matches_of(lookup, bounds)), default=0)
        cosines[start, extent] = cosine
        for skipped in range(min(extent + 1, len(around) - start) if extent else 0):
            inside = around[start + skipped, : extent - skipped + (skipped > 0)]
            np.maximum(inside, cosine, out=inside)
    is_alias[:, 0] &= [not word.islower() for word in text.words[first : window.words.stop]]
    is_whole, holds_terms = is_alias | (cosines >= _WHOLE), words.holds_terms(lookup.words)
    is_whole_word = is_whole & (np.arange(is_alias.shape[1]) == 0)
    columns = ((cosines > 0) & ~is_whole, is_whole, is_whole_word & (not holds_terms))
    rest = (is_whole_word & holds_terms, cosines, around, np.full(cosines.shape, holds_terms))
    return np.stack([*columns, *rest], axis=2, dtype=np.float32)


FEATURES = (*AliasEvidence._fields, *ResemblanceEvidence._fields)
