"""A model and the dictionary baseline on real tables, with the recall of each step."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import numpy as np
import torch
import typer
from spacy.training import Example

from spacy_he2eel.candidates.batch import Document, Spans, likely_mentions
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.state import State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.evaluation.dictionary import MatchedCorpus
from spacy_he2eel.evaluation.prediction import predict
from spacy_he2eel.evaluation.scores import Bin, calibration_error, reliability
from spacy_he2eel.files import replace_text
from spacy_he2eel.formats.corpora.corpus import read_docs
from spacy_he2eel.formats.tables.kb_files import Sources, build_kb
from spacy_he2eel.inference.high_level import View, read
from spacy_he2eel.inference.low_level import find_outcomes
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.loading import load_pipeline
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of, score_links
from spacy_he2eel.pipeline.starter import STARTER

_LANGUAGES = json.loads(Path(__file__).with_name("languages.json").read_text(encoding="utf-8"))
_COLUMNS = ("dictionary", "link_f", "link_p", "link_r", "proposed", "offered")
_HEADER = "| Table | Dictionary F1 | F1 | Precision | Recall | Proposed | With its entity |"


def main(
    benchmark: Annotated[Path, typer.Argument(help="Holds a folder for each table.")],
    kbs: Annotated[Path, typer.Argument(help="Where the KBs are built, or were.")],
    output: Annotated[Path, typer.Argument(help="For each table's figures.")],
    model: str = "starter",
    split: str = "dev",
    only: Annotated[list[str], typer.Option(help="A table's name.")] = [],  # noqa: B006
    resume: Annotated[bool, typer.Option(help="Keep the figures that OUTPUT has.")] = False,
) -> None:
    figures = {}
    for folder in sorted(
        path for path in benchmark.iterdir() if path.name in (only or [path.name])
    ):
        path = output / f"{folder.name}-{split}.json"
        if not (resume and path.exists()):
            replace_text(path, json.dumps(_measure(model, folder, kbs / folder.name, split)))
        figures[folder.name] = json.loads(path.read_text(encoding="utf-8"))
    means = {column: fmean(row[column] for row in figures.values()) for column in _COLUMNS}
    print(_HEADER, "|---" * (1 + len(_COLUMNS)) + "|", sep="\n")
    for name, row in (*figures.items(), ("Mean", means)):
        print(f"| {name} |", *(f"{100 * row[column]:.1f} |" for column in _COLUMNS))
    print(f"Calibration error, pooled: {_pooled_error(list(figures.values())):.3f}")


def _measure(model: str, folder: Path, kb: Path, split: str) -> dict[str, Any]:
    if not kb.exists():
        build_kb(kb, Sources(folder / "entities.tsv.gz"))
    lang = _LANGUAGES.get(folder.name) if model == STARTER else None
    nlp, linker = load_pipeline(model, kb=kb, inference=None, gpu_id=-1, lang=lang)
    linker.entity_vectors()
    assert isinstance(linker.kb, DiskKB)
    linker.kb.to_disk(kb)  # With its indexes, for the next run.
    dev, references = (
        list(read_docs(folder / f"{name}.jsonl.gz", nlp, kb=linker.kb)) for name in ("dev", split)
    )
    settings = MatchedCorpus(linker.kb.store, nlp, dev).best_settings()
    matched = MatchedCorpus(linker.kb.store, nlp, references)
    pairs = list(zip(matched.links(settings), matched.gold, strict=True))
    dictionary = (
        2 * sum(len(made & gold) for made, gold in pairs) / sum(len(m) + len(g) for m, g in pairs)
    )
    examples = predict(nlp, linker, references)
    unlinked = [Example(nlp.make_doc(doc.text), doc) for doc in references]
    recalls = _recalls(linker, unlinked)
    return {
        "dictionary": dictionary,
        **score_links(examples),
        **recalls,
        "bins": reliability(examples),
    }


@torch.no_grad()
def _recalls(linker: Linker, examples: Sequence[Example]) -> dict[str, float]:
    """The gold links whose span the first round proposes, and whose entity is a candidate too."""
    agent, n_proposed, n_offered = linker.agent.eval(), 0, 0
    for text, gold, lookup, *_ in linker.labelled_texts(examples, warn=False):
        ids = {b: m.entity.id for b, m in gold.mentions.items() if m.entity and m.entity.id != NIL}
        if not ids:
            continue
        views = [View(State(text), window, lookup) for window in text.windows]
        found = read(agent, views, [[]] * len(views), [True] * len(views))
        meant = [ids.get(Bounds(*bounds)) for bounds in found.bounds.tolist()]
        if not len(rows := np.flatnonzero([id is not None for id in meant])):
            continue
        mentions = likely_mentions(lookup, found.bounds, found.logits)
        document = Document(lookup, State(text), mentions, found.bounds, found.logits)
        spans = Spans.of([document], np.zeros_like(rows), found.bounds[rows])
        _, outcomes = find_outcomes(agent, found.take(rows).vectors, spans)
        n_proposed += len(rows)
        n_offered += int(outcomes.are([meant[row] for row in rows]).sum())
    n_gold = sum(len(in_kb(mentions_of(example.reference))) for example in examples)
    return {"proposed": n_proposed / n_gold, "offered": n_offered / n_gold}


def _pooled_error(figures: Sequence[dict[str, Any]]) -> float:
    by_tenth: dict[int, list[Bin]] = {}
    for own in (Bin(*row) for table in figures for row in table["bins"]):
        by_tenth.setdefault(min(int(10 * own.mean_score), 9), []).append(own)
    pooled = []
    for bins in by_tenth.values():
        sizes, scores, rights = zip(*bins, strict=True)
        pooled.append(Bin(sum(sizes), fmean(scores, sizes), fmean(rights, sizes)))
    return calibration_error(pooled)


if __name__ == "__main__":
    typer.run(main)
