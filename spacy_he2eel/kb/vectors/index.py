"""The index of a KB's entity vectors, as it stood at one revision. It never changes."""

import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from random import Random

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm
from usearch.index import Index

from spacy_he2eel.episode.vectors import VECTOR_WIDTH, Vectors, unit
from spacy_he2eel.kb.index_files import Bytes, join_parts, read_header
from spacy_he2eel.kb.spelling import commonest_letters
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.vectors.embedding import Embedder, Sample, mention_bag
from spacy_he2eel.kb.vectors.subwords import Subwords

Numbers = NDArray[np.uint64]

_SAMPLE_SIZE = 10_000
_PAGE = 2_000
_EFFORT_TO_ADD, _EFFORT_TO_SEARCH = 48, 64
_MAX_SHARING_A_WORD = 400
_MATRIX_SHAPE_BYTES = 8
_NUMBER_MASK = np.uint64(2**32 - 1)


class VectorIndex:
    """Reads the bytes that `build_index` made, in place. Entities go by their numbers."""

    def __init__(self, data: Bytes) -> None:
        header, data = read_header(data)
        numbers_start = header["postings_bytes"]
        graph_start = numbers_start + header["numbers_bytes"]
        self.sample = Sample(*header["sample"])
        self.alphabet: str = header["alphabet"]
        self.last_number: int = header["last_number"]
        self._postings = data[:numbers_start].view("<u8")
        self._numbers = data[numbers_start:graph_start].view("<u8")
        # USearch's file starts with its vectors as a matrix, in the order that they were added.
        matrix = data[graph_start + _MATRIX_SHAPE_BYTES :][: len(self._numbers) * VECTOR_WIDTH]
        self._codes = matrix.view(np.int8).reshape(-1, VECTOR_WIDTH)
        self._graph = _new_graph()
        if len(self._numbers):
            self._graph.view(data[graph_start:].data)

    def vectors(self, numbers: Numbers) -> Vectors:
        return unit(self._codes_of(numbers))

    def cosines(self, numbers: Numbers, query: Vectors) -> Vectors:
        codes = self._codes_of(numbers)
        return codes @ query / np.sqrt(np.einsum("ij,ij->i", codes, codes) + 1e-12)

    def near(self, query: Vectors, count: int) -> Numbers:
        if not len(self._numbers):
            return np.zeros(0, np.uint64)
        return self._graph.search(quantise(query), count, threads=1).keys

    def sharing_words(self, words: Iterable[str]) -> Numbers:
        """Entities with a rare one of these words in an alias, or with a rare set of them.

        No path in the graph leads to a name whose one telling word no other entity shares.
        """
        lists = sorted(map(self.with_word, set(words)), key=len)
        found = [numbers for numbers in lists if len(numbers) <= _MAX_SHARING_A_WORD][:3]
        if common := [numbers for numbers in lists if len(numbers) > _MAX_SHARING_A_WORD]:
            shared = common[0]
            for numbers in common[1:]:
                if len(shared) > _MAX_SHARING_A_WORD:
                    shared = _also_in(numbers, shared)
            found += [shared] * (len(shared) <= _MAX_SHARING_A_WORD)
        return np.concatenate([np.zeros(0, np.uint64), *found]) & _NUMBER_MASK

    def with_word(self, word: str) -> Numbers:
        """Its postings: the word's hash in the high half of each, and a number in the low."""
        lowest = _posting(word, 0)
        ends = np.array([lowest, lowest + int(_NUMBER_MASK)], np.uint64)
        return self._postings[slice(*self._postings.searchsorted(ends))]

    def _codes_of(self, numbers: Numbers) -> Vectors:
        return self._codes.take(self._numbers.searchsorted(numbers), axis=0).astype(np.float32)


def build_index(store: Store, subwords: Subwords) -> Bytes:
    """One thread grows the graph, so that a KB gives the same one, and the same links, every time.

    Another embeds the next page meanwhile.
    """
    numbers = list(store.numbers())
    sampled = store.records(Random(0).sample(numbers, min(_SAMPLE_SIZE, len(numbers))))
    sample = Sample.of(sampled)
    embedder, graph = Embedder(subwords, sample), _new_graph()
    postings = [np.zeros(0, np.uint64)]
    remaining = iter(numbers)
    bar = tqdm(total=len(store), desc="indexing", unit=" entities", delay=2, mininterval=2)
    with bar, ThreadPoolExecutor(1) as grower:
        adding = None
        while records := store.records(islice(remaining, _PAGE)):
            bags = [mention_bag(record) for record in records]
            keys = np.array([record.number for record in records], np.uint64)
            codes = quantise(embedder.entities(records, bags))
            pairs = zip(records, bags, strict=True)
            new = [_posting(word, r.number) for r, bag in pairs for word in bag or ("",)]
            postings.append(np.array(new, np.uint64))
            if adding:
                adding.result()
            adding = grower.submit(graph.add, keys, codes, threads=1)
            bar.update(len(records))
        if adding:
            adding.result()
    description = {
        "last_number": store.last_number,
        "sample": sample,
        "alphabet": commonest_letters(sample.mention_words),
    }
    parts = {
        "postings": np.unique(np.concatenate(postings)).astype("<u8").tobytes(),
        "numbers": np.array(numbers, "<u8").tobytes(),
        "graph": graph.save() or b"",
    }
    return join_parts(description, parts)


def quantise(vectors: Vectors) -> NDArray[np.int8]:
    """Only the direction is kept."""
    return np.rint(127 * vectors / (np.abs(vectors).max(-1, keepdims=True) + 1e-9)).astype(np.int8)


def _also_in(postings: Numbers, others: Numbers) -> Numbers:
    """Those of one word's postings whose entity is in `others`. It reads few of a long list."""
    wanted = postings[0] & ~_NUMBER_MASK | others & _NUMBER_MASK
    return wanted[postings.take(postings.searchsorted(wanted), mode="clip") == wanted]


def _posting(word: str, number: int) -> int:
    return zlib.crc32(word.encode()) << 32 | number


def _new_graph() -> Index:
    return Index(
        ndim=VECTOR_WIDTH,
        metric="cos",
        dtype="i8",
        expansion_add=_EFFORT_TO_ADD,
        expansion_search=_EFFORT_TO_SEARCH,
        enable_key_lookups=False,  # Its table would be filled, in every process, on opening.
    )
