"""A linked Doc as people read it: its rows, the decisions behind them, and displaCy's input."""

from collections.abc import Callable, Iterable
from html import escape
from typing import Any

from spacy.tokens import Doc, Span
from spacy.util import filter_spans

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.formats.outputs.extensions import WAS_GIVEN, has_own_extensions, name_and_score

UrlOf = Callable[[str], str | None]


def decisions(spans: Iterable[Span]) -> list[dict[str, Any]]:
    """A dict for each span that the linker decided on, in the order of the decisions.

    Each has the span's text, offsets, id, score, reason and candidates. Links made upstream are
    left out.
    """
    made = [
        {
            "text": ent.text,
            "start": ent.start_char,
            "end": ent.end_char,
            "kb_id": ent.kb_id_,
            "score": ent._.kb_score,
            **{key: value for key, value in ent._.he2eel_decision.items() if key != WAS_GIVEN},
            "candidates": list(ent._.kb_candidates),
        }
        for ent in spans
        if ent._.he2eel_decision and has_own_extensions(ent)
    ]
    return sorted(made, key=lambda decision: decision["step"])


def records(spans: Iterable[Span], url_of: UrlOf) -> list[dict[str, Any]]:
    """A flat dict for each span with an id: text, offsets, label, kb_id, name, score and url."""
    return [
        {
            "text": span.text,
            "start": span.start_char,
            "end": span.end_char,
            "label": span.label_,
            "kb_id": span.kb_id_,
            **name_and_score(span),
            "url": url_of(span.kb_id_),
        }
        for span in spans
        if span.kb_id_
    ]


def displacy_data(doc: Doc, spans: Iterable[Span], url_of: UrlOf) -> dict[str, Any]:
    """The input of displaCy's manual "ent" style, with each link's name, score and address.

    displaCy escapes the text alone, so all else is escaped here. It cannot show overlaps, so the
    longest span is kept.
    """
    ents = [
        {
            "start": ent.start_char,
            "end": ent.end_char,
            "label": escape(ent.label_),
            "kb_id": escape(_caption(ent)),
            "kb_url": escape(url_of(ent.kb_id_) or "#"),
        }
        for ent in filter_spans(spans)
    ]
    return {"text": doc.text, "ents": ents, "title": None}


def _caption(ent: Span) -> str:
    name, score = name_and_score(ent).values()
    name = NIL if ent.kb_id_ == NIL else name or ent.kb_id_
    return name if score is None else f"{name} {score:.2f}"
