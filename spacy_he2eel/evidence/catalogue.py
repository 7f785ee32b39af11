"""The names of the features that a new model reads, and of all that saved weights may list."""

from spacy_he2eel.evidence import document, links, span_words, spans, surroundings

ALIAS_FEATURES, SPAN_FEATURES = spans.AliasEvidence._fields, spans.FEATURES
# Those that are zeros where the KB cannot be asked, as one of another class cannot.
TABLE_FEATURES = frozenset(SPAN_FEATURES) - frozenset(span_words.WordEvidence._fields)
LINK_FEATURES = tuple(name for group in links.GROUPS for name in group.names._fields)

_OF_OTHER_MENTIONS = """
names_in_links names_of_other_mentions names_of_others_margin name_is_another_mention
qualifier_in_links qualifier_link_share matches_fuller_form is_whole_fuller_form
fuller_form_is_another matches_definition
"""
_OF_PROMINENCE = "log_aliases named_by_others named_and_lacks_count"
_OF_DESCRIPTIONS = """
qualifier_in_text whole_qualifier_in_text description_in_text suits_next_words suits_passage
log_description_words suits_passage_margin is_of_the_usual_kind
"""


def ground_of(feature: str) -> str:
    """What a link feature tells of: "mentions", "prominence", "description", "count" or "name"."""
    if feature in (*document.DocumentEvidence._fields, *_OF_OTHER_MENTIONS.split()):
        return "mentions"
    if feature in _OF_PROMINENCE.split():
        return "prominence"
    described = (*surroundings.SurroundingsEvidence._fields, *_OF_DESCRIPTIONS.split())
    if feature in described or feature.startswith("kind_"):
        return "description"
    return "name" if {"count", "prior", "corpus"}.isdisjoint(feature.split("_")) else "count"


def features_of_a_new_model(*, word_matches: bool) -> dict[str, list[str]]:
    """Its `span_features` and `link_features`, with the word index or without it."""
    groups = [group for group in links.GROUPS if group.goes_with_words in (None, word_matches)]
    return {
        "span_features": [*(SPAN_FEATURES if word_matches else ALIAS_FEATURES)],
        "link_features": [name for group in groups for name in group.names._fields],
    }
