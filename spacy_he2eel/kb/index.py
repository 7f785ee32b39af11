"""Searching a KB's entity vectors: those in its index, and those changed since it was built."""

import zlib
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numkong
import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.vectors import VECTOR_WIDTH, Vectors
from spacy_he2eel.kb.embedding import Embedder, Sample, Subwords, commonest_first, unit
from spacy_he2eel.kb.index_files import read_header, split_parts
from spacy_he2eel.kb.keys import alias_key, sorted_words
from spacy_he2eel.kb.reader import EntityRecord
from spacy_he2eel.kb.store import Store

Numbers = NDArray[np.uint64]
Codes = NDArray[np.int8]

PAGE = 2_000
SEARCHED_ROWS = 2_500
_MAX_LISTS = 64
LAYOUT = {
    "postings": "<u8",
    "numbers": "<u8",
    "rows": "<u4",
    "owners": "<u4",
    "lengths": "<f4",
    "starts": "<u4",
    "centroids": "i1",
    "codes": "i1",
}
_MAX_SHARING_A_WORD, _MAX_ALIASES, _MAX_ALPHABET = 400, 200, 80
_CACHE_SIZE = 100_000
_NUMBER_MASK = np.uint64(2**32 - 1)


class Entry(NamedTuple):
    """An entity as a search returns it."""

    entity: Entity
    number: int
    vector: Vectors
    aliases: list[str]  # Commonest first.
    forms: list[str]  # Each one's `sorted_words`.


class _Lists:
    """An inverted file: the codes lie in lists, each around a centroid."""

    def __init__(self, parts: dict[str, Any]) -> None:
        self._rows, self._owners, self._lengths = parts["rows"], parts["owners"], parts["lengths"]
        self._codes = parts["codes"].reshape(-1, VECTOR_WIDTH)
        self._centroids = parts["centroids"].reshape(-1, VECTOR_WIDTH)
        self._starts = parts["starts"].astype(np.intp)
        self._sizes = np.diff(self._starts)

    def codes(self, places: NDArray[np.intp]) -> Codes:
        """By place in the order of numbers."""
        return self._codes.take(self._rows.take(places), axis=0)

    def search(self, code: Codes, count: int) -> Numbers:
        """Among the lists of the nearest centroids, as many as hold `SEARCHED_ROWS`."""
        lists = _greatest(_products(self._centroids, code), _MAX_LISTS)
        ends = self._sizes[lists].cumsum()
        ends = ends[: ends.searchsorted(SEARCHED_ROWS) + 1]
        starts, sizes = self._starts[lists[: len(ends)]], self._sizes[lists[: len(ends)]]
        runs = list(map(slice, starts.tolist(), (starts + sizes).tolist()))
        products = _products(np.concatenate([self._codes[run] for run in runs]), code)
        rows = np.arange(ends[-1]) + (starts + sizes - ends).repeat(sizes)
        best = rows[_greatest(products / self._lengths.take(rows), count)]
        return self._owners[best].astype(np.uint64)


class EntityVectors:
    """Reads the store's index for these subwords, in place. Entities go by their numbers."""

    def __init__(self, store: Store, subwords: Subwords) -> None:
        data = store.index_files.get(subwords.digest)
        assert data is not None
        header, data = read_header(data)
        self.store, self.embedder = store, Embedder(subwords, Sample(*header["sample"]))
        self.alphabet: str = header["alphabet"]
        self._digest, self._last_indexed = subwords.digest, header["last_number"]
        parts = split_parts(header, data, LAYOUT)
        self._postings, self._numbers = parts["postings"], parts["numbers"]
        self._index = _Lists(parts)
        # Entities added or changed since the index was built are few, and searched one by one.
        self._revision: int | None = None
        self._recent_numbers = np.zeros(0, np.uint64)
        self._recent_vectors = np.zeros((0, VECTOR_WIDTH), np.float32)

    def catch_up(self) -> None:
        """Take in the store's edits."""
        if self._revision == self.store.revision:
            return
        numbers, vectors = [self._recent_numbers], [self._recent_vectors]
        remaining = self.store.numbers(after=int(numbers[0].max(initial=self._last_indexed)))
        while records := self.store.records(islice(remaining, PAGE)):
            numbers.append(np.array([record.number for record in records], np.uint64))
            vectors.append(self._embed(records))
            names = alias_key("".join(record.entity.name for record in records))
            letters = dict.fromkeys(filter(str.isalpha, self.alphabet + names))
            self.alphabet = "".join(letters)[:_MAX_ALPHABET]
        self._recent_numbers, self._recent_vectors = np.hstack(numbers), np.vstack(vectors)
        self._revision = self.store.revision

    def entries(self, ids: Collection[str]) -> dict[str, Entry]:
        numbers = self.store.cached("numbers", ids, self.store.numbers_of, _CACHE_SIZE)
        found = self._by_number([number for id in ids if (number := numbers[id])])
        return {entry.entity.id: entry for entry in found}

    def vectors_of(self, ids: Sequence[str]) -> Vectors:
        """`[ids, vector width]`. It costs much less than their `entries`."""
        known = self.store.cached("numbers", ids, self.store.numbers_of, _CACHE_SIZE)
        numbers = np.array([known[id] for id in ids], np.uint64)
        vectors, is_recent = np.empty((len(ids), VECTOR_WIDTH), "f4"), numbers > self._last_indexed
        vectors[~is_recent] = unit(self._codes_of(numbers[~is_recent]))
        rows = self._recent_numbers.searchsorted(numbers[is_recent])
        vectors[is_recent] = self._recent_vectors[rows]
        return vectors

    def entries_of(self, records: Sequence[EntityRecord]) -> dict[str, Entry]:
        """As if these were the entities' records."""
        return {entry.entity.id: entry for entry in map(_entry, records, self._embed(records))}

    def nearest(
        self,
        query: Vectors,
        words: Iterable[str],
        count: int,
        *,
        without: Collection[int],
        trust_words: bool,
        least_cosine: float = -1,
    ) -> list[Entry]:
        """By cosine, best first. `words` are the mention's: entities that share one are tried.

        With `trust_words`, the lists are searched only where those are too few.
        """
        numbers = self._sharing_words(words)
        if len(self._numbers) and (not trust_words or len(numbers) < count + len(without)):
            near = self._index.search(quantise(query), 2 * count + len(without))
            numbers = np.concatenate([numbers, near])
        numbers = np.array(sorted(set(numbers.tolist())), np.uint64)  # Sooner than `np.unique`.
        codes = self._codes_of(numbers)
        cosines = codes @ query / np.sqrt(np.einsum("ij,ij->i", codes, codes) + 1e-12)
        if len(self._recent_numbers):
            cosines = np.concatenate([cosines, self._recent_vectors @ query])
            numbers = np.concatenate([numbers, self._recent_numbers])
        order = (-cosines).argsort(kind="stable")
        ranked = numbers[order[cosines[order] >= least_cosine]].tolist()
        remaining = (number for number in ranked if number not in without)
        found: list[Entry] = []
        # A number whose entity has changed gives none.
        while wanted := list(islice(remaining, count - len(found))):
            found += self._by_number(wanted)
        return found

    def _sharing_words(self, words: Iterable[str]) -> Numbers:
        """Entities with a rare one of these words in an alias, or with a rare set of them.

        No centroid leads to a name whose one telling word no other entity shares.
        """
        lists = sorted(map(self._with_word, set(words)), key=len)
        found = [numbers for numbers in lists if len(numbers) <= _MAX_SHARING_A_WORD][:3]
        if common := [numbers for numbers in lists if len(numbers) > _MAX_SHARING_A_WORD]:
            shared = common[0]
            for numbers in common[1:]:
                if len(shared) > _MAX_SHARING_A_WORD:
                    shared = _also_in(numbers, shared)
            found += [shared] * (len(shared) <= _MAX_SHARING_A_WORD)
        return np.concatenate([np.zeros(0, np.uint64), *found]) & _NUMBER_MASK

    def _with_word(self, word: str) -> Numbers:
        """Its postings: the word's hash in the high half of each, and a number in the low."""
        lowest = zlib.crc32(word.encode()) << 32
        ends = np.array([lowest, lowest + int(_NUMBER_MASK)], np.uint64)
        return self._postings[slice(*self._postings.searchsorted(ends))]

    def _codes_of(self, numbers: Numbers) -> Vectors:
        return self._index.codes(self._numbers.searchsorted(numbers)).astype(np.float32)

    def _by_number(self, numbers: Sequence[int]) -> list[Entry]:
        entries = self.store.cached(self._digest, numbers, self._fetch_entries, _CACHE_SIZE)
        return [entry for number in numbers if (entry := entries[number])]

    def _fetch_entries(self, numbers: list[int]) -> dict[int, Entry]:
        records = self.store.records(numbers, with_contexts=False)
        found = np.array([record.number for record in records], np.uint64)
        n_indexed = sum(record.number <= self._last_indexed for record in records)
        vectors = list(unit(self._codes_of(found[:n_indexed])))
        if n_indexed < len(records):
            vectors.extend(
                self._recent_vectors[self._recent_numbers.searchsorted(found[n_indexed:])]
            )
        return {entry.number: entry for entry in map(_entry, records, vectors)}

    def _embed(self, records: Sequence[EntityRecord]) -> Vectors:
        """Rounded as the index rounds, so that it makes no difference where an entity is."""
        return unit(quantise(self.embedder.entities(records)).astype(np.float32))


def _entry(record: EntityRecord, vector: Vectors) -> Entry:
    aliases = [row.alias for row in commonest_first(record.aliases)[:_MAX_ALIASES]]
    return Entry(record.entity, record.number, vector, aliases, list(map(sorted_words, aliases)))


def quantise(vectors: Vectors) -> Codes:
    """Only the direction is kept."""
    return np.rint(127 * vectors / (np.abs(vectors).max(-1, keepdims=True) + 1e-9)).astype(np.int8)


def look_up(keys: NDArray[Any], values: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.int64]:
    """The value of each wanted key, or 0 where the sorted `keys` lack it."""
    if not len(keys):
        return np.zeros(wanted.shape, np.int64)
    places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], 0).astype(np.int64)


def _also_in(postings: Numbers, others: Numbers) -> Numbers:
    """Those of one word's postings whose entity is in `others`. It reads few of a long list."""
    wanted = postings[0] & ~_NUMBER_MASK | others & _NUMBER_MASK
    return wanted[postings.take(postings.searchsorted(wanted), mode="clip") == wanted]


def _products(codes: Codes, code: Codes) -> NDArray[np.float64]:
    """Exact. NumPy has no fast product of 8-bit integers."""
    return np.asarray(numkong.dot(codes, code[None])).reshape(-1)


def _greatest(scores: NDArray[Any], count: int) -> NDArray[np.intp]:
    """Their places, best first. `argpartition` would break ties by the processor."""
    least = np.partition(scores, -count)[-count] if 0 < count < len(scores) else -np.inf
    (places,) = (scores >= least).nonzero()
    return places[(-scores[places]).argsort(kind="stable")[:count]]
