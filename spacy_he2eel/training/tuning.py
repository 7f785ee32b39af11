"""Choosing on dev what `threshold = "auto"` and `max_rounds = "auto"` stand for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from spacy.language import Language
from spacy.training import Example

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.evaluation.prediction import predict
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of, score_links
from spacy_he2eel.pipeline.settings import Tuning

_THRESHOLDS = [step / 20 for step in range(16)]
_ROUNDS = (2, 3, 4)
# One more encoding has to earn this much F1.
_WORTH_A_ROUND = 0.001


def tune_threshold(nlp: Language, linker: Linker, dev: Sequence[Example]) -> dict[str, Any]:
    """Set the best threshold, and return the dev scores at it."""
    linker.tuning = replace(linker.tuning, threshold=0.0)
    examples = predict(nlp, linker, [example.reference for example in dev])
    n_gold, scored = 0, []
    for example in examples:
        mentions = mentions_of(example.reference)
        gold = in_kb(mentions)
        n_gold += len(gold)
        for ent in example.predicted.ents:
            if ent._.kb_name is not None and ent._.kb_score is not None:
                offsets = (ent.start_char, ent.end_char)
                # A gold mention with no id cannot tell a right link from a wrong one.
                is_right = None if mentions.get(offsets) == "" else (offsets, ent.kb_id_) in gold
                scored.append((ent, ent._.kb_score, is_right))

    def f1(threshold: float) -> float:
        kept = [right for _, score, right in scored if score >= threshold and right is not None]
        return 2 * sum(kept) / max(n_gold + len(kept), 1)

    linker.tuning = replace(linker.tuning, threshold=max(_THRESHOLDS, key=f1))
    for ent, score, _ in scored:
        if score < linker.settings.cutoff(linker.tuning):
            for token in ent:
                token.ent_kb_id_ = NIL
    return score_links(examples)


def tune_rounds(nlp: Language, linker: Linker, dev: Sequence[Example]) -> dict[str, Any]:
    """Add rounds while they pay, and return the dev scores of the number chosen."""
    best: tuple[Tuning, dict[str, Any]] | None = None
    for rounds in _ROUNDS:
        linker.tuning = replace(linker.tuning, max_rounds=rounds)
        scores = tune_threshold(nlp, linker, dev)
        if best is not None and scores["link_f"] < best[1]["link_f"] + _WORTH_A_ROUND:
            break
        best = (linker.tuning, scores)
    assert best is not None
    linker.tuning, scores = best
    return scores
