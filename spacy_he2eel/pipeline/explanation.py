"""A linked Doc as people read it: the decisions behind its links, and displaCy's input."""

from collections.abc import Callable
from html import escape
from typing import Any

from spacy.tokens import Doc, Span

from spacy_he2eel.episode.entities import NIL

UrlOf = Callable[[str], str | None]


def decisions(doc: Doc) -> list[dict[str, Any]]:
    """In the order in which they were made. Links made upstream are none of ours."""
    made = [
        {
            "text": ent.text,
            "start": ent.start_char,
            "end": ent.end_char,
            "kb_id": ent.kb_id_,
            "score": ent._.kb_score,
            **ent._.he2eel_decision,
            "candidates": list(ent._.kb_candidates),
        }
        for ent in doc.ents
        if ent._.he2eel_decision
    ]
    return sorted(made, key=lambda decision: decision["step"])


def displacy_data(doc: Doc, url_of: UrlOf) -> dict[str, Any]:
    """displaCy escapes the text alone, so all else is escaped here."""
    ents = [
        {
            "start": ent.start_char,
            "end": ent.end_char,
            "label": escape(ent.label_),
            "kb_id": escape(_caption(ent)),
            "kb_url": escape(url_of(ent.kb_id_) or "#"),
        }
        for ent in doc.ents
    ]
    return {"text": doc.text, "ents": ents, "title": None}


def _caption(ent: Span) -> str:
    name = NIL if ent.kb_id_ == NIL else ent._.kb_name or ent.kb_id_
    return name if ent._.kb_score is None else f"{name} {ent._.kb_score:.2f}"
