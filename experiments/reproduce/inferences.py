"""Hierarchical against pipeline inference on dev, each with its own calibration and threshold."""

import time
from functools import partial
from pathlib import Path

import typer
from jobs import Result, run_jobs
from report_tables import inference_table
from results import Results
from significance import count_by_document
from subject import Subject

from spacy_he2eel.evaluation.prediction import predict
from spacy_he2eel.formats.corpora.corpus import read_docs
from spacy_he2eel.training.tuning import tune_and_predict


def main(checkpoint: Path, corpus: Path, output: Path, test: Path | None = None) -> None:
    """CORPUS is a folder with dev.spacy. Writes OUTPUT/inference, and prints its table.

    With --test, that file is scored in place of dev, which still does the tuning.
    """
    jobs = {mode: partial(_score, corpus, mode, test) for mode in ("pipeline", "hierarchical")}
    run_jobs(jobs, checkpoint, output / "inference")
    print(inference_table(Results(output)))


def _score(corpus: Path, inference: str, test: Path | None, checkpoint: Path) -> Result:
    subject = Subject(checkpoint, corpus)
    subject.linker.configure(inference=inference)
    started = time.process_time()
    examples = tune_and_predict(subject.nlp, subject.linker, subject.dev)
    seconds = time.process_time() - started
    if test:
        references = list(read_docs(test, subject.nlp, kb=subject.linker.kb))
        examples = predict(subject.nlp, subject.linker, references)
    return {"counts": count_by_document(examples).tolist(), "seconds": seconds}


if __name__ == "__main__":
    typer.run(main)
