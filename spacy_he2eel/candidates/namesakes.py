"""Of more namesakes than can be candidates, those that the text around the mention points to."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spacy_he2eel.candidates.lookup import Subtask
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.kb.keys import alias_key, split_words
from spacy_he2eel.kb.reader import AliasRow
from spacy_he2eel.kb.store import Store

_NEAR_WORDS, _NEXT_WORDS, _WEIGHT_ELSEWHERE = 16, 3, 0.3
_LEAST_LETTERS = 4  # Of a word in lower case. Shorter ones are such as "in" and "the".
_QUALIFIER = re.compile(r" \(|, ")

Rows = list[tuple[AliasRow, Entity]]


class _Namesakes(NamedTuple):
    rows: list[Rows]  # Of each entity, the commonest first.
    with_word: dict[str, NDArray[np.intp]]  # Those whose name, types or description has it.


def base_of(alias: str) -> str:
    """ "Paris", for "Paris, Texas" and "Paris (mythology)"."""
    return _QUALIFIER.split(alias, maxsplit=1)[0]


def pointed_to(subtask: Subtask, store: Store, alias: str) -> Iterator[Rows]:
    """The rows of each entity that has this alias, with or without a qualifier. Best first."""
    rows, with_word = _namesakes(store, base_of(alias))
    scores = np.zeros(len(rows))
    for word, weight in _weighted_words(subtask, with_word).items():
        scores[with_word[word]] += weight * log(len(rows) / len(with_word[word]))
    (named,) = scores.nonzero()
    return (rows[place] for place in named[(-scores[named]).argsort(kind="stable")])


def counted(store: Store, alias: str) -> Iterator[Rows]:
    """Likewise, the commonest first, as far as they have counts."""
    ranked = _namesakes(store, base_of(alias)).rows
    return takewhile(lambda rows: rows[0][0].weight + rows[0][1].count > 0, ranked)


def _weighted_words(subtask: Subtask, among: dict[str, NDArray[np.intp]]) -> dict[str, float]:
    """The words nearby, and for less the document's capitalised ones."""
    context, (start, end) = subtask.context, subtask.bounds
    text, cache = context.lookup.text, context.lookup.text_cache
    if "capitalised" not in cache:
        cache["capitalised"] = set(_telling(word for word in text.words if word[0].isupper()))
    near = [*text.words[max(start - _NEAR_WORDS, 0) : start], *text.words[end : end + _NEAR_WORDS]]
    for word in text.words[end : end + _NEXT_WORDS]:  # "Texas", for the "TX" of "Paris, TX".
        near += [c.entity.name for c in islice(context.matches.get(split_words(word), ()), 3)]
    weights = dict.fromkeys(sorted(among.keys() & cache["capitalised"]), _WEIGHT_ELSEWHERE)
    return weights | {word: 1.0 for word in _telling(near) if word in among}


def _telling(tokens: Iterable[str]) -> Iterator[str]:
    for token in tokens:
        if len(token) >= _LEAST_LETTERS or not token.islower():
            yield from split_words(token)


def _namesakes(store: Store, base: str) -> _Namesakes:
    def fetch(_: list[str]) -> dict[str, _Namesakes]:
        by_entity: dict[Entity, Rows] = {}
        for row, entity in store.match_with_qualified(alias_key(base), base):
            by_entity.setdefault(entity, []).append((row, entity))
        places: dict[str, list[int]] = {}
        for place, (entity, rows) in enumerate(by_entity.items()):
            said = " ".join((entity.name, rows[0][0].alias, *entity.types, entity.description))
            for word in set(_telling(said.split())).difference(split_words(base)):
                places.setdefault(word, []).append(place)
        # What most of them have points to none.
        telling = {w: np.array(its) for w, its in places.items() if 2 * len(its) <= len(by_entity)}
        return {base: _Namesakes(list(by_entity.values()), telling)}

    found = store.cached("namesakes", [base], fetch, 1_000)[base]
    assert found is not None
    return found
