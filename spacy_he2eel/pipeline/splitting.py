"""Splitting tokens where a link starts or ends inside them. Other annotation stays right."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from itertools import pairwise
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np
from spacy.attrs import IDX, LENGTH
from spacy.tokens import Doc, Span

from spacy_he2eel.kb.arrays import Array

_EXTENSION = "._."
_COLUMNS = (
    *("NORM", "LEMMA", "TAG", "POS", "MORPH", "DEP", "HEAD", "SENT_START"),
    *("ENT_IOB", "ENT_TYPE", "ENT_KB_ID", "ENT_ID"),
)
_FIELDS = (
    *("user_data", "user_hooks", "user_token_hooks", "user_span_hooks"),
    *("cats", "sentiment", "has_unknown_spaces", "_context"),
)
_PLAIN = str | bytes | int | float | np.generic | date | PurePath | UUID
_INSIDE, _BEGINS, _NO_START = 1, 3, np.uint64(2**64 - 1)


def can_split(doc: Doc) -> bool:
    """Not if a token has an extension's value, or the Doc holds what may refer to its tokens."""
    return all(
        _is_plain(value) and (value is None or not _is_of_a_token(key))
        for key, value in doc.user_data.items()
    )


def _is_of_a_token(key: Any) -> bool:
    """spaCy keeps an extension's value under its name, a start and, but for a token's, an end."""
    is_extension = isinstance(key, tuple) and len(key) == 4 and key[0] == _EXTENSION
    return is_extension and key[2] is not None and key[3] is None


def _is_plain(value: Any) -> bool:
    """A Span is not, nor is a transformer's output."""
    if isinstance(value, Mapping):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple | set):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, _PLAIN)


def split_at(
    doc: Doc, mentions: Iterable[tuple[int, int]]
) -> Callable[[int, int], tuple[int, int]]:
    """Give the Doc token boundaries at both ends of these runs of characters.

    Returns:
        A function from such characters to their start and end tokens.
    """
    (starts, ends), cuts = _offsets(doc), dict[int, list[int]]()
    places = np.unique(np.array(list(mentions), np.int64))
    tokens = starts.searchsorted(places, "right") - 1
    is_inside = (starts[tokens] < places) & (places < ends[tokens])
    for token, place in zip(tokens[is_inside].tolist(), places[is_inside].tolist(), strict=True):
        cuts.setdefault(token, []).append(place - int(starts[token]))
    if cuts:
        _rebuild(doc, cuts)
        starts, ends = _offsets(doc)
    return lambda a, b: (int(ends.searchsorted(a, "right")), int(starts.searchsorted(b)))


def _offsets(doc: Doc) -> tuple[Array, Array]:
    starts, lengths = doc.to_array([IDX, LENGTH]).astype(np.int64).T
    return starts, starts + lengths


def _rebuild(doc: Doc, cuts: Mapping[int, Sequence[int]]) -> None:
    """In place, with the tokens cut at these offsets.

    spaCy's retokenizer passes over the whole Doc for each split, gives a part the tags of the next
    token, and leaves the edges of a Doc with no parse pointing outside it.
    """
    parts = [[t.text[a:b] for a, b in pairwise([0, *cuts.get(t.i, ()), len(t)])] for t in doc]
    sizes = np.array(list(map(len, parts)))
    firsts, words = np.append(0, sizes.cumsum()), [part for own in parts for part in own]
    spaces = np.zeros(len(words), bool)
    spaces[firsts[1:] - 1] = doc.to_array("SPACY")
    columns = _columns_of_parts(doc, parts, firsts)
    fields = {name: getattr(doc, name) for name in _FIELDS}
    tensor = (
        doc.tensor.repeat(sizes.tolist(), axis=0) if len(doc.tensor) == len(doc) else doc.tensor
    )
    groups = {
        key: (group, [(firsts[s.start], firsts[s.end], s.label, s.kb_id, s.id) for s in group])
        for key, group in doc.spans.items()
    }
    # A Token that the caller still holds points into the old memory.
    weakref.finalize(doc, id, doc.mem)
    Doc.__init__(doc, doc.vocab, words, spaces.tolist())
    table: Any = np.column_stack(list(columns.values()))
    doc.from_array(list(columns), table)
    for name, value in (fields | {"tensor": tensor}).items():
        setattr(doc, name, value)
    for key, (group, spans) in groups.items():
        doc.spans[key] = group
        for place, (start, end, label, kb_id, span_id) in enumerate(spans):
            group[place] = Span(doc, start, end, label, kb_id=kb_id, span_id=span_id)


def _columns_of_parts(doc: Doc, parts: Sequence[Sequence[str]], firsts: Array) -> dict[str, Array]:
    """`[parts]` each: the tokens' annotation, from each token's `parts` and its first's place.

    The part with the most letters takes the token's tags and its place in the parse. No component
    has seen the others by themselves, so they hang from it with the tags that say "other".
    """
    sizes, add = np.diff(firsts), doc.vocab.strings.add
    old = dict(zip(_COLUMNS, doc.to_array(list(_COLUMNS)).T, strict=True))
    new = {name: column.repeat(sizes) for name, column in old.items()}
    mains = firsts[:-1] + [own.index(max(own, key=_letters)) for own in parts]
    heads = mains.repeat(sizes)
    heads[mains] = mains[np.arange(len(doc)) + old["HEAD"].astype(np.int64)]
    new["HEAD"] = (heads - np.arange(len(heads))).astype(np.uint64)
    for token in np.flatnonzero(sizes > 1).tolist():
        for row, part in enumerate(parts[token], firsts[token]):
            changes: dict[str, Any] = {"NORM": 0, "LEMMA": add(part)}
            if row != mains[token]:
                is_punct = doc.vocab[part].is_punct
                changes |= {"POS": add("PUNCT" if is_punct else "X"), "TAG": add("XX")}
                changes |= {"DEP": add("punct" if is_punct else "dep"), "MORPH": add("_")}
            if row > firsts[token]:
                changes["SENT_START"] = _NO_START
                changes |= {"ENT_IOB": _INSIDE} if old["ENT_IOB"][token] == _BEGINS else {}
            for name, value in changes.items():
                new[name][row] = value if old[name][token] else 0
    # spaCy takes the sentences from the parse, where there is one.
    del new["SENT_START" if doc.has_annotation("DEP") else "HEAD"]
    return new


def _letters(part: str) -> int:
    return sum(map(str.isalpha, part))
