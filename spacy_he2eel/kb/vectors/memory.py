"""The content-addressable memory: a KB's index, and the entities changed since it was built."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from spacy_he2eel.episode.entities import Entity, EntityRecord
from spacy_he2eel.episode.vectors import VECTOR_WIDTH, Vectors, unit
from spacy_he2eel.kb.keys import alias_key
from spacy_he2eel.kb.memo import Memo
from spacy_he2eel.kb.spelling import Spellings
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.vectors.embedding import Embedder
from spacy_he2eel.kb.vectors.index import VectorIndex, build_index, quantise
from spacy_he2eel.kb.vectors.subwords import Subwords

_CACHE_SIZE = 100_000
_PAGE = 2_000
_MAX_ALPHABET = 80


class Profile(NamedTuple):
    entity: Entity
    number: int
    vector: Vectors
    spellings: Spellings


class EntityMemory:
    """Opens the store's index for these subwords, or builds it."""

    def __init__(self, store: Store, subwords: Subwords) -> None:
        self.store = store
        if (data := store.index_files.get(subwords.digest)) is None:
            data = build_index(store, subwords)
            store.index_files.put(subwords.digest, store.revision, data)
        self.index = VectorIndex(data)
        self.embedder = Embedder(subwords, self.index.sample)
        self.alphabet = self.index.alphabet
        self._revision: int | None = None
        self._numbers = Memo[str, int](_CACHE_SIZE)
        self._profiles = Memo[int, Profile](_CACHE_SIZE)
        # Entities added or changed since the index was built are few, and searched one by one.
        self._recent_numbers = np.zeros(0, np.uint64)
        self._recent_vectors = np.zeros((0, VECTOR_WIDTH), np.float32)

    def catch_up(self) -> None:
        """Take in the store's edits."""
        if self._revision == self.store.revision:
            return
        numbers, vectors = [self._recent_numbers], [self._recent_vectors]
        remaining = self.store.numbers(after=int(numbers[0].max(initial=self.index.last_number)))
        while records := self.store.records(islice(remaining, _PAGE)):
            numbers.append(np.array([record.number for record in records], np.uint64))
            vectors.append(self._embed(records))
            names = alias_key("".join(record.entity.name for record in records))
            letters = dict.fromkeys(filter(str.isalpha, self.alphabet + names))
            self.alphabet = "".join(letters)[:_MAX_ALPHABET]
        self._recent_numbers, self._recent_vectors = np.hstack(numbers), np.vstack(vectors)
        self._revision = self.store.revision
        self._numbers, self._profiles = Memo(_CACHE_SIZE), Memo(_CACHE_SIZE)

    def profiles(self, ids: Collection[str]) -> dict[str, Profile]:
        numbers = self._numbers.holding(ids, self.store.numbers_of)
        found = self._by_number([number for id in ids if (number := numbers[id])])
        return {profile.entity.id: profile for profile in found}

    def profiles_of(self, records: Sequence[EntityRecord]) -> list[Profile]:
        """As if these were the entities' records."""
        return list(map(_profile, records, self._embed(records)))

    def nearest(
        self,
        query: Vectors,
        words: Iterable[str],
        count: int,
        *,
        without: Collection[int],
        trust_words: bool,
    ) -> list[Profile]:
        """By cosine, best first. `words` are the mention's: entities that share one are tried.

        With `trust_words`, the graph is searched only where those are too few.
        """
        index = self.index
        numbers = index.sharing_words(words)
        if not trust_words or len(numbers) < count + len(without):
            numbers = np.hstack([numbers, index.near(query, 2 * count + len(without))])
        numbers = np.unique(numbers)
        cosines = np.hstack([index.cosines(numbers, query), self._recent_vectors @ query])
        ranked = np.hstack([numbers, self._recent_numbers])[np.argsort(-cosines, kind="stable")]
        remaining = (number for number in map(int, ranked) if number not in without)
        found: list[Profile] = []
        # A number whose entity has changed gives none.
        while wanted := list(islice(remaining, count - len(found))):
            found += self._by_number(wanted)
        return found

    def _by_number(self, numbers: Sequence[int]) -> list[Profile]:
        profiles = self._profiles.holding(numbers, self._fetch_profiles)
        return [profile for number in numbers if (profile := profiles[number])]

    def _fetch_profiles(self, numbers: list[int]) -> dict[int, Profile]:
        records = self.store.records(numbers, with_contexts=False)
        found = np.array([record.number for record in records], np.uint64)
        n_indexed = sum(record.number <= self.index.last_number for record in records)
        vectors = list(self.index.vectors(found[:n_indexed]))
        if n_indexed < len(records):
            vectors += list(
                self._recent_vectors[self._recent_numbers.searchsorted(found[n_indexed:])]
            )
        return {profile.number: profile for profile in map(_profile, records, vectors)}

    def _embed(self, records: Sequence[EntityRecord]) -> Vectors:
        """Rounded as the index rounds, so that it makes no difference where an entity is."""
        return unit(quantise(self.embedder.entities(records)).astype(np.float32))


def _profile(record: EntityRecord, vector: Vectors) -> Profile:
    return Profile(record.entity, record.number, vector, Spellings(record.aliases))
