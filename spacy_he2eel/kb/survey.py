"""A mention's candidates and their evidence, given the rest of the document and its links."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from functools import cached_property
from math import log, log1p
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.lookup import GLANCE_SIZE, Candidate, likeliest
from spacy_he2eel.episode.state import State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.episode.vectors import VECTOR_WIDTH, Cues, Vectors
from spacy_he2eel.kb.keys import words_of
from spacy_he2eel.kb.link_evidence import (
    N_LINK_FEATURES,
    AliasEvidence,
    DocumentEvidence,
    MentionEvidence,
    Name,
    name_evidence,
    parse_name,
)
from spacy_he2eel.kb.mentions import MentionIndex, Words

if TYPE_CHECKING:
    from spacy_he2eel.kb.lookup import DocumentLookup

_SMOOTHING = 0.01
_INHERITED_PER_FORM = 2


def _priors(counts: Sequence[float]) -> list[float]:
    total = sum(counts) + _SMOOTHING * len(counts)
    return [(count + _SMOOTHING) / total for count in counts]


def _share(words: Set[str], among: Set[str]) -> float:
    return len(words & among) / (len(words) or 1)


class _Standing(NamedTuple):
    """What the document says of one mention. The last three are priors, by entity id."""

    words: Words
    same_links: Counter[str]
    form_links: Counter[str]
    meanings: Mapping[str, float]
    fuller_meanings: Mapping[str, float]
    defined_meanings: Mapping[str, float]


class DocumentSurvey:
    def __init__(self, lookup: "DocumentLookup", state: State, mentions: Iterable[Bounds]) -> None:
        self.lookup, self.state = lookup, state
        linked = (link.bounds for link in state.links.values())
        self._mentions = MentionIndex(state.text, [*mentions, *linked])
        self._links: dict[Words, Counter[str]] = defaultdict(Counter)
        self._linked: dict[str, Entity] = {}
        for link in state.links.values():
            self._links[self._mentions.words(link.bounds)][link.entity.id] += 1
            if link.entity.id != NIL:
                self._linked[link.entity.id] = link.entity
        self._glances: dict[Hashable, list[Candidate]] = {}
        self._glance_evidence: dict[Hashable, NDArray[np.float32]] = {}
        self._linked_words = Counter(
            word for entity in self._linked.values() for word in set(words_of(entity.name))
        )

    def candidates(self, bounds: Bounds) -> list[Candidate]:
        """By alias, then whatever the same words or a fuller form of them mean in this text."""
        return self._with_inherited(bounds, self.lookup.matches(bounds))

    def glance(self, bounds: Bounds) -> list[Candidate]:
        key = self.lookup.match_key(bounds)
        if key not in self._glances:
            surface = self.state.text.surface(*bounds)
            matches, found = self.lookup.matches(bounds), []
            if matches and matches[0].by_alias:
                found = self._with_inherited(bounds, likeliest(matches, surface, GLANCE_SIZE))
                if self.lookup.search:
                    found = self.lookup.search.with_vectors(bounds, found)
            self._glances[key] = found
        return self._glances[key]

    def cues(self, mentions: Sequence[Bounds]) -> Vectors:
        if self.lookup.search is None:
            return np.zeros((len(mentions), len(Cues._fields), VECTOR_WIDTH), np.float32)
        forms = (self._mentions.fuller_forms(self._mentions.words(bounds)) for bounds in mentions)
        fullest = [options[0] if options else () for options in forms]
        return self.lookup.search.cues(mentions, fullest, self._linked_context).laid_out()

    def evidence(self, bounds: Bounds, candidates: Sequence[Candidate]) -> NDArray[np.float32]:
        key = self.lookup.match_key(bounds)
        if candidates is not self._glances.get(key):
            return self._evidence(bounds, candidates)
        if key not in self._glance_evidence:
            self._glance_evidence[key] = self._evidence(bounds, candidates)
        return self._glance_evidence[key]

    def _with_inherited(self, bounds: Bounds, chosen: Sequence[Candidate]) -> list[Candidate]:
        found = {candidate.entity.id: candidate for candidate in chosen}
        by_alias = {candidate.entity.id: candidate for candidate in self.lookup.matches(bounds)}
        words = self._mentions.words(bounds)
        for form in (words, *self._mentions.fuller_forms(words)):
            entities = [self._linked[id] for id in self._links.get(form, ()) if id != NIL]
            if form != words:
                matches = self.lookup.matches(self._mentions.examples[form])
                entities += [match.entity for match in matches[:_INHERITED_PER_FORM]]
            for entity in entities:
                found[entity.id] = by_alias.get(entity.id) or Candidate(entity)
        return list(found.values())

    def _evidence(self, bounds: Bounds, candidates: Sequence[Candidate]) -> NDArray[np.float32]:
        surface, words = self.state.text.surface(*bounds), self._mentions.words(bounds)
        forms = self._mentions.fuller_forms(words)
        standing = self._standing(words)
        same_links, form_links = standing.same_links, standing.form_links
        total_count = sum(candidate.table_count for candidate in candidates)
        total_corpus_count = sum(candidate.corpus_count for candidate in candidates)
        best_closeness = max((candidate.closeness for candidate in candidates), default=0)
        mention = MentionEvidence(
            is_nil=0,
            log_candidates=log1p(sum(not c.nearest for c in candidates)) / 2,
            has_vectors=self.lookup.search is not None,
            best_closeness=best_closeness**2,
            has_alias=any(candidate.by_alias for candidate in candidates),
            has_exact_alias=any(candidate.exact for candidate in candidates),
            kb_has_priors=self.lookup.has_priors,
            kb_breadth=self.lookup.breadth,
            has_priors=any(candidate.prior for candidate in candidates),
            has_exact_priors=any(candidate.exact_prior for candidate in candidates),
            log_total_count=log1p(total_count) / 2,
            log_total_corpus_count=log1p(total_corpus_count) / 2,
            log_words=log1p(len(words)),
            is_upper=surface.isupper(),
            has_fuller_form=bool(forms),
            fuller_form_is_unknown=bool(forms) and not any(self._meanings[form] for form in forms),
            is_defined_here=words in self._mentions.definitions,
            same_text_was_linked=same_links.total() > same_links[NIL],
            same_text_was_nil=NIL in same_links,
            fuller_form_was_linked=form_links.total() > form_links[NIL],
            fuller_form_was_nil=NIL in form_links,
        )
        values: list[float] = []
        total_prior = sum(candidate.prior for candidate in candidates) or 1
        shares = _priors([c.table_count for c in candidates if not c.nearest])
        shares += [_SMOOTHING**2] * (len(candidates) - len(shares))  # The nearest come last.
        for candidate, share in zip(candidates, shares, strict=True):
            entity = candidate.entity
            values += AliasEvidence(
                by_alias=candidate.by_alias,
                exact=candidate.exact,
                generated=candidate.generated,
                misspelt=candidate.misspelt,
                nearest=candidate.nearest,
                closeness=2 * candidate.closeness**2,
                is_closest=candidate.closeness == best_closeness > 0,
                has_prior=candidate.prior > 0,
                has_exact_prior=candidate.exact_prior > 0,
                prior=candidate.prior / total_prior,
                log_prior=log1p(1000 * candidate.prior / total_prior) / 3,
                count_share=share,
                log_count_share=log(share) / 3,
                has_count=candidate.table_count > 0,
                log_count=log1p(candidate.table_count) / 2,
                corpus_share=candidate.corpus_count / (total_corpus_count + 1),
                log_corpus_count=log1p(candidate.corpus_count) / 2,
                log_entity_count=log1p(entity.table_count) / 3,
                log_entity_corpus_count=log1p(entity.corpus_count) / 3,
            )
            values += name_evidence(surface, entity.name)
            values += self._document_evidence(entity, parse_name(entity.name), standing)
        evidence = np.zeros((len(candidates) + 1, N_LINK_FEATURES), dtype=np.float32)
        evidence[:, : len(mention)] = mention
        by_candidate = evidence[:-1, len(mention) :]
        by_candidate[:] = np.frombuffer(array("f", values), np.float32).reshape(by_candidate.shape)
        evidence[-1, MentionEvidence._fields.index("is_nil")] = 1
        return evidence

    def _standing(self, words: Words) -> _Standing:
        form_links, fuller_meanings = Counter[str](), dict[str, float]()
        for form in self._mentions.fuller_forms(words):
            form_links.update(self._links.get(form, ()))
            for id, prior in self._meanings[form].items():
                fuller_meanings[id] = max(prior, fuller_meanings.get(id, 0))
        return _Standing(
            words,
            self._links.get(words, Counter()),
            form_links,
            self._meanings.get(words, {}),
            fuller_meanings,
            self._meanings.get(self._mentions.definitions.get(words, ()), {}),
        )

    def _document_evidence(
        self, entity: Entity, name: Name, standing: _Standing
    ) -> DocumentEvidence:
        id, text_words, same_links = entity.id, self.lookup.text_words, standing.same_links
        qualifier = name.distinct_words.difference(standing.words)
        is_linked = id in self._linked
        in_links = least_linked = 0
        if not self._linked_words.keys().isdisjoint(qualifier):
            # An entity that is linked already must not count as its own neighbour.
            neighbours = [self._linked_words[word] - is_linked for word in qualifier]
            in_links, least_linked = sum(count > 0 for count in neighbours), min(neighbours)
        in_text = _share(qualifier, text_words)
        support = standing.meanings.get(id, 0.0)
        total_support, supporters = self._support.get(id, (0.0, 0))
        return DocumentEvidence(
            name_is_another_mention=name.base != standing.words
            and name.base in self._mentions.examples,
            qualifier_in_text=in_text,
            whole_qualifier_in_text=in_text == 1,
            description_in_text=_share(set(words_of(entity.description)), text_words),
            other_mentions_support=min(total_support - support, 2),
            other_mentions_allow=supporters > (support > 0),
            fuller_form_support=standing.fuller_meanings.get(id, 0),
            definition_support=standing.defined_meanings.get(id, 0),
            is_linked=is_linked,
            same_text_link_share=same_links[id] / same_links.total() if id in same_links else 0,
            fuller_form_link=id in standing.form_links,
            qualifier_in_links=in_links / (len(qualifier) or 1),
            qualifier_link_share=3 * least_linked / (len(self._linked) + 2),
        )

    @cached_property
    def _linked_context(self) -> Vectors:
        assert self.lookup.search
        return self.lookup.search.shared_context(list(self._linked))

    @cached_property
    def _meanings(self) -> dict[Words, dict[str, float]]:
        """Each distinct mention's entities by alias, with their priors."""
        meanings = {}
        for words, bounds in self._mentions.examples.items():
            matches = self.lookup.matches(bounds)
            priors = _priors([match.weight for match in matches])
            meanings[words] = {m.entity.id: p for m, p in zip(matches, priors, strict=True)}
        return meanings

    @cached_property
    def _support(self) -> dict[str, tuple[float, int]]:
        """Each entity's prior summed over the distinct mentions, and how many can name it."""
        support: dict[str, tuple[float, int]] = {}
        for priors in self._meanings.values():
            for entity_id, prior in priors.items():
                total, supporters = support.get(entity_id, (0.0, 0))
                support[entity_id] = (total + prior, supporters + 1)
        return support
