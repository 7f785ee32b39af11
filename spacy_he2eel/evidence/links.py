"""What speaks for a candidate, in terms that carry over to entities and KBs never seen."""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import lru_cache
from itertools import chain
from math import log1p
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from spacy_he2eel.candidates.batch import Outcomes
from spacy_he2eel.candidates.lexicon import Array, Bags
from spacy_he2eel.candidates.lookup import Candidate, Context, Subtask, Words
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.evidence import selection
from spacy_he2eel.kb.keys import alias_key, split_words, words_of

_QUALIFIER = re.compile(r" \(|, ")
_NUMBER = re.compile(r"\d+")
_SMOOTHING = 0.01
_NO_LINKS = Counter[str]()
# From a batch to `[outcomes, the features of a group]`.
_Compute = Callable[[Sequence[Subtask], Sequence[list[Candidate]]], Vectors]


class MentionEvidence(NamedTuple):
    """Shared by all of a mention's outcomes."""

    is_nil: float
    log_candidates: float
    has_vectors: float
    best_closeness: float
    has_alias: float
    has_exact_alias: float
    kb_has_priors: float
    kb_size: float
    has_priors: float
    has_exact_priors: float
    log_total_count: float
    log_total_corpus_count: float
    log_words: float
    is_upper: float
    has_fuller_form: float
    fuller_form_is_unknown: float
    is_defined_here: float
    same_text_was_linked: float
    same_text_was_nil: float
    fuller_form_was_linked: float
    fuller_form_was_nil: float


class SourceEvidence(NamedTuple):
    by_alias: Array
    exact: Array
    generated: Array
    misspelt: Array
    nearest: Array
    closeness: Array
    is_closest: Array
    has_prior: Array
    has_exact_prior: Array
    prior: Array
    log_prior: Array
    count_share: Array
    log_count_share: Array
    has_count: Array
    log_count: Array
    corpus_share: Array
    log_corpus_count: Array
    log_entity_count: Array
    log_entity_corpus_count: Array


class NameEvidence(NamedTuple):
    same_name: float
    same_base_name: float
    has_qualifier: float
    starts_with_mention: float
    ends_with_mention: float
    mention_words_in_name: float
    name_words_in_mention: float
    trigram_overlap: float
    initials_match: float
    same_numbers: float


class DocumentEvidence(NamedTuple):
    other_mentions_support: float
    other_mentions_allow: float
    fuller_form_support: float
    definition_support: float
    is_linked: float
    same_text_link_share: float
    fuller_form_link: float


class QualifierEvidence(NamedTuple):
    name_is_another_mention: float
    qualifier_in_text: float
    whole_qualifier_in_text: float
    description_in_text: float
    qualifier_in_links: float
    qualifier_link_share: float


def link_evidence(outcomes: Outcomes, features: Sequence[str]) -> Vectors:
    """`[outcomes, features]`: the features of these names, in this order."""
    subtasks, candidates = outcomes.spans.subtasks, outcomes.candidates
    places = {name: place for place, name in enumerate(features)}
    if places.keys().isdisjoint(chain(*(group._fields for group in selection.GROUPS))):
        evidence = np.zeros((sum(map(len, candidates)) + len(subtasks), len(places)), np.float32)
    else:
        evidence = selection.selection_evidence(subtasks, candidates, features)
    for group, compute in GROUPS.items():
        if wanted := [name for name in group._fields if name in places]:
            values = compute(subtasks, candidates)[:, list(map(group._fields.index, wanted))]
            evidence[:, [places[name] for name in wanted]] = values
    return evidence


def by_candidate(
    compute: Callable[[Subtask, list[Candidate]], Iterable[Sequence[float]]], width: int
) -> _Compute:
    """For a function that gives a row for each of one subtask's candidates. NIL gets zeros."""

    def for_batch(subtasks: Sequence[Subtask], candidates: Sequence[list[Candidate]]) -> Vectors:
        blank = [0.0] * width
        rows = (
            row
            for pair in zip(subtasks, candidates, strict=True)
            for row in (*compute(*pair), blank)
        )
        return _table(rows, width)

    return for_batch


def _table(rows: Iterable[Sequence[float]], width: int) -> Vectors:
    return np.frombuffer(array("f", list(chain(*rows))), np.float32).reshape(-1, width)


def _of_mentions(subtasks: Sequence[Subtask], candidates: Sequence[list[Candidate]]) -> Vectors:
    sizes = np.array(list(map(len, candidates))) + 1
    table = _table(map(_of_mention, subtasks, candidates), len(MentionEvidence._fields))
    table = table.repeat(sizes, axis=0)
    table[sizes.cumsum() - 1, MentionEvidence._fields.index("is_nil")] = 1
    return table


def _of_mention(subtask: Subtask, candidates: list[Candidate]) -> MentionEvidence:
    context, words, forms = subtask.context, subtask.words, subtask.fuller_forms
    same_links, form_links = context.links.get(words, _NO_LINKS), _form_links(subtask)
    return MentionEvidence(
        is_nil=0,
        log_candidates=log1p(sum(c.source != "vector" for c in candidates)) / 2,
        has_vectors=context.lookup.vectors is not None,
        best_closeness=max((c.closeness for c in candidates), default=0) ** 2,
        has_alias=any(c.source == "alias" for c in candidates),
        has_exact_alias=any(c.exact for c in candidates),
        kb_has_priors=context.lookup.has_priors,
        kb_size=context.lookup.kb_size,
        has_priors=any(c.prior for c in candidates),
        has_exact_priors=any(c.exact_prior for c in candidates),
        log_total_count=log1p(sum(c.table_count for c in candidates)) / 2,
        log_total_corpus_count=log1p(sum(c.corpus_count for c in candidates)) / 2,
        log_words=log1p(len(words)),
        is_upper=subtask.surface.isupper(),
        has_fuller_form=bool(forms),
        fuller_form_is_unknown=bool(forms) and not any(context.matches[form] for form in forms),
        is_defined_here=words in context.definitions,
        same_text_was_linked=same_links.total() > same_links[NIL],
        same_text_was_nil=NIL in same_links,
        fuller_form_was_linked=form_links.total() > form_links[NIL],
        fuller_form_was_nil=NIL in form_links,
    )


def _of_sources(subtasks: Sequence[Subtask], candidates: Sequence[list[Candidate]]) -> Vectors:
    flat, sizes = list(chain(*candidates)), list(map(len, candidates))
    bags, sources = Bags.of(range(len(flat)), sizes), np.array([c.source for c in flat], str)
    numbers = attrgetter(
        *("exact", "closeness", "prior", "exact_prior", "table_count", "corpus_count"),
        *("entity.table_count", "entity.corpus_count"),
    )
    columns = np.array(list(map(numbers, flat)), float).reshape(-1, 8).T
    exact, closeness, prior, exact_prior, count, corpus_count, *entity_counts = columns
    total_prior = bags.total(prior)[bags.owners]
    prior = prior / np.where(total_prior, total_prior, 1)
    smoothed = (count + _SMOOTHING) * (sources != "vector")
    share = smoothed / bags.total(smoothed).clip(min=_SMOOTHING)[bags.owners]
    share[sources == "vector"] = _SMOOTHING**2
    evidence = SourceEvidence(
        by_alias=sources == "alias",
        exact=exact,
        generated=sources == "generation",
        misspelt=sources == "spelling",
        nearest=sources == "vector",
        closeness=2 * closeness**2,
        is_closest=(closeness == bags.best(closeness)[bags.owners]) & (closeness > 0),
        has_prior=prior > 0,
        has_exact_prior=exact_prior > 0,
        prior=prior,
        log_prior=np.log1p(1000 * prior) / 3,
        count_share=share,
        log_count_share=np.log(share) / 3,
        has_count=count > 0,
        log_count=np.log1p(count) / 2,
        corpus_share=corpus_count / (bags.total(corpus_count)[bags.owners] + 1),
        log_corpus_count=np.log1p(corpus_count) / 2,
        log_entity_count=np.log1p(entity_counts[0]) / 3,
        log_entity_corpus_count=np.log1p(entity_counts[1]) / 3,
    )
    table = np.zeros((len(flat) + len(subtasks), len(evidence)), np.float32)
    table[bags.items + bags.owners] = np.array(evidence).T
    return table


def _of_names(subtask: Subtask, candidates: list[Candidate]) -> list[NameEvidence]:
    return [name_evidence(subtask.surface, candidate.entity.name) for candidate in candidates]


def _of_document(subtask: Subtask, candidates: list[Candidate]) -> Iterator[DocumentEvidence]:
    context, words = subtask.context, subtask.words
    meanings, supports = _summary(context)
    same_links, form_links = context.links.get(words, _NO_LINKS), _form_links(subtask)
    own, defined = meanings.get(words, {}), meanings.get(context.definitions.get(words, ()), {})
    fuller = [meanings[form] for form in subtask.fuller_forms]
    for id in [candidate.entity.id for candidate in candidates]:
        support, (total_support, supporters) = own.get(id, 0.0), supports.get(id, (0.0, 0))
        yield DocumentEvidence(
            other_mentions_support=min(total_support - support, 2),
            other_mentions_allow=supporters > (support > 0),
            fuller_form_support=max([priors.get(id, 0) for priors in fuller]) if fuller else 0,
            definition_support=defined.get(id, 0),
            is_linked=id in context.linked,
            same_text_link_share=same_links[id] / same_links.total() if id in same_links else 0,
            fuller_form_link=id in form_links,
        )


def _of_qualifiers(subtask: Subtask, candidates: list[Candidate]) -> Iterator[QualifierEvidence]:
    context, words, of_text = subtask.context, subtask.words, subtask.context.lookup.text_cache
    if "linked words" not in context.cache:
        names = (set(words_of(entity.name)) for entity in context.linked.values())
        context.cache["linked words"] = Counter(chain.from_iterable(names))
    if "words" not in of_text:
        of_text["words"] = set(split_words(context.state.text.chars))
    linked_words, text_words = context.cache["linked words"], of_text["words"]
    for entity in (candidate.entity for candidate in candidates):
        name = _parse_name(entity.name)
        qualifier, in_links, least_linked = name.distinct_words.difference(words), 0, 0
        if not linked_words.keys().isdisjoint(qualifier):
            # An entity that is linked already must not count as its own neighbour.
            neighbours = [linked_words[word] - (entity.id in context.linked) for word in qualifier]
            in_links, least_linked = sum(count > 0 for count in neighbours), min(neighbours)
        in_text = _share(qualifier, text_words)
        yield QualifierEvidence(
            name_is_another_mention=name.base != words and name.base in context.matches,
            qualifier_in_text=in_text,
            whole_qualifier_in_text=in_text == 1,
            description_in_text=_share(set(words_of(entity.description)), text_words),
            qualifier_in_links=in_links / (len(qualifier) or 1),
            qualifier_link_share=3 * least_linked / (len(context.linked) + 2),
        )


GROUPS: dict[Any, _Compute] = {
    MentionEvidence: _of_mentions,
    SourceEvidence: _of_sources,
    NameEvidence: by_candidate(_of_names, len(NameEvidence._fields)),
    DocumentEvidence: by_candidate(_of_document, len(DocumentEvidence._fields)),
    QualifierEvidence: by_candidate(_of_qualifiers, len(QualifierEvidence._fields)),
}
# A selector has its own evidence of these kinds, which costs less.
NOT_FOR_A_SELECTOR = (NameEvidence, QualifierEvidence)


class _Summary(NamedTuple):
    meanings: dict[Words, dict[str, float]]  # Each distinct mention's entities, with their priors.
    supports: dict[str, tuple[float, int]]  # The sum of an entity's priors, and their number.


def _summary(context: Context) -> _Summary:
    if "summary" not in context.cache:
        meanings, supports = {}, dict[str, tuple[float, int]]()
        for words, matches in context.matches.items():
            ids, weights = [m.entity.id for m in matches], [m.weight for m in matches]
            meanings[words] = dict(zip(ids, _priors(weights), strict=True))
            for id, prior in meanings[words].items():
                total, supporters = supports.get(id, (0.0, 0))
                supports[id] = (total + prior, supporters + 1)
        context.cache["summary"] = _Summary(meanings, supports)
    return context.cache["summary"]


def _form_links(subtask: Subtask) -> Counter[str]:
    links = subtask.context.links
    return sum((links[form] for form in subtask.fuller_forms if form in links), _NO_LINKS)


def _priors(counts: Sequence[float]) -> list[float]:
    total = sum(counts) + _SMOOTHING * len(counts)
    return [(count + _SMOOTHING) / total for count in counts]


def _share(words: Set[str], among: Set[str]) -> float:
    return len(words & among) / (len(words) or 1)


class _Name(NamedTuple):
    """What is compared of a name or a mention. Its base lacks a qualifier such as "(river)"."""

    words: tuple[str, ...]
    distinct_words: frozenset[str]
    trigrams: frozenset[str]
    base: tuple[str, ...]
    base_trigrams: frozenset[str]
    acronyms: tuple[str, ...]
    numbers: list[str]


@lru_cache(maxsize=20_000)
def _parse_name(name: str) -> _Name:
    base_text = _QUALIFIER.split(name, maxsplit=1)[0]
    words = split_words(name)
    trigrams = _trigrams(words)
    base = words if base_text == name else split_words(base_text)
    acronyms: tuple[str, ...] = ()
    if len(base) > 1:
        capitals = alias_key("".join(filter(str.isupper, base_text)))
        acronyms = (capitals, "".join([word[:1] for word in base]))
    base_trigrams = trigrams if base == words else _trigrams(base)
    return _Name(
        words, frozenset(words), trigrams, base, base_trigrams, acronyms, _NUMBER.findall(name)
    )


@lru_cache(maxsize=100_000)
def name_evidence(surface: str, entity_name: str) -> NameEvidence:
    mention, name = _parse_name(surface), _parse_name(entity_name)
    said, base = mention.words, name.base
    key = "".join(said)
    shared = len(mention.distinct_words & name.distinct_words)
    overlap = _dice(mention.trigrams, name.trigrams)
    if base != name.words:
        overlap = max(overlap, _dice(mention.trigrams, name.base_trigrams))
    return NameEvidence(
        same_name=key == "".join(name.words),
        same_base_name=key == "".join(base),
        has_qualifier=base != name.words,
        starts_with_mention=base[: len(said)] == said,
        ends_with_mention=base[-len(said) :] == said,
        mention_words_in_name=shared / (len(mention.distinct_words) or 1),
        name_words_in_mention=shared / (len(name.distinct_words) or 1),
        trigram_overlap=overlap,
        initials_match=key in name.acronyms,
        same_numbers=mention.numbers == name.numbers,
    )


def _trigrams(words: tuple[str, ...]) -> frozenset[str]:
    return frozenset().union(*map(_word_trigrams, words))


@lru_cache(maxsize=50_000)
def _word_trigrams(word: str) -> tuple[str, ...]:
    padded = f" {word} "
    return tuple([padded[start : start + 3] for start in range(len(word))])


def _dice(ours: frozenset[str], theirs: frozenset[str]) -> float:
    return 2 * len(ours & theirs) / (len(ours) + len(theirs) or 1)
