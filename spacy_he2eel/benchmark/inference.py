"""Our modes of inference, beside the bare encoder, the dictionary baseline and stock spaCy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc

from spacy_he2eel.benchmark.stock import StockPipeline
from spacy_he2eel.benchmark.subject import (
    Figures,
    Subject,
    bare_encoder,
    bare_pass,
    f1,
    link_timed,
    n_words,
    read_references,
    timed,
    timing_the_networks,
)
from spacy_he2eel.evaluation.dictionary import MatchedCorpus
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.store import Store


def measure_inference(
    subject: Subject, train: Path | None, encoder: str | None, *, in_full: bool
) -> Figures:
    """`in_full` adds the slow contenders: the other precision, and exact rounds."""
    nlp, linker = subject.load(inference="pipeline")
    references = read_references(subject.data, nlp, linker)
    transformer = bare_encoder(linker, encoder)
    precision, other = ("bf16", "fp32") if linker.agent.encoder.use_bf16 else ("fp32", "bf16")

    def ours(**settings: Any) -> Figures:
        nlp, own = subject.load(**{"inference": "hierarchical", "max_rounds": "auto", **settings})
        with timing_the_networks(own) as in_networks:
            docs, seconds = link_timed(nlp, references)
        outside = {"seconds_outside_networks": seconds - sum(in_networks)}
        return _row(docs, seconds, references) | outside

    link_timed(nlp, references)  # The first pass also pays for reading the KB from disk.
    rows = {"pipeline": ours(inference="pipeline")}
    rows["bare_encoder"] = _row(None, bare_pass(linker, transformer, references), references)
    rows["hierarchical"] = ours()
    if isinstance(linker.kb, DiskKB):
        rows["dictionary"] = _dictionary(linker.kb.store, nlp, references)
    stock = StockPipeline(nlp, linker, transformer)
    stock.fit(read_references(train, nlp, linker) if train else references)
    docs, seconds = stock.link_timed(references)
    rows["stock_spacy"] = _row(docs if train else None, seconds, references)

    def faster(name: str, than: str) -> float:
        return rows[than]["seconds"] / rows[name]["seconds"]

    ratios = {
        "hierarchical_time_over_pipeline": faster("pipeline", "hierarchical"),
        "time_over_bare_encoder": faster("bare_encoder", "hierarchical"),
        "time_outside_over_bare_encoder": rows["hierarchical"]["seconds_outside_networks"]
        / rows["bare_encoder"]["seconds"],
    }
    if stock.device == linker.agent.device.type:
        for name in ("hierarchical", "pipeline"):
            ratios[f"{name}_speed_over_stock"] = faster(name, "stock_spacy")
    if in_full:
        rows[f"hierarchical_{other}"] = ours(precision=other)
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


def _dictionary(store: Store, nlp: Language, references: Sequence[Doc]) -> Figures:
    """With the settings that suit these very texts best."""
    settings = MatchedCorpus(store, nlp, references).best_settings()
    scores, seconds = timed(lambda: MatchedCorpus(store, nlp, references).score(settings))
    return _row(None, seconds, references) | {"f1": 100 * scores["f1"]}


def _row(docs: Sequence[Doc] | None, seconds: float, references: Sequence[Doc]) -> Figures:
    scored = {} if docs is None else {"f1": f1(docs, references)}
    return {"seconds": seconds, "words_per_second": n_words(references) / seconds, **scored}
