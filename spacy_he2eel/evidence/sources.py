"""Features of how a span's candidates were found, and of their counts and priors."""

from typing import NamedTuple

import numpy as np

from spacy_he2eel.candidates.found import Source
from spacy_he2eel.evidence.candidates import Candidates
from spacy_he2eel.kb.arrays import Array
from spacy_he2eel.kb.keys import words_of

SMOOTHING = 0.01


class MentionEvidence(NamedTuple):
    """`[spans]` each: shared by all of a span's outcomes."""

    is_nil: Array  # `link_evidence` sets it for each NIL.
    log_candidates: Array
    has_vectors: Array
    best_closeness: Array
    has_alias: Array
    has_exact_alias: Array
    kb_has_priors: Array
    kb_size: Array
    has_priors: Array
    has_exact_priors: Array
    log_total_count: Array
    log_total_corpus_count: Array
    log_words: Array
    is_upper: Array
    has_fuller_form: Array
    fuller_form_is_unknown: Array
    is_defined_here: Array
    same_text_was_linked: Array
    same_text_was_nil: Array
    fuller_form_was_linked: Array
    fuller_form_was_nil: Array


class SourceEvidence(NamedTuple):
    """`[candidates]` each."""

    by_alias: Array
    exact: Array
    generated: Array
    misspelt: Array
    nearest: Array
    closeness: Array
    is_closest: Array
    has_prior: Array
    has_exact_prior: Array
    prior: Array
    log_prior: Array
    count_share: Array
    log_count_share: Array
    has_count: Array
    log_count: Array
    corpus_share: Array
    log_corpus_count: Array
    log_entity_count: Array
    log_entity_corpus_count: Array


def of_mentions(batch: Candidates) -> MentionEvidence:
    """Of each span, and of its candidates together."""
    spans, context, found, own = batch.spans, batch.context, batch.found, batch.by_span
    lookups, fuller, links = batch.scope.lookups, spans.fuller_forms, context.links

    def by_form(forms: Array) -> Array:
        """`[forms]`: whether it is among these."""
        return np.bincount(forms, minlength=len(context.forms)) > 0

    was_linked, was_nil = (by_form(links.forms[x]) for x in (links.linked >= 0, links.linked < 0))
    is_known = by_form(context.matches["span"])
    return MentionEvidence(
        is_nil=np.zeros(len(spans)),
        log_candidates=np.log1p(own.total(found["source"] != Source.VECTOR)) / 2,
        has_vectors=batch.scope.has_vectors[spans.documents],
        best_closeness=own.best(found["closeness"]) ** 2,
        has_alias=own.total(found["source"] == Source.ALIAS) > 0,
        has_exact_alias=own.total(found["exact"]) > 0,
        kb_has_priors=batch.scope.has_priors[spans.documents],
        kb_size=np.array([lookup.kb_size for lookup in lookups])[spans.documents],
        has_priors=own.total(found["prior"]) > 0,
        has_exact_priors=own.total(found["exact_prior"]) > 0,
        log_total_count=np.log1p(own.total(found["table_count"])) / 2,
        log_total_corpus_count=np.log1p(own.total(found["corpus_count"])) / 2,
        log_words=np.log1p(spans.surfaces.strings.map(lambda s: len(words_of(s)), np.int64)),
        is_upper=spans.surfaces.strings.map(str.isupper),
        has_fuller_form=fuller.sizes > 0,
        fuller_form_is_unknown=(fuller.sizes > 0) & (fuller.total(is_known[fuller.items]) == 0),
        is_defined_here=by_form(np.array(list(context.definitions), np.int64))[spans.forms],
        same_text_was_linked=was_linked[spans.forms],
        same_text_was_nil=was_nil[spans.forms],
        fuller_form_was_linked=fuller.total(was_linked[fuller.items]) > 0,
        fuller_form_was_nil=fuller.total(was_nil[fuller.items]) > 0,
    )


def of_sources(batch: Candidates) -> SourceEvidence:
    """Of each candidate, beside its span's others."""
    found, bags, sources = batch.found, batch.by_span, batch.found["source"]
    closeness, count, corpus_count = found["closeness"], found["table_count"], found["corpus_count"]
    total_prior = bags.total(found["prior"])[bags.owners]
    prior = found["prior"] / np.where(total_prior, total_prior, 1)
    smoothed = (count + SMOOTHING) * (sources != Source.VECTOR)
    share = smoothed / bags.total(smoothed).clip(min=SMOOTHING)[bags.owners]
    share[sources == Source.VECTOR] = SMOOTHING**2
    return SourceEvidence(
        by_alias=sources == Source.ALIAS,
        exact=found["exact"],
        generated=sources == Source.GENERATION,
        misspelt=sources == Source.SPELLING,
        nearest=sources == Source.VECTOR,
        closeness=2 * closeness**2,
        is_closest=(closeness == bags.best(closeness)[bags.owners]) & (closeness > 0),
        has_prior=prior > 0,
        has_exact_prior=found["exact_prior"] > 0,
        prior=prior,
        log_prior=np.log1p(1000 * prior) / 3,
        count_share=share,
        log_count_share=np.log(share) / 3,
        has_count=count > 0,
        log_count=np.log1p(count) / 2,
        corpus_share=corpus_count / (bags.total(corpus_count)[bags.owners] + 1),
        log_corpus_count=np.log1p(corpus_count) / 2,
        log_entity_count=np.log1p(found["entity_table_count"]) / 3,
        log_entity_corpus_count=np.log1p(found["entity_corpus_count"]) / 3,
    )
