"""Where a paragraph's first sentence ends, by rules that need no list of a language's words."""

from collections.abc import Sequence

import regex

_MAX_CHARS = 400
# Scripts with their own full stop may put no space after it.
_END = regex.compile(r"""[.!?]["”»’]?(?=$| \P{Ll})|(?![.!?])\p{Sentence_Terminal}""")
# An initial, a day's ordinal, or a short capitalised word: "J.", "U.S.", "14.", "St."
_ABBREVIATION = regex.compile(r"(?<![\p{L}\p{M}\p{N}])(?:\p{LC}|\d\d?|\p{Lu}\p{Ll})$")


def first_sentence(text: str, links: Sequence[tuple[int, int]]) -> str:
    """The text's first sentence, cut at a word if it is long.

    No sentence ends inside brackets, or inside one of the `links`, which are character offsets.
    """
    for end in _END.finditer(text):
        if end.end() > _MAX_CHARS:
            break
        before = text[: end.start()]
        is_open = sum(map(before.count, "(（[")) > sum(map(before.count, ")）]"))
        is_linked = any(start <= end.start() < stop - 1 for start, stop in links)
        is_abbreviation = end[0] == "." and _ABBREVIATION.search(before)
        if not (is_open or is_linked or is_abbreviation):
            return text[: end.end()]
    return text if len(text) <= _MAX_CHARS else text[:_MAX_CHARS].rsplit(" ", 1)[0]
