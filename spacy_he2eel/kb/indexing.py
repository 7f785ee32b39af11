"""Building a KB's indexes, in one pass over its entities."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from spacy_he2eel.episode.vectors import VECTOR_WIDTH
from spacy_he2eel.kb import cache, table_index
from spacy_he2eel.kb.bulk import BulkSubwords
from spacy_he2eel.kb.clusters import cluster
from spacy_he2eel.kb.database import Database
from spacy_he2eel.kb.embedding import Embedder, Sample, Subwords, mention_bag
from spacy_he2eel.kb.index import LAYOUT, PAGE
from spacy_he2eel.kb.index_files import Bytes, join_parts
from spacy_he2eel.kb.processes import collection_paused, in_processes, usable_cores
from spacy_he2eel.kb.products import Codes, lengths_of, quantise
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.word_index import (
    TermPage,
    build_word_index,
    describe,
    digest_of,
    joined,
    term_page,
)
from spacy_he2eel.pool import Threads

_SAMPLE_SIZE, _ALPHABET_SIZE = 10_000, 36
_ENTITIES_PER_PROCESS = 8_000  # Fewer are done before one has started.


def require_indexes(store: Store, subwords: Subwords, digests: Collection[str]) -> None:
    """Those that the store lacks come from the cache, or are built."""
    files, key = store.index_files, store.cache_key
    for digest in [digest for digest in digests if key and files.get(digest) is None]:
        if data := cache.fetch(f"{key} {digest}", lambda entry: entry.read("index")):
            files.put(digest, store.revision, np.frombuffer(data, np.uint8))
    if missing := [digest for digest in digests if files.get(digest) is None]:
        for digest, built in build_index(store, subwords, missing).items():
            files.put(digest, store.revision, built)
            if key:
                others = [key, *(f"{key} {other}" for other in digests if other != digest)]
                cache.keep(f"{key} {digest}", {"index": built.data}, beside=others)


@collection_paused()
def build_index(store: Store, subwords: Subwords, digests: Collection[str]) -> dict[str, Bytes]:
    """The `[bytes]` of each index that `digests` names, the same on any number of cores."""
    built = {}
    if table_index.DIGEST in digests:
        with store.lock:
            built[table_index.DIGEST] = table_index.build_table_index(store, store.last_number)
    if others := [digest for digest in digests if digest not in built]:
        built |= _model_indexes(store, subwords, others)
    return built


def _model_indexes(store: Store, subwords: Subwords, digests: Collection[str]) -> dict[str, Bytes]:
    """The vector index, the word index or both."""
    numbers, sample = list(store.numbers()), None
    if subwords.digest in digests:
        sampled = Random(0).sample(numbers, min(_SAMPLE_SIZE, len(numbers)))
        sample = Sample.of(store.records(sampled))
    with_terms = digest_of(subwords) in digests
    reader = _PageReader(store, subwords, sample, with_terms)
    pages = [numbers[start : start + PAGE] for start in range(0, len(numbers), PAGE)]
    n_processes = min(usable_cores(), len(numbers) // _ENTITIES_PER_PROCESS)
    codes, postings = np.empty((len(numbers), VECTOR_WIDTH), np.int8), [np.zeros(0, np.uint64)]

    def term_pages(results: Iterable[_Page]) -> Iterator[TermPage]:
        bar = tqdm(
            total=len(numbers),
            desc="indexing",
            unit=" entities",
            delay=2,
            mininterval=2,
            disable=None,
        )
        with bar:
            for place, page in enumerate(results):
                if page.vectors:
                    codes[place * PAGE :][:PAGE] = page.vectors[0]
                    postings.append(page.vectors[1])
                if page.terms:
                    yield page.terms
                bar.update(len(pages[place]))

    with in_processes(reader, pages, n_processes) as results:
        table = describe(store, subwords) if with_terms else None
        terms = joined(term_pages(results), subwords)
    built = {}
    with Threads(1) as thread:  # Both are mostly NumPy's work, without the GIL.
        if sample:
            vectors = thread.submit(_vector_index, store, sample, numbers, codes, postings)
        if table:
            built[digest_of(subwords)] = build_word_index(store, subwords, terms, table)
        if sample:
            built[subwords.digest] = vectors.result()
    return built


class _Page(NamedTuple):
    vectors: tuple[Codes, NDArray[np.uint64]] | None  # Codes and postings.
    terms: TermPage | None


class _PageReader:
    """A pickled one opens the store's file for itself."""

    def __init__(
        self, store: Store, subwords: Subwords, sample: Sample | None, with_terms: bool
    ) -> None:
        self._store, self._subwords, self._sample = store, subwords, sample
        self._with_terms = with_terms

    @cached_property
    def _tools(self) -> tuple[Subwords, Embedder | None]:
        subwords = BulkSubwords(self._subwords) if len(self._store) > PAGE else self._subwords
        return subwords, Embedder(subwords, self._sample) if self._sample else None

    def __call__(self, numbers: Sequence[int]) -> _Page:
        records, vectors = self._store.records(numbers, with_contexts=bool(self._sample)), None
        subwords, embedder = self._tools
        if embedder:
            bags = [mention_bag(record) for record in records]
            words = [word for bag in bags for word in bag or ("",)]
            hashes = np.fromiter(map(crc32, map(str.encode, words)), np.uint64, len(words))
            owners = np.array(numbers, np.uint64).repeat([len(bag) or 1 for bag in bags])
            codes = quantise(embedder.entities(records, bags))
            vectors = codes, hashes << np.uint64(32) | owners
        return _Page(vectors, term_page(records, subwords) if self._with_terms else None)

    def __reduce__(self) -> tuple[Any, ...]:
        source = (self._store.path, self._store.revision)
        return self._reopened, (*source, self._subwords, self._sample, self._with_terms)

    @classmethod
    def _reopened(cls, path: Path, revision: int, *others: Any) -> Self:
        if (store := Store(Database.reading(path))).revision != revision:
            raise FileNotFoundError(f"Another KB has taken the place of {path}.")
        return cls(store, *others)


def _vector_index(
    store: Store, sample: Sample, numbers: list[int], codes: Codes, pages: list[NDArray[np.uint64]]
) -> Bytes:
    """The file, from `[entities, vector width]` codes and each page's `[postings]`."""
    letters = Counter(filter(str.isalpha, "".join(sample.mention_words)))
    description = {
        "last_number": store.last_number,
        "sample": sample,
        "alphabet": "".join(letter for letter, _ in letters.most_common(_ALPHABET_SIZE)),
    }
    (postings := np.concatenate(pages)).sort()
    centroids, lists = cluster(codes)
    order = lists.argsort(kind="stable")
    codes, owners = codes[order], np.array(numbers, np.uint64)
    arrays = {
        # Two words of an entity may have one hash.
        "postings": np.delete(postings, np.flatnonzero(postings[1:] == postings[:-1])),
        "numbers": owners,
        "rows": order.argsort(),
        "owners": owners[order],
        "lengths": lengths_of(codes),
        "starts": lists[order].searchsorted(np.arange(len(centroids) + 1)),
        "centroids": centroids,
        "codes": codes,
    }
    return join_parts(description, {n: np.asarray(arrays[n], kind) for n, kind in LAYOUT.items()})
