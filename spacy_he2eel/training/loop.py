"""The training loop: every stage in turn, with dev choosing the best step, and then the rounds."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import spacy
from thinc.api import Config

from spacy_he2eel.evaluation.scores import linked_ids
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.loading import find_linker
from spacy_he2eel.pipeline.open_tables import close_tables
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of
from spacy_he2eel.pipeline.settings import Tuning
from spacy_he2eel.training.checkpoints import Log
from spacy_he2eel.training.corpora import by_table
from spacy_he2eel.training.plan import READER_STAGES, SCORED_STAGES
from spacy_he2eel.training.reading import weigh_reader
from spacy_he2eel.training.run import Figures, Run
from spacy_he2eel.training.tuning import tune_rounds, tune_scores

_REVISION, _FINAL = "revision", "tuning"


class Choices(NamedTuple):
    """What dev decides. Without it, every epoch is run, and the scores are uncalibrated."""

    n_epochs: int | None = None  # The steps of all scored stages together.
    has_new_reviser: bool = False
    tuning: Tuning | None = None

    @classmethod
    def made_in(cls, log: Log, tuning: Tuning, least_f1: float) -> Self:
        """The choices of the run that wrote `log`, and whose best pipeline has `tuning`.

        A reviser is passed over only if its F1 is below `least_f1`: a small dev set hides what it
        gains.
        """
        kept = [row["kept"] for row in log if row["stage"] in SCORED_STAGES]
        n_epochs = len(kept) - kept[::-1].index(True)
        revision = next((row for row in log if row["stage"] == _REVISION), None)
        if revision is None or revision["kept"] or revision["link_f"] < least_f1:
            return cls(n_epochs, revision is not None and bool(revision["kept"]), tuning)
        # The rounds were chosen without it, and it takes one.
        return cls(n_epochs, True, replace(tuning, max_rounds=tuning.max_rounds + 1))


@contextmanager
def _closing_tables() -> Iterator[None]:
    try:
        yield
    finally:
        close_tables()


@_closing_tables()
def train(config: Config, output: Path, *, gpu_id: int, resume: bool) -> Log:
    """Train into the folder `output`, choosing on dev. `resume` goes on from its last step.

    Returns the log, whose last row has the best pipeline's scores.
    """
    run = Run(config, output, gpu_id=gpu_id, resume=resume, with_dev=True)
    folder, log, dev = run.folder, run.log, run.dev
    trained_on = by_table(run.labelled)
    seen = linked_ids(eg.reference for table in by_table(dev) for eg in trained_on.get(table, ()))
    most_rounds, tuning = run.plan.best.max_rounds, run.linker.tuning
    run.linker.tuning = replace(tuning, max_rounds=min(tuning.max_rounds, most_rounds))
    n_links = sum(len(in_kb(mentions_of(example.reference))) for example in dev)

    def weighed(linker: Linker) -> Figures:
        """A reader that is not trained keeps its weight, which a few dev texts would spoil."""
        is_trained = any(getattr(run.plan, name).epochs for name in READER_STAGES)
        return weigh_reader(linker, dev) if is_trained else {}

    def judge_epoch() -> Figures:
        of_reader = weighed(run.linker)
        run.nlp.meta["performance"] = scores = tune_scores(run.nlp, run.linker, dev, seen)
        best_f1 = max((row.get("link_f", 0) for row in log), default=0)
        if kept := scores["link_f"] >= run.plan.best.least_f1(best_f1, n_links):
            folder.save_best(run.nlp)
        return {**of_reader, **scores, **_chosen(run.linker), "kept": kept}

    run.run_stages(judge_epoch)
    if log[-1]["stage"] == _FINAL:
        return log
    best = spacy.load(folder.best)
    if run.plan.revision.epochs and log[-1]["stage"] != _REVISION:
        started, linker = time.monotonic(), find_linker(best, gpu_id=gpu_id)
        figures = run.add_reviser(linker) | weighed(linker)
        scores = tune_scores(best, linker, dev, seen)
        if kept := scores["link_f"] > best.meta["performance"]["link_f"]:
            best.meta["performance"] = scores
            folder.save_best(best)
        else:
            best = spacy.load(folder.best)
        run.finish_step(
            _REVISION, 1, started, {**figures, **scores, **_chosen(linker), "kept": kept}
        )

    started, linker = time.monotonic(), find_linker(best, gpu_id=gpu_id)
    best.meta["performance"] = scores = tune_rounds(best, linker, dev, seen, most_rounds)
    folder.save_best(best)
    run.finish_step(_FINAL, 1, started, {**scores, **_chosen(linker)})
    return log


@_closing_tables()
def refit(config: Config, output: Path, choices: Choices, *, gpu_id: int, resume: bool) -> None:
    """Train into the folder `output` with no dev, by the `choices` that another run made.

    `resume` goes on from the folder's last step.
    """
    run = Run(config, output, gpu_id=gpu_id, resume=resume, with_dev=False)
    if run.log and run.log[-1]["stage"] == _FINAL:
        return
    run.run_stages(dict, most=choices.n_epochs)
    started = time.monotonic()
    figures = run.add_reviser(run.linker) if choices.has_new_reviser else {}
    run.linker.tuning = choices.tuning or run.linker.tuning.uncalibrated()
    run.folder.save_best(run.nlp)
    run.finish_step(_FINAL, 1, started, {**figures, **_chosen(run.linker)})


def _chosen(linker: Linker) -> dict[str, float]:
    return {"threshold": linker.tuning.threshold, "max_rounds": linker.tuning.max_rounds}
