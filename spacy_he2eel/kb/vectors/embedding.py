"""Mention and context vectors: TF-IDF-weighted averages of word vectors."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, pairwise
from math import log, log1p
from typing import NamedTuple, Self

import numpy as np

from spacy_he2eel.episode.entities import EntityRecord
from spacy_he2eel.episode.vectors import MENTION_WIDTH, VECTOR_WIDTH, Vectors, unit
from spacy_he2eel.kb.keys import split_words
from spacy_he2eel.kb.vectors.subwords import Subwords

Bag = Mapping[str, float]

# The paper's α and t. Here t is a share of the bag's top score, so it suits bags of any size.
POWER, THRESHOLD = 0.5, 0.05
_CONTEXT_LENGTH = 0.5  # Beside a mention vector of length 1: the name is the stronger evidence.
_TYPE_REPEATS = 2
_MENTION, _CONTEXT = slice(MENTION_WIDTH), slice(MENTION_WIDTH, None)


def mention_bag(record: EntityRecord) -> Bag:
    """The anchor texts. Counts are damped, or the commonest would drown every other name."""
    bag: dict[str, float] = {}
    for row in record.aliases:
        weight = 1 + log1p(row.weight)
        for word in split_words(row.alias):
            bag[word] = bag.get(word, 0) + weight
    return bag


def context_bag(record: EntityRecord) -> Bag:
    """The words around the links, with what the KB itself says of the entity."""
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
            {word: log((sample.size + 1) / (count + 0.5)) for word, count in counts.items()}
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
        sums = np.zeros((len(bags), VECTOR_WIDTH), np.float32)[:, part]
        if not (words := list(chain.from_iterable(bags))):
            return sums
        columns = {word: column for column, word in enumerate(dict.fromkeys(words))}
        vectors = self._subwords.vectors(columns)
        table = np.array([vectors[word] for word in columns])[:, part]
        used = np.array([columns[word] for word in words])
        scores = np.array([idf.get(word, self._rarest) for word in columns])[used]
        scores *= [count for bag in bags for count in bag.values()]
        sizes = np.array([len(bag) for bag in bags])
        starts = (sizes.cumsum() - sizes)[sizes > 0]
        floors = THRESHOLD * np.maximum.reduceat(scores, starts).repeat(sizes[sizes > 0])
        weights = np.where(scores >= floors, scores**POWER, 0).astype(np.float32)
        rows = table[used]
        for bag, (start, stop) in enumerate(pairwise([0, *sizes.cumsum().tolist()])):
            sums[bag] = weights[start:stop] @ rows[start:stop]
        return unit(sums)


def _counted(words: Iterable[str]) -> Bag:
    """A Counter takes longer to set up than a few words take to count."""
    bag: dict[str, float] = {}
    for word in words:
        bag[word] = bag.get(word, 0) + 1
    return bag
