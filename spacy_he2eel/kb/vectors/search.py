"""A KB's entity vectors, as one document sees them."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from spacy_he2eel.episode.lookup import Candidate
from spacy_he2eel.episode.text import Bounds, Text
from spacy_he2eel.episode.vectors import (
    MENTION_WIDTH,
    NO_VECTOR,
    Cues,
    Familiarity,
    Vectors,
    unit,
)
from spacy_he2eel.kb.keys import split_words, words_of
from spacy_he2eel.kb.own_links import OwnLinks
from spacy_he2eel.kb.vectors.memory import EntityMemory, Profile

_SENTENCE_WORDS = 15
_FAMILIARITY_NEIGHBOURS = 4
# A span is asked about before its context is known, and each entity has a context vector.
_BEST_COSINE_WITHOUT_CONTEXT = 0.9


class DocumentSearch:
    def __init__(self, text: Text, memory: EntityMemory, own: OwnLinks, *, n_nearest: int) -> None:
        self._text, self._memory, self._own = text, memory, own
        self._n_nearest = n_nearest
        self._familiarity: dict[str, Familiarity] = {}
        self._forgotten_profiles: dict[str, Profile] = {}

    def forgetting(self, ids: Collection[str]) -> "DocumentSearch":
        """Each training window has such a twin, so it starts with what we have embedded."""
        own, known = self._own.forgetting(ids), self._forgotten_profiles
        known |= self._embed([id for id in ids if id not in known], own)
        twin = DocumentSearch(self._text, self._memory, own, n_nearest=self._n_nearest)
        twin._own_profiles = self._own_profiles | {id: known[id] for id in ids if id in known}
        twin._document_vector = self._document_vector
        return twin

    def cues(
        self, mentions: Sequence[Bounds], fuller_forms: Sequence[Sequence[str]], links: Vectors
    ) -> Cues:
        embedder = self._memory.embedder
        said = [words_of(self._text.surface(*bounds)) for bounds in mentions]
        names = embedder.mentions([*said, *fuller_forms])
        sentences = embedder.contexts(split_words(self._around(bounds)) for bounds in mentions)
        return Cues(names[: len(said)], names[len(said) :], sentences, self._document_vector, links)

    def shared_context(self, ids: Sequence[str]) -> Vectors:
        """The mean of these entities' context vectors."""
        vectors = np.array([NO_VECTOR, *(p.vector for p in self._profiles(ids).values())])
        return unit(vectors[:, MENTION_WIDTH:].sum(0))

    def vector(self, entity_id: str) -> Vectors:
        return self._profiles([entity_id])[entity_id].vector

    def with_vectors(self, bounds: Bounds, found: Sequence[Candidate]) -> list[Candidate]:
        surface = self._text.surface(*bounds)
        profiles = self._profiles([candidate.entity.id for candidate in found])
        candidates = []
        for candidate in found:
            profile = profiles[candidate.entity.id]
            if not (candidate.misspelt and profile.spellings.rule_out(surface)):
                closeness = profile.spellings.closeness(surface)
                candidates.append(candidate._replace(vector=profile.vector, closeness=closeness))
        return candidates

    def with_nearest(
        self, bounds: Bounds, found: Sequence[Candidate], query: Vectors
    ) -> list[Candidate]:
        """The candidates with their vectors, and then the other entities nearest to the query."""
        surface, known = self._text.surface(*bounds), {c.entity.id for c in found}
        return self.with_vectors(bounds, found) + [
            Candidate(profile.entity, nearest=True, vector=profile.vector, closeness=closeness)
            for profile, closeness in self._nearest(surface, query, self._n_nearest)
            if profile.entity.id not in known
        ]

    def familiarity(self, bounds: Bounds) -> Familiarity:
        surface = self._text.surface(*bounds)
        if surface not in self._familiarity:
            query = NO_VECTOR.copy()
            query[:MENTION_WIDTH] = self._memory.embedder.mentions([words_of(surface)])[0]
            nearest = self._nearest(surface, query, _FAMILIARITY_NEIGHBOURS, trust_words=True)
            cosine = max((float(profile.vector @ query) for profile, _ in nearest), default=0)
            self._familiarity[surface] = Familiarity(
                best_cosine=cosine / _BEST_COSINE_WITHOUT_CONTEXT,
                best_closeness=max((closeness for _, closeness in nearest), default=0),
            )
        return self._familiarity[surface]

    def _around(self, bounds: Bounds) -> str:
        text, (start, end) = self._text, bounds
        before = text.start_chars[max(start - _SENTENCE_WORDS, 0)], text.start_chars[start]
        after = text.end_chars[end - 1], text.end_chars[min(end + _SENTENCE_WORDS, len(text)) - 1]
        return f"{text.chars[slice(*before)]} {text.chars[slice(*after)]}"

    def _nearest(
        self, surface: str, query: Vectors, count: int, *, trust_words: bool = False
    ) -> list[tuple[Profile, float]]:
        """With how close each one's closest alias is."""
        words, own = words_of(surface), self._own_profiles.values()
        if not words:
            return []
        profiles = self._memory.nearest(
            query, words, count, without={p.number for p in own}, trust_words=trust_words
        )
        if own:
            profiles += own
            cosines = np.array([profile.vector for profile in profiles]) @ query
            profiles = [profiles[row] for row in np.argsort(-cosines, kind="stable")[:count]]
        return [
            (profile, profile.spellings.closeness(surface))
            for profile in profiles
            if not profile.spellings.rule_out(surface)
        ]

    def _profiles(self, ids: Sequence[str]) -> dict[str, Profile]:
        own = self._own_profiles
        return {id: own.get(id, profile) for id, profile in self._memory.profiles(ids).items()}

    @cached_property
    def _document_vector(self) -> Vectors:
        return self._memory.embedder.contexts([split_words(self._text.chars)])[0]

    @cached_property
    def _own_profiles(self) -> dict[str, Profile]:
        """The entities that this document added to, as they would be without it."""
        return self._embed(self._own.entities, self._own)

    def _embed(self, ids: Collection[str], own: OwnLinks) -> dict[str, Profile]:
        if not ids:
            return {}
        store = self._memory.store
        records = store.records(store.numbers_of(ids).values())
        profiles = self._memory.profiles_of(list(map(own.leave_out, records)))
        return {profile.entity.id: profile for profile in profiles}
