"""Features of a span's words in their language, of its line, and of its fuller forms."""

from typing import NamedTuple

import numpy as np

from spacy_he2eel.candidates.context import Context
from spacy_he2eel.candidates.found import Source
from spacy_he2eel.episode.language import has_frequencies
from spacy_he2eel.evidence.candidates import Candidates
from spacy_he2eel.evidence.tokens import Tokens, beside
from spacy_he2eel.evidence.wording import Wording, dot
from spacy_he2eel.kb.arrays import Array, Bags, Tally, greatest, grouped, paired, spread

_WHOLE, _CLOSE_WORDS, _CONTENT = 0.85, 6, 0.62


class SettingEvidence(NamedTuple):
    """`[spans]` each."""

    language_is_known: Array
    rarest_word: Array
    commonest_word: Array
    first_word_commonness: Array
    last_word_commonness: Array
    commonness_before: Array
    commonness_after: Array
    unlisted_nearby: Array
    pieces_nearby: Array  # The encoder needs many for a language that it does not know.
    letter_before: Array
    letter_after: Array
    log_passage_words: Array
    opens_passage: Array
    is_whole_passage: Array
    text_is_list: Array
    log_passages: Array
    has_long_form: Array
    fuller_form_matches: Array  # How well, at best.
    fuller_form_is_stranger: Array  # It has capitals, and no row has the whole of it.
    fuller_form_is_earlier: Array
    fuller_form_is_in_passage: Array
    log_telling_words: Array


class FitEvidence(NamedTuple):
    """`[candidates]` each."""

    matches_fuller_form: Array
    is_whole_fuller_form: Array
    fuller_form_is_another: Array
    matches_definition: Array
    suits_next_words: Array
    suits_passage: Array
    log_description_words: Array
    suits_passage_margin: Array


class _Layout(NamedTuple):
    commonness: Array  # [tokens]
    closeness: Array  # [matches], and 1 for an alias
    best_match: Array  # [mentioned forms]
    form_starts: Array  # [mentioned forms]: the token at which each first stands


def _layout(context: Context) -> _Layout:
    tokens, matches = context.once(Tokens), context.matches
    commonness = np.zeros(len(tokens.kinds), np.float32)
    for first, document in zip(tokens.firsts, context.documents, strict=True):
        commonness[first : first + len(document.state.text)] = document.state.text.commonness
    closeness = np.where(matches["source"] == Source.WORDS, matches["closeness"], 1)
    best = greatest(matches["span"], closeness, context.n_mentioned)
    starts = tokens.firsts[context.form_documents] + context.form_starts
    return _Layout(commonness, closeness, best, starts)


def of_setting(batch: Candidates) -> SettingEvidence:
    """Of each span, whatever it may name."""
    wording, layout, spans = batch.once(Wording), batch.context.once(_layout), batch.spans
    tokens, starts, ends, common = wording.tokens, wording.starts, wording.ends, layout.commonness
    texts = [document.state.text for document in batch.context.documents]
    of_texts = [(has_frequencies(t.language), t.is_list, len(t.breaks)) for t in texts]
    is_known, is_list, n_breaks = np.array(of_texts, np.int64)[spans.documents].T
    inside = Bags.of(spread(starts, ends - starts)[1], ends - starts)
    inside = inside.where(~tokens.flags.ends_with_mark[inside.items])
    near, fuller = tokens.near(starts, ends), spans.fuller_forms
    is_word, passages = tokens.flags.is_alpha[near], tokens.passages[starts]
    n_near, first, stop = is_word.sum(1) + 1, tokens.fences[passages], tokens.stops[passages]
    fuller_starts, fuller_best = layout.form_starts[fuller.items], layout.best_match[fuller.items]
    is_stranger = tokens.flags.has_capital[fuller_starts] & (fuller_best < _WHOLE)
    return SettingEvidence(
        language_is_known=is_known,
        rarest_word=3 * (1 - inside.best(1 - common[inside.items])) * (inside.sizes > 0),
        commonest_word=2 * inside.best(common[inside.items]),
        first_word_commonness=2 * common[starts],
        last_word_commonness=2 * common[ends - 1],
        commonness_before=2 * common[starts - 1],
        commonness_after=2 * common[ends],
        unlisted_nearby=3 * (is_word & (common[near] == 0)).sum(1) / n_near,
        pieces_nearby=np.log1p((is_word * (tokens.pieces[near] - 1)).sum(1) / n_near),
        letter_before=tokens.is_joined[starts] & tokens.flags.is_alpha[starts - 1],
        letter_after=tokens.is_joined[ends] & tokens.flags.is_alpha[ends],
        log_passage_words=np.log1p((stop - first).clip(max=300)) / 2 - 1.5,
        opens_passage=starts == first,
        is_whole_passage=(starts == first) & (ends == stop),
        text_is_list=is_list,
        log_passages=np.log1p(n_breaks.clip(max=30)) / 2,
        has_long_form=_definitions(batch) >= 0,
        fuller_form_matches=fuller.best(fuller_best),
        fuller_form_is_stranger=fuller.total(is_stranger) > 0,
        fuller_form_is_earlier=fuller.total(fuller_starts < starts[fuller.owners]) > 0,
        fuller_form_is_in_passage=fuller.total(
            tokens.passages[fuller_starts] == passages[fuller.owners]
        )
        > 0,
        log_telling_words=np.log1p((is_word & (common[near] < _CONTENT)).sum(1)) / 2,
    )


def of_fit(batch: Candidates) -> FitEvidence:
    """Of each candidate beside the span's fuller forms, and beside the telling words around it."""
    wording, context, owners = batch.once(Wording), batch.context, batch.owners
    layout, matches, tokens = context.once(_layout), context.matches, wording.tokens
    entities = batch.scope.identities(matches["number"])
    firsts = grouped(paired(matches["span"], entities))[0]
    closeness = Tally(matches["span"][firsts], entities[firsts], layout.closeness[firsts])
    fuller = batch.spans.fuller_forms.take(owners)
    own, best = closeness(fuller.items, batch.identities[fuller.owners]), layout.best_match
    defining = _definitions(batch)[owners]

    lexicon, said = (
        wording.lexicon,
        Tally(wording.said.owners, wording.lexicon.terms[wording.said.items]),
    )
    words = wording.described.take(wording.abouts.codes)
    is_own = said(owners[words.owners], lexicon.terms[words.items]) > 0
    words = words.where((lexicon.lengths[words.items] > 0.4) & ~is_own)
    meaning = words.direction(lexicon.meanings)

    def suits(places: Array) -> Array:
        """`[candidates]`, from `[spans, tokens]`. The rarer a word, the more it counts."""
        weights = (1 - layout.commonness[places] / _CONTENT).clip(min=0) ** 0.5
        around = np.einsum("st,stw->sw", weights, tokens.telling[tokens.kinds[places]])
        around /= np.linalg.norm(around, axis=1, keepdims=True) + 0.5
        return 4 * dot(meaning, around[owners])

    close = tokens.in_passage(beside(wording.starts, wording.ends, _CLOSE_WORDS), wording.starts)
    suits_passage = suits(tokens.near(wording.starts, wording.ends))
    return FitEvidence(
        matches_fuller_form=fuller.best(own),
        is_whole_fuller_form=fuller.total((own >= _WHOLE) & (own >= best[fuller.items])) > 0,
        fuller_form_is_another=fuller.best(
            (best[fuller.items] - own) * (best[fuller.items] >= _WHOLE)
        ),
        matches_definition=closeness(defining.clip(min=0), batch.identities) * (defining >= 0),
        suits_next_words=suits(close),
        suits_passage=suits_passage,
        log_description_words=np.log1p(words.sizes) / 2,
        suits_passage_margin=suits_passage + 4 - batch.by_span.best(suits_passage + 4)[owners],
    )


def _definitions(batch: Candidates) -> Array:
    """`[spans]`: the form that defines each, or -1."""
    definitions = batch.context.definitions
    return np.array([definitions.get(form, -1) for form in batch.spans.forms.tolist()], np.int64)
