"""A Doc that is linked once more, and what became of any of its spans on the way."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import NamedTuple

from spacy.tokens import Doc, Span
from spacy.util import filter_spans

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.state import NIL_ENTITY, Link
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.outputs.extensions import WAS_GIVEN
from spacy_he2eel.inference.attribution import (
    Attribution,
    Contest,
    Match,
    attribute,
    nearest,
    probe,
    rescore,
)
from spacy_he2eel.inference.decisions import as_mention
from spacy_he2eel.pipeline.annotation import Annotation, final
from spacy_he2eel.pipeline.entities import REPLACED
from spacy_he2eel.pipeline.scorer import spans_of
from spacy_he2eel.pipeline.settings import Settings, Tuning

MAX_MENTION_CHARS = 1_000
_LEAST_SCORE, _LEAST_LOGIT = 1e-300, -30  # Or every score would round to 0.


class Question(NamedTuple):
    """Characters of the text, and the entity that was expected there."""

    start: int
    end: int
    kb_id: str | None = None


def find_mention(text: str, words: str, occurrence: int = 1) -> tuple[int, int]:
    """The characters of the nth place, from 1, at which the text has these words.

    Whole words are preferred to parts of one, and then the same case to another.

    Raises:
        He2eelError: It has none, or fewer.
    """
    _require_short(len(words))
    pattern = r"\s+".join(map(re.escape, words.split()))
    for search in (rf"(?<!\w){pattern}(?!\w)", pattern) if pattern else ():
        for flags in (re.NOFLAG, re.IGNORECASE):
            if places := [found.span() for found in re.finditer(search, text, flags)]:
                if occurrence > len(places):
                    raise He2eelError(f"The text has {words!r} only {len(places)} time(s).")
                return places[occurrence - 1]
    raise He2eelError(f"The text does not have the words {words[:100]!r}.")


def _require_short(n_chars: int) -> None:
    if n_chars > MAX_MENTION_CHARS:
        raise He2eelError(
            f"The mention has {n_chars:,} characters, and the limit is {MAX_MENTION_CHARS:,}."
        )


def as_it_came(doc: Doc, spans_key: str | None) -> Doc:
    """A copy of the Doc's tokens, with only the mentions that earlier components marked."""
    copy = Doc(
        doc.vocab,
        [token.text for token in doc],
        [bool(token.whitespace_) for token in doc],
        user_data=doc.user_data,
        sent_starts=[token.is_sent_start for token in doc],
    )
    marked = [(span, span._.he2eel_decision) for span in spans_of(doc, spans_key)]
    given = [(span, "" if ours else span.kb_id_) for span, ours in marked if _was_given(ours)]
    given += [(span, span.kb_id_) for span in doc.spans.get(REPLACED, ()) if spans_key is None]
    spans = [Span(copy, s.start, s.end, s.label, kb_id=id, span_id=s.id) for s, id in given]
    if spans_key is None:
        copy.set_ents(filter_spans(spans))
    else:
        copy.spans[spans_key] = spans
    return copy


def _was_given(decision: dict[str, object] | None) -> bool:
    return not decision or bool(decision.get(WAS_GIVEN))


@dataclass(frozen=True, eq=False)
class Inquiry:
    """`layers` have been linked, and have kept their scorings."""

    agent: Agent
    layers: Sequence[Annotation]
    settings: Settings
    tuning: Tuning

    def cases(self, questions: Sequence[Question]) -> list["Case"]:
        """What became of the words that each question touches.

        Raises:
            He2eelError: A question has no words or too many, or the KB lacks its entity.
        """
        opened = list(map(self._open, questions))
        scored = {case: contest for case, contest in opened if contest}
        for case, own in zip(scored, attribute(self.agent, list(scored.values())), strict=True):
            case.attribution = own
        unmatched = {case: contest for case, contest in scored.items() if not case.link.ranking}
        lookup, contests = self.layers[0].episode.lookup, list(unmatched.values())
        for case, entities in zip(unmatched, nearest(self.agent, lookup, contests), strict=True):
            case.nearest = entities
        return [case for case, _ in opened]

    def _open(self, question: Question) -> tuple["Case", Contest | None]:
        text = (lookup := self.layers[0].episode.lookup).text
        if not (bounds := text.touching(*question[:2])).words or question.start >= question.end:
            raise He2eelError("There are no words to ask about: the span is empty, or white space.")
        _require_short(question.end - question.start)
        layer = next((own for own in self.layers if bounds in own.fixed), self.layers[0])
        episode = layer.episode
        made = episode.state.links.get(bounds.start_word)
        made = made if made and made.bounds == bounds else None
        expected = _entity(lookup, question.kb_id)
        if made and (made.rule or made.is_from_outside):
            return Case(self, layer, made, None, True, False, expected), None
        unread = episode.scored.get(bounds) or layer.earlier_scored.get(bounds)
        link, scoring = made or unread, (episode.scorings or {}).get(bounds)
        is_proposed = bool(link or scoring)
        if scoring is None:
            scoring, given, logit = probe(
                self.agent, episode.lookup, layer.start, episode.state, bounds
            )
            link = link or as_mention(given, max(logit, _LEAST_LOGIT))
        elif link is None:  # Too unlikely a mention to be kept.
            link = rescore(self.agent, scoring, bounds)
        case = Case(self, layer, link, unread, made is not None, is_proposed, expected)
        ids = (entity.id if entity else None for entity in (case.best, case.rival))
        return case, Contest(bounds, scoring, *ids)


def _entity(lookup: Lookup, kb_id: str | None) -> Entity | None:
    if kb_id is None or kb_id == NIL:
        return None if kb_id is None else NIL_ENTITY
    if not isinstance(kb_id, str):
        raise He2eelError(f"An id is a string, and {kb_id!r} is not.")
    if lookup.store is None:
        return Entity(kb_id, kb_id)
    if (primary := lookup.store.resolve_id(kb_id)) is None:
        raise He2eelError(f"No entity has the id {kb_id[:100]!r}. To link to it, add its row.")
    return lookup.store.entities([primary])[primary]


@dataclass(eq=False)
class Case:
    """One span.

    Attributes:
        link: As the agent last scored it, or would have.
        unread: The same before any reader, if it was a likely mention.
        stands: Whether the link took its words, though it may be NIL or below the threshold.
        is_proposed: Whether the low-level policy was asked about it at all.
        expected: The entity, or NIL, that the question names.
        nearest: Where it has no candidate, the entities with the nearest vectors.
    """

    inquiry: Inquiry
    layer: Annotation
    link: Link
    unread: Link | None
    stands: bool
    is_proposed: bool
    expected: Entity | None
    attribution: Attribution = Attribution({}, None, {})  # noqa: RUF009
    nearest: Sequence[Entity] = ()

    @property
    def bounds(self) -> Bounds:
        return self.link.bounds

    @property
    def lookup(self) -> Lookup:
        return self.layer.episode.lookup

    @cached_property
    def offsets(self) -> tuple[int, int]:
        return self.layer.offsets(self.link)

    @cached_property
    def words(self) -> str:
        """On one line."""
        return " ".join(self.lookup.text.chars[slice(*self.offsets)].split())

    @cached_property
    def calibrated(self) -> Link:
        return self.inquiry.tuning.calibration.apply(self.link)

    @cached_property
    def result(self) -> Entity:
        """What the words are linked to, or NIL."""
        return self.shown(self.link).entity if self.stands else NIL_ENTITY

    @property
    def wanted(self) -> Entity | None:
        """The expected entity, unless that is NIL."""
        return None if self.expected == NIL_ENTITY else self.expected

    @property
    def best(self) -> Entity | None:
        return next((entity for entity, _ in self.link.ranking), None)

    @property
    def rival(self) -> Entity | None:
        """The expected entity if it is not the best, and otherwise the second best."""
        if self.wanted and self.best and self.wanted.id != self.best.id:
            return self.wanted
        return next((entity for entity, _ in self.link.ranking[1:]), None)

    @cached_property
    def overlapping(self) -> list[Link]:
        """The other links that took any of its words, best first and NIL last."""
        near = () if self.stands else self.layer.episode.state.links.values()
        found = (x for x in near if x.bounds.overlaps(self.bounds))
        return sorted(map(self.shown, found), key=lambda x: (x.entity.id == NIL, -x.score))

    @property
    def mention_chance(self) -> float:
        return self.calibrated.nil_score + sum(score for _, score in self.calibrated.ranking)

    def shown(self, link: Link) -> Link:
        """A link of this text as the Doc gets it."""
        return final(link, self.inquiry.settings, self.inquiry.tuning)

    def score_of(self, entity: Entity) -> float | None:
        """None if it is no candidate."""
        return next((s for other, s in self.calibrated.ranking if other.id == entity.id), None)

    def match_of(self, entity: Entity | None) -> Match | None:
        """None if it is no candidate."""
        return self.attribution.matches.get(entity.id) if entity else None

    def grounds(self) -> dict[str, float]:
        """Each one's part in the best candidate's lead over the rival, as a logit."""
        _, first_lead, grounds = self.attribution
        if first_lead is None:
            return {}
        unread, lead = self._lead(self.unread or self.link), self._lead(self.link)
        revised = grounds.get("mentions", 0) + (unread - first_lead) * bool(self.unread)
        return {**grounds, "mentions": revised, "reading": lead - unread}

    def _lead(self, link: Link) -> float:
        scores = {entity.id: max(score, _LEAST_SCORE) for entity, score in link.ranking}
        best, rival = (
            scores.get(e.id if e else NIL, _LEAST_SCORE) for e in (self.best, self.rival)
        )
        return log(best / rival)
