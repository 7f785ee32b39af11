"""A linked span's name and score."""

from typing import Any

from spacy.tokens import Span


def has_own_extensions(span: Span) -> bool:
    """spaCy keeps them by offsets, which two spans of a group may share."""
    return (span._.he2eel_decision or {}).get("kb_id", span.kb_id_) == span.kb_id_


def name_and_score(span: Span) -> dict[str, Any]:
    if has_own_extensions(span):
        return {"name": span._.kb_name, "score": span._.kb_score}
    return {"name": None, "score": None}
