"""A linked span's extensions."""

from typing import Any

from spacy.tokens import Span

# In `he2eel_decision`: whether an earlier component marked the mention.
WAS_GIVEN = "was_given"


def register_extensions() -> None:
    """Register the linker's `Span._` attributes, but for any that exist already."""
    for extension in ("kb_name", "kb_score", "kb_candidates", "he2eel_decision"):
        if not Span.has_extension(extension):
            Span.set_extension(extension, default=None)


def has_own_extensions(span: Span) -> bool:
    """Whether the span's extensions are about its own link, and not another span's.

    spaCy keeps them by offsets, which two spans of a group may share.
    """
    return (span._.he2eel_decision or {}).get("kb_id", span.kb_id_) == span.kb_id_


def name_and_score(span: Span) -> dict[str, Any]:
    """A span's "name" and "score". Both are None unless its extensions are about its own link."""
    if has_own_extensions(span):
        return {"name": span._.kb_name, "score": span._.kb_score}
    return {"name": None, "score": None}
