"""The names of the features that a new model reads, and of all that saved weights may list."""

from spacy_he2eel.evidence import links, span_words, spans

ALIAS_FEATURES, SPAN_FEATURES = spans.AliasEvidence._fields, spans.FEATURES
# Those that are zeros where the KB cannot be asked, as one of another class cannot.
TABLE_FEATURES = frozenset(SPAN_FEATURES) - frozenset(span_words.WordEvidence._fields)
LINK_FEATURES = tuple(name for group in links.GROUPS for name in group.names._fields)


def features_of_a_new_model(*, word_matches: bool) -> dict[str, list[str]]:
    """Its `span_features` and `link_features`, with the word index or without it."""
    groups = [group for group in links.GROUPS if group.goes_with_words in (None, word_matches)]
    return {
        "span_features": [*(SPAN_FEATURES if word_matches else ALIAS_FEATURES)],
        "link_features": [name for group in groups for name in group.names._fields],
    }
