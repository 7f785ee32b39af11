"""The entities with an alias of much the same words: in any order, inflected, or synonyms."""

import zlib

import numpy as np
from rapidfuzz import fuzz

from spacy_he2eel.caching import kept_for_strings
from spacy_he2eel.candidates.context import InContext
from spacy_he2eel.candidates.entity_aliases import known_rows
from spacy_he2eel.candidates.found import (
    NOTHING,
    AliasKind,
    Source,
    count_by_span,
    first_few,
    for_spans,
    joined,
    where,
)
from spacy_he2eel.candidates.lookalikes import names_another
from spacy_he2eel.candidates.scope import Surfaces
from spacy_he2eel.candidates.word_search import BELOW_BEST, LEAST_COSINE, closest_aliases
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.kb.arrays import Array, Coded, Tally, greatest, grouped, paired, ranks, spread
from spacy_he2eel.kb.embedding import MAX_ALIASES
from spacy_he2eel.kb.keys import can_name, key_of, plain_words, without_qualifier
from spacy_he2eel.kb.scripts import (
    differ_in_han,
    is_latin,
    is_transliterated,
    look_unrelated,
    share_a_script,
)
from spacy_he2eel.kb.word_index import INITIALS, WordIndex, spellings_in

_MAX_CANDIDATES, _BESIDE_ALIASES = 6, 0.85
_DOUBTED, _FOR_THE_DOUBTED, _UNLIKELY, _FOR_THE_UNLIKELY = -1, 2, -3, 4


def match(surfaces: Surfaces, found: Array) -> Array:
    """The `[candidates]` so far, and those that the word index gives, where it is used."""
    scope, count = surfaces.scope, len(surfaces)
    if (index := scope.words) is None or index.store is None:
        return found
    found = joined(found, _with_initials(surfaces, index, found)).copy()
    own_aliases, said = scope.aliases(found), surfaces.strings.take(found["span"])
    # A ticker in capitals does not settle a word that has only one.
    settles = (found["source"] == Source.ALIAS) & (
        own_aliases.map(str.isupper) <= said.map(str.isupper)
    )
    is_named = count_by_span(found, settles, count) > 0

    hits = _hits(surfaces, index)
    place_of = Tally(found["span"], found["number"], np.arange(len(found)) + 1)
    places = place_of(hits["span"], hits["number"]).astype(np.int64) - 1
    chosen = _best_of_each_entity(surfaces, index, hits, places < 0, is_named[hits["span"]])
    hits, places = hits.take(chosen), places[chosen]

    # "Tata Steel" has the key of TATASTEEL.
    known = np.flatnonzero(places >= 0)
    known = known[said.take(places[known]).map_with(own_aliases.take(places[known]), _differ)]
    found["alias_kind"][places[known]] = AliasKind.WORD_INDEX
    found["alias_row"][places[known]] = hits["alias_row"][known]

    hits = where(hits, places < 0)
    added = surfaces.candidates(hits["span"], hits["number"], Source.WORDS)
    added["alias_kind"], added["alias_row"] = AliasKind.WORD_INDEX, hits["alias_row"]
    added["closeness"] = [round(cosine, 2) for cosine in hits["cosine"].tolist()]
    commonness = added["entity_count"] + added["entity_table_count"]
    added = added.take(np.lexsort((-commonness, -added["closeness"], added["span"])))
    has_others = np.bincount(found["span"], minlength=count)[added["span"]] > 0
    return joined(found, first_few(added, _MAX_CANDIDATES // (1 + has_others)))


def find(spans: InContext, found: Array, queries: Vectors | None) -> Array:
    """Of the `[candidates]` so far, a span that the high-level policy doubts keeps the best."""
    is_spare = (found["source"] == Source.WORDS) & (spans.logits[found["span"]] <= _DOUBTED)
    is_spare[is_spare] = ranks(found["span"][is_spare]) >= _FOR_THE_DOUBTED
    found = where(found, ~is_spare)
    is_unlikely = spans.logits[found["span"]] <= _UNLIKELY
    return first_few(found, np.where(is_unlikely, _FOR_THE_UNLIKELY, len(found)))


def _hits(surfaces: Surfaces, index: WordIndex) -> Array:
    """`[hits]` of `HIT`: the spans' closest aliases, of entities that they may have."""
    is_deep = np.array([bool(x.types) for x in surfaces.scope.lookups])[surfaces.documents]
    parts = []
    for deep in set(is_deep.tolist()):
        spans = np.flatnonzero(is_deep == deep)
        phrases = list(map(plain_words, surfaces.strings.take(spans).tolist()))
        parts.append(for_spans(closest_aliases(index, phrases, deep=deep), spans))
    hits = np.concatenate(parts)
    hits = hits.take(hits["span"].argsort(kind="stable"))
    hits = where(hits, surfaces.scope.own_table.has(hits["number"]))
    return where(hits, surfaces.allow(hits["span"], hits["number"]))


def _best_of_each_entity(
    surfaces: Surfaces, index: WordIndex, hits: Array, is_new: Array, is_named: Array
) -> Array:
    """Chooses each entity's closest alias that may name it, unless another is much closer.

    Args:
        surfaces: The batch.
        index: The word index.
        hits: `[hits]` of `HIT`.
        is_new: `[hits]`: whether the entity is no candidate yet. Only those are judged.
        is_named: `[hits]`: whether an alias settles the span.

    Returns:
        `[chosen]`: places in `hits`, rising.
    """
    spans, numbers, cosines = hits["span"], hits["number"], hits["cosine"]
    is_open = ~is_new | (cosines >= np.where(is_named, _BESIDE_ALIASES, LEAST_COSINE))
    is_open[is_open] = ~_are_withheld(surfaces, index, where(hits, is_open))
    is_judged = ~is_new
    # Comparing the strings costs most, so a hit is judged only once it would be chosen.
    while True:
        chosen = np.flatnonzero(is_open)
        chosen = chosen[grouped(paired(spans[chosen], numbers[chosen]))[0]]
        best = greatest(spans[chosen], (cosines * is_new)[chosen], len(surfaces))
        chosen = chosen[~is_new[chosen] | (cosines[chosen] >= best[spans[chosen]] - BELOW_BEST)]
        if not len(rows := chosen[~is_judged[chosen]]):
            return chosen
        said, aliases = (
            surfaces.strings.take(spans[rows]),
            spellings_in(index, hits["alias_row"][rows]),
        )
        native = _in_their_script(surfaces, said, numbers[rows], aliases)
        is_open[rows], is_judged[rows], beside = (
            said.map_with(native, _may_name),
            True,
            is_named[rows],
        )
        if index.reads_forms:  # Those go by the transliteration.
            is_open[rows] &= ~said.map_with(native, differ_in_han)
        is_open[rows[beside]] &= ~said.take(beside).map_with(
            aliases.take(beside), is_transliterated
        )


def _differ(surface: str, alias: str) -> bool:
    return plain_words(surface) != plain_words(alias)


@kept_for_strings
def _may_name(surface: str, alias: str) -> bool:
    return can_name(surface, alias) and not (
        names_another(surface, alias) or look_unrelated(surface, alias)
    )


def _in_their_script(surfaces: Surfaces, said: Coded, numbers: Array, aliases: Coded) -> Coded:
    """`[hits]`: the aliases to judge by, from the `[hits]` surfaces, entities and aliases.

    陕西 leads to "Shanxi", but that entity's 山西 says that it is another.
    """
    hits = np.flatnonzero(~said.map(is_latin))
    if not len(hits := hits[~said.take(hits).map_with(aliases.take(hits), share_a_script)]):
        return aliases
    owners, rows = (table := surfaces.scope.own_table).rows_of(numbers[hits])
    facts = table.aliases(rows)
    is_known = facts["listed"] | (facts["corpus_count"] > 0)
    owners, others = hits[owners[is_known]], table.spellings(rows[is_known])
    likeness = said.take(owners).map_with(others, _likeness_in_script, float)
    best = np.lexsort((-likeness, owners))[ranks(owners) == 0]
    best, codes = best[likeness[best] >= 0], aliases.codes.copy()
    codes[owners[best]] = len(aliases.values) + others.codes[best]
    return Coded([*aliases.values, *others.values], codes)


def _likeness_in_script(surface: str, alias: str) -> float:
    return fuzz.ratio(surface.lower(), alias.lower()) if share_a_script(surface, alias) else -1


def _are_withheld(surfaces: Surfaces, index: WordIndex, hits: Array) -> Array:
    """`[hits]`: whether only withheld links put each of these `[hits]` in the index."""
    scope, documents = surfaces.scope, surfaces.documents[hits["span"]]
    if not scope.withholding:
        return np.zeros(len(hits), bool)
    asked = np.flatnonzero(is_withheld := scope.withholding.changes(documents, hits["number"]))
    numbers, aliases = hits["number"][asked], spellings_in(index, hits["alias_row"][asked])
    owners, rows = known_rows(scope, numbers, MAX_ALIASES, documents[asked])
    is_same = aliases.take(owners).map_with(scope.table.spellings(rows), str.__eq__)
    is_name = aliases.map_with(scope.names(numbers), lambda a, name: a == without_qualifier(name))
    is_withheld[asked] = ~is_name & (np.bincount(owners[is_same], minlength=len(asked)) == 0)
    return is_withheld


def _with_initials(surfaces: Surfaces, index: WordIndex, found: Array) -> Array:
    """`[candidates]` for the spans in capitals that have none, if few names have those initials."""
    is_unmatched = np.bincount(found["span"], minlength=len(surfaces)) == 0
    spans = np.flatnonzero(is_unmatched & surfaces.strings.map(_may_be_initials))
    if not len(spans):
        return NOTHING
    hashes = surfaces.strings.take(spans).map(lambda s: zlib.crc32(key_of(s).encode()), np.uint32)
    parts = []
    for segment in index.segments:
        starts = segment.initials.searchsorted(hashes)
        sizes = segment.initials.searchsorted(hashes, "right") - starts
        owners, places = spread(starts, sizes.clip(max=_MAX_CANDIDATES + 1))
        parts.append((owners, segment.initialled[places]))
    owners, numbers = np.hstack(parts)
    kept = (np.bincount(owners)[owners] <= _MAX_CANDIDATES) & surfaces.scope.own_table.has(numbers)
    kept = np.flatnonzero(kept)[owners[kept].argsort(kind="stable")]
    return surfaces.candidates(spans[owners[kept]], numbers[kept], Source.WORDS)


def _may_be_initials(surface: str) -> bool:
    return surface.isupper() and len(key_of(surface)) in INITIALS
