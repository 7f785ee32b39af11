"""Writing mentions to `doc.ents`, where they cannot overlap those that are there."""

from collections.abc import Mapping, Sequence

import numpy as np
from spacy.tokens import Doc, Span, Token

# The span group of the upstream entities that ours took the place of.
REPLACED = "he2eel_replaced"
_MISSING_IOB = 0


def write(
    doc: Doc, linked: Mapping[int, Span], found: Sequence[Span], *, keep_labels: bool
) -> None:
    """Put linked spans into `doc.ents`, and mark the tokens with no annotation as outside.

    Args:
        linked: Upstream entities with their new ids, by their places in `doc.ents`.
        found: Our own mentions. The entities that they overlap move to the span group `REPLACED`.
        keep_labels: Whether ours takes the label of a replaced entity that is the same name.
    """
    upstream = doc.ents
    places = {token.i: place for place, ent in enumerate(upstream) for token in ent}
    overlapped = [{places[token.i] for token in span if token.i in places} for span in found]
    names = {place: _name(upstream[place]) for place in sorted(set[int]().union(*overlapped))}
    replaced = [upstream[place] for place in names]
    spans = list(linked.values())
    for span, own in zip(found, overlapped, strict=True):
        twins = (upstream[p] for p in sorted(own) if names[p] == _name(span))
        if keep_labels and (twin := next(twins, None)):
            span = Span(doc, span.start, span.end, twin.label, kb_id=span.kb_id, span_id=twin.id)
        spans.append(span)
    if replaced:
        doc.spans[REPLACED] = [*doc.spans.get(REPLACED, ()), *replaced]
        for token in (token for ent in replaced for token in ent):
            token.ent_kb_id = token.ent_id = 0
        # Or the rest of a replaced entity would stay behind as a fragment.
        doc.set_ents([], outside=replaced, default="unmodified")
    doc.set_ents(spans, default="unmodified")
    # Not by `default="outside"`, which would also undo the tokens that were blocked upstream.
    is_missing = doc.to_array("ENT_IOB") == _MISSING_IOB
    runs = np.flatnonzero(np.diff(is_missing, prepend=False, append=False)).reshape(-1, 2).tolist()
    doc.set_ents([], outside=[Span(doc, start, end) for start, end in runs], default="unmodified")


def _name(span: Span) -> list[int]:
    """Its tokens, less those that leave it the same mention, as in "the Norvik Bank's"."""
    return [token.i for token in span if _tells(token)]


def _tells(token: Token) -> bool:
    return any(map(str.isalnum, token.text)) and not token.is_stop
