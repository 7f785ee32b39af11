"""The entities with an alias of much the same words: in any order, inflected, or synonyms.

Likeness is a cosine, with the table's own weights, so a word that most names have is cheap to omit.
"""

import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, count, groupby
from math import inf
from typing import NamedTuple

import numpy as np
from rapidfuzz import fuzz

from spacy_he2eel.candidates.alias import has_type, types_at
from spacy_he2eel.candidates.lexicon import Array, Lexicon, greatest, paired, spread
from spacy_he2eel.candidates.lookup import DEPTH_FOR_TYPES, Candidate, Lookup, Subtask
from spacy_he2eel.candidates.spelling import names_another
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.text import Bounds, Window
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.kb.embedding import indexed_aliases
from spacy_he2eel.kb.index import look_up
from spacy_he2eel.kb.keys import alias_key, can_name, plain_words, term_of
from spacy_he2eel.kb.scripts import is_latin, is_transliterated, look_unrelated, share_a_script
from spacy_he2eel.kb.word_index import INITIALS, Segment, WordIndex
from spacy_he2eel.pauses import pause

ORDER = 15
_MAX_CANDIDATES, _LEAST_COSINE, _BESIDE_ALIASES, _BELOW_BEST = 6, 0.4, 0.85, 0.3
_DOUBTED, _FOR_THE_DOUBTED, _UNLIKELY, _FOR_THE_UNLIKELY = -1, 2, -3, 4
_MAX_HITS, _PHRASES_AT_ONCE = 4 * _MAX_CANDIDATES, 512
_WORDS_AT_ONCE = 512  # Each may meet hundreds of aliases through each of its neighbours.
# A proposal has up to `_REACH` words on either side of the one that led to its alias.
_REACH, _RUNS_AT_ONCE, _LEAST_PROPOSED, _LEAST_OF_SEVERAL = 6, 2048, 0.55, 0.68
_LIGHT, _LEAST_LENGTH, _SURE = 0.35, 0.42, 0.95
_TERMS_SHARE = 0.3
_BREAKS = frozenset('.;:!?()[]•|"“”«»')
_OFFSETS = np.arange(-_REACH, _REACH + 1)
# The runs of two to eight words that hold the middle one.
_FIRSTS, _LASTS = np.array(
    [(a, b) for a, b in combinations(range(len(_OFFSETS)), 2) if a <= _REACH <= b <= a + _REACH + 1]
).T

_Plain = tuple[str, ...]


class _Hit(NamedTuple):
    cosine: float
    number: int
    alias: str


def holds_terms(index: WordIndex | None) -> bool:
    """Whether many of the table's names are in lower or sentence case."""
    return index is not None and index.table.sentence_case > _TERMS_SHARE


def prepare(lookup: Lookup, surfaces: Iterable[str]) -> None:
    if lookup.words is not None and lookup.store is not None:
        plain = list(map(plain_words, surfaces))
        hits = _hits(lookup.words, plain, deep=bool(lookup.types))
        lookup.store.numbered([hit.number for phrase in plain for hit in hits[phrase] or ()])


def match(lookup: Lookup, bounds: Bounds, found: list[Candidate]) -> list[Candidate]:
    index, surface = lookup.words, lookup.text.surface(*bounds)
    if index is None or index.store is None:
        return found
    if surface.isupper() and not found:
        found = [Candidate(entity, "words") for entity in with_initials(lookup, surface)]
    plain, types = plain_words(surface), types_at(lookup, bounds)
    hits = _hits(index, [plain], deep=bool(lookup.types))[plain] or []
    entities = index.store.numbered([hit.number for hit in hits])
    places = {candidate.entity.id: place for place, candidate in enumerate(found)}
    found, added, seen = list(found), list[Candidate](), set[int]()
    # A ticker in capitals does not settle a word that has only one.
    is_named = any(c.source == "alias" and c.alias.isupper() <= surface.isupper() for c in found)
    least = _BESIDE_ALIASES if is_named else _LEAST_COSINE
    for cosine, number, alias in hits:
        if (entity := entities[number]) is None or number in seen or not has_type(entity, types):
            continue
        place = places.get(entity.id)
        if place is None:
            if cosine < least or (is_named and is_transliterated(surface, alias)):
                continue
            if not _may_name(surface, _in_its_script(index, surface, number, alias)):
                continue
        if lookup.withheld:
            if _is_withheld(lookup, entity, number, alias):
                continue
            entity = lookup.withheld.entity(entity)
        seen.add(number)
        if place is None:
            least = max(least, cosine - _BELOW_BEST)
            added.append(Candidate(entity, "words", closeness=round(cosine, 2), alias=alias))
        elif plain_words(found[place].alias) != plain:  # "Tata Steel" has the key of TATASTEEL.
            found[place] = found[place]._replace(alias=alias)
    added.sort(key=lambda c: (c.closeness, c.entity.count + c.entity.table_count), reverse=True)
    return found + added[: _MAX_CANDIDATES // 2 if found else _MAX_CANDIDATES]


def find(subtask: Subtask, found: list[Candidate], query: Vectors | None) -> list[Candidate]:
    """A span that the mention policy doubts keeps only its best matches."""
    if (logit := subtask.context.proposals.get(subtask.bounds, inf)) > _DOUBTED:
        return found
    partial = count(1)
    found = [c for c in found if c.source != "words" or next(partial) <= _FOR_THE_DOUBTED]
    return found if logit > _UNLIKELY else found[:_FOR_THE_UNLIKELY]


def _may_name(surface: str, alias: str) -> bool:
    return can_name(surface, alias) and not (
        names_another(surface, alias) or look_unrelated(surface, alias)
    )


def _in_its_script(index: WordIndex, surface: str, number: int, alias: str) -> str:
    """The alias to judge by. 陕西 leads to "Shanxi", but that entity's 山西 says it is another."""
    if is_latin(surface) or share_a_script(surface, alias) or index.store is None:
        return alias
    (record,) = index.store.records([number], with_contexts=False)
    native = (row.alias for row in record.aliases if share_a_script(surface, row.alias))
    return max(native, key=lambda own: fuzz.ratio(surface.lower(), own.lower()), default=alias)


def _is_withheld(lookup: Lookup, entity: Entity, number: int, alias: str) -> bool:
    assert lookup.withheld and lookup.store is not None
    if entity.id not in lookup.withheld.entities and entity.id not in lookup.withheld.forgotten:
        return False
    (record,) = lookup.store.records([number], with_contexts=False)
    rows = lookup.withheld.rows(record.aliases, with_priors=False)
    return alias not in indexed_aliases(record._replace(aliases=rows))


def with_initials(lookup: Lookup, surface: str) -> list[Entity]:
    """Where they are those of few names."""
    index, numbers = lookup.words, list[int]()
    if index is None or index.store is None or len(key := alias_key(surface)) not in INITIALS:
        return []
    hashed = np.uint32(zlib.crc32(key.encode()))
    for segment in index.segments:
        ends = (segment.initials.searchsorted(hashed, side) for side in ("left", "right"))
        numbers += segment.initialled[slice(*ends)][: _MAX_CANDIDATES + 1].tolist()
    if len(numbers) > _MAX_CANDIDATES:
        return []
    entities = list(filter(None, map(index.store.numbered(numbers).get, numbers)))
    return list(map(lookup.withheld.entity, entities)) if lookup.withheld else entities


def _hits(
    index: WordIndex, phrases: Sequence[_Plain], *, deep: bool
) -> Mapping[_Plain, list[_Hit] | None]:
    """The closest aliases of each, best first."""

    def fetch(new: list[_Plain]) -> dict[_Plain, list[_Hit]]:
        found: dict[_Plain, list[_Hit]] = {phrase: [] for phrase in new}
        for first in range(0, len(new), _PHRASES_AT_ONCE):
            pause()
            lexicon = Lexicon(index, new[first : first + _PHRASES_AT_ONCE])
            for segment in index.segments:
                for owner, cosine, number, alias in _search(lexicon, segment, deep=deep):
                    found[new[first + owner]].append(_Hit(cosine, number, alias))
        for hits in found.values() if len(index.segments) > 1 else ():
            hits.sort(key=lambda hit: -hit.cosine)
        return found

    assert index.store is not None
    return index.store.cached(
        ("word matches", index.subwords.digest, deep), phrases, fetch, 100_000
    )


def _search(
    lexicon: Lexicon, segment: Segment, *, deep: bool
) -> Iterable[tuple[int, float, int, str]]:
    phrases, width = lexicon.phrases, segment.shares.shape[1]
    depth = DEPTH_FOR_TYPES if deep else 1
    max_hits, max_entities = depth * _MAX_HITS, depth * (_MAX_CANDIDATES + 2)
    hashes, similarities = lexicon.with_synonyms(phrases.items)
    squares: Array = lexicon.weights[phrases.items] ** 2
    squares = squares / phrases.total(squares)[phrases.owners]
    words, columns = similarities.nonzero()
    # Where a phrase has a term twice over, its own word counts before a synonym.
    words, columns = (array[np.argsort(columns, kind="stable")] for array in (words, columns))
    keys, firsts = np.unique(paired(phrases.owners[words], hashes[words, columns]), True)
    words, columns = words[firsts], columns[firsts]
    alike, terms = similarities[words, columns], hashes[words, columns]
    starts, sizes = _postings(segment, terms)
    # The best come first, and for a lone word no other term can change their order.
    sizes = np.where(phrases.sizes[phrases.owners[words]] > 1, sizes, sizes.clip(max=max_hits))
    which, places = spread(starts, sizes)
    pairs = np.sort(paired(phrases.owners[words[which]], segment.postings[places]))
    pairs = pairs[pairs != np.append(pairs[1:], pairs[-1:] + 1)]  # `np.unique` is far slower.
    owners, rows = np.divmod(pairs.astype(np.int64), 1 << 32)
    alias_terms = segment.alias_terms[rows].ravel()
    cells = np.flatnonzero(_may_hold(terms, alias_terms))
    met = look_up(
        keys, np.arange(len(keys)) + 1, paired(owners[cells // width], alias_terms[cells])
    )
    (aliases, slots), met = np.divmod(cells[met > 0], width), met[met > 0] - 1
    of_alias = np.bincount(aliases, alike[met] * segment.shares[rows[aliases], slots], len(rows))
    of_mention = np.bincount(aliases, alike[met] * squares[words[met]], len(rows)).clip(max=1)
    cosines = np.sqrt(of_alias * of_mention).round(4)
    # With a margin, since the best may be ruled out.
    least = greatest(owners, cosines, len(phrases.sizes)) - depth * _BELOW_BEST - 0.1
    kept = np.flatnonzero(cosines >= least.clip(min=_LEAST_COSINE)[owners])
    kept = kept[np.lexsort((-segment.counts[rows[kept]], -cosines[kept], owners[kept]))]
    kept = kept[_ranks(owners[kept]) < max_hits]
    # Of so many entities only. An entity's other aliases stay, in case its best is ruled out.
    entities = paired(owners[kept], segment.numbers[rows[kept]])
    is_new = np.zeros(len(kept) + 1, np.int64)
    is_new[np.unique(entities, True)[1] + 1] = 1
    seen = is_new.cumsum()
    kept = kept[seen[1:] - seen[owners[kept].searchsorted(owners[kept])] <= max_entities]
    numbers, spellings = segment.numbers[rows[kept]].tolist(), _spellings(segment, rows[kept])
    return zip(owners[kept].tolist(), cosines[kept].tolist(), numbers, spellings, strict=True)


def _spellings(segment: Segment, rows: Array) -> list[str]:
    ends = (segment.spelling_starts[rows + step].tolist() for step in (0, 1))
    return [str(segment.spellings.data[a:b], "utf-8") for a, b in zip(*ends, strict=True)]


def _postings(segment: Segment, terms: Array) -> tuple[Array, Array]:
    """Where each term's start, and how many it has."""
    starts = look_up(segment.terms, segment.starts, terms)
    return starts, look_up(segment.terms, segment.starts[1:], terms) - starts


def _may_hold(terms: Array, others: Array) -> Array:
    """For each of the others, false where the terms surely lack it. Far cheaper than a search."""
    flags = np.zeros(1 << 18, bool)
    flags[terms >> 14] = True
    return flags[others >> 14] & (others > 0)


def _ranks(ordered: Array) -> Array:
    return np.arange(len(ordered)) - ordered.searchsorted(ordered)


def propose(lookup: Lookup) -> dict[Bounds, float]:
    """The document's runs of words that resemble an alias, in order, with each one's cosine."""
    if "proposals" not in lookup.text_cache:
        propose_for([lookup])
    return lookup.text_cache["proposals"]


def propose_in(lookup: Lookup, window: Window) -> list[Bounds]:
    if "proposals in order" not in lookup.text_cache:
        lookup.text_cache["proposals in order"] = list(propose(lookup))
    ordered = lookup.text_cache["proposals in order"]
    first, stop = (
        bisect_left(ordered, (word,)) for word in (window.owned.start, window.owned.stop)
    )
    return ordered[first:stop]


def propose_for(lookups: Iterable[Lookup]) -> None:
    """What `propose` will answer, for many documents at once."""
    new = {id(x.text_cache): x for x in lookups if "proposals" not in x.text_cache}
    for _, group in groupby(new.values(), key=lambda lookup: id(lookup.words)):
        together = list(group)
        found = [dict[Bounds, float]() for _ in together]
        if (index := together[0].words) is not None and index.segments:
            # No run crosses a full stop, so one keeps the documents apart.
            tokens = [token for x in together for token in (*x.text.words, ".")]
            firsts = np.cumsum([0, *(len(x.text) + 1 for x in together)])
            starts, ends, cosines = _Runs(index, tokens).promising()
            owners = firsts.searchsorted(starts, "right") - 1
            columns = (owners, starts - firsts[owners], ends - firsts[owners], cosines)
            for owner, start, end, cosine in zip(*(c.tolist() for c in columns), strict=True):
                found[owner][Bounds(start, end)] = cosine
        for lookup, own in zip(together, found, strict=True):
            lookup.text_cache["proposals"] = own


class _Runs:
    """Tokens as plain words. The arrays have one row for each, and `_REACH` blanks at both ends."""

    def __init__(self, index: WordIndex, tokens: Sequence[str]) -> None:
        self._index, kinds = index, dict[str, int]()
        self._kinds = np.array([kinds.setdefault(token, len(kinds)) for token in tokens])
        lexicon = Lexicon(index, list(map(plain_words, kinds)))
        self._plain = plain = lexicon.phrases.take(self._kinds)
        flags = [(t in _BREAKS, t.isupper(), t != t.lower(), t.islower(), "," in t) for t in kinds]
        is_break, is_upper, self._has_capital, self._is_lower, self._has_comma = np.array(flags)[
            self._kinds
        ].T
        shapes = [(w.isalpha(), len(w) > 1, term_of(w) == w) for w in lexicon.words]
        rows, self._owners = np.pad(plain.items, _REACH), np.pad(plain.owners, _REACH)
        is_alpha, is_long, is_its_term = np.array(shapes)[rows].T
        self._lengths, self._squares = lexicon.lengths[rows], lexicon.weights[rows] ** 2
        # Synonyms are costly to find, and one of a word in lower case is seldom in a name.
        is_asked = self._has_capital[self._owners] | holds_terms(index)
        self._hashes, self._similarities = lexicon.with_synonyms(rows * is_asked)
        self._hashes[:, 0], self._similarities[:, 0] = lexicon.terms[rows], rows > 0
        self._synonyms = np.asfortranarray(self._hashes), np.asfortranarray(self._similarities)
        self._clauses = np.where(rows > 0, is_break.cumsum()[self._owners], -1)
        self._says_something = is_alpha & (
            is_upper[self._owners] | is_long & (self._lengths > _LEAST_LENGTH)
        )
        # No run starts or ends with a word such as "of".
        self._may_end = (rows > 0) & ~(is_alpha & is_its_term & (self._lengths < _LIGHT))

    def promising(self) -> tuple[Array, Array, Array]:
        """The tokens and cosines of the runs worth linking.

        Most partial matches are ordinary words, or lie in a better one.
        """
        parts = [part for s in self._index.segments for part in (self._lone(s), *self._longer(s))]
        firsts, lasts, found = map(np.concatenate, zip(*parts, strict=True))
        keys, rows = np.unique(
            paired(self._owners[firsts], self._owners[lasts] + 1), return_inverse=True
        )
        cosines = greatest(rows, found, len(keys)).round(4)
        starts, ends = np.divmod(keys.astype(np.int64), 1 << 32)

        def n_tokens(flags: Array) -> Array:
            return (totals := np.append(0, flags.cumsum()))[ends] - totals[starts]

        is_lower = (n_tokens(self._is_lower) > 0) & (n_tokens(self._has_capital) == 0)
        least = np.where(is_lower, 0.85, _LEAST_PROPOSED)
        least = np.where((sizes := n_tokens(self._plain.sizes)) > 1, _LEAST_OF_SEVERAL, least)
        if not holds_terms(self._index):
            least = np.where(is_lower, 0.9, least)
        first = self._plain.starts[starts] + _REACH
        edges = np.minimum(self._lengths[first], self._lengths[first + sizes - 1] + 0.1)
        is_kept = (cosines >= least) & (n_tokens(self._has_comma) == 0) & (edges >= _LEAST_LENGTH)
        nearest = starts.searchsorted(starts - _REACH)
        own, other = spread(nearest, starts.searchsorted(starts, "right") - nearest)
        holds = (other != own) & (ends[other] >= ends[own])
        is_kept &= greatest(own, cosines[other] * holds, len(keys)) < cosines - 0.02
        is_kept |= cosines > _SURE
        return starts[is_kept], ends[is_kept], cosines[is_kept]

    def _lone(self, segment: Segment) -> tuple[Array, Array, Array]:
        """Runs of one word. A term's first posting is the alias that it is most of."""
        is_whole = self._says_something & (self._plain.sizes[self._owners] == 1)
        words, columns = (self._similarities * is_whole[:, None]).nonzero()
        starts, sizes = _postings(segment, terms := self._hashes[words, columns])
        words, columns, starts, terms = (a[sizes > 0] for a in (words, columns, starts, terms))
        cosines = np.sqrt(_share(segment, segment.postings[starts], terms))
        cosines *= self._similarities[words, columns]
        is_kept = cosines >= _LEAST_PROPOSED
        return words[is_kept], words[is_kept], cosines[is_kept]

    def _longer(self, segment: Segment) -> Iterator[tuple[Array, Array, Array]]:
        """For each alias with two terms that stand near each other, the run most like it."""
        for anchors, rows in self._shared_pairs(segment):
            for first in range(0, len(rows), _RUNS_AT_ONCE):
                part = slice(first, first + _RUNS_AT_ONCE)
                yield self._best_runs(anchors[part, None] + _OFFSETS, segment, rows[part])

    def _shared_pairs(self, segment: Segment) -> Iterator[tuple[Array, Array]]:
        """Words, and aliases that they lead to, of which the words around them have much more."""
        words, columns = (self._similarities * self._may_end[:, None]).nonzero()
        terms, alike = self._hashes[words, columns], self._similarities[words, columns]
        distinct, width = np.unique(terms), segment.shares.shape[1]
        leads, places = spread(*_postings(segment, distinct))
        rows = segment.postings[places]
        alias_terms = segment.alias_terms[rows]
        is_met = _may_hold(distinct, alias_terms) & (alias_terms != distinct[leads, None])
        postings, slots = np.divmod(np.flatnonzero(is_met), width)
        keys = paired(distinct[leads[postings]], alias_terms[postings, slots])
        order = np.argsort(keys, kind="stable")
        keys, rows, slots = keys[order], rows[postings[order]], slots[order]

        nearest, clauses = words.searchsorted(words - _REACH), self._clauses[words]
        sizes = words.searchsorted(words + _REACH, "right") - nearest
        for first in range(0, len(words), _WORDS_AT_ONCE):
            pause()
            own, other = spread(*(a[first : first + _WORDS_AT_ONCE] for a in (nearest, sizes)))
            own += first
            is_pair = (words[own] != words[other]) & (clauses[own] == clauses[other])
            own, other = own[is_pair], other[is_pair]
            starts = keys.searchsorted(wanted := paired(terms[own], terms[other]))
            pairs, places = spread(starts, keys.searchsorted(wanted, "right") - starts)
            own, met = own[pairs], rows[places]
            gains = segment.shares[met, slots[places]] * alike[other[pairs]]
            _, firsts, groups = np.unique(paired(own, met), return_index=True, return_inverse=True)
            own, met = own[firsts], met[firsts]
            most = (
                np.bincount(groups, gains, len(met)) + _share(segment, met, terms[own]) * alike[own]
            )
            is_kept = most >= 0.9 * _LEAST_OF_SEVERAL**2
            yield words[own[is_kept]], met[is_kept]

    def _best_runs(
        self, around: Array, segment: Segment, rows: Array
    ) -> tuple[Array, Array, Array]:
        terms, shares = segment.alias_terms[rows], segment.shares[rows].astype(np.float32)
        hashes, similarities = (a.T.take(around, 1) for a in self._synonyms)
        clauses = self._clauses[around]
        similarities = similarities * (clauses == clauses[:, [_REACH]])
        similar, gains = np.zeros((2, *around.shape), np.float32)
        for column in range(terms.shape[1]):
            some = np.flatnonzero(terms[:, column])
            # `take` keeps the rows together, which indexing along this axis would not.
            is_same = hashes.take(some, 1) == terms[some, column, None]
            hits = (is_same * similarities.take(some, 1)).max(0)
            similar[some] = np.maximum(similar[some], hits)
            # An alias's term counts once, where it is nearest.
            nearest = (hits * (1 - np.abs(_OFFSETS) / 100)).argmax(1)
            gains[some, nearest] += hits[np.arange(len(some)), nearest] * shares[some, column]
        is_edge = (gains > 0) & self._may_end[around]
        which, runs = (is_edge[:, _FIRSTS] & is_edge[:, _LASTS]).nonzero()
        squares, firsts, lasts = self._squares[around], _FIRSTS[runs], _LASTS[runs]
        values = np.stack(
            [gains, squares * similar * (gains > 0), squares, self._says_something[around]]
        )
        totals = values.cumsum(2)
        of_alias, matched, whole, said = (
            totals[:, which, lasts] - totals[:, which, firsts] + values[:, which, firsts]
        )
        cosines = np.sqrt((of_alias * matched).clip(0) / (whole + 1e-6))
        is_best = cosines == greatest(which, cosines, len(rows))[which]
        kept = is_best & (cosines >= _LEAST_PROPOSED) & (said > 0)
        which = which[kept]
        return around[which, firsts[kept]], around[which, lasts[kept]], cosines[kept].clip(max=1)


def _share(segment: Segment, rows: Array, terms: Array) -> Array:
    """Of each alias, its term's."""
    slots = (segment.alias_terms[rows] == terms[:, None]).argmax(1)
    return segment.shares[rows, slots].astype(np.float32)
