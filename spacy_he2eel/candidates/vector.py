"""The entities whose vectors are nearest to the one generated for the mention (Tabasi)."""

from collections.abc import Sequence
from itertools import chain, groupby
from math import inf

import numpy as np

from spacy_he2eel.candidates.alias import has_type, types_at
from spacy_he2eel.candidates.lookup import DEPTH_FOR_TYPES, Candidate, Context, Lookup, Subtask
from spacy_he2eel.candidates.spelling import closeness, closest_alias, rules_out
from spacy_he2eel.episode.text import Bounds, Text
from spacy_he2eel.episode.vectors import (
    MENTION_WIDTH,
    NO_VECTOR,
    QUERY_INPUTS,
    VECTOR_WIDTH,
    Vectors,
)
from spacy_he2eel.kb.embedding import unit
from spacy_he2eel.kb.index import EntityVectors, Entry
from spacy_he2eel.kb.keys import split_words, words_of

ORDER = 90  # Late, since it also gives the others' candidates their vectors.
_SENTENCE_WORDS, _LEAST_LOGIT, _MATCHED, _LEAST_COSINE = 15, 0, 0.5, 0.35


def find(subtask: Subtask, found: list[Candidate], query: Vectors | None) -> list[Candidate]:
    lookup, surface = subtask.context.lookup, subtask.surface
    if lookup.vectors is None:
        return found
    if lookup.words is not None:
        return _beside_word_matches(subtask, found, query)
    known = entries(lookup, [candidate.entity.id for candidate in found])
    pairs = [(candidate, known[candidate.entity.id]) for candidate in found]
    pairs = [(c, e) for c, e in pairs if not (c.source == "spelling" and rules_out(surface, e))]
    if query is not None and subtask.context.proposals.get(subtask.bounds, inf) > _LEAST_LOGIT:
        near = _nearest_allowed(subtask, query)
        pairs += [(Candidate(e.entity, "vector"), e) for e in near if e.entity.id not in known]
    return [c._replace(vector=e.vector, closeness=closeness(surface, e)) for c, e in pairs]


def _beside_word_matches(
    subtask: Subtask, found: list[Candidate], query: Vectors | None
) -> list[Candidate]:
    """Those find most of the near names, so only a likely span that they leave is searched for."""
    lookup, surface = subtask.context.lookup, subtask.surface
    if misspelt := [c.entity.id for c in found if c.source == "spelling"]:
        others = {
            id for id, entry in entries(lookup, misspelt).items() if rules_out(surface, entry)
        }
        found = [candidate for candidate in found if candidate.entity.id not in others]
    is_likely = subtask.context.proposals.get(subtask.bounds, inf) > _LEAST_LOGIT
    is_matched = any(c.source in ("alias", "spelling") or c.closeness > _MATCHED for c in found)
    if query is None or (lookup.uses_aliases and (is_matched or not is_likely)):
        return found
    known = {candidate.entity.id for candidate in found}
    least = _LEAST_COSINE if lookup.uses_aliases else -1
    return found + [
        Candidate(
            e.entity, "vector", closeness=closeness(surface, e), alias=closest_alias(surface, e)
        )
        for e in _nearest_allowed(subtask, query, least)
        if e.entity.id not in known
    ]


def _nearest_allowed(subtask: Subtask, query: Vectors, least_cosine: float = -1) -> list[Entry]:
    lookup, types = subtask.context.lookup, types_at(subtask.context.lookup, subtask.bounds)
    count = lookup.n_nearest * (1 if types is None else DEPTH_FOR_TYPES)
    near = nearest(lookup, subtask.surface, query, count, least_cosine=least_cosine)
    return [entry for entry in near if has_type(entry.entity, types)][: lookup.n_nearest]


def vectors_of(subtasks: Sequence[Subtask], candidates: Sequence[list[Candidate]]) -> Vectors:
    """`[outcomes, vector width]`: each subtask's candidates, and then zeros for its NIL."""
    vectors = np.zeros((sum(map(len, candidates)) + len(subtasks), VECTOR_WIDTH), np.float32)
    wanted, altered, first = dict[EntityVectors, dict[int, str]](), dict[int, Vectors](), 0
    for subtask, found in zip(subtasks, candidates, strict=True):
        if (lookup := subtask.context.lookup).vectors is not None:
            ids = dict(enumerate([candidate.entity.id for candidate in found], first))
            wanted.setdefault(lookup.vectors, {}).update(ids)
            if own := lookup.altered:
                altered |= {row: own[id].vector for row, id in ids.items() if id in own}
        first += len(found) + 1
    for index, ids in wanted.items():
        vectors[list(ids)] = index.vectors_of(list(ids.values()))
    for row, vector in altered.items():
        vectors[row] = vector
    return vectors


def entries(lookup: Lookup, ids: Sequence[str]) -> dict[str, Entry]:
    assert lookup.vectors is not None
    return {id: lookup.altered.get(id, entry) for id, entry in lookup.vectors.entries(ids).items()}


def nearest(
    lookup: Lookup,
    surface: str,
    query: Vectors,
    count: int,
    *,
    trust_words: bool = False,
    least_cosine: float = -1,
) -> list[Entry]:
    """Less those that name another of a series."""
    words, altered = words_of(surface), lookup.altered.values()
    if not (words and count) or lookup.vectors is None:
        return []
    without = {entry.number for entry in altered}
    found = lookup.vectors.nearest(
        query, words, count, without=without, trust_words=trust_words, least_cosine=least_cosine
    )
    if altered:
        found += altered
        cosines = np.array([entry.vector for entry in found]) @ query
        found = [found[row] for row in np.argsort(-cosines, kind="stable")[:count]]
        found = [entry for entry in found if entry.vector @ query >= least_cosine]
    return [entry for entry in found if not rules_out(surface, entry)]


def query_inputs(subtasks: Sequence[Subtask]) -> Vectors:
    """`[subtasks, query inputs, vector width]`: unit vectors, each in its own part, or zeros."""
    inputs = np.zeros((len(subtasks), len(QUERY_INPUTS), VECTOR_WIDTH), np.float32)
    stop = 0
    for vectors, group in groupby(subtasks, key=lambda subtask: subtask.context.lookup.vectors):
        tasks = list(group)
        rows = inputs[stop : (stop := stop + len(tasks))]
        if vectors is None:
            continue
        embedder, contexts = vectors.embedder, dict.fromkeys(task.context for task in tasks)
        new = [context.lookup for context in contexts if "vector" not in context.lookup.text_cache]
        whole = embedder.contexts(split_words(lookup.text.chars) for lookup in new)
        for lookup, vector in zip(new, whole, strict=True):
            lookup.text_cache["vector"] = vector
        said = [(task.words, task.fuller_forms[0] if task.fuller_forms else ()) for task in tasks]
        forms = {form: row for row, form in enumerate(dict.fromkeys(chain.from_iterable(said)))}
        names = embedder.mentions(forms)
        rows[:, :2, :MENTION_WIDTH] = names[[(forms[own], forms[fullest]) for own, fullest in said]]
        surroundings = rows[:, 2:, MENTION_WIDTH:]
        around = (split_words(_around(task.context.lookup.text, task.bounds)) for task in tasks)
        surroundings[:, 0] = embedder.contexts(around)
        surroundings[:, 1] = [task.context.lookup.text_cache["vector"] for task in tasks]
        linked = {context: _of_links(context) for context in contexts}
        surroundings[:, 2] = unit(np.array([linked[task.context] for task in tasks]))
    return inputs


def _of_links(context: Context) -> Vectors:
    """The sum of the linked entities' context vectors."""
    lookup, total = context.lookup, NO_VECTOR
    if context.linked and lookup.vectors is not None:
        altered = [lookup.altered[id].vector for id in context.linked if id in lookup.altered]
        vectors = lookup.vectors.vectors_of([i for i in context.linked if i not in lookup.altered])
        total = sum(altered, vectors.sum(0))
    return total[MENTION_WIDTH:]


def _around(text: Text, bounds: Bounds) -> str:
    start, end = bounds
    before = text.start_chars[max(start - _SENTENCE_WORDS, 0)], text.start_chars[start]
    after = text.end_chars[end - 1], text.end_chars[min(end + _SENTENCE_WORDS, len(text)) - 1]
    return f"{text.chars[slice(*before)]} {text.chars[slice(*after)]}"
