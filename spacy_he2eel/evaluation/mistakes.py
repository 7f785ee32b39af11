"""A pipeline's errors, in the three kinds of the paper's Table 4."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from spacy.kb import KnowledgeBase
from spacy.language import Language
from spacy.tokens import Doc

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.state import Link
from spacy_he2eel.evaluation.prediction import Prediction, predict_with_links
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.pipeline.annotation import Links
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.scorer import CharSpan, in_kb, judged_mentions, mentions_of

_CONTEXT_CHARS = 120


class Kind(StrEnum):
    MISSED_MENTION = "Missed mentions"
    WRONG_MENTION = "Wrong mentions"
    WRONG_ENTITY = "Wrong entities"


class Mistake(NamedTuple):
    """An id is None where that side has no mention with these bounds."""

    kind: Kind
    cause: str
    document: str
    before: str
    mention: str
    after: str
    gold_id: str | None
    predicted_id: str | None
    overlapping: list[tuple[str, str]]  # The other side's mentions here, with their ids.
    link: Link | None


def find_mistakes(
    nlp: Language, linker: Linker, predictions: Sequence[Prediction]
) -> list[Mistake]:
    """Every mistake in the `predictions`, document by document.

    A missed mention is linked again with the gold bounds, to show what it would have got.
    """
    references = [p.example.reference for p in predictions if _missed(p)]
    given = predict_with_links(nlp, linker, references, gold_mentions=True)
    relinked = {example.reference: links for example, links in given}
    mistakes: list[Mistake] = []
    for number, prediction in enumerate(predictions, 1):
        reference = prediction.example.reference
        again = relinked.get(reference, {})
        links = {key: again[key] for key in _missed(prediction) if key in again} | prediction.links
        calibrated = {key: linker.tuning.calibration.apply(link) for key, link in links.items()}
        name = str(reference.user_data.get("id") or f"document {number}")
        mistakes += _in_document(reference, _found(prediction), calibrated, name, linker.kb)
    return mistakes


def _found(prediction: Prediction) -> dict[CharSpan, str]:
    shown = {key: id for key, id in judged_mentions(prediction.example).items() if id}
    return dict.fromkeys(prediction.links, NIL) | shown


def _missed(prediction: Prediction) -> set[CharSpan]:
    gold = in_kb(mentions_of(prediction.example.reference))
    return {offsets for offsets, _ in gold} - _found(prediction).keys()


def _in_document(
    reference: Doc, predicted: Mapping[CharSpan, str], links: Links, name: str, kb: KnowledgeBase
) -> Iterator[Mistake]:
    text, gold = reference.text, mentions_of(reference)
    wrong = {offsets for offsets, _ in in_kb(gold) ^ in_kb(predicted)}
    gold_cover, predicted_cover = _by_character(gold), _by_character(predicted)
    for offsets in sorted(wrong):
        start, end = offsets
        gold_id, predicted_id, link = gold.get(offsets), predicted.get(offsets), links.get(offsets)
        others, cover = (gold, gold_cover) if predicted_id else (predicted, predicted_cover)
        touching = dict.fromkeys(cover[char] for char in range(start, end) if char in cover)
        overlapping = [(text[slice(*key)], others[key]) for key in touching if key != offsets]
        yield Mistake(
            *_classify(gold_id, predicted_id, link, kb, overlaps=bool(overlapping)),
            document=name,
            before="…" * (start > _CONTEXT_CHARS) + text[max(start - _CONTEXT_CHARS, 0) : start],
            mention=text[start:end],
            after=text[end : end + _CONTEXT_CHARS] + "…" * (end + _CONTEXT_CHARS < len(text)),
            gold_id=gold_id,
            predicted_id=predicted_id,
            overlapping=overlapping,
            link=link,
        )


def _by_character(mentions: Mapping[CharSpan, str]) -> dict[int, CharSpan]:
    return {char: offsets for offsets in mentions for char in range(*offsets)}


def _classify(
    gold_id: str | None,
    predicted_id: str | None,
    link: Link | None,
    kb: KnowledgeBase,
    *,
    overlaps: bool,
) -> tuple[Kind, str]:
    if predicted_id is None:
        return Kind.MISSED_MENTION, "Found with other bounds" if overlaps else "Not found"
    if gold_id is None:
        return Kind.WRONG_MENTION, "Gold has other bounds" if overlaps else "No mention in gold"
    if gold_id in (NIL, ""):
        return Kind.WRONG_MENTION, "Gold is NIL" if gold_id else "Gold has no id"
    if isinstance(kb, DiskKB) and gold_id not in kb:
        return Kind.WRONG_ENTITY, "Gold is not in the KB"
    if link is None:
        return Kind.WRONG_ENTITY, "Linked by another component"
    if all(entity.id != gold_id for entity, _ in link.ranking):
        return Kind.WRONG_ENTITY, "Gold was no candidate"
    if predicted_id != NIL or link.entity.id not in (NIL, gold_id):
        return Kind.WRONG_ENTITY, "Another candidate won"
    return Kind.WRONG_ENTITY, "NIL won" if link.entity.id == NIL else "Below the threshold"
