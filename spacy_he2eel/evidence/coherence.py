"""What the reviser reads: how each of a span's best candidates suits the text's other links.

The first round's links are uncertain, so each of their likely entities counts by its score. That
lets the mentions of a list settle together, though none of them was sure by itself.
Saved weights read these columns in this order, so other evidence needs a part with another name.
"""

from collections.abc import Callable, Hashable, Sequence
from collections.abc import Set as AbstractSet
from functools import lru_cache
from itertools import chain
from math import inf, log, log1p
from typing import NamedTuple

import numpy as np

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
from spacy_he2eel.kb.keys import names_in, plain_words, without_qualifier, words_of

# Strings, and the most pieces to read of each, to vectors of length 1.
Embed = Callable[[Sequence[str], int], Vectors]

MAX_REVISED = 10
_LEAST_OF_NEIGHBOUR, _LEAST_CHANCE = 0.05, 1e-9
_NEAR_WORDS, _LIST_WORDS = 15, 150
# A weighted mean shrinks towards 0 where there is less weight than this to go on.
_LEAST_WEIGHT = 0.3


class _Readings(NamedTuple):
    """Spans, each as one of the entities that it may mean."""

    owners: list[int]
    entities: list[Entity]
    described: Vectors
    remainders: Vectors  # Of the described entity, less the mention's direction.
    names: Vectors
    name_remainders: Vectors
    said: Vectors
    qualifiers: list[frozenset[str]]  # The name's words that the mention lacks.


def outcomes_of(link: Link) -> list[tuple[Entity, float]]:
    """Its best candidates and then NIL, each with its chance if the span is a mention."""
    total = link.nil_score + sum(score for _, score in link.ranking)
    outcomes = (*link.ranking[:MAX_REVISED], (NIL_ENTITY, link.nil_score))
    return [(entity, max(score / total, _LEAST_CHANCE)) for entity, score in outcomes]


def coherence_evidence(
    text: Text, links: Sequence[Link], neighbours: Sequence[Link], embed: Embed
) -> Vectors:
    """Compares each outcome of some links with the text and with the neighbours' entities.

    Args:
        text: The document.
        links: Those to revise.
        neighbours: All that count as evidence, which may include `links`.
        embed: From strings to `[strings, width]`.

    Returns:
        `[outcomes, features]`, for the `outcomes_of` each link.
    """
    outcomes = list(map(outcomes_of, links))
    ours = _read(text, links, [[entity for entity, _ in own] for own in outcomes], embed)
    likely = list(map(_likely_entities, neighbours))
    theirs = _read(text, neighbours, [[entity for entity, _ in own] for own in likely], embed)
    kernels = _kernels(text, links, neighbours)
    mention_weight = kernels @ np.array(list(map(_mention_chance, neighbours)), np.float32)
    weights = kernels[:, :, theirs.owners] * np.array(
        [score for own in likely for _, score in own], np.float32
    )
    link_weight = weights.sum(2)
    relations = _relations(ours, theirs)
    shares = (weights / np.maximum(link_weight, _LEAST_WEIGHT)[..., None])[ours.owners]
    columns = [
        _own_evidence(links, outcomes, ours),
        _topic_evidence(text, links, ours, embed),
        (relations @ shares.transpose(0, 2, 1)).reshape(len(relations), -1),
        (relations * weights[ours.owners, :1]).max(2, initial=0),
        np.log1p(mention_weight)[ours.owners],
        (link_weight / np.maximum(mention_weight, _LEAST_WEIGHT))[ours.owners],
    ]
    return np.hstack(columns, dtype=np.float32)


def _likely_entities(link: Link) -> list[tuple[Entity, float]]:
    if link.is_from_outside:
        return [] if link.entity.id == NIL else [(link.entity, 1.0)]
    return [pair for pair in link.ranking[:MAX_REVISED] if pair[1] >= _LEAST_OF_NEIGHBOUR]


def _mention_chance(link: Link) -> float:
    return 1.0 if link.is_from_outside else link.nil_score + sum(s for _, s in link.ranking)


def _read(
    text: Text, links: Sequence[Link], entities: Sequence[list[Entity]], embed: Embed
) -> _Readings:
    owners = [row for row, own in enumerate(entities) for _ in own]
    flat, surfaces = list(chain(*entities)), [text.surface(*link.bounds) for link in links]
    strings = [*map(described, flat), *(entity.name for entity in flat), *surfaces]
    whole, names, said = np.split(embed(strings, ENTITY_PIECES), [len(flat), 2 * len(flat)])
    said = said[owners]
    qualifiers = [
        frozenset(words_of(entity.name)).difference(words_of(surfaces[row]))
        for entity, row in zip(flat, owners, strict=True)
    ]
    return _Readings(
        owners, flat, whole, _apart(whole, said), names, _apart(names, said), said, qualifiers
    )


def _apart(vectors: Vectors, directions: Vectors) -> Vectors:
    """The `[..., width]` vectors less their part along the directions, at length 1 at most."""
    rest = vectors - (vectors * directions).sum(-1, keepdims=True) * directions
    return rest / np.maximum(np.linalg.norm(rest, axis=-1, keepdims=True), SHORTEST_REMAINDER)


def _own_evidence(
    links: Sequence[Link], outcomes: Sequence[list[tuple[Entity, float]]], ours: _Readings
) -> Vectors:
    """`[outcomes, features]`: of each one's first score, its counts and its span."""
    rows = [
        (
            entity.id == NIL,
            log(chance),
            chance,
            log1p(rank),
            log1p(entity.corpus_count),
            log1p(max(entity.count, 0)),
            log1p(entity.table_count),
            bool(entity.description),
            link.mention_logit == inf,
            _mention_chance(link),
            own[-1][1],
        )
        for link, own in zip(links, outcomes, strict=True)
        for rank, (entity, chance) in enumerate(own)
    ]
    return np.column_stack([np.array(rows, np.float32), list(map(bool, ours.qualifiers))])


def _topic_evidence(text: Text, links: Sequence[Link], ours: _Readings, embed: Embed) -> Vectors:
    """`[outcomes, features]`: how each suits the headline, the lead and its own passage."""
    strings = [passage for link in links for passage in passages(text, link.bounds)]
    around = embed(strings, PASSAGE_PIECES).reshape(len(links), 3, -1)[ours.owners]
    plain = np.stack([ours.described, ours.names], axis=2)
    remainders = np.stack([ours.remainders, ours.name_remainders], axis=2)
    fits = (around @ plain, _apart(around, ours.said[:, None]) @ remainders)
    to_mention = (ours.described * ours.said).sum(1)
    return np.column_stack([*(fit.reshape(len(fit), -1) for fit in fits), to_mention])


def _relations(ours: _Readings, theirs: _Readings) -> Vectors:
    """`[outcomes, relations, neighbours' entities]`"""

    def shared(mine: Callable[[Entity], _Items], other: Callable[[Entity], _Items]) -> Vectors:
        return _overlap(list(map(mine, ours.entities)), list(map(other, theirs.entities)))

    cosines = [
        ours.described @ theirs.described.T,
        ours.remainders @ theirs.remainders.T,
        ours.name_remainders @ theirs.name_remainders.T,
    ]
    names = shared(_names_about, _names_about)
    is_plain = [[not words for words in side.qualifiers] for side in (ours, theirs)]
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
    is_link = np.array([entity.id != NIL for entity in ours.entities], np.float32)
    return np.stack(relations, axis=1, dtype=np.float32) * is_link[:, None, None]


_Items = AbstractSet[Hashable]


def _overlap(ours: Sequence[_Items], theirs: Sequence[_Items]) -> Vectors:
    """`[ours, theirs]`: the share of the items of either that both have."""
    holders: dict[Hashable, list[int]] = {}
    for column, items in enumerate(theirs):
        for item in items:
            holders.setdefault(item, []).append(column)
    matched = [[column for item in items for column in holders.get(item, ())] for items in ours]
    rows = np.arange(len(ours)).repeat(list(map(len, matched)))
    cells = rows * len(theirs) + np.fromiter(chain.from_iterable(matched), int)
    both = np.bincount(cells, minlength=len(ours) * len(theirs)).astype(np.float32)
    both = both.reshape(len(ours), len(theirs))
    sizes = np.add.outer(*(np.array(list(map(len, side)), np.float32) for side in (ours, theirs)))
    return np.divide(both, np.maximum(sizes - both, 1), dtype=np.float32)


def _id(entity: Entity) -> _Items:
    return {entity.id}


def _types(entity: Entity) -> _Items:
    return set(entity.types)


def _own_name(entity: Entity) -> _Items:
    return {plain_words(without_qualifier(entity.name))}


@lru_cache(maxsize=50_000)
def _names_about(entity: Entity) -> _Items:
    """Such as the county and the state that a town's description names."""
    return names_in(entity.description) - _own_name(entity)


def _kernels(text: Text, links: Sequence[Link], neighbours: Sequence[Link]) -> Vectors:
    """`[links, kernels, neighbours]`: how much each neighbour counts, in each of several ways."""
    (start, end), (their_start, their_end) = (
        np.array([link.bounds for link in side]).T for side in (links, neighbours)
    )
    gap_before, gap_after = start[:, None] - their_end, their_start - end[:, None]
    distance = np.maximum(gap_before, gap_after)
    is_apart = distance >= 0
    is_itself = (start[:, None] == their_start) & (end[:, None] == their_end)

    def same(key: Callable[[Link], Hashable]) -> Vectors:
        return _overlap([{key(link)} for link in links], [{key(link)} for link in neighbours])

    def words(link: Link) -> frozenset[str]:
        return frozenset(words_of(text.surface(*link.bounds)))

    is_twin = same(words) > 0
    share_words = _overlap(list(map(words, links)), list(map(words, neighbours))) > 0
    is_longer = their_end - their_start > (end - start)[:, None]
    in_reach = (is_apart & ~is_twin) * np.exp(-np.abs(distance) / _LIST_WORDS)
    is_overlapping = ~is_apart & ~is_itself
    if text.is_list:  # Another line counts only by what it has in common as a row of a list.
        is_apart &= same(lambda link: text.passage_at(link.bounds.start_word)) > 0
    is_other, is_kin = is_apart & ~is_twin, is_apart & ~is_twin & share_words
    kernels = [
        is_other,
        is_other * np.exp(-np.abs(distance) / _NEAR_WORDS),
        is_other * np.exp(-np.abs(distance) / 2),
        in_reach * same(lambda link: _setting(text, link.bounds)),
        in_reach * same(lambda link: link.label),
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


def _kind(word: str) -> str:
    if any(map(str.isdigit, word)):
        return "0"
    if word[0].isupper():
        return "A"
    return "a" if len(word) > 3 else word
