"""Entity vectors (Tabasi): TF-IDF-weighted averages of word vectors, which come from subwords."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import cached_property, partial
from hashlib import blake2s
from itertools import chain, count, pairwise, repeat
from math import log, log1p
from operator import attrgetter
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.caching import kept_for_strings
from spacy_he2eel.episode.text import Pieces
from spacy_he2eel.episode.vectors import CONTEXT_WIDTH, MENTION_WIDTH, VECTOR_WIDTH, Vectors
from spacy_he2eel.kb.keys import split_words, without_qualifier
from spacy_he2eel.kb.reader import AliasRow, EntityRecord

Bag = Mapping[str, float]

# The paper's α and t. Here t is a share of the bag's top score, so it suits bags of any size.
POWER, THRESHOLD = 0.5, 0.05
_CONTEXT_LENGTH = 0.5  # Beside a mention vector of length 1: the name is the stronger evidence.
_TYPE_REPEATS = 2
_MENTION, _CONTEXT = slice(MENTION_WIDTH), slice(MENTION_WIDTH, VECTOR_WIDTH)
NGRAM_SIZES, _MAX_WORD_CHARS = (3, 4), 40
_CACHE_SIZE, _ADDED_IN_TURN, _FEW_BAGS = 50_000, 8, 200
# So that the few words of a tiny table do not all count as common.
_UNSEEN_ROWS = 200
_FULL_LENGTH = 0.9
MAX_ALIASES = 100


class Subwords:
    """`table` is `[pieces, mention width]`, its columns in falling order of variance.

    `digest` names the table and the tokenizer together: an index belongs to one digest.
    `definition` is the tokenizer's.
    """

    def __init__(
        self,
        table: Vectors,
        tokenize: Callable[[Sequence[str]], list[Pieces]],
        digest: str,
        definition: str,
    ) -> None:
        self._table, self._tokenize, self.digest = table, tokenize, digest
        self.definition, self._caches = definition, dict[object, dict[str, bytes]]()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._table, self._tokenize, self.digest, self.definition)

    def part_of(self, words: Sequence[str], part: slice) -> Vectors:
        """`[words, width]`: the mention or context part of their vectors."""
        find = partial(self._part, part=part)
        return self._kept(part.stop, words, find, len(range(VECTOR_WIDTH)[part]))

    def meanings(self, words: Sequence[str]) -> Vectors:
        """`[words, mention width]`: the sums of their pieces. A word that says little is short."""
        return self._kept("meanings", words, self._summed, MENTION_WIDTH)

    def _kept(
        self, kind: object, words: Sequence[str], find: Callable[[list[str]], Vectors], width: int
    ) -> Vectors:
        """`[words, width]`: what `find` gives for each, which is worked out once."""
        cache = self._caches.setdefault(kind, {})
        if new := list(set(words).difference(cache)):
            cache.update(zip(new, map(np.ndarray.tobytes, find(new)), strict=True))
        if len(cache) > _CACHE_SIZE:  # At once, since one batch can bring any number.
            self._caches[kind] = {}
        data = bytearray().join(map(cache.__getitem__, words))
        return np.frombuffer(data, np.float32).reshape(len(words), width)

    def _summed(self, words: Sequence[str]) -> Vectors:
        """As `meanings`, with no cache."""
        pieces = [found or (0,) for found in self._tokenize(words)]
        sums = np.empty((len(words), MENTION_WIDTH), np.float32)
        for rows, parts in self._by_size(pieces):
            if parts.shape[1] > _ADDED_IN_TURN:
                sums[rows] = np.add.reduceat(parts, [0], axis=1)[:, 0]
            else:  # In the order of `reduceat`, and so with its rounding, but much faster.
                sums[rows] = parts[:, 0] + parts[:, 1:].sum(1)
        return sums

    def _part(self, words: Sequence[str], part: slice) -> Vectors:
        """As `part_of`, with no cache."""
        meanings = unit(self._sums(self._pieces(words)))
        if part == _CONTEXT:
            return unit(meanings[:, :CONTEXT_WIDTH])
        # Pieces know that "Dutch" is near "Netherlands"; n-grams, "Zairean" near "Zaire".
        return unit(meanings + unit(self._spellings(words)))

    def _pieces(self, words: Sequence[str]) -> list[Pieces]:
        """Words come in lower case, but a cased tokenizer has a name whole only with a capital."""
        pieces = list(self._tokenize(words))
        is_blind = self._ignores_case
        rows = [n for n, word in enumerate(words) if not (is_blind and word.isascii())]
        for row, other in zip(
            rows, self._tokenize([words[n].capitalize() for n in rows]), strict=True
        ):
            pieces[row] = min(pieces[row], other, key=len)
        return pieces

    @cached_property
    def _ignores_case(self) -> bool:
        small, capitals = self._tokenize(ascii_lowercase), self._tokenize(ascii_uppercase)
        return small == capitals and len(set(small)) == len(small)

    def _spellings(self, words: Sequence[str]) -> Vectors:
        """`[words, mention width]`: the sums of their character n-grams."""
        marked = [f"<{word[:_MAX_WORD_CHARS]}>" for word in words]
        sums = np.zeros((len(words), MENTION_WIDTH), np.float32)
        for length, rows in by_length(marked).items():
            cuts = [slice(i, i + n) for n in NGRAM_SIZES for i in range(length - n + 1)]
            digests = b"".join([ngram_digest(marked[row][cut]) for cut in cuts for row in rows])
            shape = (len(cuts), len(rows), MENTION_WIDTH // 8)
            sums[rows] = signs_summed(np.frombuffer(digests, np.uint8).reshape(shape))
        return sums

    def _sums(self, pieces: Sequence[Pieces]) -> Vectors:
        """`[words, mention width]`: the sum of each one's pieces."""
        sums = np.zeros((len(pieces), MENTION_WIDTH), np.float32)
        for rows, parts in self._by_size(pieces):
            sums[rows] = parts.sum(1)
        return sums

    def _by_size(self, pieces: Sequence[Pieces]) -> Iterator[tuple[list[int], Vectors]]:
        """The places of the words of each size, and their `[words, pieces, mention width]`."""
        for size, rows in by_length(pieces).items():
            ids = np.fromiter(chain.from_iterable(map(pieces.__getitem__, rows)), np.intp)
            yield rows, self._table.take(ids.reshape(len(rows), size), axis=0)


def mention_bag(record: EntityRecord) -> Bag:
    """The anchor texts. Counts are damped, or the commonest would drown every other name."""
    bag: dict[str, float] = {}
    for alias, _, table_count, corpus_count, _, prior in record.aliases:
        weight = 1 + log1p(table_count + corpus_count + prior)
        for word in split_words(alias):
            bag[word] = bag.get(word, 0) + weight
    return bag


def context_bag(record: EntityRecord) -> Bag:
    """The mentions around its links, with what the KB itself says of the entity."""
    entity = record.entity
    texts = (entity.name, entity.description, *entity.types * _TYPE_REPEATS)
    return _counted(split_words(" ".join((*texts, *record.contexts.values()))))


class Sample(NamedTuple):
    """In how many of a fixed sample of entities each word occurs."""

    size: int
    mention_words: dict[str, int]
    context_words: dict[str, int]

    @classmethod
    def of(cls, records: Sequence[EntityRecord]) -> Self:
        """Counts the words of these entities."""
        mentions, contexts = (
            dict(Counter(chain.from_iterable(map(bag, records))))
            for bag in (mention_bag, context_bag)
        )
        return cls(len(records), mentions, contexts)


class Embedder:
    """Weighs words by one sample for good, so that a new entity is treated like an old one."""

    def __init__(self, subwords: Subwords, sample: Sample) -> None:
        self._subwords = subwords
        self._rarest = log((sample.size + 1) / 0.5)
        self._mention_idf, self._context_idf = (
            {word: log((sample.size + 1) / (n + 0.5)) for word, n in counts.items()}
            for counts in (sample.mention_words, sample.context_words)
        )

    def entities(self, records: Sequence[EntityRecord], mentions: Sequence[Bag] = ()) -> Vectors:
        """`[records, vector width]`, of length 1. Pass their `mention_bag`s if you have them."""
        mentions = mentions or [mention_bag(record) for record in records]
        parts = (
            self._average(mentions, self._mention_idf, _MENTION),
            self._average([context_bag(record) for record in records], self._context_idf, _CONTEXT),
        )
        return unit(np.hstack([parts[0], _CONTEXT_LENGTH * parts[1]]))

    def mentions(self, texts: Iterable[Iterable[str]]) -> Vectors:
        """`[texts, mention width]`, from each one's words."""
        return self._average(list(map(_counted, texts)), self._mention_idf, _MENTION)

    def contexts(self, texts: Iterable[Iterable[str]]) -> Vectors:
        """`[texts, context width]`, from each one's words."""
        return self._average(list(map(_counted, texts)), self._context_idf, _CONTEXT)

    def _average(self, bags: Sequence[Bag], idf: Mapping[str, float], part: slice) -> Vectors:
        """`[bags, width of the part]`: weighted by TF-IDF, at length 1."""
        sums = np.zeros((len(bags), VECTOR_WIDTH), np.float32)[:, part]
        if not (words := list(chain.from_iterable(bags))):
            return sums
        columns = dict(zip(dict.fromkeys(words), count()))
        table = self._subwords.part_of(list(columns), part)
        used = np.fromiter(map(columns.__getitem__, words), np.intp, len(words))
        scores = np.fromiter(map(idf.get, columns, repeat(self._rarest)), float)[used]
        scores *= [times for bag in bags for times in bag.values()]
        sizes = np.array([len(bag) for bag in bags])
        starts = (sizes.cumsum() - sizes)[sizes > 0]
        floors = THRESHOLD * np.maximum.reduceat(scores, starts).repeat(sizes[sizes > 0])
        weights = np.where(scores >= floors, scores**POWER, 0).astype(np.float32)
        if len(bags) > _FEW_BAGS:  # The same products, for all the bags of one size in one call.
            firsts = sizes.cumsum() - sizes
            for size, alike in by_length(bags).items():
                places = firsts[alike, None] + np.arange(size)
                sums[alike] = (weights[places][:, None] @ table[used[places]])[:, 0]
        else:
            rows = table[used]
            for bag, (start, stop) in enumerate(pairwise([0, *sizes.cumsum().tolist()])):
                sums[bag] = weights[start:stop] @ rows[start:stop]
        return unit(sums)


def indexed_aliases(record: EntityRecord) -> list[str]:
    """Commonest first. Texts seldom write a qualifier, so the name counts without it too."""
    aliases = [row.alias for row in commonest_first(record.aliases)[:MAX_ALIASES]]
    return list(dict.fromkeys([*aliases, without_qualifier(record.entity.name)]))


def commonest_first(rows: list[AliasRow]) -> list[AliasRow]:
    """By weight. Equals keep their order."""
    return sorted(rows, key=attrgetter("weight"), reverse=True) if len(rows) > 1 else rows


def term_weights(frequencies: NDArray[Any], lengths: NDArray[Any], n_entities: int) -> Vectors:
    """The table's IDF, less for a word whose meaning is short, as are those of "of" and "the".

    Args:
        frequencies: `[terms]`: how many entities have each.
        lengths: `[terms]`: of their meanings.
        n_entities: The table's size.

    Returns:
        `[terms]`
    """
    idf = np.log((n_entities + _UNSEEN_ROWS) / (np.clip(frequencies, 1, n_entities + 1) + 0.5))
    return (idf * np.clip(lengths / _FULL_LENGTH, 0.15, 1)).astype(np.float32)


def has_synonyms(word: str) -> bool:
    """Whether they are looked for. A short word or a number has none."""
    return len(word) > 3 and word.isalpha()


def unit(vectors: Vectors) -> Vectors:
    """The `[..., width]` vectors at length 1. Zeros stay zeros."""
    return vectors / np.sqrt((vectors * vectors).sum(-1, keepdims=True) + 1e-12)


@kept_for_strings
def ngram_digest(ngram: str) -> bytes:
    """Its bits are the n-gram's ±1 vector, so nothing is stored."""
    return blake2s(ngram.encode(), digest_size=MENTION_WIDTH // 8).digest()


def signs_summed(digests: NDArray[np.uint8]) -> Vectors:
    """`[words, mention width]`, from `[n-grams, words, bytes]`."""
    bits = np.unpackbits(digests.ravel()).reshape(*digests.shape[:2], MENTION_WIDTH)
    return 2 * bits.sum(0, dtype=np.uint8).astype(np.float32) - len(digests)


def by_length(items: Sequence[Sized]) -> dict[int, list[int]]:
    """The places of the items of each length, which fit in one array."""
    places = defaultdict(list)
    for place, length in enumerate(map(len, items)):
        places[length].append(place)
    return places


def _counted(words: Iterable[str]) -> Bag:
    """A Counter takes longer to set up than a few words take to count."""
    bag: dict[str, float] = {}
    for word in words:
        bag[word] = bag.get(word, 0) + 1
    return bag
