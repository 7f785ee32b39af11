"""What speaks for a candidate, in terms that carry over to entities and KBs never seen."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spacy_he2eel.candidates.batch import Outcomes
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.evidence import (
    document,
    matches,
    names,
    proposals,
    setting,
    sources,
    spelling,
    surroundings,
)
from spacy_he2eel.evidence.candidates import Candidates
from spacy_he2eel.kb.arrays import Array


class Group(NamedTuple):
    """Some features, and what gives each one's `[candidates]` values, or else `[spans]` values.

    NIL has its span's values, and zeros for those of candidates.
    """

    names: Any  # A NamedTuple's class.
    compute: Callable[[Candidates], Iterable[Array]]
    is_of_spans: bool = False
    # True if it needs the word index, and False if that has cheaper evidence of its kind.
    goes_with_words: bool | None = None


GROUPS = [
    Group(sources.MentionEvidence, sources.of_mentions, is_of_spans=True),
    Group(sources.SourceEvidence, sources.of_sources),
    Group(names.NameEvidence, names.of_names, goes_with_words=False),
    Group(document.DocumentEvidence, document.of_document),
    Group(names.QualifierEvidence, names.of_qualifiers, goes_with_words=False),
    Group(proposals.ProposalEvidence, proposals.of_proposals, True, goes_with_words=True),
    Group(matches.MatchEvidence, matches.of_matches, goes_with_words=True),
    Group(surroundings.SurroundingsEvidence, surroundings.of_surroundings, goes_with_words=True),
    Group(matches.Meanings, matches.of_meanings, goes_with_words=True),
    Group(spelling.SpellingEvidence, spelling.of_spellings, goes_with_words=True),
    Group(setting.SettingEvidence, setting.of_setting, True, goes_with_words=True),
    Group(setting.FitEvidence, setting.of_fit, goes_with_words=True),
]


def link_evidence(outcomes: Outcomes, features: Sequence[str]) -> Vectors:
    """`[outcomes, features]`: the features of these names, in this order."""
    places = {name: place for place, name in enumerate(features)}
    groups = [group for group in GROUPS if not places.keys().isdisjoint(group.names._fields)]
    parts = [np.zeros((0, len(features)), np.float32)]
    for spans, found, _ in outcomes.by_part():
        batch = Candidates(spans, found)
        of_spans = np.zeros((len(features), len(spans)), np.float32)
        of_candidates = np.zeros((len(features), len(found)), np.float32)
        for group in groups:
            target = of_spans if group.is_of_spans else of_candidates
            for name, values in zip(group.names._fields, group.compute(batch), strict=True):
                if name in places:
                    target[places[name]] = values
        parts.append(of_spans.T.repeat(batch.by_span.sizes + 1, axis=0))
        parts[-1][np.arange(len(found)) + batch.owners] += of_candidates.T
    evidence = np.concatenate(parts)
    if "is_nil" in places:
        evidence[:, places["is_nil"]] = outcomes.is_nil
    return evidence
