"""Searching a KB's entity vectors: those in its index, and those changed since it was built."""

import zlib
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from spacy_he2eel.episode.vectors import VECTOR_WIDTH, Vectors
from spacy_he2eel.kb import clusters
from spacy_he2eel.kb.arrays import NO_ROWS, Array, paired
from spacy_he2eel.kb.embedding import Embedder, Sample, Subwords, unit
from spacy_he2eel.kb.index_files import read_header, split_parts
from spacy_he2eel.kb.keys import alias_key
from spacy_he2eel.kb.products import Codes, Products, Searched, lengths_of, quantise, top_among
from spacy_he2eel.kb.reader import EntityRecord
from spacy_he2eel.kb.store import Store
from spacy_he2eel.pauses import pause

PAGE = 2_000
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
_MAX_SHARING_A_WORD, _MAX_ALPHABET = 400, 80
_SPARE = 10  # Rounding a query to 8 bits may put a near entity a few places too low.
_NUMBER_MASK = np.uint64(2**32 - 1)


class Entry(NamedTuple):
    """An entity as the index would hold it."""

    number: int
    vector: Vectors  # [vector width]


class _Segment(NamedTuple):
    numbers: Array  # [rows]
    lengths: Vectors  # [rows]
    codes: Codes  # [rows, vector width]


class EntityVectors:
    """Reads the store's index for these subwords, in place. Entities go by their numbers."""

    def __init__(self, store: Store, subwords: Subwords, products: Products) -> None:
        data = store.index_files.get(subwords.digest)
        assert data is not None
        header, data = read_header(data)
        self.store, self.embedder = store, Embedder(subwords, Sample(*header["sample"]))
        self._products = products
        self.alphabet: str = header["alphabet"]
        self._last_indexed, parts = header["last_number"], split_parts(header, data, LAYOUT)
        self._postings, self._numbers, self._rows = (
            parts["postings"],
            parts["numbers"],
            parts["rows"],
        )
        codes, centroids = (
            parts[name].reshape(-1, VECTOR_WIDTH) for name in ("codes", "centroids")
        )
        self._lists = clusters.Lists(centroids, parts["starts"].astype(np.int64))
        self._stored = _Segment(parts["owners"], parts["lengths"], codes)
        # Those added or changed since, in order of number.
        self._recent = _Segment._make(column[:0] for column in self._stored)
        self._revision: int | None = None
        self._searched: list[Searched] = []

    def catch_up(self) -> None:
        """Take in the store's edits."""
        if self._revision == self.store.revision:
            return
        pages = [self._recent]
        remaining = self.store.numbers(after=int(pages[0].numbers.max(initial=self._last_indexed)))
        while records := self.store.records(islice(remaining, PAGE)):
            numbers = np.array([record.number for record in records], np.uint32)
            codes = quantise(self.embedder.entities(records))
            pages.append(_Segment(numbers, lengths_of(codes), codes))
            names = alias_key("".join(record.entity.name for record in records))
            letters = dict.fromkeys(filter(str.isalpha, self.alphabet + names))
            self.alphabet = "".join(letters)[:_MAX_ALPHABET]
        self._recent = _Segment(*map(np.concatenate, zip(*pages, strict=True)))
        self._revision, self._searched = self.store.revision, []

    def vectors_of(self, numbers: Array) -> Vectors:
        """`[numbers, vector width]`, of length 1: those of the entities with these `[numbers]`."""
        codes, is_recent = (
            np.empty((len(numbers), VECTOR_WIDTH), np.int8),
            numbers > self._last_indexed,
        )
        codes[~is_recent] = self._stored.codes.take(self._stored_rows(numbers[~is_recent]), axis=0)
        rows = self._recent.numbers.searchsorted(numbers[is_recent].astype(np.uint32))
        codes[is_recent] = self._recent.codes.take(rows, axis=0)
        return unit(codes.astype(np.float32))

    def entries_of(self, records: Sequence[EntityRecord]) -> dict[str, Entry]:
        """By id, as if these were the entities' records, and rounded as the index rounds."""
        vectors = unit(quantise(self.embedder.entities(records)).astype(np.float32))
        return {r.entity.id: Entry(r.number, v) for r, v in zip(records, vectors, strict=True)}

    def nearest(
        self, queries: Vectors, words: Sequence[Iterable[str]], counts: Array, *, trust_words: bool
    ) -> tuple[Array, Array]:
        """Searches for a batch. In a KB that is too large to compare whole, a few are missed.

        Args:
            queries: `[queries, vector width]`
            words: Those of each query's span. Entities that share a rare one are tried.
            counts: `[queries]`: how many entities each wants.
            trust_words: Whether only a query with too few of those is searched for.

        Returns:
            `[pairs]` each: a query, and an entity's number. A query has its nearest and a few
            more, which the caller ranks by `vectors_of`.
        """
        (stored, recent), codes = self._without_the_gone(), quantise(queries)
        count, top = int(counts.max()) + _SPARE, self._products.top
        is_whole = len(stored.codes) <= max(clusters.COMPARED_WHOLE, self._products.compared_whole)
        searched, tried = np.arange(len(queries)), list[tuple[int, Array]]()
        if trust_words or not is_whole:
            shared = [self._stored_rows(self._sharing_words(own)) for own in words]
            tried = [
                (q, top_among(stored, np.unique(rows), codes[q], count))
                for q, rows in enumerate(shared)
            ]
            searched = searched[(np.array(list(map(len, shared))) < counts) | (not trust_words)]
        owners, rows = top(stored, codes[searched if is_whole else NO_ROWS], count)
        if not is_whole:
            lists = self._lists.rows_near(codes[searched])
            for query, near in zip(searched.tolist(), lists, strict=True):
                pause()
                tried.append((query, top_among(stored, near, codes[query], count)))
        owners = np.concatenate([searched[owners], *(np.full(len(own), q) for q, own in tried)])
        numbers = self._stored.numbers[np.concatenate([rows, *(own for _, own in tried)])]
        asked, rows = top(recent, codes, count)
        pairs = np.union1d(paired(owners, numbers), paired(asked, self._recent.numbers[rows]))
        return np.divmod(pairs.astype(np.int64), 1 << 32)

    def _without_the_gone(self) -> list[Searched]:
        """The stored and the recent vectors, less those of entities since changed or removed."""
        if not (searched := self._searched):
            table, segments = self.store.table, (self._stored, self._recent)
            searched = [Searched(s.codes, s.lengths, ~table.has(s.numbers)) for s in segments]
            self._searched = searched
        return searched

    def _stored_rows(self, numbers: Array) -> Array:
        """`[numbers]`: the rows of the indexed entities with these `[numbers]`."""
        return self._rows[self._numbers.searchsorted(numbers.astype(np.uint64))].astype(np.int64)

    def _sharing_words(self, words: Iterable[str]) -> Array:
        """`[entities]` numbers: those with a rare one of these words in an alias, or a rare set."""
        lists = sorted(map(self._with_word, dict.fromkeys(words)), key=len)
        found = [numbers for numbers in lists if len(numbers) <= _MAX_SHARING_A_WORD][:3]
        if common := [numbers for numbers in lists if len(numbers) > _MAX_SHARING_A_WORD]:
            shared = common[0]
            for numbers in common[1:]:
                if len(shared) > _MAX_SHARING_A_WORD:
                    shared = _also_in(numbers, shared)
            found += [shared] * (len(shared) <= _MAX_SHARING_A_WORD)
        return np.concatenate([np.zeros(0, np.uint64), *found]) & _NUMBER_MASK

    def _with_word(self, word: str) -> Array:
        """`[postings]`: the word's hash in the high half of each, and a number in the low."""
        lowest = zlib.crc32(word.encode()) << 32
        ends = np.array([lowest, lowest + int(_NUMBER_MASK)], np.uint64)
        return self._postings[slice(*self._postings.searchsorted(ends))]


def _also_in(postings: Array, others: Array) -> Array:
    """Those of one word's `[postings]` whose entity is in `others`. It reads few of a long list."""
    wanted = postings[0] & ~_NUMBER_MASK | others & _NUMBER_MASK
    return wanted[postings.take(postings.searchsorted(wanted), mode="clip") == wanted]
