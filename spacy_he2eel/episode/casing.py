"""Letter case, as the encoder sees it. The Doc never changes."""

from collections.abc import Sequence
from enum import IntEnum

_LONGEST_ACRONYM = 3


class Shape(IntEnum):
    """Given to the encoder beside each piece, since many tokenizers fold case."""

    OTHER = 0
    LOWER = 1
    CAPITALISED = 2
    UPPER = 3
    MIXED = 4


def shape_of(word: str) -> Shape:
    if word.islower():
        return Shape.LOWER
    if word.isupper():
        return Shape.UPPER
    if word[:1].isupper():
        return Shape.CAPITALISED
    return Shape.OTHER if word.lower() == word else Shape.MIXED


def calm_capitals(words: Sequence[str]) -> list[str]:
    """Respell capitalised headlines, which a cased tokenizer would break into many pieces.

    A word takes the spelling it has elsewhere in the text, else title case.
    """
    spellings = {word.upper(): word for word in words if not word.isupper()}

    def respell(index: int, word: str) -> str:
        if not word.isupper():
            return word
        if len(word) > _LONGEST_ACRONYM:
            in_headline = sum(other.isupper() for other in words[max(index - 1, 0) : index + 2]) > 1
            return spellings.get(word, word.title() if in_headline else word)
        return word

    return [respell(index, word) for index, word in enumerate(words)]
