"""Of more namesakes than can be candidates, those that the text around the span points to."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from spacy_he2eel.caching import kept_for_strings
from spacy_he2eel.candidates.context import InContext
from spacy_he2eel.candidates.found import (
    ENTITY_FIELDS,
    NOTHING,
    AliasKind,
    Source,
    count_by_span,
    first_few,
    for_spans,
    joined,
    of_spans,
    where,
)
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.candidates.rows import of_rows
from spacy_he2eel.candidates.scope import Scope, Surfaces
from spacy_he2eel.kb.arrays import (
    Array,
    Bags,
    Coded,
    Tally,
    encode,
    grouped,
    paired,
    places_of,
    spread,
)
from spacy_he2eel.kb.hashes import hash_strings
from spacy_he2eel.kb.keys import base_of, key_of, words_of
from spacy_he2eel.kb.table import Table
from spacy_he2eel.kb.table_index import weights

_POINTED_TO, _FEW_NAMESAKES, _BASES_KEPT = 3, 3, 1_000
_NEAR_WORDS, _NEXT_WORDS, _NEXT_MATCHES, _WEIGHT_ELSEWHERE = 16, 3, 3, 0.3
_LEAST_LETTERS = 4  # Of a word in lower case. Shorter ones are such as "in" and "the".
_CONSIDERED = 32  # Of a span's thousands. Only a few more can still be ruled out.


class _Namesakes(NamedTuple):
    """The entities that have one alias, with or without a qualifier. The commonest is first."""

    rows: Array  # [rows]: those of the first entity, and then the next's
    n_rows: Array  # [entities]
    is_counted: Array  # [entities]
    words: Array  # [words]: hashes of those that tell them apart, sorted
    holders: Array  # [holders]: the entities with the first word, and then those with the next
    n_holders: Array  # [words]


def crowded_out(spans: InContext) -> Array:
    """`[candidates]` of `FOUND` that no match has, for the spans whose matches are crowded."""
    scope, count = spans.scope, len(spans)
    is_alias, owners = spans.matches["source"] == Source.ALIAS, spans.matches["span"]
    is_full = count_by_span(spans.matches, is_alias, count) >= scope.settings.max_candidates
    has_several = np.bincount(owners, minlength=count) >= _FEW_NAMESAKES
    has_others = count_by_span(spans.matches, ~is_alias, count) > 0
    matches = where(spans.matches, (is_full | has_several & has_others)[owners])
    if not len(matches):
        return NOTHING
    aliases = scope.aliases(matches)
    bases = Coded.of(map(base_of, aliases.values)).take(aliases.codes)
    firsts, groups = grouped(matches["span"])
    n_alike = np.bincount(groups, bases.codes == bases.codes[firsts][groups], len(firsts))
    firsts = firsts[is_full[matches["span"][firsts]] | (n_alike >= _FEW_NAMESAKES)]
    if not len(firsts):
        return NOTHING
    crowded = matches["span"][firsts]
    found = _best(spans.take(crowded), matches.take(firsts), bases.take(firsts).used())
    return for_spans(found, crowded)


def _best(spans: InContext, firsts: Array, bases: Coded) -> Array:
    """As `crowded_out`, from `[spans]` first matches and the `[spans]` bases of their aliases."""
    parts = _namesakes(spans.scope, bases.values)
    every = _Namesakes(*map(np.concatenate, zip(*parts, strict=True)))
    sizes = [len(part.n_rows) for part in parts]
    of_base, rows = Bags.of(np.arange(sum(sizes)), sizes), Bags.of(every.rows, every.n_rows)
    word_bases = np.arange(len(parts)).repeat([len(part.words) for part in parts])
    holders = Bags.of(every.holders, every.n_holders)

    owners, words, worth = _weighted_words(spans, bases.codes, word_bases, every.words)
    worth *= np.log(of_base.sizes[word_bases[words]] / every.n_holders[words])
    held = holders.take(words)
    entities = of_base.starts[word_bases[words]][held.owners] + held.items
    pairs, groups = encode(paired(owners[held.owners], entities))
    owners, entities = np.divmod(pairs.astype(np.int64), 1 << 32)
    order = np.lexsort((-np.bincount(groups, worth[held.owners], len(pairs)).round(9), owners))
    pointed_to = _as_matches(spans.surfaces, firsts, owners[order], rows.take(entities[order]))

    # The word index ranks by likeness, which a rare qualifier lowers.
    by_words = np.flatnonzero(firsts["source"] == Source.WORDS)
    counted = of_base.where(every.is_counted).take(bases.codes[by_words])
    commonest = _as_matches(
        spans.surfaces, firsts, by_words[counted.owners], rows.take(counted.items)
    )
    found = joined(first_few(pointed_to, _POINTED_TO), first_few(commonest, 1))
    found = found.take(grouped(paired(found["span"], found["number"]))[0])
    is_matched = Tally(spans.matches["span"], spans.matches["number"])
    return where(found, is_matched(found["span"], found["number"]) == 0)


def _as_matches(surfaces: Surfaces, firsts: Array, spans: Array, rows: Bags) -> Array:
    """Entities as the source of their span's first match would have given them, if it would.

    Args:
        surfaces: The batch.
        firsts: `[batch's spans]` of `FOUND`.
        spans: `[entities]`, rising.
        rows: `[entities]`: the rows of each.

    Returns:
        `[candidates]` of `FOUND`, in the order of the entities.
    """
    table, owners = surfaces.scope.own_table, spans[rows.owners]
    is_own = table.keys(rows.items) == surfaces.keys[owners]
    is_inexact = np.isin(firsts["source"], (Source.WORDS, Source.SPELLING))
    kept = is_own | (rows.total(is_own) == 0)[rows.owners] & is_inexact[owners]
    kept &= surfaces.allow(owners, table.aliases(rows.items)["number"])
    n_before = np.append(0, (rows.total(kept) > 0).cumsum())
    kept &= (n_before[:-1] - n_before[spans.searchsorted(spans)] < _CONSIDERED)[rows.owners]
    found = of_rows(surfaces, owners[kept], rows.items[kept], Source.ALIAS)
    is_other = table.keys(found["alias_row"]) != surfaces.keys[found["span"]]
    sources = firsts["source"][found["span"]]
    found["source"][is_other] = sources[is_other]
    by_words = np.flatnonzero(is_other & (sources == Source.WORDS))
    alike = firsts.take(found["span"][by_words])
    for name in ("span", "number", "alias_row", *ENTITY_FIELDS):
        alike[name] = found[name][by_words]
    alike["alias_kind"] = AliasKind.TABLE_UNQUALIFIED
    found[by_words] = alike
    return found


def _weighted_words(
    spans: InContext, bases: Array, word_bases: Array, words: Array
) -> tuple[Array, Array, Array]:
    """The namesakes' words that are near each span, and for less the document's capitalised ones.

    Args:
        spans: The batch.
        bases: `[spans]`
        word_bases: `[words]`, rising.
        words: `[words]`, as hashes, rising within a base.

    Returns:
        `[pairs]` each: a span, a place in `words`, and its weight.
    """
    used, documents = encode(spans.documents)
    texts = [_telling_words(spans.scope.lookups[document]) for document in used.tolist()]
    sizes = np.array([len(tokens.sizes) for tokens, _ in texts])
    tokens = Bags.of(
        *(np.concatenate([getattr(t, n) for t, _ in texts]) for n in ("items", "sizes"))
    )
    (starts, ends), offsets = spans.surfaces.bounds.T, (sizes.cumsum() - sizes)[documents]
    before, after = starts.clip(max=_NEAR_WORDS), (sizes[documents] - ends).clip(max=_NEAR_WORDS)
    sides, places = spread(
        np.append(offsets + starts - before, offsets + ends), np.append(before, after)
    )
    near, (named_for, named) = tokens.take(places), _next_names(spans)
    owners = np.append(sides[near.owners] % len(spans), named_for)
    wanted = paired(bases[owners], np.append(near.items, named))
    nearby, near_words = places_of(paired(word_bases, words), wanted)

    firsts, groups = grouped(paired(documents, bases))
    pairs, own_words = places_of(word_bases, bases[firsts])
    capitalised = np.concatenate([paired(np.array(n), own) for n, (_, own) in enumerate(texts)])
    is_there = places_of(capitalised, paired(documents[firsts][pairs], words[own_words]))[0]
    elsewhere, far_words = places_of(pairs[is_there], groups)

    owners = np.append(owners[nearby], elsewhere)
    places = np.append(near_words, own_words[is_there][far_words])
    kept = np.unique(paired(owners, places), return_index=True)[1]
    return owners[kept], places[kept], np.where(kept < len(nearby), 1.0, _WEIGHT_ELSEWHERE)


def _next_names(spans: InContext) -> tuple[Array, Array]:
    """`[words]` spans and hashes, of what the next words may name: "Texas", after "Paris, TX"."""
    context, pairs = spans.context, []
    places = zip(spans.documents.tolist(), spans.surfaces.bounds[:, 1].tolist(), strict=True)
    for span, (document, end) in enumerate(places):
        tokens = context.scope.lookups[document].text.words[end : end + _NEXT_WORDS]
        pairs += [(span, context.mentioned(document, words_of(token))) for token in tokens]
    owners, forms = np.array(pairs, np.int64).reshape(-1, 2).T
    matches = first_few(of_spans(context.matches, forms), _NEXT_MATCHES)
    names = context.scope.names(matches["number"])
    words = Bags.of_lists(list(map(_telling, names.values))).take(names.codes)
    return owners[matches["span"]][words.owners], words.items


def _telling_words(lookup: Lookup) -> tuple[Bags, Array]:
    """The hashes of each token's words, and the sorted `[words]` of the capitalised tokens."""
    if "telling words" not in lookup.text_cache:
        tokens = Coded.of(lookup.text.words)
        words = Bags.of_lists(list(map(_telling, tokens.values)))
        is_capitalised = np.array([token[0].isupper() for token in tokens.values])
        capitalised = np.unique(words.items[is_capitalised[words.owners]])
        lookup.text_cache["telling words"] = words.take(tokens.codes), capitalised
    return lookup.text_cache["telling words"]


@kept_for_strings
def _telling(token: str) -> tuple[int, ...]:
    return _hashes(token) if len(token) >= _LEAST_LETTERS or not token.islower() else ()


def _hashes(text: str) -> tuple[int, ...]:
    return tuple([zlib.crc32(word.encode()) for word in words_of(text)])


def _namesakes(scope: Scope, bases: Sequence[str]) -> list[_Namesakes]:
    assert scope.store is not None
    known = scope.store.cache(("namesakes", scope.table), _BASES_KEPT)
    if new := [base for base in bases if base not in known]:
        known.update(zip(new, _read(scope.own_table, new), strict=True))
    return [known[base] for base in bases]


def _read(table: Table, bases: Sequence[str]) -> Iterator[_Namesakes]:
    keys = hash_strings(list(map(key_of, bases)))
    found = table.rows_under(keys), table.rows_qualifying(hash_strings(bases) * (keys != 0))
    owners, rows = np.divmod(np.unique(paired(*np.hstack(found))).astype(np.int64), 1 << 32)
    rows = table.commonest_first(owners, rows)
    aliases = table.aliases(rows)
    firsts, groups = grouped(paired(owners, aliases["number"]))
    numbers, by_entity = (
        aliases["number"][firsts],
        Bags.of(rows[groups.argsort(kind="stable")], np.bincount(groups)),
    )
    is_counted = weights(aliases)[firsts] + table.facts(numbers)["count"] > 0
    pairs = zip(table.entities(numbers), table.spellings(rows[firsts]).tolist(), strict=True)
    said = [" ".join((e.name, alias, *e.types, e.description)).split() for e, alias in pairs]
    words = Bags.of_lists([set(chain.from_iterable(map(_telling, tokens))) for tokens in said])
    fences = owners[firsts].searchsorted(np.arange(len(bases) + 1))
    for base, start, stop in zip(bases, fences, fences[1:], strict=False):
        own, their_rows = (bags.take(np.arange(start, stop)) for bags in (words, by_entity))
        distinct, counts = np.unique(own.items, return_counts=True)
        # What most of them have points to none.
        is_telling = (2 * counts <= stop - start) & ~np.isin(distinct, _hashes(base))
        holders = own.owners[own.items.argsort(kind="stable")][is_telling.repeat(counts)]
        yield _Namesakes(
            *(their_rows.items, their_rows.sizes, is_counted[start:stop]),
            *(distinct[is_telling], holders, counts[is_telling]),
        )
