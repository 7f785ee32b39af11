"""Calibrate a pipeline on the dev files, and write its weights as the package ships them."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from distil import LAYERS

from spacy_he2eel.evaluation.prediction import predict_with_links
from spacy_he2eel.formats.corpora.corpus import read_docs
from spacy_he2eel.pipeline.loading import load_pipeline
from spacy_he2eel.pipeline.settings import Tuning
from spacy_he2eel.pipeline.starter import write_starter
from spacy_he2eel.training.tuning import fit_scores


def main(
    model: str,
    benchmark: Annotated[Path, typer.Argument(help="Holds a folder for each table.")],
    kbs: Annotated[Path, typer.Argument(help="Holds each table's KB.")],
    output: Path,
    rank: Annotated[int, typer.Option(help="Distilling changes a matrix at full rank.")] = 384,
    layer: Annotated[list[int], typer.Option(help="One that `distil.py` kept.")] = LAYERS,
) -> None:
    nlp, linker = load_pipeline(model, kb=None, inference=None, gpu_id=-1)
    linker.configure(precision="fp32")
    tuning, linker.tuning, corpora = linker.tuning, Tuning(), []
    for folder in sorted(benchmark.iterdir()):
        linker.set_kb(kbs / folder.name)
        references = list(read_docs(folder / "dev.jsonl.gz", nlp))
        corpora.append(predict_with_links(nlp, linker, references))
    threshold, calibration = fit_scores(*corpora)
    tuning = replace(tuning, threshold=threshold, calibration=calibration)
    encoder = linker.agent.architecture.origin["name"]
    write_starter(linker.agent, tuning, output, encoder=encoder, rank=rank, layers=layer)
    print(f"Wrote {output}: {output.stat().st_size / 1e6:.1f} MB, with {tuning}")


if __name__ == "__main__":
    typer.run(main)
