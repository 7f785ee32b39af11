"""Chinese has no spaces to show where a name ends, so a piece of another name looks like one."""

from math import inf

import numpy as np
import regex

from spacy_he2eel.candidates.context import InContext
from spacy_he2eel.candidates.found import where
from spacy_he2eel.kb.arrays import Array

_ALL_HAN = regex.compile(r"\p{Han}+")


def without_fragments(part: InContext, found: Array) -> Array:
    """Those `[candidates]` of which a proposed span is no mere fragment."""
    strings = part.surfaces.strings
    if all(map(str.isascii, strings.values)):
        return found
    is_open = strings.map(_is_han, bool) & (part.logits < inf)
    rows, is_kept = np.flatnonzero(is_open[found["span"]]), np.ones(len(found), bool)
    if not len(rows):
        return found
    doubted = found[rows]
    names = part.scope.table.strings(doubted["number"], "name")
    aliases = part.scope.aliases(doubted).tolist()
    for row, span, name, alias in zip(rows, doubted["span"], names, aliases, strict=True):
        text, bounds = part.scope.lookups[part.documents[span]].text, part.surfaces.bounds[span]
        start, end = text.start_chars[bounds[0]], text.end_chars[bounds[1] - 1]
        is_kept[row] = not _is_fragment(text.chars, start, end, alias or name)
    return where(found, is_kept)


def _is_fragment(chars: str, start: int, end: int, name: str) -> bool:
    """The text goes on to spell more of the name, or lacks its first character alone.

    So neither "人民医院" nor "西省人民医院", in "陕西省人民医院", is short for "山西省人民医院".
    """
    longer = chars[max(start - 1, 0) : end], chars[start : end + 1]
    spells_more = any(len(run) > end - start and run in name for run in longer)
    return spells_more or name.find(chars[start:end]) == 1


def _is_han(surface: str) -> bool:
    return bool(_ALL_HAN.fullmatch(surface))
