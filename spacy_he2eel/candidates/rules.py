"""The table's rules in a text: the candidates that they forbid, and the links that they make."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spacy_he2eel.candidates.found import where
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.candidates.scope import Surfaces
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.text import Bounds, Text
from spacy_he2eel.kb.arrays import Array
from spacy_he2eel.kb.hashes import hash_strings
from spacy_he2eel.kb.keys import can_name, key_of
from spacy_he2eel.kb.rules import Rule, tokens_of
from spacy_he2eel.kb.store import Store

_WORDS_AROUND = 4  # On each side of an `always`, where it may be a part of a longer alias.


class Ruled(NamedTuple):
    """Words that an `always` links."""

    bounds: Bounds
    entity: Entity
    words: str  # The rule's.


def obeying(surfaces: Surfaces, found: Array) -> Array:
    """Those `[candidates]` that no `exact` or `never` keeps from their span."""
    scope = surfaces.scope
    if scope.store is None or not scope.store.has_rules:
        return found
    numbers = found["number"].tolist()
    rules = scope.store.entity_rules(numbers)
    rows = [row for row, number in enumerate(numbers) if rules[number]]
    is_kept = np.ones(len(found), bool)
    for row, alias in zip(rows, scope.aliases(found[rows]).tolist(), strict=True):
        span, own = found["span"][row], rules[numbers[row]]
        text = scope.lookups[surfaces.documents[span]].text
        start, end = text.offsets(*surfaces.bounds[span])
        is_kept[row] = not (own and own.against(text.chars, start, end, alias))
    return where(found, is_kept)


def always_in(lookup: Lookup) -> list[Ruled]:
    """What the `always` rules match in the text, longest first. The matches may overlap."""
    store, text = lookup.store, lookup.text
    if store is None or not store.has_rules:
        return []
    matched = list(_matches(store, text))
    entities, found = store.entities({rule.entity_id for _, rule in matched}), []
    for bounds, rule in matched:
        entity = entities[rule.entity_id]
        if lookup.allows(bounds, entity) and _may_link(store, text, bounds, entity.id):
            longest, ids = next(_longer_aliases(store, text, bounds), (bounds, {entity.id}))
            found += [Ruled(longest, entity, rule.words)] * (entity.id in ids)
    return sorted(found, key=lambda ruled: -len(ruled.bounds.words))


def _matches(store: Store, text: Text) -> Iterator[tuple[Bounds, Rule]]:
    heads = [next(iter(tokens_of(word)), "") for word in text.words]
    by_head = store.always_rules(heads)
    for start, head in enumerate(heads):
        if rules := by_head[head]:
            for end in range(start + 1, text.passage_at(start).stop + 1):
                tokens = tokens_of(surface := text.surface(start, end))
                if tokens not in rules:
                    break
                rule = rules[tokens]
                is_whole = heads[end - 1] or (rule and rule.words.endswith(text.words[end - 1]))
                if rule and is_whole and can_name(surface, rule.words):
                    yield Bounds(start, end), rule
                if end - 1 in text.paragraph_ends:
                    break


def _longer_aliases(store: Store, text: Text, inner: Bounds) -> Iterator[tuple[Bounds, set[str]]]:
    """Those that the text spells out around these words, longest first, with their entities."""
    passage = text.passage_at(inner.start_word)
    starts = range(max(inner.start_word - _WORDS_AROUND, passage.start), inner.start_word + 1)
    ends = range(inner.end_word, min(inner.end_word + _WORDS_AROUND, passage.stop) + 1)
    spans = [Bounds(start, end) for start in starts for end in ends]
    keys = [key_of(text.surface(*bounds)) for bounds in spans]
    known = np.flatnonzero(store.table.may_have_key(hash_strings(keys))).tolist()
    for place in sorted(known, key=lambda place: (-len(keys[place]), len(spans[place].words))):
        bounds, said = spans[place], text.surface(*spans[place])
        if len(keys[place]) > len(key_of(text.surface(*inner))):
            rows = (row for row in store.match(keys[place], -1) if _spells(said, row.alias))
            own = (row.entity_id for row in rows if row.listed)
            if ids := {id for id in own if _may_link(store, text, bounds, id)}:
                yield bounds, ids


def _spells(said: str, alias: str) -> bool:
    """The words "in Paris" do not spell the album "In Paris"."""
    has_capitals = sum(map(str.isupper, said)) >= sum(map(str.isupper, alias))
    return has_capitals and tokens_of(said) == tokens_of(alias)


def _may_link(store: Store, text: Text, bounds: Bounds, entity_id: str) -> bool:
    """A tokenizer may leave a sentence's full stop on its last word."""
    start, end = text.offsets(*bounds)
    ends = (end, end - text.chars.endswith(".", start, end))
    return any(not store.rule_against(entity_id, text.chars, start, own) for own in ends)
