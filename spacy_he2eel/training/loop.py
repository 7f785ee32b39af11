"""The custom training loop: pre-training, supervision, reinforcement, and then the reviser."""

import math
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import spacy
from spacy.training import Example
from spacy.training.initialize import init_nlp
from spacy.util import fix_random_seed, load_config

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.evaluation.scores import linked_ids
from spacy_he2eel.learning.samples import LabelledText
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.loading import find_linker
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of
from spacy_he2eel.training.checkpoints import Log, RunFolder, recipe_digest
from spacy_he2eel.training.corpora import Corpora, labelled_texts
from spacy_he2eel.training.data_check import check_data
from spacy_he2eel.training.plan import Plan, StagePlan, read_plan
from spacy_he2eel.training.revision import add_reviser
from spacy_he2eel.training.stages import ReinforcementStage, Stage, SupervisedStage
from spacy_he2eel.training.tuning import tune_rounds, tune_scores

_STAGES = ("pretrain", "supervised", "rl")
_REVISION, _FINAL = "revision", "tuning"


def train(
    config_path: Path, output: Path, *, overrides: Mapping[str, Any], gpu_id: int, resume: bool
) -> dict[str, Any]:
    """Train, and return the best pipeline's dev scores."""
    config = load_config(config_path, overrides=dict(overrides))
    plan = read_plan(config.interpolate())
    corpora = Corpora(config.interpolate(), with_pretrain=plan.pretrain.epochs > 0)
    recipe = recipe_digest(config, corpora.files)
    run = RunFolder(output)
    log: Log = []
    if resume and run.can_resume():
        log = run.read_log(recipe)
        run.write_log(log)  # A kill may have come between the checkpoint and the log.
        nlp = spacy.load(run.last)
    else:
        nlp = init_nlp(config, use_gpu=-1)
    linker = find_linker(nlp, gpu_id=gpu_id)
    dev = corpora.read("dev", nlp)
    labelled = corpora.read("train", nlp)
    if not log:
        print(*check_data(linker, labelled, dev), sep="\n", file=sys.stderr, flush=True)
    seen = linked_ids(example.reference for example in labelled)
    n_links = sum(len(in_kb(mentions_of(example.reference))) for example in dev)
    seed = nlp.config.interpolate()["training"]["seed"] or 0

    for stage_number, name in enumerate(_STAGES):
        stage_plan: StagePlan = getattr(plan, name)
        epochs, done = stage_plan.epochs, sum(row["stage"] == name for row in log)
        if done >= epochs:
            continue
        fix_random_seed(seed + stage_number)
        corpus = corpora.read(name, nlp) if name == "pretrain" else labelled
        stage = _make_stage(name, plan, linker)
        if done:
            run.restore(stage)
        for epoch in range(done, epochs):
            if epoch == done or stage_plan.texts_per_epoch:
                stage.set_texts(_prepare(name, linker, stage_plan.texts(corpus, epoch)))
            # Seeded by the epoch, so that a resumed run draws what an unbroken one would.
            rng = Random(f"{seed} {name} {epoch}")
            fix_random_seed(rng.getrandbits(31))
            started = time.monotonic()
            figures = stage.run_epoch(epoch, rng)
            _require_finite(figures, f"{name} epoch {epoch + 1}")
            scores = tune_scores(nlp, linker, dev, seen)
            nlp.meta["performance"] = scores
            if not log:
                run.forget_earlier_run()
            best_f1 = max((row["link_f"] for row in log), default=0)
            if scores["link_f"] >= plan.best.least_f1(best_f1, n_links):
                run.save_best(nlp)
            _log(log, name, epoch + 1, started, {**figures, **scores, **_chosen(linker)})
            run.save_last(nlp, stage if epoch + 1 < epochs else None, log, recipe)
        del stage  # With its texts and its optimizer's moments.

    if log[-1]["stage"] == _FINAL:
        return log[-1]
    best = spacy.load(run.best)
    if plan.revision.epochs and log[-1]["stage"] != _REVISION:
        started, best_linker = time.monotonic(), find_linker(best, gpu_id=gpu_id)
        fix_random_seed(seed)
        figures = add_reviser(best_linker, labelled, plan.revision, Random(seed))
        _require_finite(figures, "the revision stage")
        scores = tune_scores(best, best_linker, dev, seen)
        if scores["link_f"] > best.meta["performance"]["link_f"]:
            best.meta["performance"] = scores
            run.save_best(best)
        else:
            best = spacy.load(run.best)
        _log(log, _REVISION, 1, started, {**figures, **scores, **_chosen(best_linker)})
        run.save_last(nlp, None, log, recipe)

    started, best_linker = time.monotonic(), find_linker(best, gpu_id=gpu_id)
    best.meta["performance"] = scores = tune_rounds(best, best_linker, dev, seen)
    run.save_best(best)
    _log(log, _FINAL, 1, started, {**scores, **_chosen(best_linker)})
    run.save_last(nlp, None, log, recipe)
    return log[-1]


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


def _log(log: Log, stage: str, epoch: int, started: float, figures: Mapping[str, float]) -> None:
    seconds = round(time.monotonic() - started)
    log.append({"stage": stage, "epoch": epoch, "seconds": seconds, **figures})
    shown = "  ".join(f"{name} {value:.4g}" for name, value in figures.items())
    print(f"{stage} {epoch} ({seconds} s)  {shown}", file=sys.stderr, flush=True)
