"""Training states: a window, some links already made, and some of the KB withheld."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

import numpy as np

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.candidates.batch import Outcomes, Spans
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.gold import Gold
from spacy_he2eel.episode.state import NIL_ENTITY, Link, State
from spacy_he2eel.episode.text import Bounds, Text, Window
from spacy_he2eel.inference.high_level import View
from spacy_he2eel.kb.arrays import Bags
from spacy_he2eel.kb.index import Entry

# Every window of a book would otherwise draw on all of the book's mentions.
_REACH_WORDS = 2_000
# A name is clear where one entity has more than this share of its counts.
_CLEAR_SHARE = 0.85
_APART_FROM_REPEATS = 0.2


@dataclass(frozen=True)
class Noise:
    """Chances, each from 0 to 1, that make training look like a KB and a text never seen."""

    marked_up: float = 0.4
    wrong_link: float = 0.1
    lower_case: float = 0.05
    misspell: float = 0.08
    forget_entity: float = 0.3
    drop_priors: float = 0.35
    drop_vectors: float = 0.08
    drop_span_aliases: float = 0.1
    drop_aliases: float = 0.02
    drop_counts: float = 0.1
    drop_description: float = 0.5
    drop_gold: float = 0.02


# A pretrained model copes with poor tables already, and a few texts have nothing to spare.
FINE_TUNING_NOISE = Noise(drop_aliases=0, drop_counts=0, drop_description=0, drop_gold=0)


class LabelledText(NamedTuple):
    text: Text
    gold: Gold
    lookup: Lookup
    lower_cased: Callable[[], Lookup]
    misspelt: Callable[[], Lookup]


class Sample(NamedTuple):
    view: View
    gold: Gold


def draw_sample(
    agent: Agent, labelled: LabelledText, window: Window, noise: Noise, rng: Random
) -> Sample:
    """The plain text, or the text partway through, with a few of its links wrong."""
    _, gold, lookup, lower_cased, misspelt = labelled
    if rng.random() < noise.lower_case:
        lookup = lower_cased()
    elif rng.random() < noise.misspell:
        lookup = misspelt()
    if (text := lookup.text) is not labelled.text:
        window = next(other for other in text.windows if window.owned.start in other.owned)
    state, gold = State(text), gold.around(window, _REACH_WORDS)
    if rng.random() < noise.drop_vectors and lookup.uses_aliases:
        lookup = replace(lookup, vectors=None)
    if rng.random() < noise.drop_priors and lookup.withheld:
        lookup = replace(lookup, has_priors=False)
    # Counts, anchors and contexts go together, or the vector would give a familiar entity away.
    ids = dict.fromkeys(mention.entity.id for mention in gold.mentions.values() if mention.entity)
    if forgotten := [id for id in ids if rng.random() < noise.forget_entity]:
        lookup = forgetting(lookup, forgotten)
    if rng.random() < noise.marked_up:
        entities = _linked_so_far(lookup, gold, noise, rng)
        names = agent.tokenizer.names([entity.name for entity in entities.values()])
        state = state.after(map(Link, entities, entities.values(), names))
    return Sample(View(state, window, lookup), gold)


def forgetting(lookup: Lookup, ids: Collection[str], *, keep_descriptions: bool = False) -> Lookup:
    """As if no labelled text showed these entities, and they had no description."""
    if lookup.withheld is None:
        return lookup
    withheld = lookup.withheld._replace(
        forgotten=frozenset(ids), keeps_descriptions=keep_descriptions
    )
    lookup = replace(lookup, withheld=withheld, cache={})
    # Each window of a text forgets some of the same entities.
    known = lookup.text_cache.setdefault(("forgotten", keep_descriptions), {})
    known |= altered_entries(lookup, [id for id in ids if id not in known])
    return replace(lookup, altered={**lookup.altered, **{i: known[i] for i in ids if i in known}})


def altered_entries(lookup: Lookup, ids: Collection[str]) -> dict[str, Entry]:
    """These entities' vectors, as they would be without what is withheld."""
    if not (ids and lookup.vectors and lookup.withheld):
        return {}
    store = lookup.vectors.store
    records = store.records(store.table.numbers_of(list(ids)).tolist())
    return lookup.vectors.entries_of(list(map(lookup.withheld.record, records)))


def _linked_so_far(lookup: Lookup, gold: Gold, noise: Noise, rng: Random) -> dict[Bounds, Entity]:
    """As a round of inference leaves a text: clear names first, and a name's repeats together.

    Drawn one by one, an open mention would nearly always have a linked twin to copy from.
    """
    progress, entities = rng.uniform(0.1, 0.9), {}
    draws: dict[str, float] = defaultdict(rng.random)
    known = {bounds: mention.entity for bounds, mention in gold.mentions.items() if mention.entity}
    matches = Outcomes.matching(Spans.given(lookup, list(known)))
    own, weights = Bags.of(np.arange(len(matches)), matches.sizes), matches.column("weight")
    are_clear = own.best(weights) > _CLEAR_SHARE * own.total(weights)
    for row, (bounds, entity) in enumerate(known.items()):
        draw = draws[lookup.text.surface(*bounds).casefold()]
        if rng.random() < _APART_FROM_REPEATS:
            draw = rng.random()
        if draw < (progress**0.5 if are_clear[row] else progress**1.5):
            entities[bounds] = entity
            if rng.random() < noise.wrong_link:
                best = own.starts[row] + np.arange(min(own.sizes[row] - 1, 3))
                entities[bounds] = rng.choice([*matches.entities(best), NIL_ENTITY])
    return entities
