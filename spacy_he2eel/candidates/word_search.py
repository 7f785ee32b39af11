"""Searching the word index for the aliases that have much the same words as some phrases.

Likeness is a cosine, with the table's own weights, so a word that most names have is cheap to omit.
"""

from collections.abc import Sequence

import numpy as np

from spacy_he2eel.caching import STRINGS_KEPT
from spacy_he2eel.candidates.found import from_bytes, to_bytes
from spacy_he2eel.candidates.lexicon import Lexicon
from spacy_he2eel.candidates.lookup import DEPTH_FOR_TYPES, Words
from spacy_he2eel.kb.arrays import Array, greatest, grouped, look_up, paired, ranks, spread
from spacy_he2eel.kb.word_index import Segment, WordIndex
from spacy_he2eel.pauses import pause

# "span" is the phrase's index. The row counts through all the index's segments.
HIT = np.dtype([("span", "i8"), ("cosine", "f8"), ("number", "i8"), ("alias_row", "i8")])
LEAST_COSINE, BELOW_BEST = 0.4, 0.3
# Further below the best, which may be ruled out or be a mere ticker. By `reads_forms`.
_MARGINS = {False: 0.1, True: 0.3}
_MAX_HITS, _MAX_ENTITIES = 24, 8
_PHRASES_AT_ONCE = 512


def closest_aliases(index: WordIndex, phrases: Sequence[Words], *, deep: bool) -> Array:
    """`[hits]` of `HIT`: each phrase's, best first. A `deep` search leaves room to filter types."""
    assert index.store is not None
    known = index.store.cache(("closest aliases", index.version, deep), STRINGS_KEPT)
    new = [phrase for phrase in dict.fromkeys(phrases) if phrase not in known]
    for part in (new[i : i + _PHRASES_AT_ONCE] for i in range(0, len(new), _PHRASES_AT_ONCE)):
        pause()
        lexicon, found, first_row = Lexicon(index, part), [], 0
        for segment in index.segments:
            found.append(_search(lexicon, segment, _MARGINS[index.reads_forms], deep=deep))
            found[-1]["alias_row"] += first_row
            first_row += len(segment.numbers)
        hits = np.concatenate(found)
        hits = hits.take(np.lexsort((-hits["cosine"], hits["span"])))
        known.update(zip(part, to_bytes(hits, len(part)), strict=True))
    return from_bytes([known[phrase] for phrase in phrases], HIT)


def _search(lexicon: Lexicon, segment: Segment, margin: float, *, deep: bool) -> Array:
    """`[hits]` of `HIT`, for the lexicon's phrases in one segment."""
    phrases, width = lexicon.phrases, segment.shares.shape[1]
    depth = DEPTH_FOR_TYPES if deep else 1
    max_hits, max_entities = depth * _MAX_HITS, depth * _MAX_ENTITIES
    hashes, similarities = lexicon.with_synonyms(phrases.items)
    squares: Array = lexicon.weights[phrases.items] ** 2
    squares = squares / phrases.total(squares)[phrases.owners]
    words, columns = similarities.nonzero()
    # Where a phrase has a term twice over, its own word counts before a synonym.
    words, columns = (array[np.argsort(columns, kind="stable")] for array in (words, columns))
    keys, firsts = np.unique(paired(phrases.owners[words], hashes[words, columns]), True)
    words, columns = words[firsts], columns[firsts]
    alike, terms = similarities[words, columns], hashes[words, columns]
    starts, sizes = postings_of(segment, terms)
    # The best come first, and for a lone word no other term can change their order.
    sizes = np.where(phrases.sizes[phrases.owners[words]] > 1, sizes, sizes.clip(max=max_hits))
    which, places = spread(starts, sizes)
    pairs = np.sort(paired(phrases.owners[words[which]], segment.postings[places]))
    pairs = pairs[pairs != np.append(pairs[1:], pairs[-1:] + 1)]  # `np.unique` is far slower.
    owners, rows = np.divmod(pairs.astype(np.int64), 1 << 32)
    alias_terms = segment.alias_terms[rows].ravel()
    cells = np.flatnonzero(may_hold(terms, alias_terms))
    met = look_up(
        keys, np.arange(len(keys)) + 1, paired(owners[cells // width], alias_terms[cells])
    )
    (aliases, slots), met = np.divmod(cells[met > 0], width), met[met > 0] - 1
    of_alias = np.bincount(aliases, alike[met] * segment.shares[rows[aliases], slots], len(rows))
    of_mention = np.bincount(aliases, alike[met] * squares[words[met]], len(rows)).clip(max=1)
    cosines = np.sqrt(of_alias * of_mention).round(4)
    least = greatest(owners, cosines, len(phrases.sizes)) - depth * BELOW_BEST - margin
    kept = np.flatnonzero(cosines >= least.clip(min=LEAST_COSINE)[owners])
    kept = kept[np.lexsort((-segment.counts[rows[kept]], -cosines[kept], owners[kept]))]
    kept = kept[ranks(owners[kept]) < max_hits]
    # Of so many entities only. An entity's other aliases stay, in case its best is ruled out.
    entities = paired(owners[kept], segment.numbers[rows[kept]])
    is_new = np.zeros(len(kept) + 1, np.int64)
    is_new[grouped(entities)[0] + 1] = 1
    seen = is_new.cumsum()
    kept = kept[seen[1:] - seen[owners[kept].searchsorted(owners[kept])] <= max_entities]
    hits = np.empty(len(kept), HIT)
    hits["span"], hits["cosine"] = owners[kept], cosines[kept]
    hits["number"], hits["alias_row"] = segment.numbers[rows[kept]], rows[kept]
    return hits


def postings_of(segment: Segment, terms: Array) -> tuple[Array, Array]:
    """`[terms]` each: where the postings of these `[terms]` start, and how many each has."""
    starts = look_up(segment.terms, segment.starts, terms)
    return starts, look_up(segment.terms, segment.starts[1:], terms) - starts


def may_hold(terms: Array, others: Array) -> Array:
    """In the shape of `others`: false where `[terms]` surely lack one. Cheaper than a search."""
    flags = np.zeros(1 << 18, bool)
    flags[terms >> 14] = True
    return flags[others >> 14] & (others > 0)
