"""Splitting tokens where a link starts or ends inside them. Other annotation stays right."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from spacy.attrs import IDX, LENGTH
from spacy.tokens import Doc, Span, Token

_EXTENSION = "._."
_TAGS = ("TAG", "POS", "MORPH", "DEP")


def can_split(doc: Doc) -> bool:
    """Not if an extension holds what may refer to the tokens, as a transformer's output does."""
    return all(
        _is_plain(value) and (value is None or key[2] is None or key[3] is not None)
        for key, value in doc.user_data.items()
        if isinstance(key, tuple) and len(key) == 4 and key[0] == _EXTENSION
    )


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple | set):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)


def split_at(
    doc: Doc, mentions: Iterable[tuple[int, int]]
) -> Callable[[int, int], tuple[int, int]]:
    """Give the Doc token boundaries at both ends of these runs of characters.

    Returns:
        A function from such characters to their start and end tokens.
    """
    starts, ends = _offsets(doc)
    cuts = dict[int, list[int]]()
    places = np.unique(np.array(list(mentions), np.int64))
    tokens = starts.searchsorted(places, "right") - 1
    is_inside = (starts[tokens] < places) & (places < ends[tokens])
    for token, place in zip(tokens[is_inside].tolist(), places[is_inside].tolist(), strict=True):
        cuts.setdefault(token, []).append(place - int(starts[token]))
    if cuts:
        _split(doc, cuts)
        starts, ends = _offsets(doc)
    return lambda start, end: (
        int(ends.searchsorted(start, "right")),
        int(starts.searchsorted(end)),
    )


def _offsets(doc: Doc) -> tuple[Any, Any]:
    starts, lengths = doc.to_array([IDX, LENGTH]).astype(np.int64).T
    return starts, starts + lengths


def _split(doc: Doc, cuts: Mapping[int, Sequence[int]]) -> None:
    """spaCy's retokenizer leaves span groups, sentence starts and the tensor wrong."""
    sizes = np.ones(len(doc), np.int64)
    sizes[list(cuts)] += [len(own) for own in cuts.values()]
    firsts = np.append(0, sizes.cumsum()).tolist()
    groups = [
        (group, [(firsts[s.start], firsts[s.end], s.label, s.kb_id, s.id) for s in group])
        for group in doc.spans.values()
    ]
    known = {name for name in (*_TAGS, "SENT_START") if doc.has_annotation(name)}
    tensor, doc.tensor = doc.tensor, doc.tensor[:0]
    # The longest part takes the token's place in the parse, and the others hang from it.
    parts = {i: _parts(doc[i].text, own) for i, own in cuts.items()}
    mains = {i: max(range(len(own)), key=lambda n: _letters(own[n])) for i, own in parts.items()}
    edges = {(t.i, t.head.i) for i in cuts for t in (doc[i], *doc[i].children)}
    with doc.retokenize() as retokenizer:
        for i, own in parts.items():
            retokenizer.split(doc[i], own, [(doc[i], n) for n in range(len(own))])
    doc.tensor = tensor.repeat(sizes.tolist(), axis=0) if len(tensor) == len(sizes) else tensor

    def main(i: int) -> Token:
        return doc[firsts[i] + mains.get(i, 0)]

    for i in cuts:
        for token in doc[firsts[i] : firsts[i + 1]]:
            if token.i > firsts[i] and "SENT_START" in known and "DEP" not in known:
                token.is_sent_start = False
            if token.i != main(i).i:
                _set_as_a_rest(token, main(i), known)
    for child, head in edges if "DEP" in known else ():
        main(child).head = main(head)
    for group, spans in groups:
        for place, (start, end, label, kb_id, id) in enumerate(spans):
            group[place] = Span(doc, start, end, label, kb_id=kb_id, span_id=id)


def _parts(text: str, cuts: Sequence[int]) -> list[str]:
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def _letters(part: str) -> int:
    return sum(map(str.isalpha, part))


def _set_as_a_rest(token: Token, main: Token, known: set[str]) -> None:
    """No component has seen this part by itself, so it gets the tags that say "other"."""
    if "POS" in known:
        token.pos_ = "PUNCT" if token.is_punct else "X"
    if "TAG" in known:
        token.tag_ = "XX"
    if "MORPH" in known:
        token.set_morph("")  # type: ignore[attr-defined]
    if "DEP" in known:
        token.head, token.dep_ = main, "punct" if token.is_punct else "dep"
