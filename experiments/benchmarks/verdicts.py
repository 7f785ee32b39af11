"""F1 after `fine-tune` on a simulated user's verdicts, beside supervision on the accepted links."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Annotated, Any

import srsly
import typer
from spacy.training import Example

from spacy_he2eel.evaluation.prediction import predict
from spacy_he2eel.formats.corpora.corpus import read_docs
from spacy_he2eel.pipeline.loading import load_pipeline
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of, score_links

_METHODS = {"rewards": (), "control": ("--stages.verdicts.epochs", 0)}


def main(
    entities: Path,
    labelled: Annotated[Path, typer.Argument(help="The user's texts, and their true links.")],
    test: Path,
    output: Path,
    documents: Annotated[int, typer.Option(help="How many texts the user links.")] = 100,
    verdicts: int = 300,
    seeds: Annotated[int, typer.Option(help="Each draws other texts, and trains anew.")] = 3,
) -> None:
    """It goes on where it was stopped."""
    nlp, linker = load_pipeline("starter", kb=entities, inference=None, gpu_id=-1)
    pool, held_out = (list(read_docs(path, nlp, kb=linker.kb)) for path in (labelled, test))
    scores = {"starter": [score_links(predict(nlp, linker, held_out))["link_f"]]}
    output.mkdir(parents=True, exist_ok=True)
    for seed in range(seeds):
        if not (judged := output / f"verdicts-{seed}.jsonl").exists():
            linked = predict(nlp, linker, Random(seed).sample(pool, min(documents, len(pool))))
            srsly.write_jsonl(judged, least_sure_judged(linked, verdicts))
        for name, options in _METHODS.items():
            folder = output / f"{name}-{seed}"
            paths = (judged, "--kb", entities, "--output", folder)
            _he2eel("fine-tune", *paths, "--resume", "--system.seed", seed, *options)
            tuned = load_pipeline(str(folder / "model-best"), kb=None, inference=None, gpu_id=-1)
            scores.setdefault(name, []).append(score_links(predict(*tuned, held_out))["link_f"])
    print(json.dumps({name: {"mean": fmean(own), "each": own} for name, own in scores.items()}))


def least_sure_judged(linked: Sequence[Example], count: int) -> list[dict[str, Any]]:
    """Labelled records with a verdict on each of the `count` links that scored lowest."""
    links = [
        (ent._.kb_score, number, ent.start_char, ent.end_char, ent.kb_id_)
        for number, example in enumerate(linked)
        for ent in example.predicted.ents
        if ent.kb_id_ != "NIL"
    ]
    spans = dict[int, list[dict[str, Any]]]()
    for _, number, start, end, kb_id in sorted(links)[:count]:
        is_right = ((start, end), kb_id) in in_kb(mentions_of(linked[number].reference))
        span = {"start": start, "end": end, "kb_id": kb_id, "accept": is_right}
        spans.setdefault(number, []).append(span)
    return [{"text": linked[n].reference.text, "spans": own} for n, own in sorted(spans.items())]


def _he2eel(*arguments: object) -> None:
    subprocess.check_output([sys.executable, "-m", "spacy_he2eel", *map(str, arguments)])


if __name__ == "__main__":
    typer.run(main)
