"""A pipeline in training: it runs the steps that are left, and saves itself after each."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from random import Random

import spacy
from spacy.training import Example
from spacy.training.initialize import init_nlp
from spacy.util import fix_random_seed
from thinc.api import Config

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.verdicts import has_verdicts, rejected_in
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.loading import find_linker
from spacy_he2eel.training.checkpoints import Log, RunFolder, recipe_digest
from spacy_he2eel.training.corpora import Corpora
from spacy_he2eel.training.data_check import check_data
from spacy_he2eel.training.distillation import distil, require_layers
from spacy_he2eel.training.low_level import fit_low_level
from spacy_he2eel.training.phrases import synonym_tables
from spacy_he2eel.training.plan import (
    READER_STAGES,
    SCORED_STAGES,
    ReaderPlan,
    StagePlan,
    read_plan,
)
from spacy_he2eel.training.reading import ReaderStage, require_readable
from spacy_he2eel.training.revision import add_reviser
from spacy_he2eel.training.stages import ReinforcementStage, Stage, SupervisedStage
from spacy_he2eel.training.verdicts import learn_from_verdicts
from spacy_he2eel.training.word_vectors import fit_word_vectors

Figures = dict[str, float]

_SEED_OFFSETS = {"pretrain": 0, "supervised": 1, "rl": 2, "reader_pretrain": 3, "reader": 4}
_SINGLE_STEPS: Mapping[str, Callable[..., Figures]] = {
    "low_level": fit_low_level,
    "verdicts": learn_from_verdicts,
}


class Run:
    """With `resume`, it goes on from the last step in `output`. `dev` needs `with_dev`."""

    def __init__(
        self, config: Config, output: Path, *, gpu_id: int, resume: bool, with_dev: bool
    ) -> None:
        filled = config.interpolate()
        self.plan = plan = read_plan(filled)
        train = filled["training"].get("train_corpus", "corpora.train")
        dev = [filled["training"].get("dev_corpus", "corpora.dev")] * with_dev
        sections = plan.corpora(default=train)
        corpora = Corpora(filled, [train, *dev, *sections.values()])
        synonyms = synonym_tables(plan.word_vectors) if plan.word_vectors.steps else []
        self._recipe = recipe_digest(config, [*corpora.files, *synonyms])
        self.folder = RunFolder(output)
        self.log: Log = []
        if resume and self.folder.can_resume():
            self.log = self.folder.read_log(self._recipe)
            self.folder.write_log(self.log)  # A kill may have come between checkpoint and log.
            self.nlp = spacy.load(self.folder.last)
        else:
            self.nlp = init_nlp(config, use_gpu=-1)
        self.linker = find_linker(self.nlp, gpu_id=gpu_id)
        if self.linker.kb_if_any is not None:
            self.linker.make_kb_shareable()  # So that it learns with the KB that it is saved with.
        # All of them now, so that a fault in a later stage's text costs no training.
        read = cache(lambda section: corpora.read(section, self.nlp))
        self.dev, self.labelled = read(dev[0]) if dev else [], read(train)
        self._examples = _shared_out({stage: read(x) for stage, x in sections.items()})
        if self._is_due("distil"):
            require_layers(self.linker.agent, plan.distil)
        for name in filter(self._is_due, READER_STAGES):
            require_readable(name, self.linker, self._examples[name], getattr(plan, name))
        self._seed = self.nlp.config.interpolate()["training"]["seed"] or 0

    def run_stages(self, after_each: Callable[[], Figures], most: int | None = None) -> None:
        """Run what is left of the stages before revision.

        `after_each` gives more figures to log for each step of a scored stage. Stopping at `most`
        such steps leaves the learning rates' schedule as it is.
        """
        self._run_once("word_vectors", fit_word_vectors, dict)
        if not self._n_scored():  # It indexes the tables, and an index depends on the word vectors.
            lines = check_data(self.linker, self.labelled, self.dev)
            print(*lines, sep="\n", file=sys.stderr, flush=True)
        self._run_once("distil", distil, dict)
        for name in SCORED_STAGES:
            allowed = sys.maxsize if most is None else most - self._n_scored()
            if name not in _SINGLE_STEPS:
                self._run_epochs(name, after_each, allowed)
            elif allowed > 0 or name == "verdicts":  # Or no stage would read those texts.
                self._run_once(name, _SINGLE_STEPS[name], after_each)

    def add_reviser(self, linker: Linker) -> Figures:
        """Run the revision stage on `linker`, and return the figures to log."""
        examples = self._examples.get("revision", [])
        fix_random_seed(self._seed)
        figures = add_reviser(linker, examples, self.plan.revision, Random(self._seed))
        _require_finite(figures, "the revision stage")
        return figures

    def finish_step(
        self, name: str, epoch: int, started: float, figures: Figures, stage: Stage | None = None
    ) -> None:
        """Log and print a step's `figures`, and save the run.

        Args:
            name: The stage's.
            epoch: Counted from 1.
            started: When the step began, by `time.monotonic`.
            stage: Given only if it has more epochs to run, so that its state is saved too.
        """
        seconds = round(time.monotonic() - started)
        self.log.append({"stage": name, "epoch": epoch, "seconds": seconds, **figures})
        shown = "  ".join(f"{key} {value:.4g}" for key, value in figures.items())
        print(f"{name} {epoch} ({seconds} s)  {shown}", file=sys.stderr, flush=True)
        self.folder.save_last(self.nlp, stage, self.log, self._recipe)

    def _run_once(
        self, name: str, fit: Callable[..., Figures], afterwards: Callable[[], Figures]
    ) -> None:
        """A stage that is a single step."""
        if self._is_due(name):
            started, examples = time.monotonic(), self._examples[name]
            figures = fit(self.linker, examples, getattr(self.plan, name), self._seeded(name, 0))
            self._accept(figures, f"the {name} stage")
            self.finish_step(name, 1, started, figures | afterwards())

    def _run_epochs(self, name: str, after_each: Callable[[], Figures], allowed: int) -> None:
        plan: StagePlan = getattr(self.plan, name)
        done = sum(row["stage"] == name for row in self.log)
        if name not in self._examples or done >= (end := min(plan.epochs, done + allowed)):
            return
        corpus = self._examples[name]
        fix_random_seed(self._seed + _SEED_OFFSETS[name])
        stage = self._make_stage(name)
        if done:
            self.folder.restore(stage)
        for epoch in range(done, end):
            started = time.monotonic()
            if epoch == done or plan.texts_per_epoch:
                # By the texts, so that a resumed run draws what an unbroken one did.
                rng = Random(f"{self._seed} {name} {epoch * bool(plan.texts_per_epoch)} texts")
                stage.read(self.linker, plan.texts(corpus, epoch), rng)
            figures = stage.run_epoch(epoch, self._seeded(name, epoch))
            self._accept(figures, f"{name} epoch {epoch + 1}")
            figures |= after_each()
            self.finish_step(name, epoch + 1, started, figures, stage if epoch + 1 < end else None)

    def _make_stage(self, name: str) -> Stage:
        agent, plan = self.linker.agent, self.plan
        if name == "rl":
            return ReinforcementStage(name, agent, plan.noise, plan.rl)
        if isinstance(own := getattr(plan, name), ReaderPlan):
            return ReaderStage(name, agent, plan.noise, own)
        return SupervisedStage(name, agent, plan.noise, own)

    def _seeded(self, name: str, epoch: int) -> Random:
        """By the step, so that a resumed run draws what an unbroken one would."""
        rng = Random(f"{self._seed} {name} {epoch}")
        fix_random_seed(rng.getrandbits(31))
        return rng

    def _accept(self, figures: Figures, place: str) -> None:
        _require_finite(figures, place)
        if not self.log:
            self.folder.forget_earlier_run()

    def _is_due(self, name: str) -> bool:
        return name in self._examples and all(row["stage"] != name for row in self.log)

    def _n_scored(self) -> int:
        return sum(row["stage"] in SCORED_STAGES for row in self.log)


def _shared_out(corpora: Mapping[str, Sequence[Example]]) -> dict[str, Sequence[Example]]:
    """Each stage's examples. Texts with verdicts are for that stage alone, if it is on.

    A stage that is left with none is left out.
    """
    if "verdicts" not in corpora:
        if any(rejected_in(eg.reference) for own in corpora.values() for eg in own):
            problem = "Rejected links teach nothing unless the config has [stages.verdicts] epochs."
            warnings.warn(problem, stacklevel=2)
        return dict(corpora)
    shared = dict(corpora)
    for stage in corpora.keys() & {*SCORED_STAGES, "revision"}:
        wanted = stage == "verdicts"
        shared[stage] = [eg for eg in corpora[stage] if has_verdicts(eg.reference) == wanted]
        is_bare = shared[stage] and not wanted and not any(x.reference.ents for x in shared[stage])
        if is_bare and len(shared[stage]) < len(corpora[stage]):
            warnings.warn(
                "The texts without verdicts have no mention, and are not used.", stacklevel=2
            )
            shared[stage] = []
    if not any(shared.get(stage) for stage in SCORED_STAGES):
        raise He2eelError('Only stages.verdicts has epochs, and no text has an "accept" on a link.')
    return {stage: own for stage, own in shared.items() if own}


def _require_finite(figures: Mapping[str, float], place: str) -> None:
    if not all(map(math.isfinite, figures.values())):
        raise He2eelError(
            f"Training diverged in {place}: a loss is not finite. Lower its learning rates."
        )
