"""What the KB says of each span, for the high-level policy. It informs, and never forbids."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from math import log1p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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


_key_of = lru_cache(maxsize=100_000)(alias_key)
_INSIDE = AliasEvidence._fields.index("inside_longer_alias")


def look_up_together(windows: Iterable[tuple[Lookup, Window]], max_words: int) -> None:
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
    lookup: Lookup, window: Window, max_words: int, features: Sequence[str]
) -> NDArray[np.float32]:
    """`[start word in window, length - 1, features]`"""
    if (key := (window, lookup.has_priors)) not in lookup.text_cache:
        evidence = np.zeros((len(window.words), max_words, len(features)), np.float32)
        for group, compute in GROUPS.items():
            if wanted := [name for name in group._fields if name in features]:
                values = compute(lookup, window, max_words)
                columns = [features.index(name) for name in wanted]
                if tuple(features) == group._fields:
                    evidence = values
                else:
                    evidence[..., columns] = values[..., list(map(group._fields.index, wanted))]
        lookup.text_cache[key] = evidence
    return lookup.text_cache[key]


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


GROUPS: dict[Any, Callable[[Lookup, Window, int], NDArray[np.float32]]] = {AliasEvidence: _by_alias}
