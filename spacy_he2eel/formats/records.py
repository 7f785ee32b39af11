"""Labelled text, whichever format it came from."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

from spacy_he2eel.errors import He2eelError

DEFAULT_LABEL = "ENTITY"


class Mention(NamedTuple):
    """`kb_id` is "NIL" for a mention with no entity, and "" when its link is unknown."""

    start_char: int
    end_char: int
    kb_id: str = ""
    label: str = ""


class LabelledText(NamedTuple):
    """`mentions` are in order and do not overlap. `place` names the file and line."""

    id: str
    text: str
    mentions: list[Mention]
    place: str


def check_bounds(mention: Mention, text: str, place: str) -> None:
    start, end = mention.start_char, mention.end_char
    if not 0 <= start < end <= len(text):
        raise He2eelError(
            f"{place}: the span {start}-{end} is empty or outside the text, "
            f"which has {len(text)} characters"
        )
    if text[start:end].isspace():
        raise He2eelError(f"{place}: the span {start}-{end} holds only white space")


def without_overlaps(mentions: Iterable[Mention], text: str, place: str) -> list[Mention]:
    """A Doc's entities cannot overlap: keep the longest, and the first among equals."""
    kept = []
    taken = bytearray(len(text))
    for mention in sorted(mentions, key=lambda m: (m.start_char - m.end_char, m.start_char)):
        start, end = mention.start_char, mention.end_char
        if any(taken[start:end]):
            warnings.warn(
                f"{place}: dropped the span {start}-{end} ({text[start:end]!r}), "
                "which overlaps one at least as long",
                stacklevel=2,
            )
        else:
            taken[start:end] = b"\1" * (end - start)
            kept.append(mention)
    return sorted(kept)
