"""What the reviser reads: how each of a span's best candidates suits the text's other links.

The first round's links are uncertain, so each of their likely entities counts by its score. That
lets the mentions of a list settle together, though none of them was sure by itself.
Saved weights read these columns in this order, so other evidence needs a part with another name.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from functools import lru_cache
from math import inf, log, log1p
from typing import NamedTuple

import numpy as np

from spacy_he2eel.caching import kept_for_strings
from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.state import NIL_ENTITY, Link
from spacy_he2eel.episode.text import Bounds, Text
from spacy_he2eel.episode.topic import (
    ENTITY_PIECES,
    PASSAGE_PIECES,
    SHORTEST_REMAINDER,
    described,
    passages,
)
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.kb.arrays import Array, Bags, Coded, as_rows, places_of
from spacy_he2eel.kb.keys import names_in, plain_words, without_qualifier, words_of

# Strings, and the most pieces to read of each, to vectors of length 1.
Embed = Callable[[Sequence[str], int], Vectors]

_MAX_REVISED, _TOPIC_COLUMNS = 10, 13
_LEAST_OF_NEIGHBOUR, _LEAST_CHANCE = 0.05, 1e-9
_NEAR_WORDS, _LIST_WORDS = 15, 150
# A weighted mean shrinks towards 0 where there is less weight than this to go on.
_LEAST_WEIGHT = 0.3


Outcomes = list[tuple[Entity, float]]


class Neighbourhood(NamedTuple):
    """A run of one text's links, which count as evidence for each other."""

    text: Text
    links: Sequence[Link]
    outcomes: Mapping[int, Outcomes]  # Of those to revise, by their rising places in `links`.


class _Readings(NamedTuple):
    """Spans, each as one of the entities that it may mean. All are `[readings, ...]`."""

    owners: Array
    scores: Array
    entities: Coded
    described: Vectors
    remainders: Vectors  # Of the described entity, less the mention's direction.
    names: Vectors
    name_remainders: Vectors
    said: Vectors
    qualifiers: Coded  # The name's words that the mention lacks.

    def take(self, rows: Array) -> "_Readings":
        return _Readings._make(c.take(rows) if isinstance(c, Coded) else c[rows] for c in self)


def outcomes_of(link: Link, least: float) -> Outcomes:
    """Its best candidates and then NIL, each with its chance if the span is a mention.

    A candidate whose chance is below `least` is left out.
    """
    total = link.nil_score + sum([score for _, score in link.ranking])
    best = [pair for pair in link.ranking[:_MAX_REVISED] if pair[1] >= least * total]
    outcomes = (*best, (NIL_ENTITY, link.nil_score))
    return [(entity, max(score / total, _LEAST_CHANCE)) for entity, score in outcomes]


def coherence_evidence(
    neighbourhoods: Sequence[Neighbourhood], embed: Embed, *, reads_topic: bool
) -> Vectors:
    """Compares each outcome of the revised links with its text and its neighbours' entities.

    Every pair of the links is worked out, so they should be few. None hears of another text.

    Args:
        neighbourhoods: Of any texts.
        embed: From strings to `[strings, width]`.
        reads_topic: Without it, the columns that compare an outcome with the text are zeros.

    Returns:
        `[outcomes, features]`, for the neighbourhoods' outcomes in turn.
    """
    links = [link for around in neighbourhoods for link in around.links]
    texts = [around.text for around in neighbourhoods for _ in around.links]
    homes = np.arange(len(neighbourhoods)).repeat([len(x.links) for x in neighbourhoods])
    surfaces = [text.surface(*link.bounds) for text, link in zip(texts, links, strict=True)]
    firsts = homes.searchsorted(np.arange(len(neighbourhoods)))
    rows = np.array(
        [
            first + row
            for first, x in zip(firsts.tolist(), neighbourhoods, strict=True)
            for row in x.outcomes
        ]
    )
    revised = [links[row] for row in rows]
    outcomes = [own for around in neighbourhoods for own in around.outcomes.values()]
    meant = [*zip(rows.tolist(), outcomes, strict=True), *enumerate(map(_likely_entities, links))]
    both, n_outcomes = _read(surfaces, meant, embed), sum(map(len, outcomes))
    ours, theirs = map(both.take, np.split(np.arange(len(both.owners)), [n_outcomes]))
    owners = rows.searchsorted(ours.owners)

    kernels = _kernels(texts, links, surfaces, rows) * (homes[rows, None] == homes)[:, None]
    mention_weight = kernels @ np.array(list(map(_mention_chance, links)), np.float32)
    weights = kernels[:, :, theirs.owners] * theirs.scores
    link_weight = weights.sum(2)
    relations = _relations(ours, theirs)
    shares = (weights / np.maximum(link_weight, _LEAST_WEIGHT)[..., None])[owners]
    topic = np.zeros((n_outcomes, _TOPIC_COLUMNS), np.float32)
    if reads_topic:
        around = [passage for row in rows for passage in passages(texts[row], links[row].bounds)]
        topic = _topic_evidence(
            embed(around, PASSAGE_PIECES).reshape(len(rows), 3, -1)[owners], ours
        )
    columns = [
        _own_evidence(revised, outcomes, ours),
        topic,
        (relations @ shares.transpose(0, 2, 1)).reshape(len(relations), -1),
        (relations * weights[owners, :1]).max(2, initial=0),
        np.log1p(mention_weight)[owners],
        (link_weight / np.maximum(mention_weight, _LEAST_WEIGHT))[owners],
    ]
    return np.hstack(columns, dtype=np.float32)


def _likely_entities(link: Link) -> Outcomes:
    if link.is_from_outside:
        return [] if link.entity.id == NIL else [(link.entity, 1.0)]
    return [pair for pair in link.ranking[:_MAX_REVISED] if pair[1] >= _LEAST_OF_NEIGHBOUR]


def _mention_chance(link: Link) -> float:
    return 1.0 if link.is_from_outside else link.nil_score + sum([s for _, s in link.ranking])


def _read(
    surfaces: Sequence[str], meant: Sequence[tuple[int, Outcomes]], embed: Embed
) -> _Readings:
    """`meant` has places in `surfaces`, each with some entities and their scores."""
    owners = np.array([row for row, own in meant for _ in own], np.int64)
    scores = np.array([score for _, own in meant for _, score in own], np.float32)
    entities = Coded.of(entity for _, own in meant for entity, _ in own)
    distinct, count = entities.values, len(entities.values)
    strings = [*map(described, distinct), *(entity.name for entity in distinct), *surfaces]
    vectors = embed(strings, ENTITY_PIECES)
    whole, names = vectors[entities.codes], vectors[count + entities.codes]
    said = vectors[2 * count + owners]
    qualifiers = Coded.of(
        frozenset(words_of(entity.name)).difference(words_of(surfaces[row]))
        for entity, row in zip(entities.tolist(), owners.tolist(), strict=True)
    )
    apart = _apart(whole, said), _apart(names, said)
    return _Readings(owners, scores, entities, whole, apart[0], names, apart[1], said, qualifiers)


def _apart(vectors: Vectors, directions: Vectors) -> Vectors:
    """The `[..., width]` vectors less their part along the directions, at length 1 at most."""
    rest = vectors - np.einsum("...i,...i->...", vectors, directions)[..., None] * directions
    lengths = np.sqrt(np.einsum("...i,...i->...", rest, rest))
    return rest / np.maximum(lengths, SHORTEST_REMAINDER)[..., None]


def _own_evidence(links: Sequence[Link], outcomes: Sequence[Outcomes], ours: _Readings) -> Vectors:
    """`[outcomes, features]`: of each one's first score, its counts and its span."""
    rows = [
        (
            entity.id == NIL,
            log(chance),
            chance,
            log1p(min(len(link.ranking), _MAX_REVISED) if entity is NIL_ENTITY else rank),
            log1p(entity.corpus_count),
            log1p(max(entity.count, 0)),
            log1p(entity.table_count),
            bool(entity.description),
            link.mention_logit == inf,
            mention_chance,
            own[-1][1],
        )
        for link, mention_chance, own in zip(
            links, map(_mention_chance, links), outcomes, strict=True
        )
        for rank, (entity, chance) in enumerate(own)
    ]
    return np.column_stack([as_rows(rows, np.float32), ours.qualifiers.map(bool)])


def _topic_evidence(around: Vectors, ours: _Readings) -> Vectors:
    """`[outcomes, features]`: how each suits `around`, its `[outcomes, 3, width]` `passages`."""
    plain = np.stack([ours.described, ours.names], axis=2)
    remainders = np.stack([ours.remainders, ours.name_remainders], axis=2)
    fits = (around @ plain, _apart(around, ours.said[:, None]) @ remainders)
    to_mention = (ours.described * ours.said).sum(1)
    return np.column_stack([*(fit.reshape(len(fit), -1) for fit in fits), to_mention])


def _relations(ours: _Readings, theirs: _Readings) -> Vectors:
    """`[outcomes, relations, neighbours' entities]`"""

    def shared(mine: Callable[[Entity], _Items], other: Callable[[Entity], _Items]) -> Vectors:
        return _overlap(
            *(Coded(list(map(f, x.values)), x.codes) for f, x in ((mine, own), (other, their)))
        )

    own, their = ours.entities.used(), theirs.entities.used()
    cosines = [
        ours.described @ theirs.described.T,
        ours.remainders @ theirs.remainders.T,
        ours.name_remainders @ theirs.name_remainders.T,
    ]
    names = shared(_names_about, _names_about)
    is_plain = [~side.qualifiers.map(bool) for side in (ours, theirs)]
    relations = [
        shared(_id, _id),
        *cosines,
        *(cosine.clip(min=0) ** 3 for cosine in cosines[1:]),
        _overlap(ours.qualifiers, theirs.qualifiers),
        np.outer(is_plain[0], is_plain[1]),
        names,
        names == 1,
        shared(_names_about, _own_name) + shared(_own_name, _names_about) > 0,
        shared(_types, _types),
    ]
    is_link = own.map(lambda entity: entity.id != NIL, np.float32)
    return np.stack(relations, axis=1, dtype=np.float32) * is_link[:, None, None]


_Items = AbstractSet[Hashable]


def _overlap(ours: Coded, theirs: Coded) -> Vectors:
    """`[ours, theirs]`: the share of the items of either that both have. The values are sets."""
    sets, count = [*ours.values, *theirs.values], len(ours.values)
    items = Bags.of(Coded.of([item for own in sets for item in own]).codes, list(map(len, sets)))
    first = items.sizes[:count].sum()
    order = first + items.items[first:].argsort()
    own, other = places_of(items.items[order], items.items[:first])
    shape = count, len(theirs.values)
    cells = items.owners[own] * shape[1] + items.owners[order[other]] - count
    both = np.bincount(cells, minlength=count * shape[1]).reshape(shape)
    either = np.maximum(items.sizes[:count, None] + items.sizes[count:] - both, 1)
    return np.divide(both, either, dtype=np.float32)[ours.codes][:, theirs.codes]


def _id(entity: Entity) -> _Items:
    return {entity.id}


def _types(entity: Entity) -> _Items:
    return set(entity.types)


def _own_name(entity: Entity) -> _Items:
    return {plain_words(without_qualifier(entity.name))}


@kept_for_strings
def _names_about(entity: Entity) -> _Items:
    """Such as the county and the state that a town's description names."""
    return names_in(entity.description) - _own_name(entity)


def _kernels(
    texts: Sequence[Text], links: Sequence[Link], surfaces: Sequence[str], rows: Array
) -> Vectors:
    """`[rows, kernels, links]`: how much each link counts for those at `[rows]`, in each way."""
    their_start, their_end = as_rows([link.bounds for link in links], np.int64).T
    start, end = their_start[rows], their_end[rows]
    gap_before, gap_after = start[:, None] - their_end, their_start - end[:, None]
    distance = np.maximum(gap_before, gap_after)
    is_apart = distance >= 0
    is_itself = (start[:, None] == their_start) & (end[:, None] == their_end)

    def same(keys: Iterable[Hashable]) -> Array:
        return (codes := Coded.of(keys).codes)[rows, None] == codes

    words = Coded.of(frozenset(words_of(surface)) for surface in surfaces)
    is_twin, share_words = same(words.codes.tolist()), _overlap(words.take(rows), words) > 0
    is_longer = their_end - their_start > (end - start)[:, None]
    in_reach = (is_apart & ~is_twin) * np.exp(-np.abs(distance) / _LIST_WORDS)
    is_overlapping = ~is_apart & ~is_itself
    # In a list, another line counts only by what it has in common as a row.
    pairs = zip(texts, their_start.tolist(), strict=True)
    is_apart &= same(text.is_list and text.passage_at(word) for text, word in pairs)
    is_other, is_kin = is_apart & ~is_twin, is_apart & ~is_twin & share_words
    kernels = [
        is_other,
        is_other * np.exp(-np.abs(distance) / _NEAR_WORDS),
        is_other * np.exp(-np.abs(distance) / 2),
        in_reach * same(map(_setting, texts, (link.bounds for link in links))),
        in_reach * same(link.label for link in links),
        is_apart & is_twin,
        is_kin & is_longer,
        is_kin & ~is_longer,
        is_overlapping,
    ]
    return np.stack(kernels, axis=1, dtype=np.float32)


def _setting(text: Text, bounds: Bounds) -> tuple[str, ...]:
    """The kinds of word on its two sides, which the rows of a list or a table share."""
    sides = (bounds.start_word - 1, bounds.end_word)
    return tuple(_kind(text.words[word]) if 0 <= word < len(text) else "" for word in sides)


@lru_cache(maxsize=10_000)
def _kind(word: str) -> str:
    if any(map(str.isdigit, word)):
        return "0"
    if word[0].isupper():
        return "A"
    return "a" if len(word) > 3 else word
