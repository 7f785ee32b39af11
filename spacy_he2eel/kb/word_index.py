"""The index of a KB's aliases by their terms, each weighted by the table's own statistics."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, islice
from math import log1p
from random import Random
from statistics import fmean
from typing import NamedTuple

import numpy as np
import Stemmer
from numpy.typing import NDArray

from spacy_he2eel.episode.vectors import MENTION_WIDTH, Vectors
from spacy_he2eel.kb.arrays import Array, Coded, decoded, encode, look_up, ranks
from spacy_he2eel.kb.embedding import Subwords, has_synonyms, indexed_aliases, term_weights, unit
from spacy_he2eel.kb.index import PAGE
from spacy_he2eel.kb.index_files import Bytes, join_parts, read_header, split_parts
from spacy_he2eel.kb.keys import initials_of, names_in, plain_words, split_plainly, stem
from spacy_he2eel.kb.products import Products, quantise
from spacy_he2eel.kb.reader import EntityRecord
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.variants import KEY_BYTES, TERM_BYTES, Letters, sort_terms

# An alias is known by its heaviest terms. A term leads to the aliases that it is most of.
ALIAS_TERMS = 8
_MAX_POSTINGS, _LEAST_SHARE = 300, 0.08
_VOCABULARY, _SAMPLE_SIZE = 30_000, 2_000
_TERMS_SHARE = 0.3
INITIALS = range(3, 7)


class Segment(NamedTuple):
    """The aliases of some entities. Terms go by their hashes."""

    terms: NDArray[np.uint32]  # Sorted.
    frequencies: NDArray[np.uint32]  # [terms]: how many entities have each
    starts: NDArray[np.uint32]  # [terms + 1]: of each one's postings
    postings: NDArray[np.uint32]  # Rows of aliases, best first.
    numbers: NDArray[np.uint32]  # [aliases]: each one's entity
    counts: Vectors  # [aliases]: that entity's, as a logarithm. They order equal matches.
    alias_terms: NDArray[np.uint32]  # [aliases, terms of an alias], padded with zeros
    shares: NDArray[np.float16]  # Likewise: of the alias's squared length.
    lengths: Vectors  # [aliases]
    vocabulary: NDArray[np.uint32]  # The commonest terms, for which there are synonyms.
    meanings: Vectors  # [vocabulary, mention width], of length 1
    initials: NDArray[np.uint32]  # Of the names that have a few, sorted.
    initialled: NDArray[np.uint32]  # [initials]: each one's entity
    spelling_starts: NDArray[np.uint32]  # [aliases + 1]
    spellings: NDArray[np.uint8]  # Of all the aliases, in UTF-8.
    letters: Letters


class Profile(NamedTuple):
    """What kind of names a KB holds, from a sample."""

    size: int
    lower_case: float
    sentence_case: float
    upper_case: float
    described: float
    counted: float
    aliases: float
    words: float
    names: Sequence[float]  # Their mean vector.
    kinds: Sequence[float]  # That of the types and descriptions.
    named: Mapping[str, float]  # The share of the descriptions that have each name.


class TermPage(NamedTuple):
    """The aliases of a run of entities, with terms numbered within the page."""

    terms: list[str]
    words: list[str]  # [terms]: the first word to have each
    norms: Vectors  # [terms]: of those words' meanings
    frequencies: NDArray[np.int64]  # [terms]
    used: NDArray[np.uint32]  # The terms of each alias, end to end.
    sizes: NDArray[np.uint32]  # [aliases]: how many terms
    numbers: NDArray[np.uint32]  # [aliases]
    counts: Vectors  # [aliases]
    initials: NDArray[np.uint32]  # [names, 2]: a hash and an entity
    spelling_sizes: NDArray[np.uint32]  # [aliases]
    spellings: bytes


class WordIndex(NamedTuple):
    """The first segment is the stored one. The rest hold the entities changed since."""

    subwords: Subwords
    table: Profile
    reads_forms: bool  # Whether the model knows a word's variants and stem, and a text's acronyms.
    products: Products
    segments: Sequence[Segment] = ()
    last_numbers: Sequence[int] = ()
    store: Store | None = None
    revision: int | None = None
    version: object = None  # Its own, for the caches that hold rows of these segments.


_KEYS = {"spelt": TERM_BYTES, "sounds": KEY_BYTES, "endings": KEY_BYTES}
_LAYOUT = dict.fromkeys((*Segment._fields[:-1], *Letters._fields), "<u4") | {
    **dict.fromkeys(_KEYS, "u1"),
    "shares": "<f2",
    "counts": "<f4",
    "lengths": "<f4",
    "meanings": "i1",
    "spellings": "u1",
}
_WIDTHS = {"alias_terms": ALIAS_TERMS, "shares": ALIAS_TERMS, "meanings": MENTION_WIDTH}
_ZEROS = [0.0] * MENTION_WIDTH
UNKNOWN_TABLE = Profile(0, 0, 0, 0, 0, 0, 0, 0, _ZEROS, _ZEROS, {})


def digest_of(subwords: Subwords) -> str:
    """Another version of the stemmer may give other terms."""
    return hashlib.sha256(f"letters {Stemmer.version()} {subwords.digest}".encode()).hexdigest()[
        :16
    ]


def holds_terms(index: WordIndex | None) -> bool:
    """Whether many of the table's names are in lower or sentence case."""
    return index is not None and index.table.sentence_case > _TERMS_SHARE


def spellings_in(index: WordIndex, rows: Array) -> Coded:
    """`[rows]`: the aliases at these `[rows]`, which count through all the segments."""
    (distinct, codes), spellings, first = encode(rows), [], 0
    for segment in index.segments:
        own = distinct[(distinct >= first) & (distinct < first + len(segment.numbers))] - first
        spellings += decoded(segment.spellings, segment.spelling_starts, own)
        first += len(segment.numbers)
    return Coded(spellings, codes)


def open_words(
    store: Store, subwords: Subwords, products: Products, *, reads_forms: bool
) -> WordIndex:
    """From the store's index for these subwords, which is built if there is none."""
    if (data := store.index_files.get(digest_of(subwords))) is None:
        whole = _read(store, subwords, store.numbers())
        data = build_word_index(store, subwords, whole, describe(store, subwords))
        store.index_files.put(digest_of(subwords), store.revision, data)
    header, data = read_header(data)
    arrays = split_parts(header, data, _LAYOUT)
    arrays |= {name: arrays[name].reshape(-1, width) for name, width in _WIDTHS.items()}
    arrays["meanings"] = unit(arrays["meanings"].astype(np.float32))
    arrays |= {name: arrays[name].view(f"S{width}") for name, width in _KEYS.items()}
    letters = Letters(*map(arrays.pop, Letters._fields))
    segments, table = [Segment(**arrays, letters=letters)], Profile(*header["table"])
    lasts = [header["last_number"]]
    return WordIndex(subwords, table, reads_forms, products, segments, lasts, store)


def caught_up(index: WordIndex) -> WordIndex:
    """With the store's edits. Small segments are merged, so that there are never many."""
    store, segments, lasts = index.store, list(index.segments), list(index.last_numbers)
    assert store is not None
    if store.last_number > lasts[-1]:
        while len(lasts) > 1 and lasts[-1] - lasts[-2] <= store.last_number - lasts[-1]:
            del segments[-1], lasts[-1]
        changed = _read(store, index.subwords, store.numbers(after=lasts[-1]))
        segments.append(_segment(store, index.subwords, changed, segments))
        lasts.append(store.last_number)
    # The sample of a small table is all of it, so an edit may change what kind it is.
    is_stale = len(segments) > 1 and index.table.size < _SAMPLE_SIZE
    table = describe(store, index.subwords) if is_stale else index.table
    return index._replace(
        table=table,
        segments=segments,
        last_numbers=lasts,
        revision=store.revision,
        version=object(),
    )


def build_word_index(store: Store, subwords: Subwords, whole: TermPage, table: Profile) -> Bytes:
    """`[bytes]`: the file for a whole KB, from all of its aliases and its profile."""
    segment = _segment(store, subwords, whole, ())
    arrays = (
        segment._asdict() | segment.letters._asdict() | {"meanings": quantise(segment.meanings)}
    )
    arrays |= {name: arrays[name].view(np.uint8) for name in _KEYS}
    parts = {name: np.asarray(arrays[name], kind) for name, kind in _LAYOUT.items()}
    return join_parts({"last_number": store.last_number, "table": table}, parts)


def term_page(records: Sequence[EntityRecord], subwords: Subwords) -> TermPage:
    """The terms of these entities' aliases. Those of one entity with the same terms count once."""
    ids, id_of, words = dict[str, int](), dict[str, int](), list[str]()
    owners, sizes, used, counted = list[int](), list[int](), list[int](), list[int]()
    initials, spellings, counts = list[tuple[int, int]](), list[bytes](), list[float]()
    for record in records:
        if len(letters := initials_of(record.entity.name)) in INITIALS:
            initials.append((zlib.crc32(letters.encode()), record.number))
        seen = set[frozenset[int]]()
        for alias in indexed_aliases(record):
            terms = {}  # In the alias's order, which is the same in any page.
            for word in split_plainly(alias):
                if (id := id_of.get(word)) is None:
                    id = id_of[word] = ids.setdefault(stem(word), len(ids))
                    if id == len(words):
                        words.append(word)
                terms[id] = True
            if terms and (bag := frozenset(terms)) not in seen:
                seen.add(bag)
                owners.append(record.number)
                counts.append(log1p(record.entity.commonness))
                sizes.append(len(terms))
                spellings.append(alias.encode())
                used += terms
        counted += frozenset().union(*seen)
    return TermPage(
        list(ids),
        words,
        np.linalg.norm(subwords.meanings(words), axis=1),
        np.bincount(np.array(counted, np.intp), minlength=len(ids)),
        np.array(used, np.uint32),
        np.array(sizes, np.uint32),
        np.array(owners, np.uint32),
        np.array(counts, np.float32),
        np.array(initials, np.uint32).reshape(-1, 2),
        np.array(list(map(len, spellings)), np.uint32),
        b"".join(spellings),
    )


def _read(store: Store, subwords: Subwords, numbers: Iterator[int]) -> TermPage:
    pages = iter(lambda: store.records(islice(numbers, PAGE), with_contexts=False), [])
    return joined((term_page(records, subwords) for records in pages), subwords)


def joined(pages: Iterable[TermPage], subwords: Subwords) -> TermPage:
    """As if all had been one page."""
    ids, words, parts, places = dict[str, int](), list[str](), [], []
    for page in chain([term_page([], subwords)], pages):
        place = np.array([ids.setdefault(term, len(ids)) for term in page.terms], np.uint32)
        is_new = place >= len(words)
        words += compress(page.words, is_new.tolist())
        places.append(place)
        parts.append((page.norms[is_new], page.frequencies, place[page.used], *page[5:]))
    *columns, spellings = zip(*parts, strict=True)
    norms, frequencies, *others = map(np.concatenate, columns)
    frequencies = np.bincount(np.concatenate(places), frequencies, len(ids)).astype(np.int64)
    return TermPage._make([list(ids), words, norms, frequencies, *others, b"".join(spellings)])


def _segment(
    store: Store, subwords: Subwords, whole: TermPage, earlier: Sequence[Segment]
) -> Segment:
    words, sizes, frequencies = whole.words, whole.sizes, whole.frequencies.astype(np.uint32)
    hashes = np.fromiter(map(zlib.crc32, map(str.encode, whole.terms)), np.uint32)
    elsewhere = sum(look_up(other.terms, other.frequencies, hashes) for other in earlier)
    weights = term_weights(frequencies + elsewhere, whole.norms.astype(float), len(store))

    rows, used = np.arange(len(sizes)).repeat(sizes), whole.used
    squares = np.bincount(rows, weights[used] ** 2, minlength=len(sizes))
    shares = weights[used] ** 2 / squares[rows]
    order = np.lexsort((-shares, rows))
    rows, used, shares = rows[order], used[order], shares[order]
    places = ranks(rows)
    kept = places < ALIAS_TERMS
    rows, used, shares, places = rows[kept], used[kept], shares[kept], places[kept]
    alias_terms, alias_shares = (np.zeros((len(sizes), ALIAS_TERMS), t) for t in ("u4", "f2"))
    alias_terms[rows, places], alias_shares[rows, places] = hashes[used], shares

    leading = np.flatnonzero((shares >= _LEAST_SHARE) | (places == 0))
    keys = -whole.counts[rows[leading]], -shares[leading], hashes[used[leading]]
    leading = leading[np.lexsort(keys)]
    leading = leading[ranks(hashes[used[leading]]) < _MAX_POSTINGS]
    distinct, by_hash = np.unique(hashes, return_inverse=True)  # Terms may share a hash.
    starts = np.append(hashes[used[leading]].searchsorted(distinct), len(leading))
    commonest = np.argsort(-frequencies.astype(np.int64), kind="stable").tolist()
    vocabulary = list(islice((i for i in commonest if has_synonyms(words[i])), _VOCABULARY))
    initials = whole.initials[whole.initials[:, 0].argsort(kind="stable")]
    return Segment(
        distinct,
        np.bincount(by_hash, frequencies).astype(np.uint32),
        starts.astype(np.uint32),
        rows[leading].astype(np.uint32),
        whole.numbers,
        whole.counts,
        alias_terms,
        alias_shares,
        np.sqrt(squares).astype(np.float32),
        hashes[vocabulary],
        unit(subwords.meanings([words[number] for number in vocabulary])),
        initials[:, 0],
        initials[:, 1],
        np.append(0, whole.spelling_sizes).cumsum(dtype=np.uint32),
        np.frombuffer(whole.spellings, np.uint8),
        sort_terms(whole.terms),
    )


def describe(store: Store, subwords: Subwords) -> Profile:
    """What kind of names the KB holds, from a seeded sample of its entities."""
    numbers = list(store.numbers())
    sample = Random(0).sample(numbers, min(_SAMPLE_SIZE, len(numbers)))
    if not (records := store.records(sample, with_contexts=False)):
        return UNKNOWN_TABLE
    entities = [record.entity for record in records]
    names = [entity.name for entity in entities]
    kinds = [" ".join((*entity.types, entity.description)) for entity in entities]
    long = [name for name in names if " " in name] or names
    counts = Counter(
        " ".join(name)
        for entity in entities
        for name in names_in(entity.description) - {plain_words(entity.name)}
    )
    return Profile(
        size=len(numbers),
        lower_case=fmean(name[:1].islower() for name in names),
        sentence_case=fmean(name.rpartition(" ")[2][:1].islower() for name in long),
        upper_case=fmean(name.isupper() for name in names),
        described=fmean(bool(entity.description) for entity in entities),
        counted=fmean(entity.count > 0 for entity in entities),
        aliases=fmean(len(record.aliases) for record in records),
        words=fmean(len(plain_words(name)) for name in names),
        names=unit(subwords.meanings(names)).mean(0).tolist(),
        kinds=unit(subwords.meanings(kinds)).mean(0).tolist(),
        named={name: n / len(entities) for name, n in sorted(counts.items()) if n > 1},
    )
