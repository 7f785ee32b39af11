"""Train on from a checkpoint for a fixed time, then tune and score its first round on dev."""

import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import fmean

import typer
from jobs import Result, run_jobs
from methods import METHODS
from significance import count_by_document
from subject import Subject

from spacy_he2eel.learning.optimizer import AgentOptimizer
from spacy_he2eel.training.tuning import tune_and_predict

_UNCHANGED = "checkpoint"


def main(
    checkpoint: Path,
    corpus: Path,
    output: Path,
    methods: list[str],
    minutes: float = 2,
    seeds: int = 3,
) -> None:
    """Writes OUTPUT/METHOD-SEED.json."""
    if unknown := set(methods) - {_UNCHANGED, *METHODS}:
        raise typer.BadParameter(f"{min(unknown)} is none of {_UNCHANGED}, {', '.join(METHODS)}.")
    jobs = {
        f"{name}-{seed}": partial(_carry_on, corpus, name, seed, minutes)
        for seed in range(seeds)
        for name in methods
        if name != _UNCHANGED or not seed
    }
    run_jobs(jobs, checkpoint, output)


def _carry_on(corpus: Path, name: str, seed: int, minutes: float, checkpoint: Path) -> Result:
    subject = Subject(checkpoint, corpus, seed=seed)
    result = {"steps": 0} if name == _UNCHANGED else _train(subject, name, 60 * minutes)
    # A reviser is fitted after this stage, and the checkpoint's would favour the least change.
    subject.linker.configure(inference="pipeline")
    examples = tune_and_predict(subject.nlp, subject.linker, subject.dev)
    return {**result, "counts": count_by_document(examples).tolist()}


def _train(subject: Subject, name: str, seconds: float) -> Result:
    """By the processor's time, which other work on the machine changes least."""
    method = METHODS[name](subject)
    optimizer = AgentOptimizer(subject.agent, method.companion)
    next(subject.samples())  # The corpus is read before the clock starts.
    figures, steps, started = defaultdict(list), 0, time.process_time()
    while (progress := (time.process_time() - started) / seconds) < 1:
        for key, value in method.step().items():
            figures[key].append(value)
        optimizer.step(**method.rates.at(progress))
        steps += 1
    return {"steps": steps, "means": {key: fmean(values) for key, values in figures.items()}}


if __name__ == "__main__":
    typer.run(main)
