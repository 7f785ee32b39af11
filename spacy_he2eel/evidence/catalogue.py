"""The names of the features that a new model reads, and of all that saved weights may list."""

from typing import Any

from spacy_he2eel.evidence import links, selection, spans


def _names(*groups: Any) -> tuple[str, ...]:
    return tuple(name for group in groups for name in group._fields)


ALIAS_FEATURES, SPAN_FEATURES = _names(spans.AliasEvidence), spans.FEATURES
LINK_FEATURES = _names(*links.GROUPS, *selection.GROUPS)
# The word index gives its own evidence of names and qualifiers, which costs less.
_SUPERSEDED = _names(*links.NOT_FOR_A_SELECTOR)


def features_of_a_new_model(*, word_matches: bool) -> dict[str, list[str]]:
    """Its `span_features` and `link_features`, with the word index or without it."""
    if not word_matches:
        return {"span_features": [*ALIAS_FEATURES], "link_features": [*_names(*links.GROUPS)]}
    link_features = [name for name in LINK_FEATURES if name not in _SUPERSEDED]
    return {"span_features": [*SPAN_FEATURES], "link_features": link_features}
