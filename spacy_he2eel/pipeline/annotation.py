"""The entities already on a Doc going into an episode, and its links coming back out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from math import inf
from typing import NamedTuple

from spacy.tokens import Doc, Span

from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.candidates.rules import Ruled, always_in
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.state import NIL_ENTITY, Link, State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.formats.outputs.extensions import WAS_GIVEN
from spacy_he2eel.inference.loop import Episode
from spacy_he2eel.kb.rules import tokens_of
from spacy_he2eel.pipeline import entities, span_groups
from spacy_he2eel.pipeline.aligned_doc import AlignedDoc
from spacy_he2eel.pipeline.alignment import UNTYPED
from spacy_he2eel.pipeline.scorer import CharSpan
from spacy_he2eel.pipeline.settings import Settings, Tuning
from spacy_he2eel.pipeline.span_groups import Layer
from spacy_he2eel.pipeline.splitting import can_split, split_at
from spacy_he2eel.pipeline.upstream import Roles, may_yield, roles_of

# The agent's links as it scored them, by character offsets, with those that `keep_nil` hides.
Links = dict[CharSpan, Link]


class Predicted(NamedTuple):
    """A link on a Doc's characters. `upstream` is the place of a mention that is there already."""

    start_char: int
    end_char: int
    link: Link
    upstream: int | None


class Annotation:
    """Mentions that do not overlap, on their way: run `episode`, `second_pass()`, `result()`.

    Attributes:
        fixed: The upstream entities that keep their bounds, whatever is detected.
        start: The state in which mentions are detected.
        earlier_scored: After `second_pass`, the links that the first episode scored.
    """

    def __init__(
        self,
        aligned: AlignedDoc,
        lookup: Lookup,
        tokenizer: PieceTokenizer,
        settings: Settings,
        tuning: Tuning,
        layer: Layer,
    ) -> None:
        self._aligned, self._tokenizer = aligned, tokenizer
        self._settings, self._tuning = settings, tuning
        placed = {aligned.bounds(span): (place, span) for place, span in layer.spans.items()}
        self._places = {bounds: place for bounds, (place, _) in placed.items()}
        self._upstream = {bounds: ent for bounds, (_, ent) in placed.items() if bounds.words}
        if by_label := settings.types_by_label:
            types: dict[Bounds | None, frozenset[str] | None] = {None: by_label.get(None)}
            types |= {b: by_label.get(s.label_, types[None]) for b, s in self._upstream.items()}
            lookup = replace(lookup, types=types)
        detect = settings.mentions == "detect" and layer.is_first
        self._waiting = may_yield(self._upstream, lookup, settings) if detect else {}
        self.fixed = {b: ent for b, ent in self._upstream.items() if b not in self._waiting}
        roles = roles_of(self.fixed, lookup, settings, afresh=settings.overwrite is True)
        state = State(aligned.text).closing(map(aligned.bounds, layer.closed))
        state = self._with(roles, state)
        if ruled := always_in(lookup):
            state = state.after(self._ruled_links(ruled, state, roles.given, detect=detect))
        self.earlier_scored = dict[Bounds, Link]()
        self.start = state.closing(roles.given)
        given = list(filter(state.is_open, roles.given))
        self.episode = Episode(state, lookup, given, detect, spare=list(self._waiting))

    def second_pass(self) -> Episode:
        """A new episode, to run after the first, for the upstream entities that are left.

        Those are the ones that waited for detection, and that none of our links took.
        """
        state, lookup, roles = self.episode.state, self.episode.lookup, Roles()
        if self._waiting:
            empty, links = State(state.text), state.links.values()
            numbers = (b for b, ent in self._waiting.items() if self._settings.discards(ent.label_))
            taken = empty.after(filter(partial(self._wins, empty.closing(numbers)), links))
            left = {b: ent for b, ent in self._waiting.items() if taken.is_open(b)}
            if self._settings.overwrite is True:  # Ours bring their labels, on the same bounds too.
                self._upstream = left
            roles = roles_of(left, lookup, self._settings, afresh=False)
            around = empty.closing(left)
            state = self._with(roles, empty.after(x for x in links if around.is_open(x.bounds)))
        self.earlier_scored = self.episode.scored
        self.episode = replace(
            self.episode, state=state, given=roles.given, detect=False, spare=(), scored={}
        )
        return self.episode

    def result(self) -> list[Predicted]:
        """The episode's links on the Doc's characters, in the order of the decisions."""
        results = []
        for link in self.episode.state.links.values():
            place = self._places[link.bounds] if link.bounds in self._upstream else None
            if place is None:
                results.append(Predicted(*self.offsets(link), link, place))
            else:
                span = self._upstream[link.bounds]
                results.append(Predicted(span.start_char, span.end_char, link, place))
        return results

    def offsets(self, link: Link) -> tuple[int, int]:
        """A link's characters. An `always` leaves out a full stop that its own words lack."""
        start, end = (text := self._aligned.text).offsets(*link.bounds)
        has_stop = link.rule and text.chars[end - 1] == "." != link.rule[-1]
        is_ruled_so = has_stop and tokens_of(text.chars[start:end]) == tokens_of(link.rule)
        may_split = is_ruled_so and self._settings.split_tokens and can_split(self._aligned.doc)
        return start, end - bool(may_split)

    def _ruled_links(
        self, ruled: Sequence[Ruled], state: State, given: Sequence[Bounds], *, detect: bool
    ) -> list[Link]:
        free, whole = state.closing(given), set(given)
        ruled = [x for x in ruled if x.bounds in whole or (detect and free.is_open(x.bounds))]
        names = self._tokenizer.names([x.entity.name for x in ruled])
        return [
            Link(bounds, entity, name, ranking=((entity, 1.0),), rule=words)
            for (bounds, entity, words), name in zip(ruled, names, strict=True)
        ]

    def _with(self, roles: Roles, state: State) -> State:
        names = self._tokenizer.names([entity.name for entity in roles.linked.values()])
        links = map(Link, roles.linked, roles.linked.values(), names)
        return state.after(links).closing(roles.closed)

    def _wins(self, around_numbers: State, link: Link) -> bool:
        """Over any upstream entity that it overlaps."""
        settings, tuning = self._settings, self._tuning
        if settings.overwrite is True and around_numbers.is_open(link.bounds):
            return _is_shown(link, settings, tuning)
        return final(link, settings, tuning).entity.id != NIL


def layers_of(doc: Doc, spans_key: str | None) -> list[Layer]:
    """A Doc's mentions in layers that do not overlap: `doc.ents`, or the group `spans_key`."""
    if spans_key is None:
        return [Layer(dict(enumerate(doc.ents)))]
    return span_groups.layers(doc, spans_key)


def annotate(doc: Doc, predicted: Sequence[Predicted], settings: Settings, tuning: Tuning) -> Links:
    """Write links into `doc.ents` or the span group, calibrated, and set the spans' extensions.

    Returns:
        The agent's own links as it scored them, by character offsets, the hidden ones too.
    """
    links, steps, key = Links(), count(1), settings.spans_key
    own = (x for x in predicted if x.upstream is None and _is_shown(x.link, settings, tuning))
    token_at = split_at(doc, [(x.start_char, x.end_char) for x in own])
    spans = doc.ents if key is None else doc.spans.get(key, ())
    given: dict[tuple[int | None, int, int], Span] = {
        (n, s.start_char, s.end_char): s for n, s in enumerate(spans)
    }
    linked, found = dict[int, Span](), list[Span]()
    ranks: dict[tuple[int, int], tuple[bool, float]] = {}
    for start_char, end_char, link, place in predicted:
        upstream, chars = given.get((place, start_char, end_char)), (start_char, end_char)
        start, end = (upstream.start, upstream.end) if upstream else token_at(*chars)
        if link.is_from_outside:
            if upstream and place is not None and upstream.kb_id_ != link.entity.id:
                linked[place] = _with_link(upstream, link)
            (upstream or doc[start:end])._.kb_name = link.entity.name
            continue
        links[chars], step = link, next(steps)
        if not (upstream or _is_shown(link, settings, tuning)):
            continue
        link = final(link, settings, tuning)
        if upstream and place is not None:
            linked[place] = span = _with_link(upstream, link)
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
            WAS_GIVEN: upstream is not None,
        }
    if key is None:
        entities.write(doc, linked, found, keep_labels=settings.overwrite is not True)
    else:
        span_groups.write(doc, key, linked, found)
    return links


def _with_link(span: Span, link: Link) -> Span:
    return Span(span.doc, span.start, span.end, span.label, kb_id=link.entity.id, span_id=span.id)


def relink(doc: Doc, links: Links, settings: Settings, tuning: Tuning) -> None:
    """Give the entities that `links` were written to what they would get under another tuning."""
    for ent in doc.ents:
        if link := links.get((ent.start_char, ent.end_char)):
            link = final(link, settings, tuning)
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


def is_likely_mention(link: Link, tuning: Tuning) -> bool:
    """Whether `keep_nil` would show it with no entity."""
    return link.nil_score + sum(score for _, score in link.ranking) >= tuning.nil_threshold


def _is_shown(link: Link, settings: Settings, tuning: Tuning) -> bool:
    is_kept = settings.keep_nil and is_likely_mention(link, tuning)
    return is_kept or final(link, settings, tuning).entity.id != NIL


def final(link: Link, settings: Settings, tuning: Tuning) -> Link:
    """The link as a Doc gets it: calibrated, and NIL if it is below the threshold."""
    link = tuning.calibration.apply(link)
    if link.score >= tuning.threshold_for(settings):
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
        return "rule" if link.rule else "best candidate"
    if not link.ranking:
        return "no candidate"
    return "below the threshold" if link.ranking[0][1] >= link.nil_score else "NIL scored higher"
