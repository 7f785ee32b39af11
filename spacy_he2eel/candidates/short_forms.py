"""The entities whose names the table's descriptions often give, for a span such as "Calif."."""

import numpy as np
import regex

from spacy_he2eel.candidates.found import Source, joined, where
from spacy_he2eel.candidates.rows import likeliest, of_rows, rows_under
from spacy_he2eel.candidates.scope import Surfaces
from spacy_he2eel.kb.arrays import Array, Tally
from spacy_he2eel.kb.hashes import hash_strings
from spacy_he2eel.kb.keys import is_short_for, plain_words

_CUT_SHORT = regex.compile(r"(?:\p{Lu}\. ?)?\p{Lu}\p{Ll}{1,5}\.")
_MAX_NAMES, _MAX_CANDIDATES = 2, 30


def match(surfaces: Surfaces, found: Array) -> Array:
    """The `[candidates]` so far, and those of the names that each span may be cut from."""
    if (index := surfaces.scope.words) is None or not index.table.named:
        return found
    asked = np.flatnonzero(surfaces.strings.map(_CUT_SHORT.fullmatch))
    named, spans, keys = index.table.named, list[int](), list[str]()
    for span, surface in zip(asked.tolist(), surfaces.strings.take(asked).tolist(), strict=True):
        said = plain_words(surface)
        names = [name for name in named if _may_be(said, name.split())]
        for name in sorted(names, key=named.__getitem__, reverse=True)[:_MAX_NAMES]:
            spans.append(span)
            keys.append(name.replace(" ", ""))
    if not spans:
        return found
    added = of_rows(
        surfaces, *rows_under(surfaces, np.array(spans), hash_strings(keys)), Source.ALIAS
    )
    added = where(added, Tally(found["span"], found["number"])(added["span"], added["number"]) == 0)
    added["weight"] = 0  # A region is named for its towns' sake, and often has no count itself.
    return joined(found, likeliest(surfaces, added, _MAX_CANDIDATES))


def _may_be(said: tuple[str, ...], name: list[str]) -> bool:
    return len(said) == len(name) and said != tuple(name) and all(map(is_short_for, said, name))
