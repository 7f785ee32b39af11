"""The strings that are embedded to tell whether an entity suits what a text is about."""

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.text import Bounds, Text

ENTITY_PIECES, PASSAGE_PIECES = 24, 128
# What is left of a name that only repeats the mention is noise, and must not be scaled up.
SHORTEST_REMAINDER = 0.2
_HEADLINE_WORDS, _PASSAGE_WORDS = 20, 80


def described(entity: Entity) -> str:
    """An entity's name, types and description as one string, for a sentence encoder."""
    return ": ".join(filter(None, (entity.name, " ".join(entity.types), entity.description)))


def passages(text: Text, bounds: Bounds) -> list[str]:
    """Three strings: the text's headline, its first passage, and the passage around `bounds`.

    Mentions share them, to save encoding. In a list, a mention's own line is all three.
    """
    if text.is_list:
        line = text.passage_at(bounds.start_word)
        return [text.surface(line.start, min(line.stop, line.start + _PASSAGE_WORDS))] * 3
    start = bounds.start_word - bounds.start_word % _PASSAGE_WORDS
    # A short last passage reaches back.
    start = max(min(start, len(text) - _PASSAGE_WORDS), 0)
    runs = ((0, _HEADLINE_WORDS), (0, _PASSAGE_WORDS), (start, start + _PASSAGE_WORDS))
    return [text.surface(first, min(end, len(text))) for first, end in runs]
