"""Features of how an entity suits the text around its span, where the word index is used."""

from typing import NamedTuple

import numpy as np

from spacy_he2eel.candidates.context import Context
from spacy_he2eel.candidates.found import Source, first_few, of_spans, where
from spacy_he2eel.evidence.candidates import Candidates
from spacy_he2eel.evidence.forms import about
from spacy_he2eel.evidence.tokens import NEAR_WORDS
from spacy_he2eel.evidence.wording import Wording, dot
from spacy_he2eel.kb.arrays import Array, Bags, Tally, grouped, paired, places_of

_NEXT_WORDS, _NEXT_MATCHES = 3, 3


class SurroundingsEvidence(NamedTuple):
    """`[candidates]` each: of what the table says of the entity besides its name."""

    is_described: Array
    in_next_words: Array
    in_next_mention: Array
    in_last_words: Array
    names_nearby: Array  # Its capitalised words, each shared among the candidates that have it.
    names_in_text: Array
    share_of_names_in_text: Array
    names_in_links: Array
    names_of_other_mentions: Array
    words_nearby: Array
    suits_nearby: Array
    suits_text: Array
    best_words_nearby: Array
    suits_nearby_margin: Array
    suits_text_margin: Array
    best_words_margin: Array
    names_in_text_margin: Array
    names_of_others_margin: Array


class _NamesElsewhere(NamedTuple):
    """The capitalised terms that are said of the entities that a context's mentions may mean."""

    in_links: Tally  # By document and term: of how many linked entities.
    # The fewer entities a mention may mean, the more their names say of where the text is set.
    by_form: Tally  # By mentioned form and term: that weight.
    by_document: Tally  # Its sum over the document's forms.


def of_surroundings(batch: Candidates) -> SurroundingsEvidence:
    """Of the names and the other words in each candidate's description."""
    wording, owners, in_document = batch.once(Wording), batch.owners, batch.documents
    documents, lexicon, said, abouts = wording.tokens, wording.lexicon, wording.said, wording.abouts
    spans, own = np.arange(len(batch.spans)), Tally(said.owners, lexicon.terms[said.items])
    near = documents.near(wording.starts, wording.ends)
    nearby = documents.terms_of(spans.repeat(near.shape[1]), near.ravel())

    of_entities = Bags.of_lists([about.names for about in abouts.values])
    names = of_entities.take(abouts.codes)
    names = names.where(own(owners[names.owners], names.items) == 0)
    of_span, of_document = ((rows[names.owners], names.items) for rows in (owners, in_document))
    sharing, in_text = Tally(*of_span)(*of_span), documents.capitalised(*of_document) > 0
    elsewhere, forms = batch.context.once(_names_elsewhere), batch.spans.forms[of_span[0]]
    in_links = elsewhere.in_links(*of_document)
    of_others = elsewhere.by_document(*of_document) - elsewhere.by_form(forms, names.items)

    def share_of_capitals(places: Array) -> Array:
        rows, columns = documents.flags.has_capital[places].nonzero()
        terms = documents.terms_of(rows, places[rows, columns])
        return names.total(terms(*of_span) > 0) / terms.distinct(len(spans)).clip(min=1)[owners]

    words = wording.described.take(abouts.codes)
    is_own = own(owners[words.owners], lexicon.terms[words.items]) > 0
    words = words.where((lexicon.lengths[words.items] > 0.4) & ~is_own)
    meaning, kinds = words.direction(lexicon.meanings), documents.kinds[near]
    around = Bags.of(kinds.ravel(), np.full(len(spans), near.shape[1]))
    near_meaning = around.where(documents.lengths[around.items] > 0).direction(documents.meanings)
    closest = np.zeros(len(words.items), np.float32)
    stops = np.bincount(owners[words.owners], minlength=len(spans)).cumsum().tolist()
    for span, (start, stop) in enumerate(zip([0, *stops], stops, strict=False)):
        if start < stop:
            cosines = documents.telling[kinds[span]] @ lexicon.directions[words.items[start:stop]].T
            closest[start:stop] = cosines.max(0)
    best = words.best(closest)

    suits_nearby = 3 * dot(meaning, near_meaning[owners])
    suits_text = 3 * dot(meaning, documents.meaning[in_document])
    best_words = best + words.best(closest * (closest < best[words.owners] - 1e-4))
    names_in_text = np.log1p(names.total(in_text / sharing))
    names_of_others = np.log1p(names.total(of_others.clip(min=0) / sharing))
    is_rival = (wording.own != wording.rival) & (
        wording.cosines[wording.rival] > wording.cosines[wording.own] - 0.3
    )
    rivals = Bags.of(wording.rival, batch.by_span.sizes[owners]).where(is_rival)

    def margin(values: Array) -> Array:
        """Over the best of the rivals that match as well. No value is below -3."""
        return 2 * (values + 3 - rivals.best(values[rivals.items] + 3)) * (rivals.sizes > 0)

    return SurroundingsEvidence(
        is_described=batch.found["is_described"],
        in_next_words=share_of_capitals(near[:, NEAR_WORDS : NEAR_WORDS + 3]),
        in_next_mention=_is_in_next_mention(batch, of_entities),
        in_last_words=share_of_capitals(near[:, NEAR_WORDS - 3 : NEAR_WORDS]),
        names_nearby=np.log1p(names.total((nearby(*of_span) > 0) / sharing)),
        names_in_text=names_in_text,
        share_of_names_in_text=names.total(in_text) / names.sizes.clip(min=1),
        names_in_links=np.log1p(names.total(in_links.clip(max=3) / sharing)),
        names_of_other_mentions=names_of_others,
        words_nearby=np.log1p(
            words.total(nearby(owners[words.owners], lexicon.terms[words.items]) > 0)
        ),
        suits_nearby=suits_nearby,
        suits_text=suits_text,
        best_words_nearby=best_words,
        suits_nearby_margin=margin(suits_nearby),
        suits_text_margin=margin(suits_text),
        best_words_margin=margin(best_words),
        names_in_text_margin=margin(names_in_text),
        names_of_others_margin=margin(names_of_others),
    )


def _names_elsewhere(context: Context) -> _NamesElsewhere:
    linked = [a.names.union(a.name_terms) for a in map(about, context.linked.entities)]
    of_links, matches = Bags.of_lists(linked), context.matches
    matches = where(matches, matches["source"] == Source.ALIAS)
    entities, codes = context.scope.entities(matches)
    names = Bags.of_lists([about(entity).names for entity in entities]).take(codes)
    pairs = np.unique(paired(matches["span"][names.owners], names.items))
    forms, terms = np.divmod(pairs.astype(np.int64), 1 << 32)
    weights = np.bincount(matches["span"])[forms] ** -0.5
    return _NamesElsewhere(
        Tally(context.linked.documents[of_links.owners], of_links.items),
        Tally(forms, terms, weights),
        Tally(context.form_documents[forms], terms, weights),
    )


def _is_in_next_mention(batch: Candidates, names: Bags) -> Array:
    """`[candidates]`: whether it is described by what the next mention may mean.

    Paris is by "Texas" in "Paris, TX". `names` has the capitalised terms of each of the entities.
    """
    wording, context, spans = batch.once(Wording), batch.context, batch.spans
    flags, ends = wording.tokens.flags, wording.ends
    starts = ends + (flags.is_comma | flags.opens_brackets)[ends]
    may_lead = flags.has_capital[starts] | (wording.span_forms.is_lower > 0)
    asked = np.flatnonzero(may_lead & (batch.by_span.sizes > 0))
    firsts, groups = grouped(starts[asked])
    documents, forms = spans.documents[asked[firsts]], []
    first_words = starts[asked[firsts]] - wording.tokens.firsts[documents]
    for document, start in zip(documents.tolist(), first_words.tolist(), strict=True):
        lookup = context.documents[document].lookup
        forms += [
            context.mentioned(document, lookup.form(start, end)) if end <= len(lookup.text) else -1
            for end in range(start + 1, start + _NEXT_WORDS + 1)
        ]
    runs = np.array(forms, np.int64).reshape(-1, _NEXT_WORDS)[groups].ravel()
    matches = first_few(of_spans(context.matches, runs), _NEXT_MATCHES)
    matches = where(matches, matches["source"] == Source.ALIAS)
    entities, codes = context.scope.entities(matches)
    candidates, places = places_of(asked[matches["span"] // _NEXT_WORDS], batch.owners)
    terms = Bags.of_lists([about(entity).name_terms for entity in entities]).take(codes[places])
    has = Tally(names.owners, names.items)(
        wording.abouts.codes[candidates][terms.owners], terms.items
    )
    is_whole = (terms.total(has) == terms.sizes) & (terms.sizes > 0)
    return np.bincount(candidates[is_whole], minlength=len(batch.owners)) > 0
