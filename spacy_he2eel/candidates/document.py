"""What the same words, or a fuller form of them, mean elsewhere in the document."""

import numpy as np

from spacy_he2eel.candidates.context import InContext
from spacy_he2eel.candidates.found import ENTITY_FIELDS, FOUND, Source, first_few, joined, of_spans
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.kb.arrays import Array, Tally, grouped, paired, places_of

_INHERITED_PER_FORM = 2


def find(spans: InContext, found: Array, queries: Vectors | None) -> Array:
    """The `[candidates]` so far, with the links of each span's form and of its fuller forms.

    A fuller form's best matches are added too. One that the span itself matches comes as a match.
    """
    context, scope, fuller = spans.context, spans.scope, spans.fuller_forms
    if not scope.settings.uses_aliases:
        return found
    owners = np.append(np.arange(len(spans)), fuller.owners)
    order = owners.argsort(kind="stable")
    owners, forms = owners[order], np.append(spans.forms, fuller.items)[order]
    inherited = of_spans(context.matches, np.where(forms == spans.forms[owners], -1, forms))
    meant = joined(_linked(spans, forms), first_few(inherited, _INHERITED_PER_FORM))
    if not len(meant):
        return found
    added = np.zeros(len(meant), FOUND)
    added["span"], added["source"] = owners[meant["span"]], Source.DOCUMENT
    for name in ("number", *ENTITY_FIELDS):
        added[name] = meant[name]
    matches = spans.matches
    place_of = Tally(
        matches["span"], scope.identities(matches["number"]), np.arange(len(matches)) + 1
    )
    places = place_of(added["span"], scope.identities(added["number"])).astype(np.int64)
    added[places > 0] = matches.take(places[places > 0] - 1)
    # An entity keeps its first place, and is as it came last.
    found = joined(found, added)
    firsts, groups = grouped(paired(found["span"], scope.identities(found["number"])))
    np.maximum.at(firsts, groups, np.arange(len(found)))
    return found.take(firsts)


def _linked(spans: InContext, forms: Array) -> Array:
    """`[candidates]` of `FOUND`: the entities that each of the `[forms]` was linked to."""
    links, (_, numbers, entities) = spans.context.links, spans.context.linked
    distinct = grouped(paired(links.forms, links.linked + 1))[0]
    distinct = distinct[np.append(numbers, 0)[links.linked[distinct]] > 0]
    owners, places = places_of(links.forms[distinct], forms)
    found, linked = np.zeros(len(owners), FOUND), links.linked[distinct[places]]
    found["span"], found["number"] = owners, numbers[linked]
    facts = [(e.table_count, e.corpus_count, e.count, bool(e.description)) for e in entities]
    for name, column in zip(ENTITY_FIELDS, np.reshape(facts, (-1, 4)).T, strict=True):
        found[name] = column[linked]
    return found
