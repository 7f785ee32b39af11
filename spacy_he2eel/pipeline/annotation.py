"""The entities already on a Doc going into an episode, and its links coming back out."""

from itertools import count

from spacy.tokens import Doc, Span

from spacy_he2eel.agent.inference import Episode
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.lookup import Lookup
from spacy_he2eel.episode.state import NIL_ENTITY, Link, State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.pipeline.alignment import UNTYPED, AlignedDoc
from spacy_he2eel.pipeline.scorer import CharSpan
from spacy_he2eel.pipeline.settings import Settings, Tuning

# The agent's links as it scored them, by character offsets, with those that `keep_nil` hides.
Links = dict[CharSpan, Link]


class Annotation:
    """One Doc's way through the linker: run `episode`, then `second_pass()`, then `write()`."""

    def __init__(
        self,
        aligned: AlignedDoc,
        lookup: Lookup,
        tokenizer: PieceTokenizer,
        settings: Settings,
        tuning: Tuning,
    ) -> None:
        self._aligned, self._settings, self._tuning = aligned, settings, tuning
        upstream = {aligned.bounds(ent): ent for ent in aligned.doc.ents}
        discarded = [b for b, ent in upstream.items() if ent.label_ in settings.labels_discard]
        self._upstream = {
            bounds: ent
            for bounds, ent in upstream.items()
            if bounds.words and ent.label_ not in settings.labels_discard
        }
        self._settled: set[Bounds] = set()
        state, detect = State(aligned.text).closing(discarded), settings.mentions == "detect"
        if settings.overwrite:
            self.episode = Episode(state, lookup, () if detect else list(self._upstream), detect)
            return
        ids = {b: ent.kb_id_ for b, ent in self._upstream.items() if _has_link(ent)}
        known = lookup.linked_entities(ids)
        names = tokenizer.names([entity.name for entity in known.values()])
        state = state.after(map(Link, known, known.values(), names)).closing(ids)
        self._settled = set(ids)
        self.episode = Episode(state, lookup, [b for b in self._upstream if b not in ids], detect)

    def second_pass(self) -> Episode:
        """With `overwrite`, the upstream entities that none of ours replaced still need links."""
        state = self.episode.state
        given = []
        if self._settings.overwrite and self.episode.detect:
            state = State(state.text).after(filter(self._is_shown, state.links.values()))
            self._upstream = {b: ent for b, ent in self._upstream.items() if state.is_open(b)}
            given = [bounds for bounds, ent in self._upstream.items() if not _has_link(ent)]
        self.episode = Episode(state, self.episode.lookup, given, detect=False)
        return self.episode

    def write(self) -> Links:
        doc = self._aligned.doc
        spans, links, steps = [], Links(), count(1)
        for link in self.episode.state.links.values():
            upstream = self._upstream.get(link.bounds)
            if upstream is not None and link.bounds in self._settled:
                upstream._.kb_name = link.entity.name
                continue
            step = next(steps)
            if upstream is not None or self._is_shown(link):
                spans.append(span := self._span(link, upstream, step))
            else:
                span = self._aligned.span(link.bounds)
            links[span.start_char, span.end_char] = link
        taken = {index for span in spans for index in range(span.start, span.end)}
        replaced = [ent for ent in doc.ents if not taken.isdisjoint(range(ent.start, ent.end))]
        # The rest of a replaced entity would stay behind as a fragment.
        leftovers = [t for ent in replaced for t in ent if t.i not in taken]
        for token in (token for ent in replaced for token in ent):
            token.ent_kb_id = token.ent_id = 0
        outside = [doc[token.i : token.i + 1] for token in leftovers]
        doc.set_ents(spans, outside=outside, default="unmodified")
        return links

    def _is_shown(self, link: Link) -> bool:
        return (
            self._settings.keep_nil or _final(link, self._settings, self._tuning).entity.id != NIL
        )

    def _span(self, link: Link, upstream: Span | None, step: int) -> Span:
        link = _final(link, self._settings, self._tuning)
        entity = link.entity
        if upstream is None:
            label = link.label or next(iter(entity.types), UNTYPED)
            span = self._aligned.span(link.bounds, label, entity.id)
        else:
            bounds = (upstream.doc, upstream.start, upstream.end)
            span = Span(*bounds, label=upstream.label, kb_id=entity.id, span_id=upstream.id)
        _set_extensions(span, link, self._settings.top_k)
        span._.he2eel_decision = {
            "reason": _reason(link),
            "step": step,
            "round": link.round_number,
            "nil_score": link.nil_score,
        }
        return span


def relink(doc: Doc, links: Links, settings: Settings, tuning: Tuning) -> None:
    """Give the entities that `links` were written to what they would get under another tuning."""
    for ent in doc.ents:
        if link := links.get((ent.start_char, ent.end_char)):
            link = _final(link, settings, tuning)
            _set_extensions(ent, link, settings.top_k)
            for token in ent:
                token.ent_kb_id_ = link.entity.id


def _final(link: Link, settings: Settings, tuning: Tuning) -> Link:
    link = tuning.calibration.apply(link)
    if link.score >= settings.cutoff(tuning):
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
