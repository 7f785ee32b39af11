"""Features of what the document's other mentions may mean, and of what it has linked."""

from typing import NamedTuple

import numpy as np

from spacy_he2eel.candidates.context import Context
from spacy_he2eel.evidence.candidates import Candidates
from spacy_he2eel.evidence.sources import SMOOTHING
from spacy_he2eel.kb.arrays import Array, Tally


class DocumentEvidence(NamedTuple):
    """`[candidates]` each."""

    other_mentions_support: Array
    other_mentions_allow: Array
    fuller_form_support: Array
    definition_support: Array
    is_linked: Array
    same_text_link_share: Array
    fuller_form_link: Array


class _Summary(NamedTuple):
    priors: Tally  # By mentioned form and entity.
    supports: Tally  # By document and entity: the sum of those priors.
    supporters: Tally  # Their number.
    links: Tally  # By form and entity.
    linked: Tally  # By document and entity.
    n_links: Array  # [mentioned forms + 1], with those to NIL
    definitions: Array  # [mentioned forms + 1]: the form that defines each, or -1
    wordless: Array  # [documents]: the form of the mentions that have no word, or -1


def of_document(batch: Candidates) -> DocumentEvidence:
    """Of each candidate's entity."""
    summary, entities = batch.context.once(_summary), batch.identities
    forms = batch.spans.forms[batch.owners].clip(max=batch.context.n_mentioned)
    fuller = batch.spans.fuller_forms.take(batch.owners)
    as_fuller, own = (fuller.items, entities[fuller.owners]), summary.priors(forms, entities)
    defining = summary.definitions[forms]
    defining = np.where(defining < 0, summary.wordless[batch.documents], defining)
    return DocumentEvidence(
        other_mentions_support=(summary.supports(batch.documents, entities) - own).clip(max=2),
        other_mentions_allow=summary.supporters(batch.documents, entities) > (own > 0),
        fuller_form_support=fuller.best(summary.priors(*as_fuller)),
        definition_support=summary.priors(defining, entities),
        is_linked=summary.linked(batch.documents, entities) > 0,
        same_text_link_share=summary.links(forms, entities) / summary.n_links[forms].clip(min=1),
        fuller_form_link=fuller.total(summary.links(*as_fuller)) > 0,
    )


def _summary(context: Context) -> _Summary:
    scope, matches, links, n_forms = (
        context.scope,
        context.matches,
        context.links,
        context.n_mentioned,
    )
    forms, entities, weights = (
        matches["span"],
        scope.identities(matches["number"]),
        matches["weight"] + SMOOTHING,
    )
    priors, documents = weights / np.bincount(forms, weights)[forms], context.form_documents[forms]
    linked, is_link = scope.identities(context.linked.numbers), links.linked >= 0
    definitions = np.full(n_forms + 1, -1)
    definitions[list(context.definitions)] = list(context.definitions.values())
    return _Summary(
        *(Tally(forms, entities, priors), Tally(documents, entities, priors)),
        *(Tally(documents, entities), Tally(links.forms[is_link], linked[links.linked[is_link]])),
        *(Tally(context.linked.documents, linked), np.bincount(links.forms, minlength=n_forms + 1)),
        definitions,
        np.array([context.mentioned(row, ()) for row in range(len(context.documents))]),
    )
