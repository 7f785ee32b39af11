"""What the aliases say of each span, for the high-level policy. It informs, and never forbids."""

from collections.abc import Callable, Iterable
from math import log1p
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.episode.entities import AliasTotal
from spacy_he2eel.episode.text import Text, Window
from spacy_he2eel.kb.keys import alias_key, can_name


class SpanEvidence(NamedTuple):
    """All zeros where the KB cannot be asked. The order is part of a saved model's format."""

    asked: float = 1.0
    kb_has_priors: float = 0.0
    is_alias: float = 0.0
    is_exact_alias: float = 0.0
    log_count: float = 0.0
    log_corpus_count: float = 0.0
    in_corpus: float = 0.0
    has_prior: float = 0.0
    has_exact_prior: float = 0.0
    inside_longer_alias: float = 0.0


def span_evidence(
    text: Text,
    window: Window,
    max_words: int,
    totals_of: Callable[[Iterable[str]], dict[str, list[AliasTotal]]],
    *,
    kb_has_priors: bool,
) -> NDArray[np.float32]:
    """`[start word in window, length - 1, features]`"""
    word_keys = [alias_key(text.surface(word, word + 1)) for word in window.words]
    keys = {}
    for start, first_key in enumerate(word_keys):
        key = ""
        for extent, word_key in enumerate(
            word_keys[start : start + max_words] if first_key else ()
        ):
            key += word_key
            keys[start, extent] = key
    totals = totals_of(set(keys.values()))
    evidence = np.zeros((len(word_keys), max_words, len(SpanEvidence._fields)), dtype=np.float32)
    evidence[...] = SpanEvidence(kb_has_priors=kb_has_priors)
    hits = []
    for (start, extent), key in keys.items():
        if key not in totals:
            continue
        first_word = window.words.start + start
        surface = text.surface(first_word, first_word + extent + 1)
        rows = [row for row in totals[key] if can_name(surface, row.alias)]
        is_exact = any(row.alias == surface for row in rows)
        # Keys ignore punctuation, so a trailing comma would otherwise match too.
        if is_exact or (rows and word_keys[start + extent]):
            corpus_count = sum(row.corpus_count for row in rows)
            evidence[start, extent] = SpanEvidence(
                kb_has_priors=kb_has_priors,
                is_alias=1,
                is_exact_alias=is_exact,
                log_count=log1p(sum(row.table_count for row in rows)) / 2,
                log_corpus_count=log1p(corpus_count) / 2,
                in_corpus=corpus_count > 0,
                has_prior=any(row.prior for row in rows),
                has_exact_prior=any(row.prior for row in rows if row.alias == surface),
            )
            hits.append((start, extent))
    inside = evidence[..., SpanEvidence._fields.index("inside_longer_alias")]
    for start, extent in hits:
        for skipped in range(extent + 1):
            inside[start + skipped, : extent - skipped + (skipped > 0)] = 1
    return evidence
