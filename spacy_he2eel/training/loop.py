"""The custom training loop: pre-training, supervision, reinforcement, and then the reviser."""

import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import NamedTuple, Self

import numpy as np
import spacy
from spacy.training import Example
from spacy.training.initialize import init_nlp
from spacy.util import fix_random_seed
from thinc.api import Config

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.evaluation.scores import linked_ids
from spacy_he2eel.learning.samples import LabelledText
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.loading import find_linker
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of
from spacy_he2eel.pipeline.settings import Tuning
from spacy_he2eel.training.checkpoints import Log, RunFolder, recipe_digest
from spacy_he2eel.training.corpora import Corpora, labelled_texts
from spacy_he2eel.training.data_check import check_data
from spacy_he2eel.training.plan import Plan, StagePlan, read_plan
from spacy_he2eel.training.revision import add_reviser
from spacy_he2eel.training.stages import ReinforcementStage, Stage, SupervisedStage
from spacy_he2eel.training.tuning import tune_rounds, tune_scores

_STAGES = ("pretrain", "supervised", "rl")
_REVISION, _FINAL = "revision", "tuning"
_Figures = dict[str, float]


class Choices(NamedTuple):
    """What dev decides. Without it, every epoch is run, and the scores are uncalibrated."""

    n_epochs: int | None = None  # Of all stages together.
    has_new_reviser: bool = False
    tuning: Tuning | None = None

    @classmethod
    def made_in(cls, log: Log, tuning: Tuning, least_f1: float) -> Self:
        """A reviser is passed over only below `least_f1`: a small dev set hides what it gains."""
        kept = [row["kept"] for row in log if row["stage"] in _STAGES]
        n_epochs = len(kept) - kept[::-1].index(True)
        revision = next((row for row in log if row["stage"] == _REVISION), None)
        if revision is None or revision["kept"] or revision["link_f"] < least_f1:
            return cls(n_epochs, revision is not None and bool(revision["kept"]), tuning)
        # The rounds were chosen without it, and it takes one.
        return cls(n_epochs, True, replace(tuning, max_rounds=tuning.max_rounds + 1))


def train(config: Config, output: Path, *, gpu_id: int, resume: bool) -> Log:
    """Train, choosing on dev. The log's last row has the best pipeline's scores."""
    run = _Run(config, output, gpu_id=gpu_id, resume=resume, with_dev=True)
    folder, log, dev = run.folder, run.log, run.dev
    seen = linked_ids(example.reference for example in run.labelled)
    n_links = sum(len(in_kb(mentions_of(example.reference))) for example in dev)

    def judge_epoch() -> _Figures:
        run.nlp.meta["performance"] = scores = tune_scores(run.nlp, run.linker, dev, seen)
        best_f1 = max((row["link_f"] for row in log), default=0)
        if kept := scores["link_f"] >= run.plan.best.least_f1(best_f1, n_links):
            folder.save_best(run.nlp)
        return {**scores, **_chosen(run.linker), "kept": kept}

    run.run_epochs(judge_epoch)
    if log[-1]["stage"] == _FINAL:
        return log
    best = spacy.load(folder.best)
    if run.plan.revision.epochs and log[-1]["stage"] != _REVISION:
        started, linker = time.monotonic(), find_linker(best, gpu_id=gpu_id)
        figures = run.add_reviser(linker)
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
    best.meta["performance"] = scores = tune_rounds(best, linker, dev, seen)
    folder.save_best(best)
    run.finish_step(_FINAL, 1, started, {**scores, **_chosen(linker)})
    return log


def refit(config: Config, output: Path, choices: Choices, *, gpu_id: int, resume: bool) -> None:
    """Train with no dev, by the choices that another run made."""
    run = _Run(config, output, gpu_id=gpu_id, resume=resume, with_dev=False)
    if run.log and run.log[-1]["stage"] == _FINAL:
        return
    run.run_epochs(dict, most=choices.n_epochs)
    started = time.monotonic()
    figures = run.add_reviser(run.linker) if choices.has_new_reviser else {}
    run.linker.tuning = choices.tuning or run.linker.tuning.uncalibrated()
    run.folder.save_best(run.nlp)
    run.finish_step(_FINAL, 1, started, {**figures, **_chosen(run.linker)})


class _Run:
    """A pipeline in training, with its texts and its log."""

    def __init__(
        self, config: Config, output: Path, *, gpu_id: int, resume: bool, with_dev: bool
    ) -> None:
        self.plan = read_plan(config.interpolate())
        self._corpora = corpora = Corpora(
            config.interpolate(), with_pretrain=self.plan.pretrain.epochs > 0, with_dev=with_dev
        )
        self._recipe, self.folder = recipe_digest(config, corpora.files), RunFolder(output)
        self.log: Log = []
        if resume and self.folder.can_resume():
            self.log = self.folder.read_log(self._recipe)
            self.folder.write_log(self.log)  # A kill may have come between checkpoint and log.
            self.nlp = spacy.load(self.folder.last)
        else:
            self.nlp = init_nlp(config, use_gpu=-1)
        self.linker = find_linker(self.nlp, gpu_id=gpu_id)
        self.linker.make_kb_shareable()  # So that it learns with the KB that it is saved with.
        self.dev = corpora.read("dev", self.nlp) if with_dev else []
        self.labelled = corpora.read("train", self.nlp)
        if not self.log:
            lines = check_data(self.linker, self.labelled, self.dev)
            print(*lines, sep="\n", file=sys.stderr, flush=True)
        self._seed = self.nlp.config.interpolate()["training"]["seed"] or 0

    def run_epochs(self, after_each: Callable[[], _Figures], most: int | None = None) -> None:
        """Those that are left. Stopping at `most` leaves the learning rates' schedule as it is."""
        for stage_number, name in enumerate(_STAGES):
            plan: StagePlan = getattr(self.plan, name)
            done = sum(row["stage"] == name for row in self.log)
            end = plan.epochs if most is None else min(plan.epochs, done + most - len(self.log))
            if done >= end:
                continue
            fix_random_seed(self._seed + stage_number)
            corpus = self._corpora.read(name, self.nlp) if name == "pretrain" else self.labelled
            stage = _make_stage(name, self.plan, self.linker)
            if done:
                self.folder.restore(stage)
            for epoch in range(done, end):
                if epoch == done or plan.texts_per_epoch:
                    stage.set_texts(_prepare(name, self.linker, plan.texts(corpus, epoch)))
                # Seeded by the epoch, so that a resumed run draws what an unbroken one would.
                rng = Random(f"{self._seed} {name} {epoch}")
                fix_random_seed(rng.getrandbits(31))
                started = time.monotonic()
                figures = stage.run_epoch(epoch, rng)
                _require_finite(figures, f"{name} epoch {epoch + 1}")
                if not self.log:
                    self.folder.forget_earlier_run()
                figures |= after_each()
                self.finish_step(
                    name, epoch + 1, started, figures, stage if epoch + 1 < end else None
                )
            del stage  # With its texts and its optimizer's moments.

    def add_reviser(self, linker: Linker) -> _Figures:
        fix_random_seed(self._seed)
        figures = add_reviser(linker, self.labelled, self.plan.revision, Random(self._seed))
        _require_finite(figures, "the revision stage")
        return figures

    def finish_step(
        self, name: str, epoch: int, started: float, figures: _Figures, stage: Stage | None = None
    ) -> None:
        """Logs it and saves the run. `stage` is one that has more epochs to run."""
        seconds = round(time.monotonic() - started)
        self.log.append({"stage": name, "epoch": epoch, "seconds": seconds, **figures})
        shown = "  ".join(f"{key} {value:.4g}" for key, value in figures.items())
        print(f"{name} {epoch} ({seconds} s)  {shown}", file=sys.stderr, flush=True)
        self.folder.save_last(self.nlp, stage, self.log, self._recipe)


def _require_finite(figures: Mapping[str, float], place: str) -> None:
    if not all(map(math.isfinite, figures.values())):
        raise He2eelError(
            f"Training diverged in {place}: a loss is not finite. Lower its learning rates."
        )


def _make_stage(name: str, plan: Plan, linker: Linker) -> Stage:
    if name == "rl":
        return ReinforcementStage(name, linker.agent, plan.noise, plan.rl)
    return SupervisedStage(name, linker.agent, plan.noise, getattr(plan, name))


def _prepare(name: str, linker: Linker, examples: Sequence[Example]) -> list[LabelledText]:
    texts = labelled_texts(linker, examples)
    if not any(text.gold.mentions for text in texts):
        raise He2eelError(f"The text for the {name} stage has no labelled mentions.")
    return list(map(_partly_labelled, texts)) if name == "pretrain" else texts


def _partly_labelled(labelled: LabelledText) -> LabelledText:
    """Text that nobody linked may still hold mentions."""
    annotated = np.zeros_like(labelled.gold.annotated)
    for bounds in labelled.gold.mentions:
        annotated[bounds.words] = True
    return labelled._replace(gold=labelled.gold._replace(annotated=annotated))


def _chosen(linker: Linker) -> dict[str, float]:
    return {"threshold": linker.tuning.threshold, "max_rounds": linker.tuning.max_rounds}
