"""A pipeline's errors, in the three kinds of the paper's Table 4."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from spacy.language import Language
from spacy.training import Example

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.state import Link
from spacy_he2eel.evaluation.prediction import Prediction, predict_with_links
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.scorer import CharSpan, in_kb, mentions_of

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
    surface: str
    after: str
    gold_id: str | None
    predicted_id: str | None
    overlapping: list[tuple[str, str]]  # The other side's mentions here, with their ids.
    link: Link | None


def find_mistakes(
    nlp: Language, linker: Linker, predictions: Sequence[Prediction]
) -> list[Mistake]:
    """A missed mention is linked again with the gold bounds, to show what it would have got."""
    references = [example.reference for example, _ in predictions if _misses_one(example)]
    given = predict_with_links(nlp, linker, references, gold_mentions=True)
    with_gold_bounds = {example.reference: links for example, links in given}
    mistakes: list[Mistake] = []
    for number, (example, made) in enumerate(predictions, 1):
        links = {**with_gold_bounds.get(example.reference, {}), **made}
        calibrated = {key: linker.tuning.calibration.apply(link) for key, link in links.items()}
        name = example.reference.user_data.get("id") or f"document {number}"
        mistakes += _in_document(Prediction(example, calibrated), str(name))
    return mistakes


def _misses_one(example: Example) -> bool:
    found = mentions_of(example.predicted)
    return any(not found.get(offsets) for offsets, _ in in_kb(mentions_of(example.reference)))


def _in_document(prediction: Prediction, name: str) -> Iterator[Mistake]:
    example, links = prediction
    text, gold = example.reference.text, mentions_of(example.reference)
    predicted = {offsets: id for offsets, id in mentions_of(example.predicted).items() if id}
    wrong = {offsets for offsets, _ in in_kb(gold) ^ in_kb(predicted)}
    gold_cover, predicted_cover = _by_character(gold), _by_character(predicted)
    for offsets in sorted(wrong):
        start, end = offsets
        gold_id, predicted_id, link = gold.get(offsets), predicted.get(offsets), links.get(offsets)
        others, cover = (gold, gold_cover) if predicted_id else (predicted, predicted_cover)
        touching = dict.fromkeys(cover[char] for char in range(start, end) if char in cover)
        overlapping = [(text[slice(*key)], others[key]) for key in touching if key != offsets]
        yield Mistake(
            *_classify(gold_id, predicted_id, link, overlaps=bool(overlapping)),
            document=name,
            before=text[max(start - _CONTEXT_CHARS, 0) : start],
            surface=text[start:end],
            after=text[end : end + _CONTEXT_CHARS],
            gold_id=gold_id,
            predicted_id=predicted_id,
            overlapping=overlapping,
            link=link,
        )


def _by_character(mentions: Mapping[CharSpan, str]) -> dict[int, CharSpan]:
    return {char: offsets for offsets in mentions for char in range(*offsets)}


def _classify(
    gold_id: str | None, predicted_id: str | None, link: Link | None, *, overlaps: bool
) -> tuple[Kind, str]:
    if predicted_id is None:
        return Kind.MISSED_MENTION, "Found with other bounds" if overlaps else "Not found"
    if gold_id is None:
        return Kind.WRONG_MENTION, "Gold has other bounds" if overlaps else "No mention in gold"
    if gold_id in (NIL, ""):
        return Kind.WRONG_MENTION, "Gold is NIL" if gold_id else "Gold has no id"
    if link is None:
        return Kind.WRONG_ENTITY, "Linked by another component"
    if all(entity.id != gold_id for entity, _ in link.ranking):
        return Kind.WRONG_ENTITY, "Gold was no candidate"
    return Kind.WRONG_ENTITY, "Left NIL" if predicted_id == NIL else "Another candidate won"
