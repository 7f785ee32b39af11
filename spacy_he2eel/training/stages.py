"""The stages of training, an epoch at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle, islice
from random import Random
from statistics import fmean
from typing import Never

import numpy as np
from spacy.training import Example
from torch import nn
from tqdm import tqdm

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.episode.text import Window
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.inference.high_level import batch_by_pieces
from spacy_he2eel.learning.gradients import add_gradients
from spacy_he2eel.learning.optimizer import AgentOptimizer
from spacy_he2eel.learning.reinforcement import Figures, PolicyOptimisation
from spacy_he2eel.learning.reward import reward_losses
from spacy_he2eel.learning.samples import LabelledText, Noise, Sample, draw_sample
from spacy_he2eel.learning.supervised import supervised_losses
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.training.corpora import labelled_texts
from spacy_he2eel.training.plan import Rates, ReinforcementPlan, SupervisedPlan

# Windows are sorted by length within pools this large: little padding, and still well mixed.
_POOL = 256


class Stage:
    """`companion` holds the weights that only this stage needs."""

    def __init__(self, name: str, agent: Agent, noise: Noise, companion: nn.Module) -> None:
        self.name, self.companion = name, companion
        self.optimizer = AgentOptimizer(agent, companion)
        self._agent, self._noise = agent, noise
        self._figures: dict[str, list[float]] = defaultdict(list)
        self._windows: list[tuple[LabelledText, Window]] = []

    def read(self, linker: Linker, examples: Sequence[Example], rng: Random) -> None:
        """Train on these examples from now on."""
        texts = labelled_texts(linker, examples)
        if not any(text.gold.mentions for text in texts):
            raise He2eelError(f"The text for the {self.name} stage has no labelled mentions.")
        self.set_texts(list(map(_partly_labelled, texts)) if self.name == "pretrain" else texts)

    def set_texts(self, texts: Sequence[LabelledText]) -> None:
        """Train on the windows of these texts from now on, in place of any earlier ones."""
        self._windows = [(text, window) for text in texts for window in text.text.windows]

    def run_epoch(self, epoch: int, rng: Random) -> dict[str, float]:
        """Train for the epoch, counted from 0, and return the mean of each loss and figure."""
        self._figures.clear()
        self._train(epoch, rng)
        return {name: fmean(values) for name, values in self._figures.items()}

    def _train(self, epoch: int, rng: Random) -> None:
        raise NotImplementedError

    def _samples(self, rng: Random) -> Iterator[Sample]:
        """Every window in random order, again and again, each time in a new state."""
        for text, window in cycle(rng.sample(self._windows, len(self._windows))):
            yield draw_sample(self._agent, text, window, self._noise, rng)

    def _step(self, losses: Mapping[str, float], rates: Rates, progress: float) -> None:
        if losses:
            self.optimizer.step(**rates.at(progress))
        self._record({f"loss_{name}": loss for name, loss in losses.items()})

    def _record(self, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            self._figures[name].append(value)

    def _progress(self, epoch: int, epochs: int, total: int) -> "tqdm[Never]":
        return tqdm(
            total=total,
            desc=f"{self.name} {epoch + 1}/{epochs}",
            leave=False,
            mininterval=2,
            disable=None,
        )


def _partly_labelled(labelled: LabelledText) -> LabelledText:
    """Text that nobody linked may still hold mentions."""
    annotated = np.zeros_like(labelled.gold.annotated)
    for bounds in labelled.gold.mentions:
        annotated[bounds.words] = True
    return labelled._replace(gold=labelled.gold._replace(annotated=annotated))


class SupervisedStage(Stage):
    def __init__(self, name: str, agent: Agent, noise: Noise, plan: SupervisedPlan) -> None:
        super().__init__(name, agent, noise, nn.Module())
        self._plan = plan

    def _train(self, epoch: int, rng: Random) -> None:
        agent, plan, total = self._agent.train(), self._plan, len(self._windows)
        samples, done = self._samples(rng), 0
        losses_of = partial(
            supervised_losses,
            agent,
            noise=self._noise,
            rng=rng,
            label_smoothing=plan.label_smoothing,
        )
        with self._progress(epoch, plan.epochs, total) as bar:
            while done < total:
                pool = [next(samples) for _ in range(min(_POOL, total - done))]
                batches = batch_by_pieces(
                    agent, [sample.view for sample in pool], plan.batch_pieces
                )
                for batch in rng.sample(batches, len(batches)):
                    losses = add_gradients([agent], losses_of, [pool[index] for index in batch])
                    self._step(
                        losses, plan, (epoch + (done + len(batch) / 2) / total) / plan.epochs
                    )
                    done += len(batch)
                    bar.update(len(batch))


class ReinforcementStage(Stage):
    """The reward for F1, or Algorithm 1."""

    def __init__(self, name: str, agent: Agent, noise: Noise, plan: ReinforcementPlan) -> None:
        self._plan, self._algorithm, companion = plan, None, nn.Module()
        if plan.method == "algorithm_1":
            self._algorithm = PolicyOptimisation(agent, plan, noise)
            companion = self._algorithm.behaviour_policy
        super().__init__(name, agent, noise, companion)

    def _train(self, epoch: int, rng: Random) -> None:
        plan, starts = self._plan, self._samples(rng)
        take_step = self._algorithm.step if self._algorithm else self._reward_f1
        if self._algorithm:
            self._algorithm.start_afresh()  # As a resumed run must: a transition cannot be saved.
        with self._progress(epoch, plan.epochs, plan.steps_per_epoch) as bar:
            for step in range(plan.steps_per_epoch):
                losses, figures = take_step(starts, rng)
                progress = (epoch + (step + 0.5) / plan.steps_per_epoch) / plan.epochs
                self._step(losses, plan, progress)
                self._record(figures)
                bar.update()

    def _reward_f1(self, samples: Iterator[Sample], rng: Random) -> tuple[Figures, Figures]:
        agent, plan = self._agent.train(), self._plan
        losses = partial(
            reward_losses, agent, noise=self._noise, rng=rng, reward_weight=plan.reward_weight
        )
        return add_gradients([agent], losses, list(islice(samples, plan.batch_size))), {}
