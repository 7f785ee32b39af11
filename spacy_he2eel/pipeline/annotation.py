"""The entities already on a Doc going into an episode, and its links coming back out."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from math import inf
from typing import NamedTuple

from spacy.tokens import Doc, Span

from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.candidates.alias import linked_entities
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.state import NIL_ENTITY, Link, State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.inference.loop import Episode
from spacy_he2eel.pipeline import span_groups
from spacy_he2eel.pipeline.alignment import UNTYPED, AlignedDoc
from spacy_he2eel.pipeline.scorer import CharSpan
from spacy_he2eel.pipeline.settings import Settings, Tuning
from spacy_he2eel.pipeline.span_groups import Layer

# The agent's links as it scored them, by character offsets, with those that `keep_nil` hides.
Links = dict[CharSpan, Link]


class Predicted(NamedTuple):
    """A link on a Doc's tokens. `upstream` is the place of a mention that is there already."""

    start: int
    end: int
    link: Link
    upstream: int | None


class Annotation:
    """Mentions that do not overlap, on their way: run `episode`, `second_pass()`, `result()`."""

    def __init__(
        self,
        aligned: AlignedDoc,
        lookup: Lookup,
        tokenizer: PieceTokenizer,
        settings: Settings,
        tuning: Tuning,
        layer: Layer,
    ) -> None:
        self._aligned, self._settings, self._tuning = aligned, settings, tuning
        placed = {aligned.bounds(span): (place, span) for place, span in layer.spans.items()}
        discarded = [b for b, (_, s) in placed.items() if s.label_ in settings.labels_discard]
        self._places = {bounds: place for bounds, (place, _) in placed.items()}
        self._upstream = {
            bounds: ent
            for bounds, (_, ent) in placed.items()
            if bounds.words and ent.label_ not in settings.labels_discard
        }
        if by_label := settings.types_by_label:
            types: dict[Bounds | None, frozenset[str] | None] = {None: by_label.get(None)}
            types |= {b: by_label.get(s.label_, types[None]) for b, s in self._upstream.items()}
            lookup = replace(lookup, types=types)
        state = State(aligned.text).closing([*discarded, *map(aligned.bounds, layer.closed)])
        detect = settings.mentions == "detect" and layer.is_first
        # In a span group nothing has to make way.
        self._replaces = settings.overwrite and detect and settings.spans_key is None
        if settings.overwrite:
            given = () if self._replaces else list(self._upstream)
            self.episode = Episode(state, lookup, given, detect)
            return
        ids = {b: ent.kb_id_ for b, ent in self._upstream.items() if _has_link(ent)}
        known = linked_entities(lookup, ids)
        names = tokenizer.names([entity.name for entity in known.values()])
        state = state.after(map(Link, known, known.values(), names)).closing(ids)
        self.episode = Episode(state, lookup, [b for b in self._upstream if b not in ids], detect)

    def second_pass(self) -> Episode:
        """With `overwrite`, the upstream entities that none of ours replaced still need links."""
        state = self.episode.state
        given = []
        if self._replaces:
            shown = (x for x in state.links.values() if _is_shown(x, self._settings, self._tuning))
            state = State(state.text).after(shown)
            self._upstream = {b: ent for b, ent in self._upstream.items() if state.is_open(b)}
            given = [bounds for bounds, ent in self._upstream.items() if not _has_link(ent)]
        self.episode = Episode(state, self.episode.lookup, given, detect=False)
        return self.episode

    def result(self) -> list[Predicted]:
        """In the order of the decisions."""
        results = []
        for link in self.episode.state.links.values():
            place = self._places[link.bounds] if link.bounds in self._upstream else None
            span = self._aligned.span(link.bounds) if place is None else self._upstream[link.bounds]
            results.append(Predicted(span.start, span.end, link, place))
        return results


def layers_of(doc: Doc, spans_key: str | None) -> list[Layer]:
    if spans_key is None:
        return [Layer(dict(enumerate(doc.ents)))]
    return span_groups.layers(doc, spans_key)


def annotate(doc: Doc, predicted: Iterable[Predicted], settings: Settings, tuning: Tuning) -> Links:
    links, steps, key = Links(), count(1), settings.spans_key
    spans = doc.ents if key is None else doc.spans.get(key, ())
    given: dict[tuple[int | None, int, int], Span] = {
        (n, s.start, s.end): s for n, s in enumerate(spans)
    }
    linked, found = dict[int, Span](), list[Span]()
    ranks: dict[tuple[int, int], tuple[bool, float]] = {}
    for start, end, link, place in predicted:
        span, upstream = doc[start:end], given.get((place, start, end))
        if link.is_from_outside:
            (upstream or span)._.kb_name = link.entity.name
            continue
        links[span.start_char, span.end_char], step = link, next(steps)
        if not (upstream or _is_shown(link, settings, tuning)):
            continue
        link = _final(link, settings, tuning)
        if upstream and place is not None:
            span = Span(doc, start, end, upstream.label, kb_id=link.entity.id, span_id=upstream.id)
            linked[place] = span
        else:
            label = link.label or next(iter(link.entity.types), UNTYPED)
            found.append(span := Span(doc, start, end, label, kb_id=link.entity.id))
        # Spans with the same offsets share their extensions, and the best link gets them.
        if (rank := (link.entity.id != NIL, link.score)) < ranks.setdefault((start, end), rank):
            continue
        ranks[start, end] = rank
        _set_extensions(span, link, settings.top_k)
        span._.he2eel_decision = {
            "kb_id": link.entity.id,
            "reason": _reason(link),
            "step": step,
            "round": link.round_number,
            "nil_score": link.nil_score,
        }
    if key is None:
        _set_ents(doc, [*linked.values(), *found])
    else:
        span_groups.write(doc, key, linked, found)
    return links


def _set_ents(doc: Doc, spans: list[Span]) -> None:
    taken = {index for span in spans for index in range(span.start, span.end)}
    replaced = [ent for ent in doc.ents if not taken.isdisjoint(range(ent.start, ent.end))]
    # The rest of a replaced entity would stay behind as a fragment.
    leftovers = [t for ent in replaced for t in ent if t.i not in taken]
    for token in (token for ent in replaced for token in ent):
        token.ent_kb_id = token.ent_id = 0
    outside = [doc[token.i : token.i + 1] for token in leftovers]
    doc.set_ents(spans, outside=outside, default="unmodified")


def relink(doc: Doc, links: Links, settings: Settings, tuning: Tuning) -> None:
    """Give the entities that `links` were written to what they would get under another tuning."""
    for ent in doc.ents:
        if link := links.get((ent.start_char, ent.end_char)):
            link = _final(link, settings, tuning)
            _set_extensions(ent, link, settings.top_k)
            if ent._.he2eel_decision:
                ent._.he2eel_decision["kb_id"] = link.entity.id
            for token in ent:
                token.ent_kb_id_ = link.entity.id
    hidden = {
        key
        for key, link in links.items()
        if link.mention_logit < inf and not _is_shown(link, settings, tuning)
    }
    doc.set_ents(
        [],
        outside=[e for e in doc.ents if (e.start_char, e.end_char) in hidden],
        default="unmodified",
    )


def _is_shown(link: Link, settings: Settings, tuning: Tuning) -> bool:
    is_mention = link.nil_score + sum(score for _, score in link.ranking) >= tuning.nil_threshold
    return (settings.keep_nil and is_mention) or _final(link, settings, tuning).entity.id != NIL


def _final(link: Link, settings: Settings, tuning: Tuning) -> Link:
    link = tuning.calibration.apply(link)
    threshold = tuning.threshold if isinstance(settings.threshold, str) else settings.threshold
    if link.score >= threshold:
        return link
    return link._replace(entity=NIL_ENTITY, score=link.nil_score)


def _set_extensions(span: Span, link: Link, top_k: int) -> None:
    span._.kb_name = None if link.entity.id == NIL else link.entity.name
    span._.kb_score = link.score
    span._.kb_candidates = [
        {"id": candidate.id, "name": candidate.name, "score": score}
        for candidate, score in link.ranking[:top_k]
    ]


def _reason(link: Link) -> str:
    if link.entity.id != NIL:
        return "best candidate"
    if not link.ranking:
        return "no candidate"
    return "below the threshold" if link.ranking[0][1] >= link.nil_score else "NIL scored higher"


def _has_link(ent: Span) -> bool:
    return ent.kb_id_ not in ("", NIL)
