"""The scores beyond the component's own: by what training showed, and of calibration."""

from collections.abc import Collection, Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from spacy.scorer import PRFScore
from spacy.tokens import Doc
from spacy.training import Example

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.pipeline.scorer import in_kb, judged_mentions, mentions_of, score_links

# The ids of the entities that training showed, or None where that is not known.
Seen = Collection[str] | None

N_BINS = 10


class Bin(NamedTuple):
    """The entities whose `kb_score` lies in one tenth of the range."""

    size: int
    mean_score: float
    share_right: float


def linked_ids(docs: Iterable[Doc]) -> set[str]:
    """The ids that the Docs' entities link to, without NIL."""
    return {kb_id for doc in docs for _, kb_id in in_kb(mentions_of(doc))}


def counted_ids(kb: DiskKB | None, examples: Sequence[Example]) -> Seen:
    """Of the examples' entities, those that `kb build --corpus` met, if it was given any text."""
    if kb is None or not kb.store.has_counted_any():
        return None
    ids = linked_ids(doc for example in examples for doc in (example.predicted, example.reference))
    return {id for id, entity in kb.store.entities(ids).items() if entity.corpus_count}


def all_scores(examples: Sequence[Example], seen: Seen) -> dict[str, Any]:
    """What `score_links` gives, with "calibration_error".

    If `seen` holds the ids that training showed, there is also an F1 for each part of
    `split_by_seen` that is not empty.
    """
    scores = score_links(examples)
    if seen is not None:
        parts = split_by_seen(examples, seen).items()
        scores |= {f"{name}_f": part.fscore for name, part in parts if len(part)}
    return scores | {"calibration_error": calibration_error(reliability(examples))}


def split_by_seen(examples: Iterable[Example], seen: Collection[str]) -> dict[str, PRFScore]:
    """Link scores for the "seen" and "unseen" ids. A link, gold or predicted, goes by its own."""
    parts = {"seen": PRFScore(), "unseen": PRFScore()}
    for example in examples:
        sides = in_kb(judged_mentions(example)), in_kb(mentions_of(example.reference))
        for name, part in parts.items():
            is_seen = name == "seen"
            part.score_set(*({link for link in s if (link[1] in seen) == is_seen} for s in sides))
    return parts


def reliability(examples: Sequence[Example]) -> list[Bin]:
    """The size, mean score and share that is right of each bin of scores that is not empty.

    Links and NILs both count. Text that labels no NIL cannot judge one, so there they are left out.
    """
    labels_nil = any(ent.kb_id_ == NIL for example in examples for ent in example.reference.ents)
    bins: list[list[tuple[float, bool]]] = [[] for _ in range(N_BINS)]
    for example in examples:
        gold, judged = mentions_of(example.reference), judged_mentions(example)
        for ent in (e for e in example.predicted.ents if (e.start_char, e.end_char) in judged):
            score, gold_id = ent._.kb_score, gold.get((ent.start_char, ent.end_char))
            if score is not None and gold_id != "" and (labels_nil or ent.kb_id_ != NIL):
                bins[min(int(score * N_BINS), N_BINS - 1)].append((score, gold_id == ent.kb_id_))
    return [Bin(len(rows), *map(fmean, zip(*rows, strict=True))) for rows in bins if rows]


def calibration_error(bins: Sequence[Bin]) -> float:
    """Expected calibration error: the mean gap between a bin's score and its accuracy."""
    gaps = sum(size * abs(mean_score - share_right) for size, mean_score, share_right in bins)
    return gaps / max(sum(size for size, _, _ in bins), 1)
