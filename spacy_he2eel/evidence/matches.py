"""Features of how a span's words match an entity's alias and name, where the word index is used."""

from typing import Any, NamedTuple

import numpy as np
from rapidfuzz import fuzz

from spacy_he2eel.candidates.found import Source
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.evidence.candidates import Candidates
from spacy_he2eel.evidence.forms import About, Name
from spacy_he2eel.evidence.wording import Wording, dot
from spacy_he2eel.kb.arrays import Array, Bags
from spacy_he2eel.kb.keys import key_of
from spacy_he2eel.kb.word_index import WordIndex

_GREATEST_COUNT = 1e10  # Beyond what training showed, a count would outweigh the name.
# The first components of a vector, which vary most.
_KIND_WIDTH, _OMITTED_WIDTH = 32, 24


class MatchEvidence(NamedTuple):
    """`[candidates]` each: of the alias that the entity was found by, and of its name."""

    by_words: Array
    cosine: Array
    below_best_cosine: Array
    log_equals: Array  # How many candidates match as well.
    mention_covered: Array
    alias_covered: Array
    mention_covered_exactly: Array
    alias_covered_exactly: Array
    heaviest_extra: Array
    heaviest_omitted: Array
    log_extra: Array
    log_omitted: Array
    first_is_matched: Array
    last_is_matched: Array
    alias_first_is_matched: Array
    alias_last_is_matched: Array
    is_start_of_alias: Array
    same_terms: Array
    same_terms_in_order: Array
    same_words: Array
    same_but_for_case: Array
    same_case: Array
    first_word_same_case: Array
    same_key: Array
    characters_alike: Array
    meanings_alike: Array
    rest_alike: Array  # The words that only the mention has, and those that only the alias has.
    meaning_like_name: Array
    numbers_differ: Array
    is_initials: Array
    is_all_initials: Array
    alias_is_name: Array
    alias_is_upper: Array
    alias_is_lower: Array
    alias_is_capitalised: Array
    name_is_upper: Array
    log_alias_words: Array
    log_aliases: Array
    log_own_count: Array
    own_count_share: Array
    log_own_count_share: Array
    has_top_count: Array
    lacks_count: Array  # Where the table has counts. It may be the greatest.
    named_by_others: Array  # In their descriptions, as a state is by its towns.
    named_and_lacks_count: Array
    is_of_the_usual_kind: Array
    same_key_as_name: Array
    same_key_as_base: Array  # The name less a qualifier, such as "(river)" or ", Ohio".
    name_is_qualified: Array
    mention_covered_by_name: Array
    name_covered: Array
    is_start_of_name: Array
    is_end_of_base: Array


def _numbered(*names: tuple[str, int]) -> list[tuple[str, Any]]:
    return [(f"{name}_{number}", Array) for name, width in names for number in range(width)]


Meanings = NamedTuple(  # type: ignore[misc]
    "Meanings",
    _numbered(("kind", _KIND_WIDTH), ("omitted", _OMITTED_WIDTH), ("extra", _OMITTED_WIDTH)),
)


def of_matches(batch: Candidates) -> MatchEvidence:
    """Of each candidate, and beside those of its span that match as well."""
    wording, owners, counts = batch.once(Wording), batch.owners, batch.found["entity_count"]
    lexicon, table, cosines, abouts = (
        wording.lexicon,
        wording.index.table,
        wording.cosines,
        wording.abouts,
    )
    said, written, (ours, theirs, *covered) = wording.mentions, wording.written, wording.comparison
    mention, alias = wording.mention_forms, wording.alias_forms
    names = wording.names.take(abouts.codes)
    name = Name(*abouts.map(lambda a: a.form, np.int64).reshape(-1, len(Name._fields)).T)
    meaning, with_name = wording.meaning[owners], lexicon.compare(said, names)
    is_equal = cosines[wording.rival] > cosines[wording.own] - 0.02
    equals = Bags.of(wording.rival, batch.by_span.sizes[owners]).where(is_equal)
    share = (counts + 1) / equals.total(counts[equals.items] + 1)
    named = abouts.map(lambda about: table.named.get(" ".join(about.name), 0), float)
    named, lacks_count = np.log1p(2000 * named) / 2, table.counted * (counts == 0)
    ratios = mention.sorted_words.map_with(alias.sorted_words, fuzz.ratio, float)
    is_initials = batch.surfaces.map_with(abouts, _starts_its_initials) & (mention.is_long_key > 0)

    def heaviest_unmatched(words: Bags, matched: Array) -> Array:
        weights = lexicon.weights[words.items]
        return words.best(weights * (matched == 0)) / (words.best(weights) + 1e-9)

    def starts_so(words: Bags) -> Array:
        places = np.arange(len(said.items)) + (words.starts - said.starts)[said.owners]
        terms = lexicon.terms[np.append(words.items, 0).take(places, mode="clip")]
        return (said.total(terms != lexicon.terms[said.items]) == 0) & (said.sizes <= words.sizes)

    return MatchEvidence(
        by_words=batch.found["source"] == Source.WORDS,
        cosine=2 * cosines**2,
        below_best_cosine=4 * (batch.by_span.best(cosines)[owners] - cosines),
        log_equals=np.log(equals.sizes) / 2,
        mention_covered=covered[0],
        alias_covered=covered[1],
        mention_covered_exactly=lexicon.coverage(said, ours == 1),
        alias_covered_exactly=lexicon.coverage(written, theirs == 1),
        heaviest_extra=heaviest_unmatched(said, ours),
        heaviest_omitted=heaviest_unmatched(written, theirs),
        log_extra=np.log1p(said.total(ours == 0)),
        log_omitted=np.log1p(written.total(theirs == 0)),
        first_is_matched=said.first(ours),
        last_is_matched=said.last(ours),
        alias_first_is_matched=written.first(theirs),
        alias_last_is_matched=written.last(theirs),
        is_start_of_alias=starts_so(written),
        same_terms=mention.terms == alias.terms,
        same_terms_in_order=mention.terms_in_order == alias.terms_in_order,
        same_words=mention.words == alias.words,
        same_but_for_case=mention.lower_case == alias.lower_case,
        same_case=mention.text == alias.text,
        first_word_same_case=mention.first_word == alias.first_word,
        same_key=mention.key == alias.key,
        characters_alike=2 * (ratios / 100) ** 2,
        meanings_alike=2 * dot(meaning, written.direction(lexicon.meanings)),
        rest_alike=2
        * dot(
            said.where(ours < 1).direction(lexicon.meanings),
            written.where(theirs < 1).direction(lexicon.meanings),
        ),
        meaning_like_name=2
        * dot(meaning, wording.by_entity(wording.names.direction(lexicon.meanings))),
        numbers_differ=mention.numbers != alias.numbers,
        is_initials=is_initials,
        is_all_initials=is_initials & (name.initials == mention.key),
        alias_is_name=alias.text == name.text,
        alias_is_upper=alias.is_upper,
        alias_is_lower=alias.is_lower,
        alias_is_capitalised=alias.ends_capitalised,
        name_is_upper=name.is_upper,
        log_alias_words=np.log1p(written.sizes),
        log_aliases=np.log1p(_alias_counts(wording.index, batch.found["number"])) / 2,
        log_own_count=np.log1p(counts.clip(max=_GREATEST_COUNT)) / 8,
        own_count_share=share,
        log_own_count_share=np.log1p(1e4 * share) / 4,
        has_top_count=(counts == equals.best(counts[equals.items])) & (counts > 0),
        lacks_count=lacks_count,
        named_by_others=named,
        named_and_lacks_count=named * lacks_count,
        is_of_the_usual_kind=2 * wording.by_entity(wording.kinds @ wording.centres[1]),
        same_key_as_name=mention.key == name.key,
        same_key_as_base=mention.key == name.base_key,
        name_is_qualified=name.key != name.base_key,
        mention_covered_by_name=with_name.mention_covered,
        name_covered=with_name.name_covered,
        is_start_of_name=starts_so(names),
        is_end_of_base=said.last(lexicon.terms[said.items]) == name.last_of_base,
    )


def _starts_its_initials(surface: str, about: About) -> bool:
    return about.initials.startswith(key_of(surface))


def _alias_counts(index: WordIndex, numbers: Array) -> Array:
    """`[numbers]`: how many aliases with different terms each of these entities has."""
    if index.store is None:
        return np.ones(len(numbers))
    numbers, counts = numbers.astype(np.uint32), np.zeros(len(numbers))
    for owners in (segment.numbers for segment in index.segments):
        counts += owners.searchsorted(numbers, "right") - owners.searchsorted(numbers)
    return counts


def of_meanings(batch: Candidates) -> Vectors:
    """`[features of Meanings, candidates]`: the entity's kind, and the words that do not match."""
    wording = batch.once(Wording)
    meanings, (ours, theirs, *_) = wording.lexicon.meanings, wording.comparison
    omitted = wording.written.where(theirs == 0).direction(meanings)[:, :_OMITTED_WIDTH]
    extra = wording.mentions.where(ours == 0).direction(meanings)[:, :_OMITTED_WIDTH]
    return 3 * np.hstack([wording.by_entity(wording.kinds[:, :_KIND_WIDTH]), omitted, extra]).T
