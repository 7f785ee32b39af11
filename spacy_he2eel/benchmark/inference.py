"""Our modes of inference, beside the bare encoder and stock spaCy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from spacy.tokens import Doc

from spacy_he2eel.benchmark.stock import StockPipeline
from spacy_he2eel.benchmark.subject import (
    Figures,
    Subject,
    encode_bare,
    f1,
    link_timed,
    n_words,
    read_references,
    recording_masks,
    timed,
)


def measure_inference(subject: Subject, train: Path | None, *, in_full: bool) -> Figures:
    """`in_full` adds the slow contenders: the other precision, no glance, and exact rounds."""
    nlp, linker = subject.load(inference="pipeline")
    references = read_references(subject.data, nlp, linker)
    precision, other = ("bf16", "fp32") if linker.agent.encoder.use_bf16 else ("fp32", "bf16")

    def ours(**settings: Any) -> Figures:
        nlp, _ = subject.load(**{"inference": "hierarchical", "max_rounds": "auto", **settings})
        return _row(*link_timed(nlp, references), references)

    # Not timed: the first pass also pays for reading the KB from disk.
    with recording_masks(linker) as masks:
        link_timed(nlp, references)
    rows = {"pipeline": ours(inference="pipeline")}
    with torch.no_grad(), torch.autocast(linker.agent.device.type, enabled=False):
        _, seconds = timed(lambda: [encode_bare(linker, mask).shape for mask in masks])
    rows["bare_encoder"] = _row(None, seconds, references)
    rows["hierarchical"] = ours()
    stock = StockPipeline(nlp, linker)
    stock.fit(read_references(train, nlp, linker) if train else references)
    docs, seconds = stock.link_timed(references)
    rows["stock_spacy"] = _row(docs if train else None, seconds, references)

    def faster(name: str, than: str) -> float:
        return rows[than]["seconds"] / rows[name]["seconds"]

    ratios = {
        "hierarchical_time_over_pipeline": faster("pipeline", "hierarchical"),
        "pipeline_share_of_bare_encoder": faster("pipeline", "bare_encoder"),
    }
    if stock.device == linker.agent.device.type:
        for name in ("hierarchical", "pipeline"):
            ratios[f"{name}_speed_over_stock"] = faster(name, "stock_spacy")
    if in_full:
        rows[f"hierarchical_{other}"] = ours(precision=other)
        rows["hierarchical_without_glance"] = ours(glance=False)
        rows["exact"] = ours(max_rounds="exact")
        scores = {precision: rows["hierarchical"]["f1"], other: rows[f"hierarchical_{other}"]["f1"]}
        ratios["f1_lost_to_bf16"] = scores["fp32"] - scores["bf16"]
        ratios["f1_lost_to_rounds"] = rows["exact"]["f1"] - rows["hierarchical"]["f1"]
    setting = {
        "words": n_words(references),
        "precision": precision,
        "max_rounds": linker.tuning.max_rounds,
        "stock_device": stock.device,
    }
    return {**setting, **rows, **ratios}


def _row(docs: Sequence[Doc] | None, seconds: float, references: Sequence[Doc]) -> Figures:
    scored = {} if docs is None else {"f1": f1(docs, references)}
    return {"seconds": seconds, "words_per_second": n_words(references) / seconds, **scored}
