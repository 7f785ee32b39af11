"""Choosing on dev the scores' calibration, and what `"auto"` stands for in the settings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from spacy.language import Language
from spacy.training import Example

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.state import Link
from spacy_he2eel.evaluation.prediction import Prediction, linking_to, predict, predict_with_links
from spacy_he2eel.evaluation.scores import Seen, all_scores
from spacy_he2eel.formats.corpora.verdicts import can_judge
from spacy_he2eel.inference.decisions import Calibration
from spacy_he2eel.pipeline.annotation import relink
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of
from spacy_he2eel.pipeline.settings import Tuning
from spacy_he2eel.training.calibration import fit_calibration
from spacy_he2eel.training.corpora import by_table

_Result = TypeVar("_Result")
_THRESHOLDS = [step / 20 for step in range(16)]
# On four real tables, one chosen on 10 or 25 links lost a point of F1 to the starter's own.
_LINKS_FOR_A_THRESHOLD = 50
_FEWEST_ROUNDS = 2
# One more encoding has to earn this much F1.
_WORTH_A_ROUND = 0.001


def tune_scores(
    nlp: Language, linker: Linker, dev: Sequence[Example], seen: Seen
) -> dict[str, Any]:
    """Set the calibration and the best threshold, and return the dev scores with them.

    Over several tables each score is a mean, and "link_f/NAME" has each table's own F1.

    `seen` holds the ids that training showed, by which F1 is also split.
    """
    scores = {path: all_scores(own, seen) for path, own in _tune(nlp, linker, dev).items()}
    if len(scores) == 1:
        return scores.popitem()[1]
    keys = dict.fromkeys(key for own in scores.values() for key in own)
    means = {key: fmean(own[key] for own in scores.values() if key in own) for key in keys}
    names = _short_names([path for path in scores if path])
    return means | {f"link_f/{names.get(p, 'kb')}": own["link_f"] for p, own in scores.items()}


def tune_and_predict(nlp: Language, linker: Linker, dev: Sequence[Example]) -> list[Example]:
    """As `tune_scores`, but returns the linked examples, table after table."""
    return list(chain.from_iterable(_tune(nlp, linker, dev).values()))


def _tune(nlp: Language, linker: Linker, dev: Sequence[Example]) -> dict[str | None, list[Example]]:
    before, linker.tuning = linker.tuning, Tuning(max_rounds=linker.tuning.max_rounds)
    references = {path: [eg.reference for eg in own] for path, own in by_table(dev).items()}

    def each_table(link: Callable[..., _Result]) -> dict[str | None, _Result]:
        results = {}
        for path, docs in references.items():
            with linking_to(linker, path):
                results[path] = link(nlp, linker, docs)
        return results

    predictions = each_table(predict_with_links)
    threshold, calibration = fit_scores(*predictions.values())
    n_links = sum(len(in_kb(mentions_of(example.reference))) for example in dev)
    if linker.settings.pretrained is not None and n_links < _LINKS_FOR_A_THRESHOLD:
        threshold = before.threshold
    linker.tuning = replace(before, threshold=threshold, calibration=calibration)
    # Which mentions are shown has changed too, or which take the place of another component's.
    if not linker.settings.keep_nil or len(nlp.pipeline) > 1:
        return each_table(predict)
    for example, made in chain.from_iterable(predictions.values()):
        relink(example.predicted, made, linker.settings, linker.tuning)
    return {path: [example for example, _ in own] for path, own in predictions.items()}


def _short_names(tables: Sequence[str]) -> dict[str | None, str]:
    """The fewest last parts of the paths that tell them apart. "entities.csv" tells nothing."""
    parts = [Path(table).parts for table in tables]
    shorter = [own[:-1] if own[-1].startswith("entities.") else own for own in parts]
    parts = shorter if len(set(shorter)) == len(parts) else parts
    depth = next(n for n in count(1) if len({own[-n:] for own in parts}) == len(parts))
    return {table: "/".join(own[-depth:]) for table, own in zip(tables, parts, strict=True)}


def fit_scores(*corpora: Sequence[Prediction]) -> tuple[float, Calibration]:
    """Fit a threshold and a calibration to the linked dev texts of one or more tables.

    Returns:
        The threshold with the best mean F1 over `corpora`, and the calibration that it applies to.
    """
    judged = list(map(_judged, corpora))
    pairs = [pair for own in judged for pair in own if not pair[0].rule]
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
        gold, judges = mentions_of(example.reference), can_judge(example.reference)
        own = ((x, gold.get(place)) for place, x in made.items() if judges(*place, x.entity.id))
        pairs += [(link, gold_id) for link, gold_id in own if gold_id != ""]
    return pairs


def tune_rounds(
    nlp: Language, linker: Linker, dev: Sequence[Example], seen: Seen, most: int
) -> dict[str, Any]:
    """Add rounds while they pay, up to `most`, and return the dev scores of the number chosen.

    The pipeline has been through `tune_scores`, and its meta holds the result.
    """
    best: tuple[Tuning, dict[str, Any]] | None = None
    so_far = linker.tuning
    for rounds in range(min(_FEWEST_ROUNDS, most), most + 1):
        linker.tuning = replace(so_far, max_rounds=rounds)
        is_scored = rounds == so_far.max_rounds
        scores = nlp.meta["performance"] if is_scored else tune_scores(nlp, linker, dev, seen)
        if best is not None and scores["link_f"] < best[1]["link_f"] + _WORTH_A_ROUND:
            break
        best = (linker.tuning, scores)
    assert best is not None
    linker.tuning, scores = best
    return scores
