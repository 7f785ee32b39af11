"""The words of many phrases as one table sees them, and how well two phrases match, in arrays."""

import zlib
from array import array
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from spacy_he2eel.caching import kept_for_strings
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.kb.arrays import Array, Bags, Coded, encode, greatest, look_up, spread
from spacy_he2eel.kb.embedding import has_synonyms, term_weights
from spacy_he2eel.kb.keys import term_of
from spacy_he2eel.kb.variants import may_vary, variants_of
from spacy_he2eel.kb.word_index import WordIndex
from spacy_he2eel.pauses import pause

_SYNONYMS, _VARIANTS, _LEAST_SIMILARITY, _SHORTENED = 2, 3, 0.68, 0.75
_MAX_WORDS = 64
_Near = dict[str, list[tuple[float, int]]]  # For each word, similarities with hashes.


class Comparison(NamedTuple):
    """Mentions beside names. Each word has how well the other side has it."""

    of_mention: Array  # [mentions' words]
    of_name: Array  # [names' words]
    mention_covered: Array  # [pairs]
    name_covered: Array  # [pairs]


class Lexicon:
    """The distinct words of some phrases. Row 0 is no word.

    Attributes:
        phrases: `[phrases]`: bags of rows.
        terms: `[rows]`, as hashes.
        meanings: `[rows, mention width]`
        lengths: `[rows]`, of the meanings.
        frequencies: `[rows]`: how many entities have the term.
        weights: `[rows]`
    """

    def __init__(self, index: WordIndex, phrases: Sequence[Sequence[str]]) -> None:
        self._index, sizes = index, np.fromiter(map(len, phrases), np.int64, len(phrases))
        if sizes.max(initial=0) > _MAX_WORDS:
            phrases = [phrase[:_MAX_WORDS] for phrase in phrases]
        self.words, rows = Coded.of(chain([""], *phrases))
        self.phrases = Bags.of(rows[1:], np.minimum(sizes, _MAX_WORDS))
        self.terms = np.array(list(map(hash_of, self.words)), np.uint32)
        self.meanings = index.subwords.meanings(self.words)
        self.meanings[0] = 0
        # A word that says little is short.
        self.lengths = np.sqrt(np.einsum("ij,ij->i", self.meanings, self.meanings))
        self.frequencies = sum(
            (look_up(segment.terms, segment.frequencies, self.terms) for segment in index.segments),
            np.zeros(len(self.words), np.int64),
        )
        self.weights = term_weights(self.frequencies, self.lengths, len(index.store or ()))

    @cached_property
    def directions(self) -> Vectors:
        """`[rows, mention width]`: the meanings at length 1."""
        return self.meanings / (self.lengths[:, None] + 1e-6)

    def with_synonyms(self, rows: Array, spelt_alike: Array | None = None) -> tuple[Array, Array]:
        """The terms of the table that each of some words may stand for.

        Args:
            rows: `[words]`
            spelt_alike: `[words]`: the rows whose variants are wanted, if they are not the same.

        Returns:
            `[words, 1 + others]` hashes and similarities: each one's own term, and then the others.
        """
        parts = [
            np.stack([self.terms[rows], np.ones(len(rows))], axis=1)[..., None],
            self._alike("synonyms", rows, self._synonyms, _SYNONYMS),
        ]
        if self._index.reads_forms:
            variants = self._alike(
                "variants", rows if spelt_alike is None else spelt_alike, self._variants, _VARIANTS
            )
            is_twice = parts[1][:, 0, :, None] == variants[:, 0, None, :]
            similarities = np.maximum(parts[1][:, 1, :, None], variants[:, 1, None, :]) * is_twice
            variants[:, 1] = np.maximum(variants[:, 1], similarities.max(1))
            parts[1] *= ~is_twice.any(2)[:, None]
            parts.append(variants)
        table = np.concatenate(parts, axis=2)
        return table[:, 0].astype(np.uint32), table[:, 1].astype(np.float32)

    def _alike(
        self, kind: str, rows: Array, find: Callable[[list[str]], _Near], count: int
    ) -> Array:
        """`[rows, 2, count]`: the hashes and similarities of the best that `find` has for each."""
        distinct, places = encode(rows)
        asked, nothing = [self.words[row] for row in distinct.tolist()], bytes(16 * count)

        def fetch(new: list[str]) -> dict[str, bytes]:
            found = {}
            for word, pairs in find(new).items():
                best = [*sorted(set(pairs), reverse=True), *[(0.0, 0)] * count][:count]
                values = [term for _, term in best] + [min(c, 0.95) for c, _ in best]
                found[word] = array("d", values).tobytes()
            return found

        if (store := self._index.store) is None:
            return np.zeros((len(rows), 2, count))
        known = store.cached((kind, self._index.subwords.digest), asked, fetch, 100_000)
        table = np.frombuffer(b"".join([known[word] or nothing for word in asked]))
        return table.reshape(-1, 2, count)[places]

    def _variants(self, new: list[str]) -> _Near:
        near, words = _Near(), [word for word in new if may_vary(term_of(word))]
        for segment in self._index.segments if words else ():
            pause()
            for place, term, likeness in variants_of(segment.letters, list(map(term_of, words))):
                near.setdefault(words[place], []).append((likeness, zlib.crc32(term.encode())))
        return near

    def _synonyms(self, new: list[str]) -> _Near:
        near, words = _Near(), list(filter(has_synonyms, new))
        row_of = {word: row for row, word in enumerate(self.words)}
        rows = np.array([row_of[word] for word in words], np.int64)
        directions = self.meanings[rows] / (self.lengths[rows, None] + 1e-6)
        for segment in self._index.segments if words else ():
            found = self._index.products.above(segment.meanings, directions, _LEAST_SIMILARITY)
            places, terms, cosines = found[0], segment.vocabulary[found[1]], found[2]
            is_other = terms != self.terms[rows[places]]
            columns = (column[is_other].tolist() for column in (places, cosines, terms))
            for place, cosine, term in zip(*columns, strict=True):
                near.setdefault(words[place], []).append((cosine, term))
        return near

    def compare(self, mentions: Bags, names: Bags) -> Comparison:
        """Compares each mention with its name. Both are `[pairs]` bags of rows."""
        ours, theirs = spread(names.starts[mentions.owners], names.sizes[mentions.owners])
        hashes, similarities = self.with_synonyms(mentions.items)
        said, written = mentions.items[ours], names.items[theirs]
        alike = ((hashes[ours] == self.terms[written, None]) * similarities[ours]).max(1)
        alike = np.where(alike > 0, alike, _SHORTENED * self._start_alike(said, written))
        of_mention = greatest(ours, alike, len(mentions.items))
        of_name = greatest(theirs, alike, len(names.items))
        covered = self.coverage(mentions, of_mention), self.coverage(names, of_name)
        return Comparison(of_mention, of_name, *covered)

    def coverage(self, phrases: Bags, matched: Array) -> Array:
        """`[phrases]`: the weighted mean of how well each one's `[items]` words are matched."""
        squares = self.weights[phrases.items] ** 2
        return phrases.total(squares * matched) / (phrases.total(squares) + 1e-9)

    def _start_alike(self, rows: Array, others: Array) -> Array:
        """`[pairs]`: as "Univ." and "University" do, and "mandible" and "mandibular"."""
        letters, lengths = self._starts
        length = np.minimum(lengths[rows], lengths[others])
        differences = (letters[rows] ^ letters[others]) >> (8 * (8 - length.clip(min=1)))
        return (length > 3) & (differences == 0)

    @cached_property
    def _starts(self) -> tuple[Array, Array]:
        """`[rows]` each: a term's first letters as a number, and how many of them count."""
        terms = list(map(term_of, self.words))
        lengths = np.array([len(term) * term.isalpha() for term in terms]).clip(max=6)
        return np.array(terms, "S8").view(">i8").astype(np.int64), lengths


@kept_for_strings
def hash_of(plain_word: str) -> int:
    """Of its term, as the word index has it."""
    return zlib.crc32(term_of(plain_word).encode())
