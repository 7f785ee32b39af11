"""What the aliases say of each span, for the high-level policy. It informs, and never forbids."""

from collections.abc import Callable, Iterable, Iterator
from math import log1p
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.episode.entities import AliasTotal
from spacy_he2eel.episode.text import Text, Window
from spacy_he2eel.kb.aliases import Aliases
from spacy_he2eel.kb.keys import alias_key, can_name


class SpanEvidence(NamedTuple):
    """All zeros where the KB cannot be asked. The order is part of a saved model's format."""

    asked: float = 1.0
    kb_has_priors: float = 0.0
    kb_breadth: float = 0.0
    is_alias: float = 0.0
    is_exact_alias: float = 0.0
    log_count: float = 0.0
    log_corpus_count: float = 0.0
    in_corpus: float = 0.0
    has_prior: float = 0.0
    has_exact_prior: float = 0.0
    inside_longer_alias: float = 0.0


_INSIDE = SpanEvidence._fields.index("inside_longer_alias")


def span_evidence(
    text: Text,
    window: Window,
    max_words: int,
    aliases: Aliases,
    visible: Callable[[Iterable[AliasTotal]], list[AliasTotal]],
    *,
    blank: SpanEvidence,
) -> NDArray[np.float32]:
    """`[start word in window, length - 1, features]`. A span that is no alias gets `blank`."""
    word_keys = [alias_key(text.surface(word, word + 1)) for word in window.words]
    evidence = np.zeros((len(word_keys), max_words, len(SpanEvidence._fields)), dtype=np.float32)
    evidence[...] = blank
    hits, by_surface = [], dict[str, SpanEvidence | None]()
    for start, extent, totals in _spans_with_a_key(word_keys, max_words, aliases):
        surface = text.surface(*window.span(start, extent))
        if surface not in by_surface:
            by_surface[surface] = _of_alias(surface, visible(totals), blank)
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
    word_keys: list[str], max_words: int, aliases: Aliases
) -> Iterator[tuple[int, int, list[AliasTotal]]]:
    """A span grows by a word only while some alias starts as it does."""
    growing = {start: key for start, key in enumerate(word_keys) if key}
    for extent in range(max_words):
        starts, longer = aliases.starts(growing.values()), {}
        for start, key in growing.items():
            if found := starts[key]:
                if found.totals:
                    yield start, extent, found.totals
                if start + extent + 1 < len(word_keys):
                    longer[start] = key + word_keys[start + extent + 1]
        growing = longer


def _of_alias(surface: str, totals: list[AliasTotal], blank: SpanEvidence) -> SpanEvidence | None:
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
