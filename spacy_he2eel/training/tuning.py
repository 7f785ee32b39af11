"""Choosing on dev the scores' calibration, and what `"auto"` stands for in the settings."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from spacy.language import Language
from spacy.training import Example

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.state import Link
from spacy_he2eel.evaluation.prediction import Prediction, predict, predict_with_links
from spacy_he2eel.evaluation.scores import Seen, all_scores
from spacy_he2eel.inference.decisions import Calibration
from spacy_he2eel.pipeline.annotation import relink
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of
from spacy_he2eel.pipeline.settings import Tuning
from spacy_he2eel.training.calibration import fit_calibration

_THRESHOLDS = [step / 20 for step in range(16)]
# On four real tables, one chosen on 10 or 25 links lost a point of F1 to the starter's own.
_LINKS_FOR_A_THRESHOLD = 50
_ROUNDS = (2, 3, 4)
# One more encoding has to earn this much F1.
_WORTH_A_ROUND = 0.001


def tune_scores(
    nlp: Language, linker: Linker, dev: Sequence[Example], seen: Seen
) -> dict[str, Any]:
    """Set the calibration and the best threshold, and return the dev scores with them."""
    return all_scores(tune_and_predict(nlp, linker, dev), seen)


def tune_and_predict(nlp: Language, linker: Linker, dev: Sequence[Example]) -> list[Example]:
    before, linker.tuning = linker.tuning, Tuning(max_rounds=linker.tuning.max_rounds)
    references = [example.reference for example in dev]
    predictions = predict_with_links(nlp, linker, references)
    threshold, calibration = fit_scores(predictions)
    n_links = sum(len(in_kb(mentions_of(doc))) for doc in references)
    if linker.agent.selector and n_links < _LINKS_FOR_A_THRESHOLD:
        threshold = before.threshold
    linker.tuning = replace(before, threshold=threshold, calibration=calibration)
    # Which mentions are shown has changed too, or which take the place of another component's.
    if not linker.settings.keep_nil or len(nlp.pipeline) > 1:
        return predict(nlp, linker, references)
    for example, made in predictions:
        relink(example.predicted, made, linker.settings, linker.tuning)
    return [example for example, _ in predictions]


def fit_scores(*corpora: Sequence[Prediction]) -> tuple[float, Calibration]:
    """The threshold with the best mean F1, and the calibration that it applies to."""
    judged = list(map(_judged, corpora))
    pairs = list(chain.from_iterable(judged))
    calibration = fit_calibration([link for link, _ in pairs], [gold_id for _, gold_id in pairs])
    totals = dict.fromkeys(_THRESHOLDS, 0.0)
    for predictions, own in zip(corpora, judged, strict=True):
        n_gold = sum(len(in_kb(mentions_of(example.reference))) for example, _ in predictions)
        made = ((calibration.apply(link), gold_id) for link, gold_id in own)
        scored = [(x.score, x.entity.id == gold_id) for x, gold_id in made if x.entity.id != NIL]
        for threshold in totals:
            kept = [is_right for score, is_right in scored if score >= threshold]
            totals[threshold] += 2 * sum(kept) / max(n_gold + len(kept), 1)
    return max(totals, key=totals.__getitem__), calibration


def _judged(predictions: Sequence[Prediction]) -> list[tuple[Link, str | None]]:
    """Each link, with the gold id at its place.

    A gold mention with no id cannot tell a right link from a wrong one. `link_f` counts a link
    there as wrong, but a threshold raised for that would only cost right links.
    """
    pairs = []
    for example, made in predictions:
        gold = mentions_of(example.reference)
        pairs += [(link, gold.get(place)) for place, link in made.items() if gold.get(place) != ""]
    return pairs


def tune_rounds(
    nlp: Language, linker: Linker, dev: Sequence[Example], seen: Seen
) -> dict[str, Any]:
    """Add rounds while they pay, and return the dev scores of the number chosen.

    The pipeline has been through `tune_scores`, and its meta holds the result.
    """
    best: tuple[Tuning, dict[str, Any]] | None = None
    so_far = linker.tuning
    for rounds in _ROUNDS:
        linker.tuning = replace(so_far, max_rounds=rounds)
        is_scored = rounds == so_far.max_rounds
        scores = nlp.meta["performance"] if is_scored else tune_scores(nlp, linker, dev, seen)
        if best is not None and scores["link_f"] < best[1]["link_f"] + _WORTH_A_ROUND:
            break
        best = (linker.tuning, scores)
    assert best is not None
    linker.tuning, scores = best
    return scores
