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
from spacy_he2eel.kb.rules import Rule, is_inside_a_word, tokens_of
from spacy_he2eel.kb.store import Store

_WORDS_AROUND = 4  # On each side of an `always`, where it may be a part of a longer alias.
_CHARS_CUT_OFF, _STOPS = 20, frozenset(".!?;:")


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
    """A tokenizer may have cut a rule's word, as in "3M", so the characters decide."""
    chars, offsets = text.chars, list(zip(text.start_chars, text.end_chars, strict=True))
    runs = (chars[start : end + _CHARS_CUT_OFF].split(maxsplit=1) for start, end in offsets)
    heads = [next(iter(tokens_of("".join(run[:1]))), "") for run in runs]
    by_head = store.always_rules(heads)
    for start, head in enumerate(heads):
        if not (rules := by_head[head]) or not tokens_of(text.words[start] + " ."):
            continue
        if is_inside_a_word(chars, offsets[start][0]):
            continue
        for end in range(start + 1, text.passage_at(start).stop + 1):
            if is_inside_a_word(chars, offsets[end - 1][1]):
                continue
            if (tokens := tokens_of(surface := text.surface(start, end))) not in rules:
                break
            rule, last = rules[tokens], text.words[end - 1]
            if (
                rule
                and (tokens_of(last) or rule.words.endswith(last))
                and can_name(surface, rule.words)
            ):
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
        bounds = spans[place]
        if len(keys[place]) > len(key_of(text.surface(*inner))):
            rows = (row for row in store.match(keys[place], -1) if row.listed)
            own = (row.entity_id for row in rows if _spells(text, bounds, inner, row.alias))
            if ids := {id for id in own if _may_link(store, text, bounds, id)}:
                yield bounds, ids


def _spells(text: Text, bounds: Bounds, inner: Bounds, alias: str) -> bool:
    """They have one key. But "in Paris" is not the album "In Paris", nor "York. City" a club."""
    said = text.surface(*bounds)
    others = "".join(text.words[word] for word in bounds.words if word not in inner.words)
    has_own_capital = text.surface(*inner) != text.surface(*inner).lower()
    lacks_capitals = sum(map(str.isupper, said)) < sum(map(str.isupper, alias))
    is_by_chance = has_own_capital and others.islower() and lacks_capitals
    return not is_by_chance and _STOPS.intersection(said.removesuffix(".")) <= set(alias)


def _may_link(store: Store, text: Text, bounds: Bounds, entity_id: str) -> bool:
    return not store.rule_against(entity_id, text.chars, *text.offsets(*bounds))
